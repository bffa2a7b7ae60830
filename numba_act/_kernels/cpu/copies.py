"""Copying a tile between an array and one of the walker's buffers, in either direction.

Each side is an address, a stride from one column to the next, and a pitch from one row to the next, all in bytes.
"""

from numba import njit

from ..._runtime.numba_internals import BARE, Jitted
from ..primitives.memory import load_bytes, store_bytes
from ..tasks import task

_PIECE = 16  # bytes, which every processor moves in one instruction


def _copy_kernel(itemsize: int, is_broadcast: bool, is_contiguous: bool, by_columns: bool) -> Jitted:
    @njit(**BARE)
    def copy(
        target: int,
        target_stride: int,
        target_pitch: int,
        source: int,
        source_stride: int,
        source_pitch: int,
        rows: int,
        columns: int,
    ) -> int:
        if by_columns:  # the same copy, transposed, so that the inner loop is the long one
            target_stride, target_pitch = target_pitch, target_stride
            source_stride, source_pitch = source_pitch, source_stride
            rows, columns = columns, rows
        for _ in range(rows):
            if is_broadcast:
                item = load_bytes(source, 0, itemsize)
                for k in range(columns):
                    store_bytes(target, k * itemsize, item)
            elif is_contiguous:
                last = columns * itemsize - _PIECE  # this piece may overlap the one before
                for offset in range(0, last, _PIECE):
                    store_bytes(target, offset, load_bytes(source, offset, _PIECE))
                store_bytes(target, last, load_bytes(source, last, _PIECE))
            else:
                for k in range(columns):
                    store_bytes(target, k * target_stride, load_bytes(source, k * source_stride, itemsize))
            target += target_pitch
            source += source_pitch
        return 0

    return copy


def copy_task(itemsize: int, stride: int, row_length: int) -> int:
    """The address of the copy that suits rows of this length, whose items have this size and stride in the array."""
    is_short = row_length * itemsize < _PIECE
    is_broadcast = stride == 0 and not is_short
    is_contiguous = stride == itemsize and not is_short
    variant = itemsize, is_broadcast, is_contiguous, is_short
    return task("copy", lambda: _copy_kernel(*variant), variant)
