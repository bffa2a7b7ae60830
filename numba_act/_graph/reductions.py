"""Sums and maxima along a row, as nodes of a formula. A row kernel makes one pass for each, and one to write."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from .formula import Formula
from .real import Real, as_real, maximum, walk, where

State = tuple[Real, ...]  # a running total: a maximum, or a sum's high part and the low part that its roundings lost

_FEWEST_BOUNDED_TERMS = 4  # that repay the merge at the end of `_add_bounded`


class Reduction(NamedTuple):
    """How a kernel gathers a row's terms, whichever way it splits them among lanes and threads."""

    start: tuple[float, ...]  # the first is also a term that changes nothing
    add: Callable[[State, State], State]  # a state and some terms
    merge: Callable[[State, State], State]  # two states, the same in either order
    settle: Callable[[State], State]  # done now and then along a long row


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


def lost_or_zero(low: Real) -> Real:
    """The low part of an infinite sum is NaN."""
    return where(low == low, low, 0)


def _larger(state: State, terms: State) -> State:
    (largest,) = state
    for term in terms:
        largest = maximum(term, largest)
    return (largest,)


_SUM = Reduction((0.0, 0.0), _add_exactly, _merge_exactly, _settle)
_MAX = Reduction((-math.inf,), _larger, _larger, lambda state: state)


def _reduction(name: str, limit: float | None) -> Reduction:
    if name == "max":
        return _MAX
    if limit is None:
        return _SUM
    return _SUM._replace(add=partial(_add_bounded, limit))


def _reduced(term: Real, name: str, limit: float | None = None) -> State:
    """A node for each part of the final state."""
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
    reductions = []
    known = formula.parameters
    for node in walk(formula.outputs):
        if node.kind != "reduction":
            continue
        part, name, limit = node.detail
        if part == 0:  # the first part stands for them all
            (term,) = node.operands
            of_term = replace(formula, parameters=known, outputs=(term,))
            reductions.append((_reduction(name, limit), of_term))
            known += _reduced(term, name, limit)

    finish = replace(formula, parameters=known)
    last_term = reductions[-1][1].outputs
    still_needed = walk(formula.outputs, {node.key for node in known + last_term})
    reads_inputs = any(node.kind == "argument" for node in still_needed)
    return Passes(reductions, finish, None if reads_inputs else replace(finish, inputs=last_term))
