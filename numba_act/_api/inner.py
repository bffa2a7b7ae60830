"""An op as a step of a formula."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._dispatch.signature import Signature, Trace
from .._formulas.dtypes import label_of, promoted
from .._formulas.nan import spoilers_of
from .._formulas.recorder import recorder
from .._formulas.symbol import has_symbols, is_traced, plain, recorded, step_of, symbol
from .._graph.accuracy import strain_of, wanted, wanting
from .._graph.derivatives import differentiable
from .._graph.real import Number, Real, lift
from .defined import Defined
from .definition import slope_by, spoiled, value
from .registry import OPS


def as_one_step(part: str, op_id: int, values: Sequence[Any], x: Number) -> Real:
    """A part of an op of one input. The chain rule takes the op's own slopes, and does not look inside it."""
    op = OPS[op_id]
    literals = {k: float(each) for k, each in enumerate(values) if not is_traced(each)}
    strain = strain_of(op, tuple(literals.get(k, default) for k, default in enumerate(op._default_values)))
    were_checked = len(literals) == len(values) and op_id >= 0 and part != "slope_from_output"
    unchecked = wanted().unchecked and not were_checked

    def traced(by: tuple[int, ...], x: Real, *given: Real) -> Any:
        with wanting(wanted().under(strain)._replace(unchecked=unchecked)):
            parameters = [lift(literals[k])[0] if k in literals else each for k, each in enumerate(given)]
            if (part, by) == ("value", ()):
                return value(op_id, x, parameters)
            result = slope_by(op_id, part, by, x, parameters)
            return None if result is None else spoiled(result, op_id, x, parameters)

    slopes, suffix = [partial(traced, (k,)) for k in range(1 + len(values))], "" if part == "value" else ".backward"
    step = differentiable(partial(traced, ()), *slopes, name=op.name + suffix, identity=op._identity + suffix)
    return step(x, *values)


def _written_out(signature: Signature, op_id: int, parameters: Sequence[Number], *inputs: Number) -> Sequence[Real]:
    return signature.trace(op_id, lift(*parameters), *lift(*inputs))


def inner_call(
    called: Defined,
    signature: Signature,
    inputs: Sequence[Any],
    args: Sequence[Any],
    named: Mapping[str, Any],
    trace: Trace | None = None,
) -> Sequence[Any]:
    """The results: symbols in a user's formula, and reals in a built-in one. The outer call decides the precision.

    A `trace` takes the place of the signature's, and gets literals as they were written.
    """
    trace = trace or partial(_written_out, signature)
    op, parameters = called._match(args, named)
    parameters = [each if is_traced(each) else plain(step_of(each)) for each in parameters]
    if not is_traced(*parameters):
        parameters = op._checked(parameters)
    if not has_symbols(*inputs, *parameters):
        return trace(op.id, parameters, *inputs)

    own = [step_of(number) for number in (*inputs[signature.lead :][: len(op._inputs)], *parameters)]
    lead = promoted(own[:1]) or promoted([step_of(number) for number in (*inputs, *parameters)])
    compiled = op._compiled_for([label_of(own[0]) or lead, *map(label_of, own[1:])])
    recorder().calls_a_users_op |= op.id < 0
    recorder().may_raise |= op.id < 0 and op._definition.check is not None
    hands_on_nan = compiled._hands_on_nan_of([k for k, step in enumerate(own) if spoilers_of(step)])

    def result(k: int, *numbers: Number) -> Real:
        return trace(compiled.id, numbers[len(inputs) :], *numbers[: len(inputs)])[k]

    steps = [recorded(partial(result, k), *inputs, *parameters) for k in range(len(signature.results))]
    return [symbol(replace(step, dtype=lead, spoilers=step.spoilers if hands_on_nan else (step,))) for step in steps]
