"""The arms of a user's `where` or `if`, and the other marks that decide where a gradient goes.

A slope is 0 in an arm that is not taken, but its product with an infinite or NaN dy is not. So a gradient is also
set to 0 wherever no path through taken arms leads from its input to the result.
"""

from collections.abc import Sequence
from functools import reduce

from .accuracy import TRUTH
from .real import Number, Real, as_condition, as_real, keep_nan, rebuilt, walk, where
from .rules import SAME_SLOPES, Rule

Reach = Real | bool  # the condition under which a node depends on an input

_CHOICE = "choice"  # marks the condition of a user's `where`
DETACHED = Rule("detached", permanent=True)  # the stop-gradient: it has no arguments, and so no derivative
_STATED = Rule("stated", lambda value, x: 1, lambda value, x: None, permanent=True)
_SPOILED = Rule("spoiled", lambda x: 1, permanent=True)


def choice(condition: Number, a: Number, b: Number, *probes: Real) -> Real:
    """`where`. If any of the `probes` is NaN, the condition means nothing, and both arms count as taken."""
    marked = Real("function", (as_condition(condition), *probes), TRUTH, _CHOICE)
    return where(marked, a, b)


def detached(x: Real) -> Real:
    """x, through which no gradient flows."""
    if x.width is TRUTH or x.detail is DETACHED:
        return x
    return DETACHED.node(x)


def with_stated_slope(value: Real, x: Real) -> Real:
    """`value`, marked as always reached by x: a slope that the user states may be anything, in any arm."""
    return _STATED.node(value, value, x)


def with_nan_of(x: Number, *probes: Real) -> Real:
    """x, or NaN if any probe is. Its slope is x's own."""
    x = as_real(x)
    return _SPOILED.node(reduce(keep_nan, probes, x), x)


def unmarked(roots: Sequence[Real]) -> list[Real]:
    """The graph as the user wrote it: with its stop-gradients, but without the other marks."""

    def plain(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if node.detail is _SPOILED:
            return operands[1]
        if node.detail == _CHOICE or node.detail is _STATED:
            return operands[0]
        return None

    return rebuilt(roots, plain)


def has_choices(roots: Sequence[Real]) -> bool:
    return any(node.detail == _CHOICE for node in walk(roots))


def through_taken_arms(term: Real, result: Real, x: Real) -> Real:
    """`term`, which is a product with the slope of `result` by x; or 0 where only arms that are not taken hold x."""
    if x.kind == "constant":  # which cannot be told from an equal literal in the formula
        return term
    reach = _reach(result, x)
    if isinstance(reach, bool):
        return term
    return choice(reach, term, as_real(0, like=term))


def _reach(result: Real, x: Real) -> Reach:
    reaches: dict[bytes, Reach] = {x.key: True}
    for node in walk([result], reaches):
        of_operands = [reaches[operand.key] for operand in node.operands]
        if node.width is TRUTH or node.detail is DETACHED or node.kind == "reduction":
            reaches[node.key] = False
        elif node.kind == "select" and node.operands[0].detail == _CHOICE:
            reaches[node.key] = _through_choice(node.operands[0], *of_operands[1:])
        elif node.detail is SAME_SLOPES and of_operands[0] is False:
            reaches[node.key] = of_operands[1]  # x is a statistic that only the model has
        elif node.kind == "function" and node.detail is not _STATED:
            reaches[node.key] = of_operands[0]  # its primal's, which has the arms of an inner op
        else:
            reaches[node.key] = _any(of_operands)
    return reaches[result.key]


def _through_choice(marked: Real, if_true: Reach, if_false: Reach) -> Reach:
    if if_true is if_false:
        return if_true
    condition, *probes = marked.operands
    means_nothing = [probe != probe for probe in probes]
    return _any([_both(condition, if_true), _both(~condition, if_false), *means_nothing])


def _any(reaches: Sequence[Reach]) -> Reach:
    """Their "or", which adds no node where the answer is known."""
    total: Reach = False
    for reach in reaches:
        if reach is True:
            return True
        if reach is False:
            continue
        if isinstance(total, bool):
            total = reach
        elif total.key != reach.key:
            total = total | reach
    return total


def _both(condition: Real, reach: Reach) -> Reach:
    if reach is True:
        return condition
    if reach is False:
        return False
    return condition & reach
