"""The GPU's sum kernel: a map whose last outputs are added up, in a fixed order and with no atomics.

The terms of a total are split into chunks, and a job adds up one chunk. Later launches add the chunks' totals.

- If the innermost axis is kept, a job is one thread's, and each lane of its vectors belongs to another total.
- If that axis is summed, a job is a warp's, and all lanes of all its threads belong to one total.

As in the map kernel, the main loop leaves out an op's careful arm, and a slower loop takes over where that is needed.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ..._graph.formula import Formula
from ..._graph.real import Real
from ..primitives.cuda_vectors import advanced, copies, prefetcher, quotient, replaced
from ..primitives.functions import on_cuda_vectors, on_ordinary_cuda_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .merging import add_over_warp, add_vectors
from .places import Access, Compiled, Divisor, Nest, Parameters, Place, Strides, locator
from .threads import THREADS, WARP, cuda, launch_bounds


class SumGeometry(NamedTuple):
    """The layout of one launch. Terms are counted in vectors."""

    jobs: int
    terms: int  # of a whole total
    terms_in_chunk: int
    chunk_strides: Strides  # from one chunk's totals to the next one's
    jobs_in_chunk: Divisor
    kept: Nest  # leads from a job's number within its chunk to its total, and to that total's first term
    summed: Nest  # leads from there to any other term


@on_values
def _add_lanes(totals: list[list[Real]]) -> list[list[Real]]:
    return [[reduce(Real.__add__, lanes)] for lanes in totals]


def sum_kernel(
    op: Formula, access: Access, vectors: int, sums: int, by_warp: bool, prefetched: tuple[int, ...]
) -> Compiled:
    """The last `sums` outputs are added up. A thread loads this many `vectors` of each input at once.

    `prefetched` lists the inputs that are worth prefetching; one such as a bias is in the cache already.
    """
    index = access.index
    as_indices = access.as_indices
    lanes = access.lanes
    members = WARP if by_warp else 1  # the threads that share a job
    locate_one = locator(index, 1)
    locate_tile = locator(index, vectors)

    operands = access.vectors(op)
    first_sum_operand = len(op.dtypes) - sums
    load = operands.load
    prefetch = prefetcher(prefetched)
    store_unsummed = operands.storing(range(op.reads, first_sum_operand))
    store_totals = operands.storing(range(first_sum_operand, len(op.dtypes)))

    activation = on_ordinary_cuda_vectors(op)
    has_careful_arm = op.has_careful_arm
    any_activation = on_cuda_vectors(op)  # with the careful arm
    first_sum_output = len(op.outputs) - sums
    zero = np.dtype(op.outputs[-1].width.dtype).type(0)

    @cuda.jit(launch_bounds=launch_bounds(op, most_inputs=3), lto=False)
    def kernel(addresses: Place, parameters: Parameters, words: SumGeometry) -> None:
        geometry = SumGeometry(*as_indices(words))
        thread = index(index(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x)
        job = index(thread // members)
        member = index(thread % members)
        if job >= geometry.jobs:
            return

        jobs_in_chunk, reciprocal, shift = geometry.jobs_in_chunk
        chunk = quotient(job, reciprocal, shift)
        (origin,) = locate_one(index(job - chunk * jobs_in_chunk), 0, jobs_in_chunk, addresses, geometry.kept)
        first = index(chunk * geometry.terms_in_chunk + member)
        end = min(index((chunk + 1) * geometry.terms_in_chunk), geometry.terms)

        totals = copies(copies(zero, lanes), sums)
        stop = end  # or the first vector that needs the careful arm
        while first < stop:
            following = index(first + members * vectors)
            places = locate_tile(first, members, end, origin, geometry.summed)
            prefetch(locate_tile(following, members, end, origin, geometry.summed))
            tile = load(places)
            terms = copies(totals, vectors)  # only for its type: each item is replaced
            for k in range(vectors):
                outputs, is_ordinary = activation(tile[k], parameters)
                if has_careful_arm and not is_ordinary:
                    stop = min(stop, index(first + k * members))
                if index(first + k * members) < stop:
                    store_unsummed(places[k], outputs)
                terms = replaced(terms, k, outputs[first_sum_output:])
            for k in range(vectors):  # apart from the stores, or the compiler would move the loads behind their tests
                if index(first + k * members) < stop:
                    totals = add_vectors(totals, terms[k])
            unroll_loops()
            first = following

        while has_careful_arm and stop < end:
            (place,) = locate_one(stop, members, end, origin, geometry.summed)
            (inputs,) = load((place,))
            outputs = any_activation(inputs, parameters)
            store_unsummed(place, outputs)
            totals = add_vectors(totals, outputs[first_sum_output:])
            stop = index(stop + members)
        keep_loops_rolled()

        of_job = add_over_warp(_add_lanes(totals)) if by_warp else totals
        if member == 0:
            store_totals(advanced(origin, chunk, geometry.chunk_strides), of_job)

    return kernel
