"""Where each derivative of an op comes from: a slope that its definition states, or the chain rule.

A derivative is named by the arguments that it is taken `by`, in sorted order. 0 is x, and the parameters count from 1.
So (0, 0, 1) is taken twice by x and once by the first parameter, and () is the function itself.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

from .._graph.accuracy import Accuracy, Strain, wanted, wanting
from .._graph.branches import every_path
from .._graph.derivatives import partial_derivative
from .._graph.real import Real, argument, as_real, substituted, where
from .._graph.rules import Rule, any_active
from .definition import Definition, Part, Scalar

By = tuple[int, ...]

_MOST_REMEMBERED = 256  # derivatives. The trace of one kernel asks for the same few again and again


def part_derivative(definition: Definition, part: Part, by: By, x: Real, *parameters: Real) -> Real | None:
    """A derivative of one part of a definition, in the working width; or None if there is none.

    Its custom rule comes back here for the next order. So every route to a mixed derivative gives the same graph.
    """
    accuracy = wanted()
    part, by = _starting_point(definition, part, by)
    arguments = (x, *parameters)
    derived = _derived(definition, part, by, len(arguments), accuracy) if by else None
    if by and derived is None and not _needs_a_zero(definition, by):
        return None

    def primal(*numbers: Real) -> Real:
        if not by:
            return _traced(getattr(definition, part), *numbers)
        if derived is None:
            return as_real(0, like=x)
        keys = [placeholder.key for placeholder in _placeholders(len(numbers), accuracy)]
        return substituted(derived, dict(zip(keys, numbers, strict=True)))

    def next_order(index: int, *numbers: Real) -> Real | None:
        with wanting(accuracy):
            return part_derivative(definition, part, tuple(sorted((*by, index))), *numbers)

    if not any_active(*arguments):
        return primal(*arguments)
    partials = [partial(next_order, index) for index in range(len(arguments))]
    return Rule(f"{definition.id} {part} {by} {accuracy}", *partials).call(primal, *arguments)


def derived_slope(definition: Definition, x: Real, *parameters: Real) -> Real:
    """The slope of a user's formula, for when no higher order is wanted.

    It is traced on the arguments themselves, and not on placeholders, so a product with a parameter of 1 is left out.
    """
    function = partial(_traced, definition.value)
    slope = partial_derivative(function, [x, *parameters], [0], rescale=definition.policy.may_overflow)
    return as_real(0, like=x) if slope is None else slope


def _needs_a_zero(definition: Definition, by: By) -> bool:
    """A derivative by x alone is NaN where x is, even if it is flat. So it must be a number that a guard can change."""
    return all(index == 0 for index in by) and definition.backward_reads != "nothing"


def _starting_point(definition: Definition, part: Part, by: By) -> tuple[Part, By]:
    """The same derivative, by way of the stated slope if x is in it and there is one, and otherwise of the value."""
    if part == "slope" and not definition.slope:
        return "value", (0, *by)
    if part == "value" and definition.slope and 0 in by:
        return "slope", by[1:]
    return part, by


def _placeholders(count: int, accuracy: Accuracy) -> Sequence[Real]:
    """They stand for x and the parameters, so that a derivative is worked out once for all arguments."""
    return [argument(str(index), accuracy.width) for index in range(count)]


@lru_cache(maxsize=_MOST_REMEMBERED)
def _derived(definition: Definition, part: Part, by: By, count: int, accuracy: Accuracy) -> Real | None:
    """A part's derivative, as a graph over `count` placeholders."""
    placeholders = _placeholders(count, accuracy)
    if part == "value" and (stated := _extreme_slope(definition, by, accuracy.strain)):
        with wanting(accuracy._replace(strain=Strain.EXTREME)):
            return _traced(stated, *placeholders)

    order = len(by) if part == "value" else len(by) + 1
    if order > 1:
        accuracy = accuracy.without_fast()
    if definition.policy.handles_extremes:  # what a strain adds only guards the range of the steps, and has no slope
        accuracy = accuracy._replace(strain=Strain.NONE, large_gains=accuracy.strain is Strain.EXTREME)
    function = partial(_traced, getattr(definition, part))
    with wanting(accuracy):
        return partial_derivative(function, placeholders, by, rescale=definition.policy.may_overflow)


def _extreme_slope(definition: Definition, by: By, strain: Strain) -> Scalar | None:
    """The stated slope by one parameter, if there is one and the strain calls for it."""
    if strain < definition.needs_extreme_slopes or len(by) != 1:
        return None
    return dict(enumerate(definition.extreme_slopes, start=1)).get(by[0])


def _traced(function: Scalar, x: Real, *parameters: Real) -> Real:
    return every_path(lambda: as_real(function(x, *parameters), like=x), where)
