"""The geometry of arrays: layouts, memory order and broadcasting."""

from collections.abc import Sequence
from typing import NamedTuple

from ..._graph.formula import ITEMSIZE

HOST = -1  # the CPU, as a device's number
MOST_DIMENSIONS = 64  # NumPy's own limit

Shape = tuple[int, ...]
Axes = int | tuple[int, ...]  # those of a call: one, or several that a reduction runs along


class Layout(NamedTuple):
    """All that a plan needs to know of an array, which is everything but its address."""

    dtype: str  # as stored
    real: str  # what it computes as, which differs for integers
    shape: Shape
    strides: tuple[int, ...]  # in bytes
    device: int  # HOST, or a GPU's ordinal


class View(NamedTuple):
    """A kernel's operand: all or part of one of a call's arrays, stretched to the shape that is looped over."""

    array: int  # its number in the call
    offset: int  # in bytes
    dtype: str
    strides: tuple[int, ...]


def listed(axis: Axes) -> tuple[int, ...]:
    return axis if isinstance(axis, tuple) else (axis,)


def device_name(device: int) -> str:
    return "the CPU" if device == HOST else f"GPU {device}"


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from outermost to innermost. Those whose stride says nothing stay where they are."""
    telling = [k for k, size in enumerate(shape) if size > 1 and strides[k]]
    order = list(range(len(shape)))
    for place, k in zip(telling, sorted(telling, key=lambda k: -abs(strides[k])), strict=True):
        order[place] = k
    return order


def dense_strides(shape: Sequence[int], order: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Those of an array with no gaps, whose axes lie in this order."""
    strides = [0] * len(shape)
    stride = itemsize
    for k in reversed(order):
        strides[k] = stride
        stride *= shape[k] or 1
    return tuple(strides)


def result_like(like: Layout, shape: Shape) -> Layout:
    """A dense layout in the memory order of `like`, and its very own where that is dense."""
    itemsize = ITEMSIZE[like.real]
    is_alike = like.dtype == like.real and like.shape == shape and 0 not in shape
    if is_alike and like.strides == dense_strides(shape, range(len(shape)), itemsize):  # the usual case
        return like
    strides = dense_strides(shape, memory_order(like.shape, like.strides), itemsize)
    if is_alike and all(size == 1 or strides[k] == like.strides[k] for k, size in enumerate(shape)):
        return like
    return Layout(like.real, like.real, shape, strides, like.device)


def without_axes(layout: Layout, axes: Sequence[int]) -> Layout:
    kept = [k for k in range(len(layout.shape)) if k not in axes]
    return layout._replace(
        shape=tuple([layout.shape[k] for k in kept]), strides=tuple([layout.strides[k] for k in kept])
    )


def with_axes(layout: Layout, axes: Sequence[int], rank: int) -> Layout:
    """With `rank` axes. The listed ones have length 1, and the array's own are the last of the others."""
    shape = [1] * rank
    strides = [0] * rank
    others = [k for k in range(rank) if k not in axes]
    for k, size, stride in zip(others[::-1], layout.shape[::-1], layout.strides[::-1], strict=False):
        shape[k] = size
        strides[k] = stride
    return layout._replace(shape=tuple(shape), strides=tuple(strides))


def broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    if shape == to:
        return True
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))


def stretched(array: int, layout: Layout, rank: int) -> View:
    """The whole array, broadcast to this many axes: it stands still along those that it lacks, or has one place on."""
    strides = layout.strides
    if 1 in layout.shape:
        strides = tuple([0 if size == 1 else stride for size, stride in zip(layout.shape, strides, strict=True)])
    return View(array, 0, layout.dtype, (0,) * (rank - len(strides)) + strides)
