"""What a formula did, as expressions that can be worked out again on `Real`, in any width and for any device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from .._graph.branches import every_path
from .._graph.real import Real, lift, walk, where
from .extents import Extent, RowUse


@dataclass(frozen=True, eq=False)
class Expression:
    """One value in a formula: an argument, or a function of earlier expressions and constants."""

    function: Callable[..., Any] | None  # None for an argument
    arguments: tuple[Any, ...]
    sample: Real  # its graph in float64. Expressions with equal samples are the same
    reads: frozenset[int]  # the positions of the formula's arguments that it is made from
    dtype: str | None = None  # what NumPy or PyTorch would hold it in. None is for a Python number
    extent: Extent = frozenset()  # what its shape is broadcast from
    spoilers: tuple[Expression, ...] = ()  # it counts as NaN if any of these is

    @property
    def key(self) -> bytes:
        return self.sample.key

    @property
    def operands(self) -> tuple[Expression, ...]:
        return tuple(argument for argument in self.arguments if type(argument) is Expression)

    @property
    def position(self) -> int | None:
        """Among the formula's arguments, if it is one."""
        return min(self.reads) if self.function is None else None


Term: TypeAlias = Expression | float  # an operand of an expression


def evaluated(function: Callable[..., Any], arguments: Sequence[Any]) -> Real:
    def on_one_path() -> Real:
        result = function(*arguments)
        return result if type(result) is Real else lift(result)[0]

    return every_path(on_one_path, where)


def replayed(roots: Sequence[Expression], arguments: Sequence[Real]) -> list[Real]:
    values: dict[bytes, Real] = {}
    expression: Any
    for expression in walk(roots):  # type: ignore[arg-type]
        if expression.function is None:
            values[expression.key] = arguments[expression.position]
        else:
            given = [values[each.key] if type(each) is Expression else each for each in expression.arguments]
            values[expression.key] = evaluated(expression.function, given)
    return [values[root.key] for root in roots]


@dataclass(frozen=True, eq=False)
class Recording:
    """One run of a formula, over all its paths."""

    results: tuple[Expression, ...]
    read_dtypes: bool  # so it may not hold for other dtypes
    may_raise: bool  # for some values of its parameters
    calls_a_users_op: bool
    row_use: RowUse | None  # if it has reductions

    @cached_property
    def digest(self) -> tuple[tuple[bytes, ...], ...]:
        return tuple((result.key, *(probe.key for probe in result.spoilers)) for result in self.results)

    def values(self, *arguments: Real) -> tuple[Real, ...]:
        return lift(*replayed(self.results, arguments))

    def spoilers(self, *arguments: Real) -> list[list[Real]]:
        """For each result, the numbers whose NaN makes it NaN."""
        return [replayed(result.spoilers, arguments) for result in self.results]
