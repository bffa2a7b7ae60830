"""The shapes that NumPy would give a formula's values, and whether its reductions line up with the rows of a call.

A formula is recorded once, for all shapes. So each value has an extent, which lists what it is broadcast from: some
arguments, by their positions, and some reductions. A call then works the extents out for its own shapes.

Lengths do not matter for that, only which axis is which. So a shape here has, for each axis, the axis of the first
input that it runs along, counted from the last; or None if its length is 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

Extent: TypeAlias = "frozenset[int | Reduced]"
Shape = tuple[int | None, ...]
Pattern = tuple[bool, ...]  # for each of an argument's axes, whether its length is other than 1

ALL_AXES = ()

# The forms of a result
FULL = "full"
KEPT = "kept"  # one number for each row, with the reduced axes at length 1
DROPPED = "dropped"  # the same, without those axes


class Reduced(NamedTuple):
    operand: Extent
    keeps_axes: bool


class Arrangement(NamedTuple):
    axes: tuple[int, ...]
    forms: tuple[str, ...]  # of the results
    lacking: tuple[int, ...]  # the arguments that line up with a result that has dropped its axes


class RowUse(NamedTuple):
    """All that a formula does with shapes."""

    axes: tuple[int, ...]  # as it names them
    reduced: frozenset[Extent]
    lengths: frozenset[tuple[Extent, int]]  # each value and axis whose length it reads
    results: tuple[Extent, ...]

    def called_with(self, arguments: Sequence[Extent]) -> RowUse:
        """As part of another formula, in which its arguments have these extents."""

        def outer(extent: Extent) -> Extent:
            parts = [arguments[each] if type(each) is int else {Reduced(outer(each[0]), each[1])} for each in extent]  # type: ignore[index]
            return frozenset().union(*parts)

        lengths = frozenset((outer(extent), axis) for extent, axis in self.lengths)
        return RowUse(self.axes, frozenset(map(outer, self.reduced)), lengths, tuple(map(outer, self.results)))

    def arranged(self, names: Sequence[str], patterns: Sequence[Pattern]) -> Arrangement:
        """For a call whose arguments have these names and patterns, or a ValueError."""
        try:
            return _Call(self, names, patterns, ()).arranged()
        except ValueError:
            with suppress(ValueError):
                return _Call(self, names, patterns, tuple(sorted(set(self._beside_dropped())))).arranged()
            raise

    def _beside_dropped(self) -> Iterator[int]:
        for extent in self.results:
            if 0 not in extent and any(isinstance(each, Reduced) and not each.keeps_axes for each in extent):
                yield from (each for each in extent if isinstance(each, int))


class _Call:
    def __init__(
        self, use: RowUse, names: Sequence[str], patterns: Sequence[Pattern], lacking: tuple[int, ...]
    ) -> None:
        self._use = use
        self._names = names
        self._rank = rank = len(patterns[0])
        self._axes = self._positions(rank, names[0])
        self._lacking = tuple(k for k in lacking if any(patterns[k]))
        others = [k - rank for k in range(rank) if k not in self._axes]
        self._arguments = []
        for k, pattern in enumerate(patterns):
            if k in self._lacking and len(pattern) > len(others):
                raise ValueError(f"{names[k]} has too many axes")
            axes = others[len(others) - len(pattern) :] if k in self._lacking else range(-len(pattern), 0)
            self._arguments.append(
                tuple(axis if is_long else None for axis, is_long in zip(axes, pattern, strict=True))
            )
        self._lead = self._arguments[0]
        self._row = {self._lead[k] for k in self._axes} - {None}

    def arranged(self) -> Arrangement:
        for extent in self._use.reduced:
            self._reduced(Reduced(extent, keeps_axes=True))
        for extent, axis in self._use.lengths:
            shape = self._shape(extent)
            is_in_range = -min(len(shape), self._rank) <= axis < min(len(shape), self._rank)
            if not is_in_range or shape[axis] != self._lead[axis]:
                raise ValueError(
                    f"the formula reads shape[{axis}] of {self._made_from(extent)}, which is no axis of a row"
                )
        forms = tuple(self._form(k, extent) for k, extent in enumerate(self._use.results))
        return Arrangement(self._use.axes or tuple(range(self._rank)) or (-1,), forms, self._lacking)

    def _positions(self, rank: int, name: str) -> list[int]:
        """Of the reduced axes, in a value with so many."""
        for axis in self._use.axes:
            if not -max(rank, 1) <= axis < max(rank, 1):
                raise ValueError(f"the formula reduces along axis {axis}, but {name} has {rank} axes")
        return [axis % rank for axis in self._use.axes or range(rank)] if rank else []

    def _shape(self, extent: Extent) -> Shape:
        shapes = [self._reduced(each) if isinstance(each, Reduced) else self._arguments[each] for each in extent]
        from_the_last = []
        for axes in zip_longest(*map(reversed, shapes)):
            first, *others = set(axes) - {None} or {None}
            if others:
                raise ValueError("a reduced value would not line up with its row; reduce with keepdims=True")
            from_the_last.append(first)
        return tuple(reversed(from_the_last))

    def _reduced(self, reduction: Reduced) -> Shape:
        shape = self._shape(reduction.operand)
        name = self._made_from(reduction.operand)
        positions = self._positions(len(shape), name)
        if {shape[k] for k in positions} - {None} != self._row:
            way_out = f"give it the whole of {self._names[0]}'s row, or reduce it outside the op"
            raise ValueError(
                f"the formula reduces {name}, which does not span the same axes as {self._names[0]}; {way_out}"
            )
        return _without(shape, positions, keeps_axes=reduction.keeps_axes)

    def _form(self, result: int, extent: Extent) -> str:
        shape = self._shape(extent)
        forms = {
            _without(self._lead, self._axes, keeps_axes=False): DROPPED,
            _without(self._lead, self._axes, keeps_axes=True): KEPT,
            self._lead: FULL,
        }
        if shape not in forms:
            needed = f"it must have {self._names[0]}'s shape, or one number for each of its rows"
            raise ValueError(
                f"result {result}, which is made from {self._made_from(extent)}, has another shape; {needed}"
            )
        return forms[shape]

    def _made_from(self, extent: Extent) -> str:
        names = sorted(self._names[each] for each in extent if isinstance(each, int))
        if any(isinstance(each, Reduced) for each in extent):
            names.append("a reduction")
        return " and ".join(names) or "a constant"


def _without(shape: Shape, positions: Sequence[int], *, keeps_axes: bool) -> Shape:
    if keeps_axes:
        return tuple(None if k in positions else axis for k, axis in enumerate(shape))
    return tuple(axis for k, axis in enumerate(shape) if k not in positions)
