"""The loop nest that a kernel runs over."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NamedTuple

Launch = Callable[[list[int], bytes, int], Any]  # (addresses, parameters, stream): runs kernels over one nest


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in bytes, one for each operand

    def in_steps_of(self, count: int) -> "Axis":
        return Axis(ceiling(self.size, count), tuple([stride * count for stride in self.strides]))


def ceiling(a: int, b: int) -> int:
    return -(-a // b)


def size_of(axes: Iterable[Axis]) -> int:
    return prod([axis.size for axis in axes])


def kept_and_summed(axes: list[Axis]) -> tuple[list[Axis], list[Axis]]:
    """A sum is the last operand, and runs along the axes where it stands still."""
    return [axis for axis in axes if axis.strides[-1]], [axis for axis in axes if not axis.strides[-1]]


def merged(axes: Iterable[Axis], operands: int) -> list[Axis]:
    """The same elements in the same order, in as few axes as every operand allows, and at least one."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if result and result[-1].strides == tuple([stride * axis.size for stride in axis.strides]):
            axis = Axis(result.pop().size * axis.size, axis.strides)
        result.append(axis)
    return result or [Axis(1, (0,) * operands)]
