"""The signatures of ops along a row."""

from collections.abc import Sequence
from dataclasses import replace

from .._definitions.definition import DEFINITIONS
from .._dispatch.loops.rows import ROWS
from .._dispatch.operands import Operand
from .._dispatch.signature import Signature
from .._dispatch.steps import step
from .._formulas.extents import DROPPED, KEPT
from .._graph.accuracy import wanted
from .._graph.guards import guarded
from .._graph.real import Real, convert


def in_working_width(*numbers: Real) -> list[Real]:
    return [convert(number, wanted().width) for number in numbers]


def as_result(value: Real, like: Real) -> Real:
    return guarded(convert(value, like.width))


def row_value(op_id: int, parameters: Sequence[Real], *inputs: Real) -> list[Real]:
    """The trace of a built-in op along a row. Its formula sees to NaN itself."""
    value = DEFINITIONS[op_id].value(*in_working_width(*inputs, *parameters))
    assert isinstance(value, Real)
    return [as_result(value, inputs[0])]


@step
def along_rows(signature: Signature) -> Signature:
    """The formula may reduce along the call's axes."""
    return replace(signature, loop=ROWS)


@step
def shaped(signature: Signature, *words: str) -> Signature:
    """The words are each result's form, and then the positions of any inputs that lack the call's axes."""
    forms = words[: len(signature.results)]
    lacking = list(map(int, words[len(forms) :]))

    def in_form(result: Operand, form: str) -> Operand:
        return replace(result, per_row=form == KEPT, lacks_axes=form == DROPPED)

    inputs = tuple(replace(operand, lacks_axes=k in lacking) for k, operand in enumerate(signature.inputs))
    return replace(signature, inputs=inputs, results=tuple(map(in_form, signature.results, forms)))
