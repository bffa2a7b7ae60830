"""Copying a tile between an array and a buffer. Each side has a stride within a row, and a pitch between rows."""

from typing import Any

from numba import njit

from ..._runtime.numba_internals import BARE
from ..primitives.memory import peek, poke
from ..tasks import task

_PIECE = 16  # bytes


def _copy_kernel(size: int, filling: bool, in_pieces: bool, by_columns: bool) -> Any:
    @njit(**BARE)
    def copy(target: int, gap: int, target_pitch: int, source: int, stride: int, pitch: int, rows: int, n: int) -> int:
        if by_columns:
            gap, target_pitch, stride, pitch, rows, n = target_pitch, gap, pitch, stride, n, rows
        for _ in range(rows):
            if filling:
                item = peek(source, 0, size)
                for k in range(n):
                    poke(target, k * size, item)
            elif in_pieces:  # the last one may overlap the one before
                for offset in range(0, n * size - _PIECE, _PIECE):
                    poke(target, offset, peek(source, offset, _PIECE))
                poke(target, n * size - _PIECE, peek(source, n * size - _PIECE, _PIECE))
            else:
                for k in range(n):
                    poke(target, k * gap, peek(source, k * stride, size))
            target, source = target + target_pitch, source + pitch
        return 0

    return copy


def copy_task(size: int, stride: int, length: int) -> int:
    """For rows of this length, whose items have this size and this stride in the array."""
    short = length * size < _PIECE
    way = size, stride == 0 and not short, stride == size and not short, short
    return task("copy", lambda: _copy_kernel(*way), way)
