"""The CPU's resampling kernel. A tile's buffers lie on the stack, and so in the nearest cache.

The kernel calls the first and the last stage by address. So those serve every op, and the kernel serves every layout.
"""

from collections.abc import Sequence
from typing import Any

from numba import njit

from ..._graph.accuracy import SINGLE, Width
from ..._graph.real import Real
from ..._runtime.numba_internals import BARE
from ..axes import Axis
from ..primitives.cpu_vectors import Vectors, advanced, constants, exchanged, only_first, prefetcher
from ..primitives.functions import on_cpu_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..primitives.memory import call, doubles, floats, read, stack
from ..resampling import (
    MARGIN,
    REACH,
    TAPS,
    WINDOW,
    Filter,
    Resampling,
    Table,
    end_keeper,
    halving,
    moving,
    result_padder,
    signal_padder,
)
from ..tasks import packed, task
from .map import native_lanes

TILE = 1024
_PITCH = TILE + 80  # room for the margins, and for a vector that runs past them
_REGISTERS_IN_FLIGHT = 2  # for the even samples, and as many for the odd ones
_LANES_FOR_TAPS = 16  # one vector holds them all


def _offsets(width: Width, buffers: range, window: int = 1) -> tuple[int, ...]:
    """Those of a window of samples in each of these buffers."""
    return tuple(width.size // 8 * (buffer * _PITCH + k) for buffer in buffers for k in range(window))


def _tap_loader(count: int, width: Width, lanes: int) -> Any:
    """A function from the address of some tables to a vector full of each of their first `count` taps."""
    if not count:
        return njit(inline="always", **BARE)(lambda tables: ())
    offsets = tuple(k * width.size // 8 for k in range(count))
    ones = (1,) * count
    load = Vectors(moving(width, [width.dtype] * count, []), lanes, (0,) * count).load
    return njit(inline="always", **BARE)(lambda tables: load(advanced(offsets, tables, ones)))


def _table_filler(table: Table, width: Width, dtype: str) -> Any:
    numbers = floats if width is SINGLE else doubles
    vectors = Vectors(moving(width, [dtype], [width.dtype]), _LANES_FOR_TAPS)
    load, store = vectors.load, vectors.store
    keep_ends = njit(**BARE)(end_keeper(width))
    _, gain, is_transposed = table

    @njit(**BARE)
    def fill_table(address: int, source: int) -> int:
        places = source, address
        store(places, load(places, TAPS), TAPS)
        taps = numbers(address)
        for k in range(TAPS):
            taps[k] *= gain
        if is_transposed:
            keep_ends(taps)
        return 0

    return fill_table


def _reader(low_pass: Filter, width: Width, dtype: str, spacing: int | None) -> Any:
    move, numbers = moving(width, [dtype], [width.dtype]), floats if width is SINGLE else doubles
    lanes, size = native_lanes(move), width.size // 8
    vectors = Vectors(move, lanes, (spacing, size))
    load, store, pad = vectors.load, vectors.store, njit(**BARE)(signal_padder(low_pass, width))

    @njit(**BARE)
    def read_tile(buffer: int, table: int, row: int, stride: int, first: int, count: int, length: int) -> int:
        stop = min(first + count + MARGIN, length)
        for t in range(max(first - MARGIN, 0), stop, lanes):
            places = row + t * stride, buffer + (t - first + MARGIN) * size
            store(places, load(places, stop - t, (stride, size)))
        keep_loops_rolled()
        pad(numbers(buffer), numbers(table), first, count, length)
        return 0

    return read_tile


def _writer(low_pass: Filter, width: Width, dtype: str, spacing: int | None) -> Any:
    halve, numbers = halving(low_pass, width, dtype), floats if width is SINGLE else doubles
    lanes, windows, sizes = native_lanes(halve), _offsets(width, range(2), WINDOW), halve.itemsizes[:-1]
    vectors, decimate, ones = Vectors(halve, lanes, (*sizes, spacing)), on_cpu_vectors(halve), (1,) * len(windows)
    load, store, pad = vectors.load, vectors.store, njit(**BARE)(result_padder(low_pass, width, _PITCH))
    load_taps = _tap_loader(len(halve.parameters), width, lanes)

    @njit(**BARE)
    def write_tile(buffers: int, table: int, row: int, stride: int, first: int, count: int, length: int) -> int:
        pad(numbers(buffers), numbers(table), first, count, length)
        taps = load_taps(table)
        starts, strides = (*advanced(windows, buffers, ones), row + first * stride), (*sizes, stride)
        for t in range(0, count, lanes):
            places = advanced(starts, t, strides)
            store(places, decimate(load(places), taps), count - t, strides)
        keep_loops_rolled()
        return 0

    return write_tile


def resample_words(resampling: Resampling, loops: Sequence[Axis], row: Axis, spacing: Sequence[int | None]) -> bytes:
    """The end of the kernel's job: two sizes, each operand's stride within a row, and each one's reader or writer.

    Then come each table's filler and the operand that it reads, and last the loops, from the innermost out: each its
    size and its strides.
    """

    def stage(k: int) -> int:
        define, width = _reader if k < resampling.op.reads else _writer, resampling.width
        if not (low_pass := resampling.filters[k]):
            return 0
        way = resampling.op.dtypes[k], spacing[k]
        return task("resample" + define.__name__, lambda: define(low_pass, width, *way), low_pass, width.dtype, way)

    def filler(table: Table) -> tuple[int, int]:
        width, dtype = resampling.width, resampling.op.dtypes[table.source]
        way = table.gain, table.is_transposed, width.dtype, dtype
        return task("resample_table", lambda: _table_filler(table, width, dtype), way), table.source

    fillers = (word for table in resampling.tables for word in filler(table))
    nest = (word for axis in reversed(loops) for word in (axis.size, *axis.strides))
    return packed(row.size, len(loops), *row.strides, *map(stage, range(len(spacing))), *fillers, *nest)


def resample_kernel(resampling: Resampling) -> Any:
    op, width, doubling, sums = resampling.op, resampling.width, resampling.doubling(), resampling.sums
    operands, parameter_count, reads, signals = len(op.dtypes), len(op.parameters), op.reads, len(resampling.signals)
    has_result, has_sums, lanes = bool(resampling.result), sums > 0, _REGISTERS_IN_FLIGHT * native_lanes(op)
    first_sum, first_term, levels = reads + has_result, 2 * has_result, lanes.bit_length() - 1
    size, buffer_bytes = width.size // 8, _PITCH * width.size // 8
    offsets = _offsets(width, range(signals), WINDOW) + _offsets(width, range(signals, signals + 2))
    ones, sizes = (1,) * len(offsets), (size,) * len(offsets)

    buffered = Vectors(moving(width, doubling.dtypes[: doubling.reads], [width.dtype] * first_term), lanes)
    load, store, activation = buffered.load, buffered.store, on_cpu_vectors(doubling)
    load_constants = Vectors(op, lanes, (0,) * operands).load
    store_totals = Vectors(moving(width, [], op.dtypes[first_sum:]), lanes).store
    zeros, add = constants([0] * sums, width, lanes), on_values(lambda a, b: list(map(Real.__add__, a, b)))
    prefetch = prefetcher([lanes * item * bool(f) for item, f in zip(op.itemsizes, resampling.filters, strict=True)])
    table_count, table_bytes = len(resampling.tables), TAPS * size
    load_taps = _tap_loader(signals * TAPS if table_count else 0, width, lanes)

    @njit(**BARE)
    def kernel(job: int, start: int, stop: int) -> int:
        addresses, parameters, (length, rank), within, stages = read(
            job, operands, parameter_count, 2, operands, operands
        )
        fillers = job + 8 * (3 * operands + parameter_count + 2)
        loops = fillers + 16 * table_count
        buffers = stack((signals + 2) * buffer_bytes + table_count * table_bytes)
        tables = buffers + (signals + 2) * buffer_bytes
        for k in range(table_count):
            ((fill, source),) = read(fillers + 16 * k, 2)
            call(fill, tables + k * table_bytes, addresses[source])
        call("memset", buffers, 0, signals * buffer_bytes)  # so that spare lanes meet no slow subnormals
        for tile in range(start, stop):
            rows, first, rest = addresses, 0, tile
            for depth in range(rank):
                (extent,), strides, (samples,) = read(loops + 8 * depth * (operands + 2), 1, operands, 1)
                rest, step = rest // extent, rest % extent
                rows, first = advanced(rows, step, strides), first + step * samples
            count = min(TILE, length - first)
            for k in range(signals):
                buffer, table = buffers + k * buffer_bytes, tables + k * table_bytes
                call(stages[k], buffer, table, rows[k], within[k], first, count, length)

            known = parameters + load_constants(rows)[signals:]
            totals = zeros()
            for t in range(0, count + 2 * REACH, lanes):
                prefetch(advanced(rows, first + count + t, within))
                places = advanced(advanced(offsets, buffers, ones), t, sizes)
                taps = load_taps(tables)  # loaded before the loop, they would only be spilled
                outputs = activation(load(places), known + taps)
                if has_result:
                    store(places, outputs)
                if has_sums:  # the terms in the margins are other tiles'
                    terms = only_first(REACH - t, zeros(), outputs[first_term:])
                    totals = only_first(REACH + count - t, add(totals, terms), totals)
            keep_loops_rolled()

            if has_result:
                buffer, table = buffers + signals * buffer_bytes, tables + signals * table_bytes
                call(stages[reads], buffer, table, rows[reads], within[reads], first, count, length)
            if has_sums:
                for level in range(levels):
                    totals = add(totals, exchanged(totals, 1 << level))
                unroll_loops()
                store_totals(rows[first_sum:], totals, 1)
        return 0

    return kernel
