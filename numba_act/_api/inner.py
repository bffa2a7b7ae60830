"""An op that is called inside a formula, which takes the call over. The outer call decides the precision."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._definitions.definition import Definition, Part
from .._definitions.scalars import opaque
from .._dispatch.arrays.layout import Axes
from .._dispatch.call import Call, tracers
from .._dispatch.loops.rows import ROWS
from .._dispatch.signature import Signature, Trace
from .._formulas.dtypes import label_of, promoted
from .._formulas.extents import Extent, Reduced, RowUse
from .._formulas.nan import spoilers_of
from .._formulas.recorder import recorder
from .._formulas.rows import as_own_spoiler, axes_of, with_its_nan
from .._formulas.symbol import Symbol, expression_of, has_symbols, is_traced, recorded, result_of
from .._graph.accuracy import check_precision
from .._graph.real import Number, Real, lift
from .signatures import BACKWARD, BIASED, BIASED_BACKWARD, BIASED_FROM_OUTPUT, FORWARD, FROM_OUTPUT


def _value(op_id: int, parameters: Sequence[Number], x: Number) -> list[Real]:
    return [opaque(op_id, "value", x, parameters)]


def _gradient(part: Part, op_id: int, parameters: Sequence[Number], dy: Number, x: Number) -> list[Real]:
    return [dy * opaque(op_id, part, x, parameters)]


# What takes the place of a signature's trace, so that the chain rule uses the op's own slopes. It gets the literals.
TRACES: dict[Signature, Trace] = {
    FORWARD: _value,
    BACKWARD: partial(_gradient, "slope"),
    FROM_OUTPUT: partial(_gradient, "slope_from_output"),
}


def _take_over(call: Call) -> Any:
    """The results are symbols in a user's formula, and reals in a built-in one. It is None for a call on arrays."""
    signature, definition, inputs, parameters, precision, axis, out = call
    if not is_traced(*inputs, *parameters):
        return None
    check_precision(precision)
    if out is not None:
        raise TypeError("out has no meaning here, inside a formula; leave it out")
    if signature in (BIASED_BACKWARD, BIASED_FROM_OUTPUT):
        raise TypeError("bias has no meaning here, inside a formula; leave it out")
    if signature.parts > 1:
        raise TypeError("this op splits an array, which a formula does not have; pass the parts to its op")
    if signature.loop is ROWS and has_symbols(*inputs, *parameters):
        return _recorded_along_rows(signature, definition, inputs, parameters, axis)
    if reason := signature.loop.why_not_on_scalars:
        raise TypeError(f"this op {reason}, which a formula does not have; call it on the array")
    if signature is BIASED:
        signature = FORWARD
        inputs = (inputs[0] + inputs[1],)
    trace = TRACES.get(signature) or partial(_written_out, signature)
    results: Sequence[Any]
    if has_symbols(*inputs, *parameters):
        results = _recorded(signature, trace, definition, inputs, parameters)
    else:
        results = trace(definition.id, parameters, *inputs)
    return tuple(results) if len(results) > 1 else results[0]


tracers.formula = _take_over


def _written_out(signature: Signature, op_id: int, parameters: Sequence[Number], *inputs: Number) -> Sequence[Real]:
    return signature.trace(op_id, lift(*parameters), *lift(*inputs))


def _recorded(
    signature: Signature, trace: Trace, definition: Definition, inputs: Sequence[Any], parameters: Sequence[Any]
) -> list[Any]:
    own_inputs = inputs[signature.lead :][: len(definition.inputs)]  # without a dy, or a gate's second factor
    own = [expression_of(number) for number in (*own_inputs, *parameters)]
    dtype = promoted(own[:1]) or promoted([expression_of(number) for number in (*inputs, *parameters)])
    chosen = definition.for_dtypes([label_of(own[0]) or dtype, *map(label_of, own[1:])])
    hands_on_nan = chosen.hands_on_nan_of([k for k, expression in enumerate(own) if spoilers_of(expression)])
    if chosen is not definition:
        recorder().calls_a_users_op = True
        recorder().may_raise |= definition.check is not None

    def result(k: int, *numbers: Number) -> Real:
        return trace(chosen.id, numbers[len(inputs) :], *numbers[: len(inputs)])[k]

    results = []
    for k in range(len(signature.results)):
        expression = recorded(partial(result, k), *inputs, *parameters)
        spoilers = expression.spoilers if hands_on_nan else (expression,)
        results.append(result_of(replace(expression, dtype=dtype, spoilers=spoilers)))
    return results


def _recorded_along_rows(
    signature: Signature, definition: Definition, inputs: Sequence[Any], parameters: Sequence[Any], axis: Axes
) -> Any:
    if signature.lead:
        raise TypeError("the backward pass of an op along a row cannot be part of a formula; call it on the arrays")
    numbers = [with_its_nan(number) for number in (*inputs, *parameters)]
    extents: list[Extent] = [
        expression_of(number).extent if type(number) is Symbol else frozenset() for number in numbers
    ]
    use = getattr(definition, "row_use", _use_of_built_in(signature, len(numbers), axis))
    count = len(inputs)
    results = _recorded(signature, partial(_written_out, signature), definition, numbers[:count], numbers[count:])
    expressions = [expression_of(result) for result in results]
    if use is not None:
        use = use.called_with(extents)
        recorder().note_reduction(use.axes, use.reduced)
        recorder().count_reduction(expressions[0])
        recorder().lengths |= use.lengths
        expressions = [replace(each, extent=extent) for each, extent in zip(expressions, use.results, strict=True)]
    symbols = tuple(Symbol(as_own_spoiler(expression)) for expression in expressions)
    return symbols if len(symbols) > 1 else symbols[0]


def _use_of_built_in(signature: Signature, arguments: int, axis: Axes) -> RowUse:
    """It reduces its first input, and gives a result for each element or for each row."""
    result = signature.results[0]
    x: Extent = frozenset([0])
    if result.per_row or result.lacks_axes:
        return RowUse(axes_of(axis), frozenset([x]), frozenset(), (frozenset([Reduced(x, result.per_row)]),))
    return RowUse(axes_of(axis), frozenset([x]), frozenset(), (frozenset(range(arguments)),))
