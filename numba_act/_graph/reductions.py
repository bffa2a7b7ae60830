"""Reductions along a row, as nodes of a formula; and what else a formula may know about its row.

A reduction's value is the same at every element of the row. Only a sum has a derivative. The others count as constants,
and `_math/statistics.py` builds differentiable functions from them.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import NamedTuple, cast

from . import folds
from .accuracy import wanted
from .folds import Fold, State
from .real import Number, Real, argument, as_real, walk
from .rules import Arguments, Rule

# The names of the arguments that are no operands
COLUMN = "column"
ROW_LENGTH = "row length"
AXIS_LENGTH = "length of axis "  # and then its position among the call's axes
PIECE_LENGTH = "piece length"


@dataclass(frozen=True, eq=False)
class Reduction:
    """It gives a few numbers, its parts, for a whole row or for a piece of one.

    It is a kernel's own `fold`, or else it is `written_out` in other reductions. A row that is cut into pieces is then
    read just once for it, however many passes those take.
    """

    name: str  # which tells it from any other
    parts: int
    combined: Callable[[State, Real], State]  # a row's parts, by reducing those of its pieces, and their lengths
    fold: Fold | None = None
    written_out: Callable[[Real, Real], State] | None = None  # from the term, and the number of terms
    is_sum: bool = False  # in its first part

    def __repr__(self) -> str:
        return self.name

    def of(self, term: Real) -> State:
        return tuple(Real("reduction", (term,), term.width, Part(self, k)) for k in range(self.parts))


class Part(NamedTuple):
    """The detail of a reduction's node."""

    reduction: Reduction
    number: int

    @property
    def is_sum(self) -> bool:
        return self.reduction.is_sum and self.number == 0


def _combined_exactly(parts: State, _: Real) -> State:
    highs, lows = parts
    high, low = exact_row_sum(highs)
    return high, low + row_sum(lows)


def _by_fold(fold: Fold, combined: Callable[[State, Real], State]) -> Reduction:
    return Reduction(fold.name, fold.parts, combined, fold, is_sum=fold is not folds.MAX)


_SUM = _by_fold(folds.SUM, lambda parts, _: (row_sum(*parts),))
_MAX = _by_fold(folds.MAX, lambda parts, _: (row_max(*parts),))


def row_sum(term: Real) -> Real:
    """About as accurate as a pairwise sum."""
    return _SUM.of(term)[0]


def exact_row_sum(term: Real, largest: float | None = None) -> State:
    """The sum and what its roundings lost. Keeping both makes the order of the terms all but irrelevant.

    It is quicker if no term is negative and the `largest` is a known power of two.
    """
    fold = folds.EXACT_SUM if largest is None else folds.bounded_sum(largest)
    return _by_fold(fold, _combined_exactly).of(term)


def row_max(term: Real) -> Real:
    """The largest term that is not NaN."""
    return _MAX.of(term)[0]


def of_reduction(node: Real, tangents: Sequence[Real | None]) -> Real | None:
    """Its step of the chain rule."""
    (tangent,) = tangents
    return row_sum(tangent) if tangent is not None and node.detail.is_sum else None


def column() -> Real:
    """An element's position in its row."""
    return argument(COLUMN, wanted().width)


def row_length() -> Real:
    return argument(ROW_LENGTH, wanted().width)


def axis_length(position: object) -> Real:
    """Of one of the axes that a row runs along."""
    return argument(f"{AXIS_LENGTH}{position}", wanted().width)


class _Label(Rule):
    """The name of a function of a row. Its node's arguments are there for `outline` alone."""


def labelled(function: Callable[Arguments, Real]) -> Callable[Arguments, Real]:
    """Stored programs know this function by its name and its arguments, however it is computed. So never rename it."""

    @wraps(function)
    def with_label(*args: Arguments.args, **keywords: Arguments.kwargs) -> Real:
        value = function(*args, **keywords)
        if value.is_active:
            return value
        given = {k: argument for k, argument in enumerate(args) if argument is not None}
        label = _Label(f"{function.__name__.lstrip('_')} of a row {list(given)}", permanent=True)
        return label.node(value, *[as_real(cast(Number, each), like=value) for each in given.values()])

    return with_label


def within_an_element(node: Real) -> tuple[Real, ...]:
    """For a walk that stays at one element of the row."""
    if node.kind == "reduction":
        return ()
    return node.operands[:1] if isinstance(node.detail, _Label) else node.operands


def varying(roots: Iterable[Real], moving: Container[bytes]) -> set[bytes]:
    """The keys of the nodes that vary along the row, given those of the inputs that do."""
    keys = set()
    for node in walk(roots):
        is_column = node.kind == "argument" and node.detail == COLUMN
        if is_column or node.key in moving or any(operand.key in keys for operand in within_an_element(node)):
            keys.add(node.key)
    return keys


def reductions_in(roots: Iterable[Real]) -> list[Real]:
    """The nodes of those that the roots read themselves, and not by way of another."""
    return [node for node in walk(roots, operands=within_an_element) if node.kind == "reduction"]


def in_rounds(roots: Iterable[Real]) -> list[list[State]]:
    """The roots' reductions, each as all its parts. Those of a round need only the results of earlier rounds."""
    rounds: list[dict[bytes, State]] = []
    rounds_needed: dict[bytes, int] = {}
    for node in walk(roots):
        needed = max([rounds_needed[operand.key] for operand in node.operands], default=0)
        if node.kind == "reduction":
            if needed == len(rounds):
                rounds.append({})
            parts = node.detail.reduction.of(*node.operands)
            rounds[needed][parts[0].key] = parts
            needed += 1
        rounds_needed[node.key] = needed
    return [list(each.values()) for each in rounds]
