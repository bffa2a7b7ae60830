"""The GPU's row kernel: a formula with sums and maxima along one axis. A team of threads shares each row.

If the row is `resident`, the team's registers hold all of it, and it is read once. If the kernel works `across`,
neighbouring threads take neighbouring rows, because those are closer in memory than a row's items.
"""

from typing import Any

import numpy as np
from numba import int32, uint32

from ..._graph.formula import Formula
from ..._graph.reductions import Reduction, passes_of
from ..primitives.cuda_vectors import exchanged, prefetcher
from ..primitives.functions import on_cuda_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .places import WARP, Access, cuda, locator

VECTORS = 4  # that a thread has in flight
LARGEST_TEAM = 1024
LARGEST_TEAM_ACROSS = 16
_LONG_ROW = 1 << 12  # vectors


def _merger(reduction: Reduction, start: tuple[Any, ...], across: bool) -> Any:
    """A function that gives every member of a team the merged state of them all. A state has one or two parts."""
    merge, real, parts = on_values(reduction.merge), type(start[0]), len(start)
    slots = WARP * LARGEST_TEAM_ACROSS if across else WARP

    @cuda.jit(device=True)
    def merge_across(state: Any, member: int, team: int) -> Any:
        first = cuda.shared.array(slots, real)
        last = cuda.shared.array(slots, real) if parts > 1 else first
        slot = uint32(member * WARP + cuda.threadIdx.x)
        first[slot], last[slot] = state[0], state[-1]
        cuda.syncthreads()
        state, slot = start, uint32(cuda.threadIdx.x)
        while slot < uint32(team * WARP):
            state, slot = merge(state, (first[slot], last[slot])[:parts]), uint32(slot + WARP)
        keep_loops_rolled()
        return state

    @cuda.jit(device=True)
    def butterfly(state: Any, members: int) -> Any:
        for distance in (1, 2, 4, 8, 16):
            if members > distance:
                state = merge(state, exchanged(state, distance))
        unroll_loops()
        return state

    @cuda.jit(device=True)
    def merge_along(state: Any, member: int, team: int) -> Any:
        """A team is a power of two within a warp, or a whole block of warps."""
        state = butterfly(state, int32(team))
        if team <= WARP:
            return state
        first = cuda.shared.array(slots, real)
        last = cuda.shared.array(slots, real) if parts > 1 else first
        warp, warps = uint32(member >> 5), int32(team >> 5)
        if member & WARP - 1 == 0:
            first[warp], last[warp] = state[0], state[-1]
        cuda.syncthreads()
        # Each group of 2^k lanes reads every warp's state, so that a few warps need few exchanges.
        slot = uint32(member & (1 << 32 - cuda.clz(int32(warps - 1))) - 1)
        return butterfly((first[slot], last[slot])[:parts] if int32(slot) < warps else start, warps)

    return merge_across if across else merge_along


def _reducer(reduction: Reduction, term: Formula, access: Access, locate: Any, resident: bool, across: bool) -> Any:
    """One pass. It returns the results so far, and the terms of the tile that the thread holds."""
    start = tuple(map(np.dtype(term.outputs[0].width.dtype).type, reduction.start))
    load, term_of, merged = access.vectors(term).load, on_cuda_vectors(term), _merger(reduction, start, across)
    add, settle, index = on_values(reduction.add), on_values(reduction.settle), access.index

    @cuda.jit(device=True)
    def reduce_row(held: Any, member: int, team: int, length: int, starts: Any, along: Any, known: Any) -> Any:
        def with_tile(state: Any, terms: Any, first: int) -> Any:
            for k in range(VECTORS):
                added = add(state, terms[k][0])
                state = added if index(first + k * team) < length else state
            unroll_loops()
            return state

        state, terms = start, term_of(held, known)
        if resident:
            state = with_tile(state, terms, member)
        else:
            first = member
            while first < length:
                state = with_tile(state, term_of(load(locate(first, team, length, starts, along)), known), first)
                if length > _LONG_ROW:
                    state = settle(state)
                first = index(first + team * VECTORS)
        keep_loops_rolled()
        return known + merged(state, member, team), terms

    return reduce_row


def rows_kernel(op: Formula, access: Access, resident: bool, across: bool) -> Any:
    """For one or two reductions."""
    (*earlier, last), finish, from_terms = passes_of(op)
    index, vectors, prefetch = access.index, access.vectors(op), prefetcher(range(len(op.inputs)))
    load, store, locate, locate_one = vectors.load, vectors.store, locator(index, VECTORS), locator(index, 1)
    passes = [_reducer(*each, access, locate, resident, across) for each in (*earlier, last)]
    first_pass, last_pass, two_passes, keeps_terms = passes[0], passes[-1], bool(earlier), resident and bool(from_terms)
    activation, as_indices = on_cuda_vectors(from_terms if from_terms and resident else finish), access.as_indices

    @cuda.jit(launch_bounds=(WARP * LARGEST_TEAM_ACROSS, 2) if across else LARGEST_TEAM, lto=False)
    def kernel(addresses: Any, parameters: Any, geometry: Any) -> None:
        rows, between, length, along, ahead = as_indices(geometry)
        x, y, width, height = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockDim.x, cuda.blockDim.y
        member, team = (index(y), index(height)) if across else (index(x), index(width))
        row = index(index(cuda.blockIdx.x) * (width if across else height) + (x if across else y))
        (starts,) = locate_one(row, 0, rows, addresses, between)

        def write(places: Any, results: Any, first: int) -> None:
            for k in range(VECTORS):
                if index(first + k * team) < length and row < rows:
                    store(places[k], results[k])
            unroll_loops()

        places = locate(member, team, length, starts, along)
        held = load(places)
        if resident and ahead > 0 and index(row + ahead) < rows:  # or memory would idle while a large team computes
            (later,) = locate_one(index(row + ahead), 0, rows, addresses, between)
            prefetch(locate(member, team, length, later, along))
        so_far = first_pass(held, member, team, length, starts, along, parameters)[0] if two_passes else parameters
        known, terms = last_pass(held, member, team, length, starts, along, so_far)
        if resident:
            write(places, activation(terms if keeps_terms else held, known), member)
        else:
            first = member
            while first < length:
                places = locate(first, team, length, starts, along)
                write(places, activation(load(places), known), first)
                first = index(first + team * VECTORS)
        keep_loops_rolled()

    return kernel
