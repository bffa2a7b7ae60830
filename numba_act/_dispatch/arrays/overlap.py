"""Whether views share memory. NumPy answers that from addresses alone, so it serves for a GPU's memory too."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from ..._graph.formula import ITEMSIZE
from .layout import View

_MOST_WORK = 1 << 20


def outline(address: int, shape: Sequence[int], strides: Sequence[int], dtype: str) -> np.ndarray:
    """An array that must never be read."""
    interface = {"data": (address, True), "shape": tuple(shape), "strides": tuple(strides), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"typestr": f"V{ITEMSIZE[dtype]}"}))


def share(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_MOST_WORK)  # type: ignore[arg-type, call-arg, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], dtype: str) -> bool:
    """Two elements that collide first differ on some axis, and shifting both puts one at the start of it."""
    whole = outline(1 << 62, shape, strides, dtype)
    inner = (whole[(0,) * axis] for axis in range(whole.ndim if whole.size else 0))
    return any(share(part[:1], part[1:]) for part in inner)


class Hazard:
    """A view that a kernel writes and another that it uses, judged for any addresses that a call brings."""

    def __init__(self, shape: Sequence[int], written: View, other: View, *, in_place_is_safe: bool) -> None:
        self.shape, self.written, self.other = shape, written, other
        alike = (written.strides, ITEMSIZE[written.dtype]) == (other.strides, ITEMSIZE[other.dtype])
        self.safe_gap = other.offset - written.offset if in_place_is_safe and alike else None
        (low, high), (other_low, other_high) = self._span(written), self._span(other)
        self.near = range(other_low - high + 1, other_high - low)

    def _span(self, view: View) -> tuple[int, int]:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, view.strides, strict=True)]
        low, high = (view.offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        return low, high + ITEMSIZE[view.dtype]

    def arises(self, addresses: Sequence[int]) -> bool:
        gap = addresses[self.written.array] - addresses[self.other.array]
        if gap not in self.near or gap == self.safe_gap:
            return False
        views = (self.written, self.other)
        return share(*(outline(addresses[v.array] + v.offset, self.shape, v.strides, v.dtype) for v in views))
