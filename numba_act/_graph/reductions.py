"""Sums and maxima along a row, as nodes of a formula. A row kernel makes one pass for each."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .real import Real, maximum, walk

State = tuple[Real, ...]


class Fold(NamedTuple):
    term: Real
    start: tuple[float, ...]  # the first is also a term that changes nothing
    add: Callable[..., State]  # (*state, term)
    merge: Callable[..., State]  # (*state, *state), the same in either order
    results: State


def _add_exactly(high: Real, low: Real, term: Real) -> State:
    total = high + term
    taken = total - high
    return total, low + ((high - (total - taken)) + (term - taken))


def _merge_exactly(high: Real, low: Real, other_high: Real, other_low: Real) -> State:
    return _add_exactly(high, low + other_low, other_high)


def _larger(best: Real, term: Real) -> State:
    return (maximum(term, best),)


def row_sum(term: Real) -> State:
    """The sum and what its roundings lost. Keeping both makes the order of the terms all but irrelevant."""
    return tuple(Real("row_sum", (term,), term.width, part) for part in (0, 1))


def row_max(term: Real) -> Real:
    """The largest term that is not NaN."""
    return Real("row_max", (term,), term.width)


def folds_of(results: Iterable[Real]) -> list[Fold]:
    """The folds that `results` need, in an order that they can be computed in."""
    folds = []
    for node in walk(results):
        if node.kind == "row_max":
            folds.append(Fold(node.operands[0], (-math.inf,), _larger, _larger, (node,)))
        elif node.kind == "row_sum" and node.detail == 0:
            folds.append(Fold(node.operands[0], (0.0, 0.0), _add_exactly, _merge_exactly, row_sum(*node.operands)))
    return folds
