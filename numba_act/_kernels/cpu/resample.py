"""The CPU's resampling kernel. A tile's buffers lie on the stack, and so in the nearest cache.

`../resampling.py` describes its three stages. The kernel holds the middle one, which is the op's. It calls the first
and the last by address, so those serve every op, and the kernel serves every layout.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from numba import njit

from ..._graph.accuracy import SINGLE, Width
from ..._graph.formula import Formula
from ..._graph.real import Real
from ..._runtime.numba_internals import BARE, Jitted
from ..axes import Axis
from ..primitives.bridge import Primitive
from ..primitives.cpu_vectors import (
    Spacing,
    Vectors,
    advanced,
    at_offsets,
    constants,
    exchanged,
    only_first,
    prefetcher,
)
from ..primitives.functions import on_cpu_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..primitives.memory import call, doubles, floats, stack
from ..primitives.pointers import pointer_to
from ..records import encoded, record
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
from ..tasks import KernelJob, task
from .map import native_lanes

TILE = 1024  # samples of the lower rate
_PITCH = TILE + 80  # samples in a buffer: room for the margins, and for a vector that runs past them
_PHASES = 2  # the even samples of the doubled rate have a buffer, and so have the odd ones
_REGISTERS_IN_FLIGHT = 2  # for each phase
_LANES_FOR_TAPS = 16  # one vector holds them all


@record
class _GivenTaps:
    fill_table: int  # the task that copies them to their table
    source: int  # the index of the operand that holds them


@record
class _Loop:
    size: int
    strides: tuple[int, ...]  # how far a turn moves the start of each operand's row, in bytes
    samples: int  # how far it moves the tile along the row


@record
class _ResampleJob(KernelJob):
    row_length: int
    sample_strides: tuple[int, ...]  # each operand's bytes from one sample to the next
    stages: tuple[int, ...]  # the task that reads each signal, and the one that writes the result; 0 for other operands
    given_taps: tuple[_GivenTaps, ...]  # one for each table
    loops: list[_Loop]  # over the tiles of all rows, from the innermost out


def _itemsize(width: Width) -> int:
    return width.size // 8


def _pointer_for(width: Width) -> Primitive:
    return floats if width is SINGLE else doubles


def _offsets(width: Width, buffers: range, window: int = 1) -> tuple[int, ...]:
    """In bytes, of the first `window` samples of each of these buffers."""
    return tuple(_itemsize(width) * (buffer * _PITCH + k) for buffer in buffers for k in range(window))


def _tap_loader(count: int, width: Width, lanes: int) -> Jitted:
    """A function from the address of some tables to a vector full of each of their first `count` taps."""
    if not count:
        return njit(inline="always", **BARE)(lambda tables: ())
    offsets = tuple(k * _itemsize(width) for k in range(count))
    load = Vectors(moving(width, [width.dtype] * count, []), lanes, (0,) * count).load
    return njit(inline="always", **BARE)(lambda tables: load(at_offsets(tables, offsets)))


def _table_filler(table: Table, width: Width, dtype: str) -> Jitted:
    numbers = _pointer_for(width)
    vectors = Vectors(moving(width, [dtype], [width.dtype]), _LANES_FOR_TAPS)
    load = vectors.load
    store = vectors.store
    keep_ends = njit(**BARE)(end_keeper(width))
    gain = table.gain
    is_transposed = table.is_transposed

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


def _reader(low_pass: Filter, width: Width, dtype: str, spacing: int | None) -> Jitted:
    """The first stage: it copies a tile of a signal, with its margins, to a buffer."""
    move = moving(width, [dtype], [width.dtype])
    lanes = native_lanes(move)
    itemsize = _itemsize(width)
    vectors = Vectors(move, lanes, (spacing, itemsize))
    load = vectors.load
    store = vectors.store
    numbers = _pointer_for(width)
    pad = njit(**BARE)(signal_padder(low_pass, width))

    @njit(**BARE)
    def read_tile(buffer: int, table: int, row: int, stride: int, first: int, count: int, length: int) -> int:
        stop = min(first + count + MARGIN, length)
        for t in range(max(first - MARGIN, 0), stop, lanes):
            places = row + t * stride, buffer + (t - first + MARGIN) * itemsize
            store(places, load(places, stop - t, (stride, itemsize)))
        keep_loops_rolled()
        pad(numbers(buffer), numbers(table), first, count, length)
        return 0

    return read_tile


def _writer(low_pass: Filter, width: Width, dtype: str, spacing: int | None) -> Jitted:
    """The last stage: it decimates the buffers of the even and the odd samples into a tile of the result."""
    halve = halving(low_pass, width, dtype)
    decimate = on_cpu_vectors(halve)
    lanes = native_lanes(halve)
    windows = _offsets(width, range(_PHASES), WINDOW)
    window_strides = (_itemsize(width),) * len(windows)
    vectors = Vectors(halve, lanes, (*window_strides, spacing))
    load = vectors.load
    store = vectors.store
    load_taps = _tap_loader(len(halve.parameters), width, lanes)
    numbers = _pointer_for(width)
    pad = njit(**BARE)(result_padder(low_pass, width, _PITCH))

    @njit(**BARE)
    def write_tile(buffers: int, table: int, row: int, stride: int, first: int, count: int, length: int) -> int:
        pad(numbers(buffers), numbers(table), first, count, length)
        taps = load_taps(table)
        starts = (*at_offsets(buffers, windows), row + first * stride)
        strides = (*window_strides, stride)
        for t in range(0, count, lanes):
            places = advanced(starts, t, strides)
            store(places, decimate(load(places), taps), count - t, strides)
        keep_loops_rolled()
        return 0

    return write_tile


def _stage_task(low_pass: Filter, width: Width, dtype: str, spacing: int | None, *, is_input: bool) -> int:
    label, define = ("resample_reader", _reader) if is_input else ("resample_writer", _writer)
    return task(label, lambda: define(low_pass, width, dtype, spacing), low_pass, width.dtype, dtype, spacing)


def _table_task(table: Table, width: Width, dtype: str) -> int:
    variant = table.gain, table.is_transposed, width.dtype, dtype
    return task("resample_table", lambda: _table_filler(table, width, dtype), variant)


class Tasks(NamedTuple):
    """All that resamples with one formula, whatever the shape."""

    kernel: int
    stages: tuple[int, ...]
    given_taps: tuple[_GivenTaps, ...]


@cache
def tasks_for(formula: Formula, filters: tuple[Filter | None, ...], spacing: Spacing) -> Tasks:
    resampling = Resampling(formula, filters)
    width = resampling.width
    kernel = task(formula.name, lambda: resample_kernel(resampling), formula.digest, filters)
    stages = [0] * len(filters)
    for k, low_pass in enumerate(filters):
        if low_pass:
            stages[k] = _stage_task(low_pass, width, formula.dtypes[k], spacing[k], is_input=k < formula.reads)
    given_taps = [
        _GivenTaps(fill_table=_table_task(table, width, formula.dtypes[table.source]), source=table.source)
        for table in resampling.tables
    ]
    return Tasks(kernel, tuple(stages), tuple(given_taps))


def resample_job(tasks: Tasks, loops: Sequence[Axis], row: Axis) -> bytes:
    job = _ResampleJob(
        row_length=row.size,
        sample_strides=row.strides,
        stages=tasks.stages,
        given_taps=tasks.given_taps,
        loops=[_Loop(size=axis.size, strides=axis.strides[:-1], samples=axis.strides[-1]) for axis in reversed(loops)],
    )
    return encoded(job)


def _add(totals: Sequence[Real], terms: Sequence[Real]) -> list[Real]:
    return [total + term for total, term in zip(totals, terms, strict=True)]


def resample_kernel(resampling: Resampling) -> Jitted:
    formula = resampling.op
    width = resampling.width
    itemsize = _itemsize(width)
    lanes = _REGISTERS_IN_FLIGHT * native_lanes(formula)

    # The operands are the signals, the rows' constants, the result if there is one, and the sums.
    operands = len(formula.dtypes)
    signals = len(resampling.signals)
    result = formula.reads
    has_result = resampling.result is not None
    has_sums = resampling.sums > 0
    first_sum = result + 1 if has_result else result
    table_count = len(resampling.tables)
    job_at = pointer_to(
        _ResampleJob,
        addresses=operands,
        parameters=len(formula.parameters),
        sample_strides=operands,
        stages=operands,
        given_taps=table_count,
        strides=operands,
    )

    # The stack holds a buffer for each signal, one for each phase of the result, and then the tables of given taps.
    buffer_bytes = _PITCH * itemsize
    all_buffer_bytes = (signals + _PHASES) * buffer_bytes
    table_bytes = TAPS * itemsize
    offsets = _offsets(width, range(signals), WINDOW) + _offsets(width, range(signals, signals + _PHASES))
    buffer_strides = (itemsize,) * len(offsets)

    # The middle stage goes from a window of each signal to both phases of the result, and to each sum's term.
    doubling = resampling.doubling()
    activation = on_cpu_vectors(doubling)
    first_term = _PHASES if has_result else 0
    in_buffers = Vectors(moving(width, doubling.dtypes[: doubling.reads], [width.dtype] * first_term), lanes)
    load = in_buffers.load
    store = in_buffers.store
    load_constants = Vectors(formula, lanes, (0,) * operands).load
    load_taps = _tap_loader(signals * TAPS if table_count else 0, width, lanes)
    sizes_and_filters = zip(formula.itemsizes, resampling.filters, strict=True)
    prefetch = prefetcher([lanes * size if low_pass else 0 for size, low_pass in sizes_and_filters])

    zeros = constants([0] * resampling.sums, width, lanes)
    add = on_values(_add)
    levels = lanes.bit_length() - 1
    store_totals = Vectors(moving(width, [], formula.dtypes[first_sum:]), lanes).store

    @njit(**BARE)
    def kernel(job_address: int, start: int, stop: int) -> int:
        job = job_at(job_address)
        addresses = job.addresses
        parameters = job.parameters
        length = job.row_length
        loops = job.loops
        loop_count = len(loops)
        sample_strides = job.sample_strides
        stages = job.stages

        buffers = stack(all_buffer_bytes + table_count * table_bytes)
        tables = buffers + all_buffer_bytes
        for k in range(table_count):
            given = job.given_taps[k]
            call(given.fill_table, tables + k * table_bytes, addresses[given.source])
        call("memset", buffers, 0, signals * buffer_bytes)  # so that spare lanes meet no slow subnormals

        for tile in range(start, stop):
            # Find the start of each operand's row, and the tile's first sample in that row.
            rows = addresses
            first = 0
            remaining = tile
            for depth in range(loop_count):
                loop = loops[depth]
                size = loop.size
                strides = loop.strides
                samples = loop.samples
                remaining, index = remaining // size, remaining % size
                rows = advanced(rows, index, strides)
                first += index * samples
            count = min(TILE, length - first)

            for k in range(signals):
                buffer = buffers + k * buffer_bytes
                table = tables + k * table_bytes
                call(stages[k], buffer, table, rows[k], sample_strides[k], first, count, length)

            known = parameters + load_constants(rows)[signals:]
            totals = zeros()
            for t in range(0, count + 2 * REACH, lanes):
                prefetch(advanced(rows, first + count + t, sample_strides))
                places = advanced(at_offsets(buffers, offsets), t, buffer_strides)
                taps = load_taps(tables)  # loaded before the loop, they would only be spilled
                outputs = activation(load(places), known + taps)
                if has_result:
                    store(places, outputs)
                if has_sums:  # the terms in the margins are other tiles'
                    terms = only_first(REACH - t, zeros(), outputs[first_term:])
                    totals = only_first(REACH + count - t, add(totals, terms), totals)
            keep_loops_rolled()

            if has_result:
                buffer = buffers + signals * buffer_bytes
                table = tables + signals * table_bytes
                call(stages[result], buffer, table, rows[result], sample_strides[result], first, count, length)
            if has_sums:
                for level in range(levels):  # a butterfly leaves the tile's total in every lane
                    totals = add(totals, exchanged(totals, 1 << level))
                unroll_loops()
                store_totals(rows[first_sum:], totals, 1)
        return 0

    return kernel
