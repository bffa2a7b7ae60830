"""The GPU's resampling kernel. A block takes one tile of a row, whose buffers lie in shared memory.

Neighbouring threads load and store neighbouring samples. In between, each thread filters a run of samples, whose
windows overlap, so that it reads most of them from its registers. A vector has one lane here, so `vector[0]` is its
number. ../resampling.py describes the stages.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numba import from_dtype, int32, int64

from ..._graph.accuracy import SINGLE, carrier
from ..._graph.formula import Formula
from ..._graph.guards import streamlined
from ..._graph.real import Real
from ..primitives.cuda_vectors import VECTOR_BYTES, advanced, copies, replaced
from ..primitives.functions import on_cuda_vectors, on_ordinary_cuda_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..resampling import (
    MARGIN,
    REACH,
    TAPS,
    WINDOW,
    Filter,
    Resampling,
    end_keeper,
    halving,
    result_padder,
    signal_padder,
)
from .merging import add_over_warp, add_vectors
from .places import Access, Compiled, Nest, Parameters, Place, Strides, Vector, locator
from .threads import THREADS, WARP, LaunchBounds, cuda

# Samples for each thread. An odd length puts the threads of a warp in different banks.
_LONG_RUN = 11
_SHORT_RUN = 7  # for buffers that would otherwise fill the shared memory
_MOST_SIGNALS_IN_LONG_RUNS = 2
_SECTOR = 16  # samples of 16 bits in the 32 bytes that memory writes at once
_WARPS = THREADS // WARP

# Without a bound, a careful arm would take registers that the rest of the kernel needs.
_BOUNDS_FOR_ONE_SIGNAL = LaunchBounds(THREADS, blocks=10)
_BOUNDS_FOR_MORE_SIGNALS = LaunchBounds(THREADS, blocks=7)

_as_device_function = cuda.jit(device=True)


class ResampleGeometry(NamedTuple):
    """The layout of one launch."""

    tiles: int
    nest: Nest  # leads from a tile's number to the start of its row. A last stride counts the samples before the tile
    length: int  # of a row
    sample_strides: Strides


@on_values
def _as_numbers(vectors: list[list[Real]]) -> list[Real]:
    return [number for (number,) in vectors]


def _run_length(resampling: Resampling) -> int:
    is_small = resampling.width is SINGLE and len(resampling.signals) <= _MOST_SIGNALS_IN_LONG_RUNS
    return _LONG_RUN if is_small else _SHORT_RUN


def tile_length(resampling: Resampling) -> int:
    """It leaves two runs for the margins, and keeps stores on whole sectors."""
    return _run_length(resampling) * (THREADS - 2) // _SECTOR * _SECTOR


def resample_kernel(op: Formula, access: Access, filters: Sequence[Filter | None]) -> Compiled:
    resampling = Resampling(op, filters)
    run_length = _run_length(resampling)
    buffer_size = run_length * THREADS  # in samples. Several buffers lie end to end in one shared array
    tile = tile_length(resampling)
    width = resampling.width
    number = from_dtype(np.dtype(width.dtype))
    zero = np.dtype(width.dtype).type(0)
    index = access.index
    as_indices = access.as_indices
    operands = access.vectors(op)

    # Reading the signals.
    signals = len(resampling.signals)
    first_filter = resampling.signals[0]
    has_dy = not first_filter.upsamples  # the loads themselves pad any other signal
    locate = locator(index, 1)
    load = operands.load
    fill_tables = _table_filler(resampling, access)
    pad_dy = _as_device_function(signal_padder(first_filter, width))

    # Computing at the doubled rate. The outputs are any result's even and odd sample, and then the sums' terms.
    has_result = resampling.result is not None
    signal_windows = _window_loader(signals, buffer_size, zero)
    load_signal_taps = _tap_loader(signals * TAPS if resampling.tables else 0, zero)
    doubling = _streamlined(resampling.doubling())
    activation = on_ordinary_cuda_vectors(doubling)
    has_careful_arm = op.has_careful_arm
    any_activation = on_cuda_vectors(doubling)  # with the careful arm
    first_term = 2 if has_result else 0

    # Adding up the sums.
    sums = resampling.sums
    has_sums = sums > 0
    first_sum_operand = len(op.dtypes) - sums
    store_totals = operands.storing(range(first_sum_operand, len(op.dtypes)))

    # Decimating. With no result this stage never runs, but Numba still needs its functions.
    result_filter = resampling.result or first_filter
    result_dtype = op.dtypes[op.reads]
    result_table = signals * TAPS  # where it starts
    pad_doubled = _as_device_function(result_padder(result_filter, width, buffer_size))
    doubled_windows = _window_loader(2, buffer_size, zero)
    load_result_taps = _tap_loader(TAPS if resampling.tables else 0, zero)
    decimate = on_cuda_vectors(_streamlined(halving(result_filter, width, result_dtype)))
    as_carrier = from_dtype(np.dtype(carrier(result_dtype).dtype))
    store_result = operands.storing(range(op.reads, first_sum_operand))

    staged_size = signals * buffer_size
    doubled_size = 2 * buffer_size
    warp_totals_size = max(sums, 1) * _WARPS
    tables_size = (signals + 1) * TAPS

    @cuda.jit(device=True)
    def keep(
        outputs: tuple[Vector, ...], doubled: np.ndarray, sample: int, count: int, totals: tuple[Vector, ...]
    ) -> tuple[Vector, ...]:
        """Stores one sample's even and odd result, and gives the totals with its terms added."""
        if has_result:
            doubled[sample] = outputs[0][0]
            doubled[buffer_size + sample] = outputs[1][0]
        if has_sums and REACH <= sample < count + REACH:  # the terms in the margins are other tiles'
            return add_vectors(totals, outputs[first_term:])
        return totals

    @cuda.jit(launch_bounds=_launch_bounds(resampling), lto=False)
    def kernel(addresses: Place, parameters: Parameters, words: ResampleGeometry) -> None:
        staged = cuda.shared.array(staged_size, number)  # a buffer for each signal, and at last one for the result
        doubled = cuda.shared.array(doubled_size, number)  # a buffer of even samples, and one of odd samples
        warp_totals = cuda.shared.array(warp_totals_size, number)
        tables = cuda.shared.array(tables_size, number, alignment=VECTOR_BYTES)  # so that several taps load at once

        geometry = ResampleGeometry(*as_indices(words))
        length = geometry.length
        origin = addresses + (int64(0),)  # noqa: RUF005
        (place,) = locate(index(cuda.blockIdx.x), 0, geometry.tiles, origin, geometry.nest)
        thread = cuda.threadIdx.x & (THREADS - 1)  # or each index into a buffer would be tested for a minus sign
        row_start = place[:-1]
        first = index(place[-1])  # the tile's first sample
        run = thread * run_length  # where this thread's starts
        remaining = index(length - first)
        count = int32(min(index(tile), remaining))
        is_at_an_end = first == 0 or remaining < tile + MARGIN

        # Read the tile and its margins. A thread that is past an end of the row loads that end.
        places = copies(row_start, run_length)
        for k in range(run_length):
            wanted = index(first + thread + k * THREADS - MARGIN)
            # Only a thread's first sample can lie before the row's start.
            nearest = min(wanted if k else max(wanted, index(0)), index(length - 1))
            places = replaced(places, k, advanced(row_start, nearest, geometry.sample_strides))
        loaded = load(places)
        if thread < WARP:
            fill_tables(tables, addresses, thread)
        for k in range(run_length):
            for signal in range(signals):
                staged[signal * buffer_size + thread + k * THREADS] = loaded[k][signal][0]
        unroll_loops()
        cuda.syncthreads()
        if has_dy and is_at_an_end:
            if thread == 0:
                pad_dy(staged, tables, first, count, length)
            cuda.syncthreads()

        # Compute the formula at the doubled rate. The inputs after the signals are constant along the row.
        known = parameters + _as_numbers(loaded[0])[signals:]
        totals = copies((zero,), sums)
        if run < count + MARGIN:
            all_ordinary = True
            for k in range(run_length):
                signal_taps = load_signal_taps(tables, 0)  # here, they take up fewer registers
                outputs, is_ordinary = activation(signal_windows(staged, run + k), known + signal_taps)
                totals = keep(outputs, doubled, run + k, count, totals)
                all_ordinary &= is_ordinary
            unroll_loops()
            if has_careful_arm and not all_ordinary:  # then do the whole run again
                totals = copies((zero,), sums)
                for k in range(run_length):
                    outputs = any_activation(signal_windows(staged, run + k), known + load_signal_taps(tables, 0))
                    totals = keep(outputs, doubled, run + k, count, totals)
                keep_loops_rolled()

        # Add up the sums: within each warp, and then the warps' totals in the first thread.
        if has_sums:
            totals = add_over_warp(totals)
            for k in range(sums):
                if thread % WARP == 0:
                    warp_totals[thread // WARP * sums + k] = totals[k][0]
        unroll_loops()
        cuda.syncthreads()
        if has_sums and thread == 0:
            for warp in range(1, _WARPS):
                of_warp = totals  # only for its type: each item is replaced
                for k in range(sums):
                    of_warp = replaced(of_warp, k, (warp_totals[warp * sums + k],))
                totals = add_vectors(totals, of_warp)
            store_totals(row_start, totals)

        # Decimate runs into `staged`, so that neighbouring threads can then store neighbouring samples.
        if has_result:
            if is_at_an_end:
                if thread == 0:
                    pad_doubled(doubled, tables[result_table:], first, count, length)
                cuda.syncthreads()
            if run < count:
                taps = load_result_taps(tables, result_table)
                for k in range(run_length):
                    staged[run + k] = decimate(doubled_windows(doubled, run + k), taps)[0][0]
            cuda.syncthreads()
            target = advanced(row_start, index(first + thread), geometry.sample_strides)
            for k in range(run_length):
                sample = int32(thread + k * THREADS)
                vector = (as_carrier(staged[sample]),)
                if sample < count:
                    store_result(target, (vector,))
                target = advanced(target, index(THREADS), geometry.sample_strides)
        unroll_loops()

    return kernel


def _streamlined(formula: Formula) -> Formula:
    return replace(formula, outputs=streamlined(formula.outputs, on_gpu=True))


def _launch_bounds(resampling: Resampling) -> LaunchBounds | int:
    if resampling.op.has_careful_arm and resampling.width is SINGLE:
        return _BOUNDS_FOR_ONE_SIGNAL if len(resampling.signals) == 1 else _BOUNDS_FOR_MORE_SIGNALS
    return THREADS


def _window_loader(count: int, buffer_size: int, zero: np.floating) -> Compiled:
    """Makes a function that gives a window of each of `count` buffers, as a formula's inputs."""
    samples = count * WINDOW

    @cuda.jit(device=True)
    def load_windows(buffers: np.ndarray, start: int) -> tuple[Vector, ...]:
        windows = copies((zero,), samples)
        for k in range(samples):
            buffer, offset = k // WINDOW, k % WINDOW
            windows = replaced(windows, k, (buffers[start + buffer * buffer_size + offset],))
        unroll_loops()
        return windows

    return load_windows


def _tap_loader(count: int, zero: np.floating) -> Compiled:
    """Makes a function that gives `count` taps from the tables, as a formula's parameters."""
    if count == 0:
        return _as_device_function(lambda tables, start: ())

    @cuda.jit(device=True)
    def load_taps(tables: np.ndarray, start: int) -> Parameters:
        taps = copies(zero, count)
        for k in range(count):
            taps = replaced(taps, k, tables[start + k])
        unroll_loops()
        return taps

    return load_taps


def _table_filler(resampling: Resampling, access: Access) -> Compiled:
    """Makes a function for a block's first warp, in which a thread copies one tap of each filter to its table."""
    if not resampling.tables:
        return _as_device_function(lambda tables, addresses, thread: None)

    number = np.dtype(resampling.width.dtype).type
    count = len(resampling.tables)
    sources = tuple(table.source for table in resampling.tables)
    gains = tuple(number(table.gain) for table in resampling.tables)
    are_transposed = tuple(table.is_transposed for table in resampling.tables)
    keep_ends = _as_device_function(end_keeper(resampling.width))

    index = access.index
    as_indices = access.as_indices
    load = access.vectors(resampling.op).load
    tap_strides = tuple(size if k in sources else 0 for k, size in enumerate(resampling.op.itemsizes))

    @cuda.jit(device=True)
    def fill_tables(tables: np.ndarray, addresses: Place, thread: int) -> None:
        if thread < TAPS:
            place = advanced(addresses, index(thread), as_indices(tap_strides))
            (loaded,) = load((place,))
            for k in range(count):
                tables[k * TAPS + thread] = gains[k] * loaded[sources[k]][0]
        cuda.syncwarp()
        for k in range(count):
            if are_transposed[k] and thread == 0:
                keep_ends(tables[k * TAPS :])
        unroll_loops()

    return fill_tables
