"""The GPU's resampling kernel. A block takes one tile, whose buffers lie in shared memory.

Neighbouring threads load and store neighbouring samples. In between, each thread filters a run of samples, whose
windows overlap, so that it reads most of them from its registers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import from_dtype, int32, int64

from ..._graph.accuracy import SINGLE, carrier
from ..._graph.formula import Formula
from ..._graph.real import Real
from ..primitives.cuda_vectors import advanced, copies, exchanged, replaced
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
from .places import THREADS, WARP, Access, cuda, locator

_RUN = 7  # an odd length puts the threads of a warp in different banks
_PITCH = _RUN * THREADS
TILE = (_PITCH - 2 * _RUN) // 16 * 16  # leaves two runs for the margins, and keeps stores on whole sectors
# Blocks at a time, by the number of signals. Without a bound, a careful arm would take registers that the rest needs.
_BLOCKS = {1: 10, 2: 7}


def _windows_of(count: int, zero: Any) -> Any:
    samples = count * WINDOW

    @cuda.jit(device=True)
    def windows(buffers: Any, start: int) -> Any:
        """A window of each of `count` buffers."""
        found = copies((zero,), samples)
        for k in range(samples):
            found = replaced(found, k, (buffers[start + k // WINDOW * _PITCH + k % WINDOW],))
        unroll_loops()
        return found

    return windows


def _tap_loader(count: int, zero: Any) -> Any:
    """A function that gives `count` taps from the tables, as a formula's parameters."""
    if not count:
        return cuda.jit(device=True)(lambda tables, start: ())

    @cuda.jit(device=True)
    def load_taps(tables: Any, start: int) -> Any:
        taps = copies(zero, count)
        for k in range(count):
            taps = replaced(taps, k, tables[start + k])
        unroll_loops()
        return taps

    return load_taps


def _table_filler(resampling: Resampling, access: Access) -> Any:
    """A function for a block's first warp, in which a thread copies one tap of each filter."""
    if not resampling.tables:
        return cuda.jit(device=True)(lambda tables, addresses, thread: None)
    op, index, load = resampling.op, access.index, access.vectors(resampling.op).load
    sources, gains, are_transposed = zip(*resampling.tables, strict=True)
    count = len(sources)
    strides = tuple(size if k in sources else 0 for k, size in enumerate(op.itemsizes))
    as_indices = access.as_indices
    number = np.dtype(resampling.width.dtype).type
    gains = tuple(map(number, gains))
    keep_ends = cuda.jit(device=True)(end_keeper(resampling.width))

    @cuda.jit(device=True)
    def fill_tables(tables: Any, addresses: Any, thread: int) -> None:
        if thread < TAPS:
            (loaded,) = load((advanced(addresses, index(thread), as_indices(strides)),))
            for k in range(count):
                tables[k * TAPS + thread] = gains[k] * loaded[sources[k]][0]
        cuda.syncwarp()
        for k in range(count):
            if are_transposed[k] and thread == 0:
                keep_ends(tables[k * TAPS :])
        unroll_loops()

    return fill_tables


def _add(totals: list[list[Real]], terms: list[list[Real]]) -> list[list[Real]]:
    return [[total + term] for (total,), (term,) in zip(totals, terms, strict=True)]


def resample_kernel(op: Formula, access: Access, filters: Sequence[Filter | None]) -> Any:
    resampling, index, as_indices = Resampling(op, filters), access.index, access.as_indices
    width, signals, sums, leading = resampling.width, len(resampling.signals), resampling.sums, resampling.signals[0]
    has_result, has_sums = bool(resampling.result), sums > 0
    has_dy = not leading.upsamples  # the loads themselves pad any other signal
    first_sum, first_term = op.reads + has_result, 2 * has_result
    number, carried = (from_dtype(np.dtype(each.dtype)) for each in (width, carrier(op.dtypes[op.reads])))
    zero, staged_size, doubled_size = np.dtype(width.dtype).type(0), signals * _PITCH, 2 * _PITCH
    shares_size = max(sums, 1) * THREADS // WARP

    vectors, locate, low_pass = access.vectors(op), locator(index, 1), resampling.result or leading
    load, store = vectors.load, vectors.storing(range(op.reads, first_sum))
    store_totals = vectors.storing(range(first_sum, len(op.dtypes)))
    activation, decimate = map(on_cuda_vectors, (resampling.doubling(), halving(low_pass, width, op.dtypes[op.reads])))
    ordinary_activation, has_careful_arm = on_ordinary_cuda_vectors(resampling.doubling()), op.has_careful_arm
    bounds = (THREADS, _BLOCKS[min(signals, 2)]) if has_careful_arm and width is SINGLE else THREADS
    add, as_numbers = on_values(_add), on_values(lambda vectors: [number for (number,) in vectors])
    pad_dy, pad_doubled = map(
        cuda.jit(device=True), (signal_padder(leading, width), result_padder(low_pass, width, _PITCH))
    )
    windows, phases = _windows_of(signals, zero), _windows_of(2, zero)
    tables_size, result_table = (signals + 1) * TAPS, signals * TAPS
    fill_tables = _table_filler(resampling, access)
    load_signal_taps = _tap_loader(signals * TAPS if resampling.tables else 0, zero)
    load_result_taps = _tap_loader(TAPS if resampling.tables else 0, zero)

    @cuda.jit(device=True)
    def keep(outputs: Any, doubled: Any, sample: int, count: int, totals: Any) -> Any:
        """Store the doubled result, and return the totals with its terms added."""
        if has_result:
            doubled[sample], doubled[_PITCH + sample] = outputs[0][0], outputs[1][0]
        if has_sums and REACH <= sample < count + REACH:  # the terms in the margins are other tiles'
            return add(totals, outputs[first_term:])
        return totals

    @cuda.jit(launch_bounds=bounds, lto=False)
    def kernel(addresses: Any, parameters: Any, geometry: Any) -> None:
        staged, doubled = cuda.shared.array(staged_size, number), cuda.shared.array(doubled_size, number)
        shares = cuda.shared.array(shares_size, number)
        tables = cuda.shared.array(tables_size, number, alignment=16)  # so that several taps load at once
        tiles, nest, length, within = as_indices(geometry)
        (place,) = locate(index(cuda.blockIdx.x), 0, tiles, addresses + (int64(0),), nest)  # noqa: RUF005
        thread = cuda.threadIdx.x & (THREADS - 1)  # or each index into a buffer would be tested for a minus sign
        rows, first, run = place[:-1], index(place[-1]), thread * _RUN
        count = int32(min(TILE, length - first))
        is_at_an_end = first == 0 or first + count + MARGIN > length

        places = copies(rows, _RUN)
        for k in range(_RUN):  # a thread that is past an end loads that end
            t = min(max(index(first + thread + k * THREADS - MARGIN), index(0)), index(length - 1))
            places = replaced(places, k, advanced(rows, t, within))
        loaded = load(places)
        if thread < WARP:
            fill_tables(tables, addresses, thread)
        for k in range(_RUN):
            for signal in range(signals):
                staged[signal * _PITCH + thread + k * THREADS] = loaded[k][signal][0]
        unroll_loops()
        cuda.syncthreads()
        if has_dy and is_at_an_end:
            if thread == 0:
                pad_dy(staged, tables, first, count, length)
            cuda.syncthreads()

        known = parameters + as_numbers(loaded[0])[signals:]
        totals = copies((zero,), sums)
        if run < count + _RUN:
            all_ordinary = True
            for k in range(_RUN):
                signal_taps = load_signal_taps(tables, 0)  # here, they take up fewer registers
                outputs, is_ordinary = ordinary_activation(windows(staged, run + k), known + signal_taps)
                totals = keep(outputs, doubled, run + k, count, totals)
                all_ordinary &= is_ordinary
            unroll_loops()
            if has_careful_arm and not all_ordinary:
                totals = copies((zero,), sums)
                for k in range(_RUN):
                    outputs = activation(windows(staged, run + k), known + load_signal_taps(tables, 0))
                    totals = keep(outputs, doubled, run + k, count, totals)
                keep_loops_rolled()
        if has_sums:
            for level in range(5):
                totals = add(totals, exchanged(totals, 16 >> level))
            for k in range(sums):
                if thread % WARP == 0:
                    shares[thread // WARP * sums + k] = totals[k][0]
        unroll_loops()
        cuda.syncthreads()

        if has_sums and thread == 0:
            for warp in range(1, THREADS // WARP):
                share = totals
                for k in range(sums):
                    share = replaced(share, k, (shares[warp * sums + k],))
                totals = add(totals, share)
            store_totals(rows, totals)
        if has_result:
            if is_at_an_end:
                if thread == 0:
                    pad_doubled(doubled, tables[result_table:], first, count, length)
                cuda.syncthreads()
            if run < count:
                taps = load_result_taps(tables, result_table)
                for k in range(_RUN):
                    staged[run + k] = decimate(phases(doubled, run + k), taps)[0][0]
            cuda.syncthreads()
            for k in range(_RUN):
                sample = thread + k * THREADS
                if sample < count:
                    store(advanced(rows, index(first + sample), within), ((carried(staged[sample]),),))
        unroll_loops()

    return kernel
