"""The GPU's resampling kernel. A block takes one tile, whose buffers lie in shared memory.

In every stage, neighbouring threads take neighbouring samples.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import from_dtype, int32

from ..._graph.formula import Formula
from ..._graph.real import Real
from ..primitives.cuda_vectors import advanced, copies, exchanged, quotient, replaced
from ..primitives.functions import on_cuda_vectors, on_values
from ..primitives.loops import unroll_loops
from ..resampling import REACH, WINDOW, Filter, Stages
from .places import THREADS, WARP, Access, cuda, locator

_ROUNDS = 4  # samples for each thread
_PITCH = _ROUNDS * THREADS
TILE = _PITCH - 4 * REACH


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


def _add(totals: list[list[Real]], terms: list[list[Real]]) -> list[list[Real]]:
    return [[total + term] for (total,), (term,) in zip(totals, terms, strict=True)]


def resample_kernel(op: Formula, access: Access, filters: Sequence[Filter | None]) -> Any:
    stages, index, as_indices = Stages(op, filters), access.index, access.as_indices
    signals, sums, has_result, has_sums = stages.signals, stages.sums, stages.has_result, stages.sums > 0
    vectors, first_sum, first_term = access.vectors(op), op.reads + has_result, 2 * has_result
    load, store = vectors.load, vectors.storing(range(op.reads, first_sum))
    store_totals, locate = vectors.storing(range(first_sum, len(op.dtypes))), locator(index, 1)
    activation, decimate = on_cuda_vectors(stages.doubling()), on_cuda_vectors(stages.halving())
    add, as_numbers = on_values(_add), on_values(lambda vectors: [number for (number,) in vectors])
    pad_signals, pad_doubled = stages.padders(cuda.jit(device=True), _PITCH)
    number, zero = from_dtype(np.dtype(stages.width.dtype)), np.dtype(stages.width.dtype).type(0)
    windows, phases = _windows_of(signals, zero), _windows_of(2, zero)
    staged_size, doubled_size, shares_size = signals * _PITCH, 2 * _PITCH, max(sums, 1) * THREADS // WARP

    @cuda.jit(launch_bounds=THREADS, lto=False)
    def kernel(addresses: Any, parameters: Any, geometry: Any) -> None:
        staged, doubled = cuda.shared.array(staged_size, number), cuda.shared.array(doubled_size, number)
        shares = cuda.shared.array(shares_size, number)
        tiles, nest, length, within = as_indices(geometry)
        tile, thread = index(cuda.blockIdx.x), int32(cuda.threadIdx.x)
        (starts,) = locate(tile, 0, tiles, addresses, nest)
        in_a_row, reciprocal, shift = nest[0][0]
        first = index((tile - quotient(tile, reciprocal, shift) * in_a_row) * TILE)
        count = int32(min(TILE, length - first))
        pads = thread == 0 and (first == 0 or first + count + 2 * REACH > length)

        places = copies(starts, _ROUNDS)
        for k in range(_ROUNDS):  # a thread that is past an end loads that end
            step = min(max(thread + k * THREADS - 2 * REACH, -first), length - 1 - first)
            places = replaced(places, k, advanced(starts, index(step), within))
        loaded = load(places)
        for k in range(_ROUNDS):
            for signal in range(signals):
                staged[signal * _PITCH + thread + k * THREADS] = loaded[k][signal][0]
        unroll_loops()
        cuda.syncthreads()
        if pads:
            pad_signals(staged, first, count, length)
        cuda.syncthreads()

        known = parameters + as_numbers(loaded[0])[signals:]
        totals = copies((zero,), sums)
        for k in range(_ROUNDS):
            sample = thread + k * THREADS
            if sample < count + 2 * REACH:
                outputs = activation(windows(staged, sample), known)
                if has_result:
                    doubled[sample], doubled[_PITCH + sample] = outputs[0][0], outputs[1][0]
                if has_sums and REACH <= sample < count + REACH:  # the margins are other tiles'
                    totals = add(totals, outputs[first_term:])
        unroll_loops()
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
            unroll_loops()
            store_totals(starts, totals)
        if has_result:
            if pads:
                pad_doubled(doubled, first, count, length)
            cuda.syncthreads()
            for k in range(_ROUNDS):
                sample = thread + k * THREADS
                if sample < count:
                    store(advanced(starts, index(sample), within), decimate(phases(doubled, sample), ()))
            unroll_loops()

    return kernel
