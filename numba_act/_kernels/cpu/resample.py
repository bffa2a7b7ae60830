"""The CPU's resampling kernel. A tile's buffers lie on the stack, and so in the nearest cache.

Its job ends with the row's length, the number of loops around a tile, and each operand's stride within a row. Then come
the loops, from the one along the row out: each its size, and each operand's stride.
"""

from collections.abc import Sequence
from typing import Any

from numba import njit

from ..._graph.accuracy import SINGLE
from ..._graph.formula import Formula
from ..._graph.real import Real
from ..._runtime.numba_internals import BARE
from ..primitives.cpu_vectors import Vectors, advanced, constants, exchanged, only_first
from ..primitives.functions import on_cpu_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..primitives.memory import call, doubles, floats, read, stack
from ..resampling import REACH, WINDOW, Filter, Stages
from .map import native_lanes

TILE = 1024
_PITCH = TILE + 80  # room for the margins, and for a vector that runs past them


def _places(size: int, buffers: range, window: int = 1) -> Any:
    """`places(base, index)`: the addresses of a window of samples in each of these buffers."""
    offsets = tuple(size * (buffer * _PITCH + k) for buffer in buffers for k in range(window))
    ones = (1,) * len(offsets)
    return njit(inline="always", **BARE)(lambda base, index: advanced(offsets, base + size * index, ones))


def _totaller(stages: Stages, lanes: int) -> Any:
    """Adds up the terms in the last buffers, but for those of the margins, which are other tiles'."""
    dtypes, size, levels = (stages.width.dtype,) * stages.sums, stages.width.size // 8, lanes.bit_length() - 1
    first, copying = stages.signals + 2 * stages.has_result, stages.copying(dtypes, dtypes)
    load, store, zeros = (
        Vectors(copying, lanes).load,
        Vectors(copying, lanes).store,
        constants([0] * stages.sums, stages.width, lanes),
    )
    terms, add = _places(size, range(first, first + stages.sums)), on_values(lambda a, b: list(map(Real.__add__, a, b)))

    @njit(inline="always", **BARE)
    def total(base: int, count: int, places: Any) -> None:
        totals = zeros()
        for index in range(0, count, lanes):
            totals = add(totals, only_first(count - index, load(terms(base, REACH + index)), zeros()))
        keep_loops_rolled()
        for level in range(levels):
            totals = add(totals, exchanged(totals, 1 << level))
        unroll_loops()
        store(places + places, totals, 1)

    return total


@njit(inline="always", **BARE)
def _no_totals(base: int, count: int, places: Any) -> None:
    pass


def resample_kernel(op: Formula, filters: Sequence[Filter | None], spacing: tuple[int | None, ...]) -> Any:
    """`spacing` is each operand's stride along a row, or None if it has gaps."""
    stages, lanes = Stages(op, filters), 2 * native_lanes(op)
    signals, has_result, size = stages.signals, stages.has_result, stages.width.size // 8
    operands, parameter_count, reads = len(op.dtypes), len(op.parameters), op.reads
    doubling, halving, first_sum = stages.doubling(), stages.halving(), reads + has_result
    reading = stages.copying(op.dtypes[:signals], (stages.width.dtype,) * signals)

    load_constants = Vectors(op, lanes, (0,) * operands).load
    readers = Vectors(reading, lanes, spacing[:signals] + (size,) * signals)
    doublers, halvers = Vectors(doubling, lanes), Vectors(halving, lanes, (size,) * 2 * WINDOW + spacing[reads:][:1])
    load_signals, store_signals, load_windows, store_doubled = (
        readers.load,
        readers.store,
        doublers.load,
        doublers.store,
    )
    load_doubled, store_result, unused = halvers.load, halvers.store, (0,) * 2 * WINDOW
    activation, decimate = on_cpu_vectors(doubling), on_cpu_vectors(halving)
    total = _totaller(stages, lanes) if stages.sums else _no_totals
    pad_signals, pad_doubled = stages.padders(njit(**BARE), _PITCH)

    buffers = signals + len(doubling.outputs)
    staged, windows = _places(size, range(signals)), _places(size, range(signals), WINDOW)
    doubled, phases = _places(size, range(signals, buffers)), _places(size, range(signals, signals + 2), WINDOW)
    numbers = floats if stages.width is SINGLE else doubles

    @njit(**BARE)
    def kernel(job: int, start: int, stop: int) -> int:
        addresses, parameters, (length, rank), within = read(job, operands, parameter_count, 2, operands)
        loops, base = job + 8 * (2 * operands + parameter_count + 2), stack(buffers * _PITCH * size)
        call("memset", base, 0, signals * _PITCH * size)  # so that spare lanes meet no slow subnormals
        for tile in range(start, stop):
            starts, rest, first = addresses, tile, 0
            for depth in range(rank):
                (extent,), strides = read(loops + 8 * depth * (operands + 1), 1, operands)
                rest, step = rest // extent, rest % extent
                starts, first = advanced(starts, step, strides), first if depth else step * TILE
            count = min(TILE, length - first)
            low, high = max(-2 * REACH, -first), min(count + 2 * REACH, length - first)
            is_at_an_end = high - low < count + 4 * REACH

            for index in range(low, high, lanes):
                places = advanced(starts, index, within)[:signals] + staged(base, 2 * REACH + index)
                store_signals(places, load_signals(places, high - index, within))
            if is_at_an_end:
                pad_signals(numbers(base), first, count, length)

            known = parameters + load_constants(starts)[signals:]
            for index in range(0, count + 2 * REACH, lanes):
                places_between = windows(base, index) + doubled(base, index)
                store_doubled(places_between, activation(load_windows(places_between), known))

            if has_result:
                if is_at_an_end:
                    pad_doubled(numbers(base + signals * _PITCH * size), first, count, length)
                for index in range(0, count, lanes):
                    places_out = phases(base, index) + advanced(starts, index, within)[reads:]
                    result = decimate(load_doubled(places_out), ())
                    store_result(places_out, result, count - index, unused + within[reads:])
            keep_loops_rolled()
            total(base, count, starts[first_sum:])
        return 0

    return kernel
