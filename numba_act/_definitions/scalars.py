"""An op's scalar functions, chosen by its ID while a kernel compiles, as MIOpen's MIOPEN_NRN_OP_ID chooses them.

`by` lists the arguments that a derivative is taken by, in order: 0 is x, and the parameters count from 1.
"""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import Any

from .._graph.accuracy import Accuracy, Strain, strain_of, wanted, wanting
from .._graph.arms import through_taken_arms
from .._graph.branches import every_path
from .._graph.derivatives import (
    derive,
    differentiable,
    guarded,
    is_differentiating,
    partial_derivatives,
    sloping_like,
    standing_still,
    substituted,
)
from .._graph.primitives import hands_on_nan
from .._graph.real import Number, Real, argument, as_usual, convert, keep_nan, lift, walk, where
from .definition import DEFINITIONS, Definition, Part, Scalar
from .unchecked import for_any_parameters


def _trace(function: Scalar, x: Real, *parameters: Real) -> Real:
    return every_path(lambda: lift(function(x, *parameters), x)[0], where)


def _stated(op_id: int, part: Part, x: Real, parameters: Sequence[Real]) -> Real:
    definition = DEFINITIONS[op_id]
    if function := getattr(definition, part):
        return _trace(function, x, *parameters)
    return derive(partial(_trace, definition.value), x, *parameters)


def _extreme_slope(definition: Definition, by: tuple[int, ...], strain: Strain) -> Scalar | None:
    slopes: dict[tuple[int, ...], Scalar] = {(k,): slope for k, slope in enumerate(definition.extreme_slopes, 1)}
    return slopes.get(by) if strain >= definition.needs_extreme_slopes else None


@lru_cache(maxsize=256)
def _derived(op_id: int, part: Part, by: tuple[int, ...], count: int, accuracy: Accuracy) -> Real | None:
    """A part's derivative by the arguments `by` in turn, as a function of `count` arguments named by their indices."""
    definition = DEFINITIONS[op_id]
    function = getattr(definition, part)
    blanks = [argument(str(k), accuracy.width) for k in range(count)]
    if part == "value" and (stated := _extreme_slope(definition, by, accuracy.strain)):
        with wanting(accuracy._replace(strain=Strain.EXTREME)), standing_still():
            return _trace(stated, *blanks)
    if len(by) + (part != "value") > 1:
        accuracy = accuracy.unhurried()
    if definition.policy.handles_extremes:  # what a strain adds only guards the range of the steps, and has no slope
        accuracy = accuracy._replace(strain=Strain.NONE)
    may_overflow = definition.policy.may_overflow
    with wanting(accuracy), standing_still():
        rows = partial_derivatives(lambda *xs: [_trace(function, *xs)], blanks, [by], may_overflow=may_overflow)
    return rows[0][0]


def _differentiated(op_id: int, part: Part, by: tuple[int, ...], x: Real, *parameters: Real) -> Real | None:
    """A part's derivative by x (0) and the parameters (from 1), in working width. Its own slopes come from here too.

    So every route to a mixed derivative gives the same graph, and one that has x in it starts from the stated slope.
    """
    definition, accuracy = DEFINITIONS[op_id], wanted()
    if part == "slope" and not definition.slope:
        part, by = "value", (0, *by)
    elif part == "value" and definition.slope and 0 in by:
        part, by = "slope", by[1:]
    derived = _derived(op_id, part, by, 1 + len(parameters), accuracy) if by else None
    if by and derived is None and (any(by) or definition.backward_reads == "nothing"):
        return None  # but a flat slope is still NaN where x is

    def result(*numbers: Real) -> Real:
        if derived is None:
            return lift(0, x)[0] if by else _stated(op_id, part, numbers[0], numbers[1:])
        return substituted(derived, {argument(str(k), accuracy.width).key: n for k, n in enumerate(numbers)})

    def slope(index: int, *numbers: Real) -> Real | None:
        with wanting(accuracy):
            return _differentiated(op_id, part, tuple(sorted((*by, index))), *numbers)

    slopes = [partial(slope, index) for index in range(1 + len(parameters))]
    return differentiable(result, *slopes, name=f"{op_id} {part} {by} {accuracy}", fleeting=True)(x, *parameters)


def _working(x: Real, parameters: Sequence[Real]) -> list[Real]:
    return [convert(x, wanted().width), *(as_usual(convert(p, wanted().width)) for p in parameters)]


def slope_by(op_id: int, part: Part, by: tuple[int, ...], x: Real, parameters: Sequence[Real]) -> Real | None:
    """`scalar`'s derivative by each of `by`, which counts from x and is sorted. It is None if there is none."""

    def formula() -> Real | None:
        result = _differentiated(op_id, part, by, *_working(x, parameters))
        return None if result is None else convert(result, x.width)

    return for_any_parameters(DEFINITIONS[op_id], part, formula, x, parameters)


def scalar(op_id: int, part: Part, x: Real, parameters: Sequence[Real]) -> Real:
    """An op's "value", "slope" or "slope_from_output" at x, in x's width. Every kernel on every target comes here."""

    def formula() -> Real:
        at, *rest = _working(x, parameters)
        return convert(_stated(op_id, part, at, rest), x.width)

    if is_differentiating():
        result = slope_by(op_id, part, (), x, parameters)
    else:
        result = for_any_parameters(DEFINITIONS[op_id], part, formula, x, parameters)
    assert result is not None
    return result


def _spoilers_of_each(
    definition: Definition, part: Part, inputs: Sequence[Real], parameters: Sequence[Real]
) -> list[list[Real]]:
    """For each result of a user's formula, the numbers whose NaN makes it NaN, in the inputs' width."""
    assert definition.spoilers
    width = inputs[0].width
    working = [convert(x, wanted().width) for x in inputs]
    as_given = {converted.key: x for converted, x in zip(working, inputs, strict=True)}
    by_result = definition.spoilers(part, *working, *_working(inputs[0], parameters)[1:])
    return [[as_given.get(probe.key, convert(probe, width)) for probe in probes] for probes in by_result]


def _spoilers(op_id: int, part: Part, x: Real, parameters: Sequence[Real]) -> list[Real]:
    definition = DEFINITIONS[op_id]
    return _spoilers_of_each(definition, part, [x], parameters)[0] if definition.spoilers else [x]


def value(op_id: int, x: Real, parameters: Sequence[Real]) -> Real:
    result = scalar(op_id, "value", x, parameters)
    probes = _spoilers(op_id, "value", x, parameters)
    if [probe.key for probe in probes] != [x.key]:
        return guarded(result, *probes)
    # Only an operand's own NaN may pass: a computed one, such as x + bias, has bits that are up to the compiler.
    kept = result if x.kind == "argument" and hands_on_nan(result, x) else keep_nan(result, x)
    return sloping_like(kept, lambda: result) if DEFINITIONS[op_id].backward_reads == "nothing" else kept


def _spoiled(result: Real, op_id: int, x: Real, parameters: Sequence[Real]) -> Real:
    """One of an op's derivatives, as NaN where its value is."""
    return reduce(keep_nan, _spoilers(op_id, "slope", x, parameters), result)


def derivative(op_id: int, order: int, x: Real, parameters: Sequence[Real]) -> Real:
    if order == 0:
        return value(op_id, x, parameters)
    result = slope_by(op_id, "value", (0,) * order, x, parameters)
    if result is None:
        return _spoiled(lift(0, x)[0], op_id, x, parameters)
    return guarded(result, *_spoilers(op_id, "slope", x, parameters))


def product(factor: Real, op_id: int, part: Part, x: Real, parameters: Sequence[Real]) -> Real:
    """An ordinary IEEE product with a value or a slope, but for the arms of a user's formula that are not taken."""
    result = factor * scalar(op_id, part, x, parameters)
    if part == "slope" and DEFINITIONS[op_id].policy.has_arms:
        result = through_taken_arms(result, scalar(op_id, "value", x, parameters), x)
    ignores_x = part != "value" and DEFINITIONS[op_id].backward_reads == "nothing"
    return guarded(result) if ignores_x else guarded(result, *_spoilers(op_id, part, x, parameters))


def opaque(op_id: int, part: Part, x: Number, parameters: Sequence[Number]) -> Real:
    """A part of an op, inside another's formula. The chain rule takes the op's own slopes, and does not look inside."""
    definition = DEFINITIONS[op_id]
    literals = {k: float(each) for k, each in enumerate(parameters) if not isinstance(each, Real)}
    known = tuple(literals.get(k, default) for k, default in enumerate(definition.default_values))
    strain = strain_of(definition, known)
    were_checked = len(literals) == len(parameters) and not definition.policy.calls_ops and part != "slope_from_output"
    unchecked = wanted().unchecked and not were_checked

    def traced(by: tuple[int, ...], x: Real, *given: Real) -> Any:
        with wanting(wanted().under(strain)._replace(unchecked=unchecked)):
            numbers = [lift(literals[k])[0] if k in literals else each for k, each in enumerate(given)]
            if (part, by) == ("value", ()):
                return value(op_id, x, numbers)
            result = slope_by(op_id, part, by, x, numbers)
            return None if result is None else _spoiled(result, op_id, x, numbers)

    slopes = [partial(traced, (k,)) for k in range(1 + len(parameters))]
    suffix = "" if part == "value" else ".backward"
    identity = definition.identity + suffix
    function = differentiable(partial(traced, ()), *slopes, name=definition.name + suffix, identity=identity)
    return function(x, *parameters)


def _results(function: Scalar, *numbers: Real) -> list[Real]:
    """What a formula of several results gives, on all its paths."""

    def on_one_path() -> list[Real]:
        results = function(*numbers)
        return [lift(result, numbers[0])[0] for result in (results if isinstance(results, tuple) else [results])]

    def join(condition: Real, if_true: list[Real], if_false: list[Real]) -> list[Real]:
        return [where(condition, *pair) for pair in zip(if_true, if_false, strict=True)]

    return every_path(on_one_path, join)


def inputs_used(result: Real, inputs: Sequence[Real]) -> list[Real]:
    used = {node.key for node in walk([result])}
    return [x for x in inputs if x.key in used]


def values(op_id: int, parameters: Sequence[Real], *inputs: Real) -> list[Real]:
    """The results of an op of several inputs, in their width."""
    definition = DEFINITIONS[op_id]
    working = [convert(x, wanted().width) for x in inputs]
    results = _results(definition.value, *working, *map(as_usual, parameters))
    results = [convert(result, inputs[0].width) for result in results]
    if definition.spoilers:
        by_result = _spoilers_of_each(definition, "value", inputs, parameters)
    else:
        by_result = [inputs_used(result, inputs) for result in results]
    return [
        guarded(result, *[probe for probe in probes if probe.kind != "constant"])
        for result, probes in zip(results, by_result, strict=True)
    ]
