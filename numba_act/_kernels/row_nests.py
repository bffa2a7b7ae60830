"""What a row kernel loops over."""

from typing import NamedTuple

from .axes import Axis, ceiling


class Cut(NamedTuple):
    """An axis in runs of equal length, but for the last."""

    length: int
    strides: tuple[int, ...]  # from one run to the next

    def of(self, axis: Axis) -> Axis:
        """The loop over the runs."""
        return Axis(ceiling(axis.size, self.length), self.strides)


class RowNest(NamedTuple):
    """An operand that stands still along the row is fixed. The kernel reads or writes it once for each piece."""

    axes: list[Axis]  # they lead from row to row, and the last leads to a row's neighbour
    row: Axis
    pieces: Cut | None = None  # of the row. The kernel reduces each by itself
    batches: Cut | None = None  # of neighbours
    sums: int = 0  # so many operands, the last, are summed over the rows of a batch

    @property
    def moves(self) -> tuple[bool, ...]:
        return tuple([stride != 0 for stride in self.row.strides])

    @property
    def is_common(self) -> tuple[bool, ...]:
        """For each operand, whether neighbouring rows have the same, as they have a weight."""
        neighbours = self.axes[-1]
        return tuple([stride == 0 and neighbours.size > 1 for stride in neighbours.strides])

    def moving(self, axis: Axis) -> Axis:
        """As the operands that move along the row see this axis. The others stand still."""
        return Axis(
            axis.size, tuple([s if along else 0 for s, along in zip(axis.strides, self.row.strides, strict=True)])
        )
