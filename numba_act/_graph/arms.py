"""The arms of a user's `where` or `if`, and the other marks that decide where a gradient goes.

A slope is 0 in an arm that is not taken, but its product with an infinite or NaN dy is not. So a gradient is also
set to 0 wherever no path through taken arms leads from its input to the result.
"""

from collections.abc import Sequence
from functools import reduce

from .accuracy import TRUTH
from .real import Number, Real, as_condition, keep_nan, lift, rebuilt, walk, where
from .rules import Rule

Reach = Real | bool  # the condition under which a node depends on an input

_CHOICE = "choice"
_STATED = Rule("stated", lambda *_: 1, lambda *_: None, permanent=True)
_SPOILED = Rule("spoiled", lambda _: 1, permanent=True)
DETACHED = Rule("detached", permanent=True)


def choice(condition: Number, a: Number, b: Number, *probes: Real) -> Real:
    """`where`. If any of the `probes` is NaN, the condition means nothing, and both arms count as taken."""
    return where(Real("function", (as_condition(condition), *probes), TRUTH, _CHOICE), a, b)


def detached(x: Real) -> Real:
    return x if x.width is TRUTH or x.detail is DETACHED else DETACHED.node(x)


def with_stated_slope(value: Real, x: Real) -> Real:
    """A slope that the user states may be anything, whatever arms the value has."""
    return _STATED.node(value, value, x)


def with_nan_of(x: Number, *probes: Real) -> Real:
    (x,) = lift(x)
    return _SPOILED.node(reduce(keep_nan, probes, x), x)


def unmarked(roots: Sequence[Real]) -> list[Real]:
    def plain(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if node.detail is _SPOILED:
            return operands[1]
        return operands[0] if node.detail == _CHOICE or node.detail is _STATED else None

    return rebuilt(roots, plain)


def _either(a: Reach, b: Reach) -> Reach:
    if a is True or b is False:
        return a
    if b is True or a is False:
        return b
    return a if a.key == b.key else a | b


def _both(condition: Real, reach: Reach) -> Reach:
    return condition if reach is True else reach is not False and condition & reach


def _through_choice(mark: Real, a: Reach, b: Reach) -> Reach:
    if a is b:
        return a
    condition, *probes = mark.operands
    means_nothing = [probe != probe for probe in probes]
    return reduce(_either, [_both(condition, a), _both(~condition, b), *means_nothing])


def _reach(result: Real, x: Real) -> Reach:
    reaches: dict[bytes, Reach] = {x.key: True}
    for node in walk([result], reaches):
        inner = [reaches[operand.key] for operand in node.operands]
        if node.width is TRUTH or node.detail is DETACHED:
            reaches[node.key] = False
        elif node.kind == "select" and node.operands[0].detail == _CHOICE:
            reaches[node.key] = _through_choice(node.operands[0], *inner[1:])
        elif node.kind == "function" and node.detail is not _STATED:
            reaches[node.key] = inner[0]
        else:
            reaches[node.key] = reduce(_either, inner) if inner else False
    return reaches[result.key]


def through_taken_arms(term: Real, result: Real, x: Real) -> Real:
    """`term`, which is a product with the slope of `result` by x; or 0 where only arms that are not taken hold x."""
    reach = x.kind == "constant" or _reach(result, x)
    return term if isinstance(reach, bool) else choice(reach, term, lift(0, term)[0])
