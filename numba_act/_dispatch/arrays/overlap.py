"""Whether views share memory. NumPy answers that from addresses alone, so it serves for a GPU's memory too."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from ..._graph.formula import ITEMSIZE
from .layout import View

_MOST_WORK = 1 << 20  # steps of NumPy's search, which can take exponential time. Beyond it, we assume an overlap
MADE_UP_ADDRESS = 1 << 62  # for an array whose true one does not matter. No stride leads from it to below zero


def footprint(address: int, shape: Sequence[int], strides: Sequence[int], dtype: str) -> np.ndarray:
    """The bytes that a view covers, as a NumPy array that must never be read."""
    interface = {
        "data": (address, True),
        "shape": tuple(shape),
        "strides": tuple(strides),
        "typestr": f"V{ITEMSIZE[dtype]}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def share(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two footprints have a byte in common."""
    try:
        return np.shares_memory(a, b, max_work=_MOST_WORK)  # type: ignore[arg-type, call-arg, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], dtype: str) -> bool:
    """Two elements that collide first differ on some axis, and shifting both puts one at the start of it."""
    whole = footprint(MADE_UP_ADDRESS, shape, strides, dtype)
    if not whole.size:
        return False
    for axis in range(whole.ndim):
        part = whole[(0,) * axis]
        if share(part[:1], part[1:]):
            return True
    return False


class Hazard:
    """A view that a kernel writes and another that it uses, judged for any addresses that a call brings.

    The gap is the written array's address minus the other's. Most gaps show at once that the two lie apart.
    """

    def __init__(self, shape: Sequence[int], written: View, other: View, *, in_place_is_safe: bool) -> None:
        self.shape = shape
        self.written = written
        self.other = other
        are_alike = written.strides == other.strides and ITEMSIZE[written.dtype] == ITEMSIZE[other.dtype]
        self.safe_gap = other.offset - written.offset if in_place_is_safe and are_alike else None  # one is on the other
        start, stop = self._span(written)
        other_start, other_stop = self._span(other)
        self.near = range(other_start - stop + 1, other_stop - start)  # the gaps at which the spans meet

    def _span(self, view: View) -> tuple[int, int]:
        """The offsets of its lowest byte, and of the one after its highest."""
        start = view.offset
        stop = view.offset + ITEMSIZE[view.dtype]
        for size, stride in zip(self.shape, view.strides, strict=True):
            reach = (size - 1) * stride
            start += min(reach, 0)
            stop += max(reach, 0)
        return start, stop

    def _footprint(self, view: View, addresses: Sequence[int]) -> np.ndarray:
        return footprint(addresses[view.array] + view.offset, self.shape, view.strides, view.dtype)

    def arises(self, addresses: Sequence[int]) -> bool:
        gap = addresses[self.written.array] - addresses[self.other.array]
        if gap not in self.near or gap == self.safe_gap:
            return False
        return share(self._footprint(self.written, addresses), self._footprint(self.other, addresses))
