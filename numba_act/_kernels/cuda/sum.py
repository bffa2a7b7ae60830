"""The GPU's sum kernel: a map whose last outputs are added up, in a fixed order and with no atomics.

A thread adds one chunk of one vector of totals. Where the innermost axis is summed, a warp adds one chunk of one total.
"""

from functools import reduce
from typing import Any

import numpy as np

from ..._graph.formula import Formula
from ..._graph.real import Real
from ..primitives.cuda_vectors import advanced, copies, exchanged, prefetcher, quotient, replaced
from ..primitives.functions import on_cuda_vectors, on_ordinary_cuda_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .places import THREADS, WARP, Access, cuda, launch_bounds, locator


def _add(totals: list[list[Real]], terms: list[list[Real]]) -> list[list[Real]]:
    return [list(map(Real.__add__, *pair)) for pair in zip(totals, terms, strict=True)]


def _add_lanes(totals: list[list[Real]]) -> list[list[Real]]:
    return [[reduce(Real.__add__, lanes)] for lanes in totals]


def sum_kernel(op: Formula, access: Access, unroll: int, sums: int, by_warp: bool, moving: tuple[int, ...]) -> Any:
    """`moving` lists the inputs that are worth prefetching; one such as a bias is in the cache already."""
    activation, index, vectors = on_ordinary_cuda_vectors(op), access.index, access.vectors(op)
    any_activation, has_careful_arm = on_cuda_vectors(op), op.has_careful_arm
    locate, locate_one, prefetch = locator(index, unroll), locator(index, 1), prefetcher(moving)
    first_sum, add, as_indices = len(op.dtypes) - sums, on_values(_add), access.as_indices
    stored = len(op.outputs) - sums
    load, store = vectors.load, vectors.storing(range(op.reads, first_sum))
    store_totals = vectors.storing(range(first_sum, len(op.dtypes)))
    add_lanes = on_values(_add_lanes if by_warp else lambda totals: totals)
    zero, lanes, team = np.dtype(op.outputs[-1].width.dtype).type(0), access.lanes, WARP if by_warp else 1

    @cuda.jit(launch_bounds=launch_bounds(op, 3), lto=False)
    def kernel(addresses: Any, parameters: Any, geometry: Any) -> None:
        jobs, steps, chunk_steps, chunk_strides, (size, reciprocal, shift), kept, summed = as_indices(geometry)
        thread = index(index(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x)
        job, member = index(thread // team), index(thread % team)
        if job >= jobs:
            return
        chunk = quotient(job, reciprocal, shift)
        (bases,) = locate_one(index(job - chunk * size), 0, size, addresses, kept)
        first, end = index(chunk * chunk_steps + member), min(index((chunk + 1) * chunk_steps), steps)

        totals = copies(copies(zero, lanes), sums)
        stop = end  # or the first extraordinary vector
        while first < stop:
            following = index(first + team * unroll)
            places = locate(first, team, end, bases, summed)
            prefetch(locate(following, team, end, bases, summed))
            tile, terms = load(places), copies(totals, unroll)
            for k in range(unroll):
                outputs, is_ordinary = activation(tile[k], parameters)
                if has_careful_arm and not is_ordinary:
                    stop = min(stop, index(first + k * team))
                if index(first + k * team) < stop:
                    store(places[k], outputs)
                terms = replaced(terms, k, outputs[stored:])
            for k in range(unroll):  # apart from the stores, or the compiler would move the loads behind their tests
                if index(first + k * team) < stop:
                    totals = add(totals, terms[k])
            unroll_loops()
            first = following

        while has_careful_arm and stop < end:
            rest = locate_one(stop, team, end, bases, summed)
            whole = any_activation(load(rest)[0], parameters)
            store(rest[0], whole)
            totals = add(totals, whole[stored:])
            stop = index(stop + team)
        keep_loops_rolled()

        shares = add_lanes(totals)
        for level in range(5 if by_warp else 0):
            shares = add(shares, exchanged(shares, 16 >> level))
        unroll_loops()
        if member == 0:
            store_totals(advanced(bases, chunk, chunk_strides), shares)

    return kernel
