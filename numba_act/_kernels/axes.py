"""The loop nest that a kernel runs over: a list of axes, from the outermost in."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Launch = Callable[[list[int], bytes, int], Any]  # (addresses, parameters, stream): runs kernels over one nest


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in bytes, one for each operand

    @property
    def is_summed(self) -> bool:
        """A sum is the last operand, and runs along the axes where it stands still."""
        return self.strides[-1] == 0

    def of(self, operands: Iterable[int]) -> "Axis":
        """With the strides of these operands alone."""
        return Axis(self.size, tuple([self.strides[k] for k in operands]))

    def with_stride(self, stride: int) -> "Axis":
        """For one more operand."""
        return Axis(self.size, (*self.strides, stride))

    def in_steps_of(self, count: int) -> "Axis":
        """The loop that takes `count` elements of this one at a turn."""
        return Axis(ceiling(self.size, count), tuple([stride * count for stride in self.strides]))


def ceiling(a: int, b: int) -> int:
    """a / b, rounded up."""
    return -(-a // b)


def size_of(axes: Iterable[Axis]) -> int:
    size = 1
    for axis in axes:
        size *= axis.size
    return size


def kept_and_summed(axes: list[Axis]) -> tuple[list[Axis], list[Axis]]:
    kept = []
    summed = []
    for axis in axes:
        if axis.is_summed:
            summed.append(axis)
        else:
            kept.append(axis)
    return kept, summed


def merged(axes: Iterable[Axis], operands: int) -> list[Axis]:
    """The same elements in the same order, in as few axes as every operand allows, and at least one."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        # An outer axis joins this one if each of its turns moves every operand past a whole run of this one.
        if result and result[-1].strides == tuple([stride * axis.size for stride in axis.strides]):
            outer = result.pop()
            axis = Axis(outer.size * axis.size, axis.strides)
        result.append(axis)
    return result or [Axis(1, (0,) * operands)]
