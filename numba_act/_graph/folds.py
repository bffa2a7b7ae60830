"""Folds: how a kernel gathers a row's terms into a sum or a maximum, whichever way it splits them among threads.

A lane adds terms to a state. Along a long row it merges runs of them, and settles its state now and then. It then
closes its state, and the closed states of all the lanes and threads are joined.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple

from .real import Real, as_real, maximum, where

State = tuple[Real, ...]  # a maximum, or a sum's high part and the low part that its roundings lost

_FEWEST_BOUNDED_TERMS = 4  # that repay the merge at the end of `_add_bounded`
_PLAIN_RUN = 8  # additions whose roundings are not kept. They lose about as much as a pairwise sum of a whole row
LONG_RUN = 512  # after which the roundings of a sum's low part would begin to count


class Fold(NamedTuple):
    name: str
    start: tuple[float, ...]  # the first is also a term that changes nothing
    add: Callable[[State, State], State]  # a state and some terms
    run: int  # how often `add` may be called on one state
    merge: Callable[[State, State], State]
    settle: Callable[[State], State]
    parts: int  # of a closed state
    close: Callable[[State], State]
    join: Callable[[State, State], State]  # two closed states, the same in either order


def _unchanged(state: State) -> State:
    return state


def _pairwise(terms: State) -> Real:
    half = len(terms) // 2
    return _pairwise(terms[:half]) + _pairwise(terms[half:]) if half else terms[0]


def _add_plainly(state: State, terms: State) -> State:
    high, *low = state
    return high + _pairwise(terms), *low


def _add_exactly(state: State, terms: State) -> State:
    """By Knuth's two-sum, which finds what an addition lost, whichever addend is larger."""
    high, low = state
    for term in terms:
        total = high + term
        taken = total - high
        low += (high - (total - taken)) + (term - taken)
        high = total
    return high, low


def _merge_exactly(state: State, other: State) -> State:
    high, low = state
    other_high, other_low = other
    return _add_exactly((high, low + other_low), (other_high,))


def _add_bounded(limit: float, state: State, terms: State) -> State:
    """A total that starts at the terms' limit is never the smaller addend, so its loss is quicker to find."""
    if len(terms) < _FEWEST_BOUNDED_TERMS:
        return _add_exactly(state, terms)
    high = as_real(limit, like=terms[0])
    low = as_real(0, like=terms[0])
    for term in terms:
        total = high + term
        low += term - (total - high)
        high = total
    return _merge_exactly(state, (high - limit, low))


def _settle(state: State) -> State:
    """Hand what the low part has gathered to the high one, or the low part's own roundings would add up."""
    high, low = state
    return _add_exactly((high, as_real(0, like=high)), (lost_or_zero(low),))


def _rounded(state: State) -> State:
    high, low = state
    return (high + lost_or_zero(low),)


def lost_or_zero(low: Real) -> Real:
    """The low part of an infinite sum is NaN."""
    return where(low == low, low, 0)


def _larger(state: State, terms: State) -> State:
    (largest,) = state
    for term in terms:
        largest = maximum(term, largest)
    return (largest,)


MAX = Fold("max", (-math.inf,), _larger, LONG_RUN, _larger, _unchanged, 1, _unchanged, _larger)
SUM = Fold("sum", (0.0, 0.0), _add_plainly, _PLAIN_RUN, _merge_exactly, _settle, 1, _rounded, _add_plainly)
EXACT_SUM = SUM._replace(
    name="exact sum", add=_add_exactly, run=LONG_RUN, parts=2, close=_unchanged, join=_merge_exactly
)


@cache
def bounded_sum(limit: float) -> Fold:
    """A quicker `EXACT_SUM`, for terms from 0 to a power of two."""
    return EXACT_SUM._replace(name=f"sum of terms up to {limit}", add=partial(_add_bounded, limit))


class Folds:
    """Those that share a pass. Their states lie end to end, in one tuple."""

    def __init__(self, folds: Sequence[Fold]) -> None:
        self._folds = folds
        self.start = tuple(chain.from_iterable(fold.start for fold in folds))
        self.closed_start = tuple(chain.from_iterable(fold.start[: fold.parts] for fold in folds))
        self.idle_terms = tuple(fold.start[0] for fold in folds)
        self.run = min(fold.run for fold in folds)

    def _each(self, state: Sequence[Real], *, closed: bool = False) -> Iterator[State]:
        rest = iter(state)
        for fold in self._folds:
            yield tuple(islice(rest, fold.parts if closed else len(fold.start)))

    def _applied(self, method: str, *arguments: Iterator[State]) -> State:
        by_fold = zip(self._folds, *arguments, strict=True)
        return tuple(chain.from_iterable(getattr(fold, method)(*own) for fold, *own in by_fold))

    def add(self, state: Sequence[Real], terms: Sequence[Sequence[Real]]) -> State:
        """`terms` has some for each fold."""
        return self._applied("add", self._each(state), map(tuple, terms))

    def merge(self, state: Sequence[Real], other: Sequence[Real]) -> State:
        return self._applied("merge", self._each(state), self._each(other))

    def settle(self, state: Sequence[Real]) -> State:
        return self._applied("settle", self._each(state))

    def close(self, state: Sequence[Real]) -> State:
        return self._applied("close", self._each(state))

    def join(self, state: Sequence[Real], other: Sequence[Real]) -> State:
        return self._applied("join", self._each(state, closed=True), self._each(other, closed=True))
