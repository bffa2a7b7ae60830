"""Copying a tile between an array and one of the walker's buffers, in either direction.

Each side is an address, a stride from one column to the next, and a pitch from one row to the next, all in bytes.
"""

from dataclasses import replace

from numba import njit

from ..._graph.formula import FLOATS, ITEMSIZE, copying
from ..._runtime.numba_internals import BARE, Jitted
from ..primitives.cpu_vectors import Spacing, Vectors, advanced, prefetcher, square_transposer
from ..primitives.functions import on_cpu_vectors
from ..primitives.memory import CACHE_LINE, load_bytes, store_bytes
from ..tasks import task

_PIECE = 16  # bytes, which every processor moves in one instruction
_CONVERTED_LANES = 16

# Squares are transposed in registers.
_LARGE_SQUARE = 8  # items along a side
_SMALL_SQUARE = 4
_SQUARE_BYTES = 32  # along a side, at most
_COLUMNS_AHEAD = 8  # of a prefetch. A column is too short for the processor to learn its way
_FEWEST_BYTES_AHEAD = 4096  # for very short columns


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


def _transposing_kernel(itemsize: int, side: int, reading: bool) -> Jitted:
    transpose_square = square_transposer(itemsize, side)
    prefetch = prefetcher([1])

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
        array, stride, pitch = (
            (source, source_stride, source_pitch) if reading else (target, target_stride, target_pitch)
        )
        buffer, buffer_pitch = (target, target_pitch) if reading else (source, source_pitch)
        if pitch < 0:  # the same copy, from the last row up
            array += (rows - 1) * pitch
            buffer += (rows - 1) * buffer_pitch
            buffer_pitch = -buffer_pitch

        if rows < side or columns < side:
            for column in range(columns):
                for row in range(rows):
                    in_array = column * stride + row * itemsize
                    in_buffer = row * buffer_pitch + column * itemsize
                    if reading:
                        store_bytes(buffer, in_buffer, load_bytes(array, in_array, itemsize))
                    else:
                        store_bytes(array, in_array, load_bytes(buffer, in_buffer, itemsize))
            return 0

        ahead = max(_COLUMNS_AHEAD * stride, _FEWEST_BYTES_AHEAD) if stride > 0 else _COLUMNS_AHEAD * stride
        for first_column in range(0, columns, side):
            column = min(first_column, columns - side)  # the last square may overlap the one before
            for first_row in range(0, rows, side):
                row = min(first_row, rows - side)
                in_array = array + column * stride + row * itemsize
                in_buffer = buffer + row * buffer_pitch + column * itemsize
                if first_row * itemsize % CACHE_LINE == 0:
                    for k in range(side):
                        prefetch((in_array + k * stride + ahead,))
                if reading:
                    transpose_square(in_buffer, buffer_pitch, in_array, stride)
                else:
                    transpose_square(in_array, stride, in_buffer, buffer_pitch)
        return 0

    return copy


def transposing_task(itemsize: int, rows: int, *, reading: bool) -> int:
    """The copy from or to an array of so many rows, in which each column is contiguous, upwards or downwards."""
    side = min(_LARGE_SQUARE if rows >= _LARGE_SQUARE else _SMALL_SQUARE, _SQUARE_BYTES // itemsize)
    variant = itemsize, side, reading
    return task("transpose", lambda: _transposing_kernel(*variant), variant)


def _converting_kernel(source_dtype: str, target_dtype: str, spacing: Spacing) -> Jitted:
    loaded_as = source_dtype if source_dtype in FLOATS else target_dtype  # float32 would not hold every integer
    conversion = replace(copying(loaded_as, target_dtype), dtypes=(source_dtype, target_dtype))
    converted = on_cpu_vectors(conversion)
    vectors = Vectors(conversion, _CONVERTED_LANES, spacing)
    load = vectors.load
    store = vectors.store
    prefetch = prefetcher([1, 1])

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
        strides = source_stride, target_stride
        for column in range(0, columns, _CONVERTED_LANES):
            places = source + column * source_stride, target + column * target_stride
            count = columns - column
            prefetch(advanced(places, columns, strides))  # the next tile's
            store(places, converted(load(places, count, strides), ()), count, strides)
        return 0

    return copy


def converting_task(source_dtype: str, source_stride: int, target_dtype: str, target_stride: int) -> int:
    """The copy of a single row, which changes its dtype."""
    source_spacing = source_stride if source_stride in (0, ITEMSIZE[source_dtype]) else None
    target_spacing = target_stride if target_stride == ITEMSIZE[target_dtype] else None
    variant = source_dtype, target_dtype, (source_spacing, target_spacing)
    return task("convert", lambda: _converting_kernel(*variant), variant)
