"""What defines an op, and the choice of its scalar function by ID, as MIOpen's MIOPEN_NRN_OP_ID makes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce

from .._graph.accuracy import MODERATE, Accuracy, Strain, wanted, wanting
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
from .._graph.real import Number, Real, argument, as_usual, convert, keep_nan, lift, where
from .registry import OPS
from .unchecked import Conditions, for_any_parameters

Scalar = Callable[..., Number]  # of x, then the op's parameters


@dataclass(frozen=True, eq=False)
class Definition:
    id: int
    name: str
    value: Scalar
    slope: Scalar | None = None  # derived, if None
    slope_from_output: Scalar | None = None
    output_needs_positive_parameters: bool = False
    backward_reads: str = "inputs"  # or "output", if y tells the slope exactly; or "nothing", not even x's NaN
    check: Callable[..., None] | None = None  # raises for parameters that make no sense
    strain: Callable[..., Strain] = lambda *_: Strain.NONE  # of parameters that are each moderate or infinite
    smallest_parameter: float = 1 / MODERATE  # that counts as moderate
    spoilers: Callable[..., Sequence[Sequence[Real]]] | None = None  # for each result; the inputs, if None
    valid: Conditions = lambda *_: ()  # what `check` asks, for a kernel to test
    ordinary: Conditions | None = None  # which imply those, and that nothing is NaN or extreme; None if nothing can be
    extreme_slopes: Sequence[Scalar] = ()  # by the first parameters, where a derived one's steps would leave the range
    needs_extreme_slopes: Strain = Strain.EXTREME  # from this strain on


def _trace(function: Scalar, x: Real, *parameters: Real) -> Real:
    return every_path(lambda: lift(function(x, *parameters), x)[0], where)


def _stated(op_id: int, part: str, x: Real, parameters: Sequence[Real]) -> Real:
    definition = OPS[op_id]._definition
    if function := getattr(definition, part):
        return _trace(function, x, *parameters)
    return derive(partial(_trace, definition.value), x, *parameters)


def _extreme_slope(definition: Definition, by: tuple[int, ...], strain: Strain) -> Scalar | None:
    slopes: dict[tuple[int, ...], Scalar] = {(k,): slope for k, slope in enumerate(definition.extreme_slopes, 1)}
    return slopes.get(by) if strain >= definition.needs_extreme_slopes else None


@lru_cache(maxsize=256)
def _derived(op_id: int, part: str, by: tuple[int, ...], count: int, accuracy: Accuracy) -> Real | None:
    """A part's derivative by the arguments `by` in turn, as a function of `count` arguments named by their indices."""
    function, is_built_in = getattr(OPS[op_id]._definition, part), op_id >= 0
    blanks = [argument(str(k), accuracy.width) for k in range(count)]
    if part == "value" and (stated := _extreme_slope(OPS[op_id]._definition, by, accuracy.strain)):
        with wanting(accuracy._replace(strain=Strain.EXTREME)), standing_still():
            return _trace(stated, *blanks)
    if len(by) + (part != "value") > 1:
        accuracy = accuracy.unhurried()
    # What a strain adds to a built-in formula guards the range of its steps, and has no slope.
    with wanting(accuracy._replace(strain=Strain.NONE) if is_built_in else accuracy), standing_still():
        rows = partial_derivatives(lambda *xs: [_trace(function, *xs)], blanks, [by], may_overflow=not is_built_in)
    return rows[0][0]


def _differentiated(op_id: int, part: str, by: tuple[int, ...], x: Real, *parameters: Real) -> Real | None:
    """A part's derivative by x (0) and the parameters (from 1), in working width. Its own slopes come from here too.

    So every route to a mixed derivative gives the same graph, and one that has x in it starts from the stated slope.
    """
    definition, accuracy = OPS[op_id]._definition, wanted()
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


def slope_by(op_id: int, part: str, by: tuple[int, ...], x: Real, parameters: Sequence[Real]) -> Real | None:
    """`scalar`'s derivative by each of `by`, which counts from x and is sorted. It is None if there is none."""

    def formula() -> Real | None:
        result = _differentiated(op_id, part, by, *_working(x, parameters))
        return None if result is None else convert(result, x.width)

    return for_any_parameters(OPS[op_id]._definition, part, formula, x, parameters)


def scalar(op_id: int, part: str, x: Real, parameters: Sequence[Real]) -> Real:
    """An op's "value", "slope" or "slope_from_output" at x, in x's width. Every kernel on every target comes here."""

    def formula() -> Real:
        at, *rest = _working(x, parameters)
        return convert(_stated(op_id, part, at, rest), x.width)

    if is_differentiating():
        result = slope_by(op_id, part, (), x, parameters)
    else:
        result = for_any_parameters(OPS[op_id]._definition, part, formula, x, parameters)
    assert result is not None
    return result


def spoilers(op_id: int, part: str, inputs: Sequence[Real], parameters: Sequence[Real]) -> list[list[Real]]:
    """For each result of a user's formula, the numbers whose NaN makes it NaN, in the inputs' width."""
    width, working = inputs[0].width, [convert(x, wanted().width) for x in inputs]
    as_given = {converted.key: x for converted, x in zip(working, inputs, strict=True)}
    by_result = OPS[op_id]._definition.spoilers(part, *working, *_working(inputs[0], parameters)[1:])
    return [[as_given.get(probe.key, convert(probe, width)) for probe in probes] for probes in by_result]


def _spoilers(op_id: int, part: str, x: Real, parameters: Sequence[Real]) -> list[Real]:
    return spoilers(op_id, part, [x], parameters)[0] if OPS[op_id]._definition.spoilers else [x]


def value(op_id: int, x: Real, parameters: Sequence[Real]) -> Real:
    result, probes = scalar(op_id, "value", x, parameters), _spoilers(op_id, "value", x, parameters)
    if [probe.key for probe in probes] != [x.key]:
        return guarded(result, *probes)
    # Only an operand's own NaN may pass: a computed one, such as x + bias, has bits that are up to the compiler.
    kept = result if x.kind == "argument" and hands_on_nan(result, x) else keep_nan(result, x)
    return sloping_like(kept, lambda: result) if OPS[op_id]._definition.backward_reads == "nothing" else kept


def spoiled(result: Real, op_id: int, x: Real, parameters: Sequence[Real]) -> Real:
    """One of an op's derivatives, as NaN where its value is."""
    return reduce(keep_nan, _spoilers(op_id, "slope", x, parameters), result)


def derivative(op_id: int, order: int, x: Real, parameters: Sequence[Real]) -> Real:
    if order == 0:
        return value(op_id, x, parameters)
    result = slope_by(op_id, "value", (0,) * order, x, parameters)
    if result is None:
        return spoiled(lift(0, x)[0], op_id, x, parameters)
    return guarded(result, *_spoilers(op_id, "slope", x, parameters))


def product(factor: Real, op_id: int, part: str, x: Real, parameters: Sequence[Real]) -> Real:
    """An ordinary IEEE product with a value or a slope, but for the arms of a user's formula that are not taken."""
    result = factor * scalar(op_id, part, x, parameters)
    if part == "slope" and op_id < 0:
        result = through_taken_arms(result, scalar(op_id, "value", x, parameters), x)
    ignores_x = part != "value" and OPS[op_id]._definition.backward_reads == "nothing"
    return guarded(result) if ignores_x else guarded(result, *_spoilers(op_id, part, x, parameters))
