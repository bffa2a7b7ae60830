"""An op's scalar functions, chosen by its ID while a kernel compiles, as MIOpen's MIOPEN_NRN_OP_ID chooses them.

`scalar` gives a bare part of a definition. The functions after it add the guards for NaN that a kernel's results need.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import cast

from .._graph.accuracy import strain_of, wanted, wanting
from .._graph.arms import through_taken_arms
from .._graph.branches import every_path
from .._graph.guards import guarded, hands_on_nan
from .._graph.real import Number, Real, as_real, convert, keep_nan, unwidened, walk, where
from .._graph.rules import Rule, any_active, differentiated_as
from .definition import DEFINITIONS, Definition, Part, Scalar
from .slopes import By, derived_slope, part_derivative
from .unchecked import for_any_parameters


def _working_parameters(parameters: Sequence[Real]) -> list[Real]:
    return [unwidened(convert(parameter, wanted().width)) for parameter in parameters]


def slope_by(op_id: int, part: Part, by: By, x: Real, parameters: Sequence[Real]) -> Real | None:
    """A derivative of `scalar`, or None if there is none."""
    definition = DEFINITIONS[op_id]

    def trace() -> Real | None:
        result = part_derivative(definition, part, by, convert(x, wanted().width), *_working_parameters(parameters))
        return None if result is None else convert(result, x.width)

    return for_any_parameters(definition, part, trace, x, parameters)


def scalar(op_id: int, part: Part, x: Real, parameters: Sequence[Real]) -> Real:
    """An op's "value", "slope" or "slope_from_output" at x, in x's width. Every kernel on every target comes here."""
    definition = DEFINITIONS[op_id]
    if part == "slope" and not definition.slope and not any_active(x, *parameters):
        slope = derived_slope(definition, convert(x, wanted().width), *_working_parameters(parameters))
        return convert(slope, x.width)
    result = slope_by(op_id, part, (), x, parameters)
    assert result is not None
    return result


def _spoilers_by_result(
    definition: Definition, part: Part, inputs: Sequence[Real], parameters: Sequence[Real]
) -> list[list[Real]]:
    """For each result of a user's formula, the numbers whose NaN makes it NaN, in the inputs' width."""
    assert definition.spoilers
    working = [convert(x, wanted().width) for x in inputs]
    originals = {converted.key: x for converted, x in zip(working, inputs, strict=True)}

    def converted_back(spoiler: Real) -> Real:
        return originals.get(spoiler.key, convert(spoiler, inputs[0].width))

    by_result = definition.spoilers(part, *working, *_working_parameters(parameters))
    return [list(map(converted_back, spoilers)) for spoilers in by_result]


def _spoilers(op_id: int, part: Part, x: Real, parameters: Sequence[Real]) -> list[Real]:
    """The same for an op of one input. A built-in one has only x."""
    definition = DEFINITIONS[op_id]
    if not definition.spoilers:
        return [x]
    return _spoilers_by_result(definition, part, [x], parameters)[0]


def _spoiled(slope: Real, op_id: int, x: Real, parameters: Sequence[Real]) -> Real:
    """One of an op's derivatives, as NaN where its value is."""
    return reduce(keep_nan, _spoilers(op_id, "slope", x, parameters), slope)


def value(op_id: int, x: Real, parameters: Sequence[Real]) -> Real:
    """What the forward pass gives."""
    result = scalar(op_id, "value", x, parameters)
    spoilers = _spoilers(op_id, "value", x, parameters)
    if [spoiler.key for spoiler in spoilers] != [x.key]:
        return guarded(result, *spoilers)
    # Only an operand's own NaN may pass: a computed one, such as x + bias, has bits that are up to the compiler.
    needs_no_guard = x.kind == "argument" and hands_on_nan(result, x)
    with_nan = result if needs_no_guard else keep_nan(result, x)
    if DEFINITIONS[op_id].backward_reads == "nothing":  # then the slope must not look at x, even for NaN
        return differentiated_as(with_nan, lambda: result)
    return with_nan


def derivative(op_id: int, order: int, x: Real, parameters: Sequence[Real]) -> Real:
    """The value's derivative of this order by x."""
    if order == 0:
        return value(op_id, x, parameters)
    result = slope_by(op_id, "value", (0,) * order, x, parameters)
    if result is None:
        return _spoiled(as_real(0, like=x), op_id, x, parameters)
    return guarded(result, *_spoilers(op_id, "slope", x, parameters))


def product(factor: Real, op_id: int, part: Part, x: Real, parameters: Sequence[Real]) -> Real:
    """An ordinary IEEE product with a value or a slope, but for the arms of a user's formula that are not taken."""
    definition = DEFINITIONS[op_id]
    result = factor * scalar(op_id, part, x, parameters)
    if part == "slope" and definition.policy.has_arms:
        result = through_taken_arms(result, scalar(op_id, "value", x, parameters), x)
    if part != "value" and definition.backward_reads == "nothing":
        return guarded(result)
    return guarded(result, *_spoilers(op_id, part, x, parameters))


def opaque(op_id: int, part: Part, x: Number, parameters: Sequence[Number]) -> Real:
    """A part of an op, inside another's formula. The chain rule takes the op's own slopes, and does not look inside.

    The parameters that are literals choose the strain here, as the host does for a call of its own.
    """
    definition = DEFINITIONS[op_id]
    literals = {k: float(each) for k, each in enumerate(parameters) if not isinstance(each, Real)}
    literals_or_defaults = tuple(literals.get(k, default) for k, default in enumerate(definition.default_values))
    strain = strain_of(definition, literals_or_defaults)
    were_checked = len(literals) == len(parameters) and not definition.policy.calls_ops and part != "slope_from_output"
    unchecked = wanted().unchecked and not were_checked

    def trace(by: By, x: Real, *given: Real) -> Real | None:
        with wanting(wanted().under(strain)._replace(unchecked=unchecked)):
            # The strain may have widened the arithmetic, so the literals are rounded afresh.
            numbers = [as_real(literals[k]) if k in literals else each for k, each in enumerate(given)]
            if part == "value" and not by:
                return value(op_id, x, numbers)
            result = slope_by(op_id, part, by, x, numbers)
            return None if result is None else _spoiled(result, op_id, x, numbers)

    name = definition.identity if part == "value" else f"{definition.identity}.backward"
    partials = [partial(trace, (index,)) for index in range(1 + len(parameters))]
    primal = cast(Callable[..., Real], partial(trace, ()))
    return Rule(name, *partials, permanent=True).call(primal, x, *parameters)


def _on_every_path(function: Scalar, *numbers: Real) -> list[Real]:
    """What a formula of one or several results gives."""

    def on_one_path() -> list[Real]:
        returned = function(*numbers)
        results = returned if isinstance(returned, tuple) else (returned,)
        return [as_real(result, like=numbers[0]) for result in results]

    def join(condition: Real, if_true: list[Real], if_false: list[Real]) -> list[Real]:
        return [where(condition, *arms) for arms in zip(if_true, if_false, strict=True)]

    return every_path(on_one_path, join)


def inputs_used(result: Real, inputs: Sequence[Real]) -> list[Real]:
    used = {node.key for node in walk([result])}
    return [x for x in inputs if x.key in used]


def values(op_id: int, parameters: Sequence[Real], *inputs: Real) -> list[Real]:
    """The results of an op of several inputs, in their width."""
    definition = DEFINITIONS[op_id]
    working = [convert(x, wanted().width) for x in inputs]
    results = _on_every_path(definition.value, *working, *map(unwidened, parameters))
    results = [convert(result, inputs[0].width) for result in results]
    if definition.spoilers:
        by_result = _spoilers_by_result(definition, "value", inputs, parameters)
    else:
        by_result = [inputs_used(result, inputs) for result in results]
    guarded_results = []
    for result, spoilers in zip(results, by_result, strict=True):
        may_be_nan = [spoiler for spoiler in spoilers if spoiler.kind != "constant"]
        guarded_results.append(guarded(result, *may_be_nan))
    return guarded_results
