"""Sums and maxima along a row, as nodes of a formula. A row kernel makes one pass for each, and one to write."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import NamedTuple

from .formula import Formula
from .real import Real, lift, maximum, walk, where

State = tuple[Real, ...]


class Reduction(NamedTuple):
    start: tuple[float, ...]  # the first is also a term that changes nothing
    add: Callable[[State, State], State]  # a state and some terms
    merge: Callable[[State, State], State]  # two states, the same in either order
    settle: Callable[[State], State]  # done now and then along a long row


def _add_exactly(state: State, terms: State) -> State:
    high, low = state
    for term in terms:
        total = high + term
        taken = total - high
        high, low = total, low + ((high - (total - taken)) + (term - taken))
    return high, low


def _merge_exactly(state: State, other: State) -> State:
    return _add_exactly((state[0], state[1] + other[1]), other[:1])


def _add_bounded(limit: float, state: State, terms: State) -> State:
    """A total that starts at the terms' limit is never the smaller addend, so its loss is quicker to find."""
    if len(terms) < 4:
        return _add_exactly(state, terms)
    high, low = lift(limit, 0, terms[0])[:2]
    for term in terms:
        total = high + term
        high, low = total, low + (term - (total - high))
    return _merge_exactly(state, (high - limit, low))


def _settle(state: State) -> State:
    """Hand what the low part has gathered to the high one, or the low part's own roundings would add up."""
    high, low = state
    return _add_exactly((high, *lift(0, high)[:1]), (lost_or_zero(low),))


def lost_or_zero(low: Real) -> Real:
    """The low part of an infinite sum is NaN."""
    return where(low == low, low, 0)


def _larger(state: State, terms: State) -> State:
    return (reduce(lambda best, term: maximum(term, best), terms, *state),)


_SUM = Reduction((0.0, 0.0), _add_exactly, _merge_exactly, _settle)
_MAX = Reduction((-math.inf,), _larger, _larger, tuple)


def _reduction(name: str, limit: float | None) -> Reduction:
    return _MAX if name == "max" else _SUM if limit is None else _SUM._replace(add=partial(_add_bounded, limit))


def _reduced(term: Real, name: str, limit: float | None = None) -> State:
    parts = range(len(_reduction(name, limit).start))
    return tuple(Real("reduction", (term,), term.width, (part, name, limit)) for part in parts)


def row_sum(term: Real, largest: float | None = None) -> State:
    """The sum and what its roundings lost. Keeping both makes the order of the terms all but irrelevant.

    It is quicker if no term is negative and the `largest` is a known power of two.
    """
    return _reduced(term, "sum", largest)


def row_max(term: Real) -> Real:
    """The largest term that is not NaN."""
    return _reduced(term, "max")[0]


class Passes(NamedTuple):
    """A row's formula, cut at its reductions. Each piece's parameters are the results of the reductions before it."""

    reductions: list[tuple[Reduction, Formula]]  # each with the formula of its term
    finish: Formula
    from_terms: Formula | None  # `finish`, from the last terms instead of the inputs, if it needs nothing else


@cache
def passes_of(formula: Formula) -> Passes:
    reductions, known = [], formula.parameters
    for node in walk(formula.outputs):
        if node.kind == "reduction" and node.detail[0] == 0:
            kind, term = node.detail[1:], node.operands
            reductions.append((_reduction(*kind), replace(formula, parameters=known, outputs=term)))
            known += _reduced(term[0], *kind)
    finish = replace(formula, parameters=known)
    needed = walk(formula.outputs, {node.key for node in known + term})
    reads_inputs = any(node.kind == "argument" for node in needed)
    return Passes(reductions, finish, None if reads_inputs else replace(finish, inputs=term))
