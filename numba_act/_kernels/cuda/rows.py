"""The GPU's row kernel: a formula with sums and maxima along one axis. A team of threads shares each row.

A vector's lanes lie along a row, or else across neighbouring rows, if those are closer in memory than a row's items.
A thread has a state for each row that it has lanes in.
"""

from typing import Any

import numpy as np
from numba import int32, uint32

from ..._graph.formula import Formula
from ..._graph.real import Real
from ..._graph.reductions import Reduction, State, passes_of
from ..primitives.cuda_vectors import advanced, copies, exchanged, prefetcher, replaced
from ..primitives.functions import on_cuda_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .places import WARP, Access, cuda, locator
from .teams import Teamwork

_LONG_ROW = 1 << 12  # vectors


def _locator(access: Access, work: Teamwork) -> Any:
    """A function for the places of a thread's vectors. `along` is the row's nest, and the strides of a whole team."""
    index, vectors, full = access.index, work.vectors, work.full
    locate = locator(index, 1 if full else vectors)

    @cuda.jit(device=True)
    def locate_any(first: int, team: int, length: int, starts: Any, along: Any) -> Any:
        return locate(first, team, length, starts, along[0])

    @cuda.jit(device=True)
    def locate_full(first: int, team: int, length: int, starts: Any, along: Any) -> Any:
        (place,) = locate(first, team, length, starts, along[0])
        places = copies(place, vectors)
        for k in range(1, vectors):
            places = replaced(places, k, advanced(places[k - 1], index(1), along[1]))
        unroll_loops()
        return places

    return locate_full if full else locate_any


def _merger(reduction: Reduction, real: Any, access: Access, work: Teamwork) -> Any:
    """A function that gives every member of a team the merged states of them all. A state has one or two parts."""
    merge, start, parts = on_values(reduction.merge), tuple(map(real, reduction.start)), len(reduction.start)
    lanes, members, stride = access.lanes, work.across, work.across | 1  # an odd one spreads teams over the banks
    pitch = work.bounds[0] + 2 * WARP + 8  # room for that padding, and other banks for the next lane
    slots = lanes * pitch if work.across else WARP

    @cuda.jit(device=True)
    def merge_across(states: Any, member: int, team: int) -> Any:
        """One member merges each lane, and leaves the result in the first member's slot."""
        if members == 1:
            return states
        first = cuda.shared.array(slots, real)
        last = cuda.shared.array(slots, real) if parts > 1 else first
        column = uint32(cuda.threadIdx.x * stride)
        own = uint32(column + member)
        for k in range(lanes):
            first[own + k * pitch], last[own + k * pitch] = states[k][0], states[k][-1]
        unroll_loops()
        cuda.syncthreads()
        lane = uint32(member)
        while lane < lanes:
            home = uint32(lane * pitch + column)
            state = (first[home], last[home])[:parts]
            for k in range(1, members):
                state = merge(state, (first[home + k], last[home + k])[:parts])
            unroll_loops()
            first[home], last[home], lane = state[0], state[-1], uint32(lane + members)
        keep_loops_rolled()
        cuda.syncthreads()
        for k in range(lanes):
            states = replaced(states, k, (first[column + k * pitch], last[column + k * pitch])[:parts])
        unroll_loops()
        return states

    @cuda.jit(device=True)
    def butterfly(state: Any, members: int) -> Any:
        for distance in (1, 2, 4, 8, 16):
            if members > distance:
                state = merge(state, exchanged(state, distance))
        unroll_loops()
        return state

    @cuda.jit(device=True)
    def merge_along(states: Any, member: int, team: int) -> Any:
        state = butterfly(states[0], int32(team))
        if team <= WARP:
            return (state,)
        first = cuda.shared.array(slots, real)
        last = cuda.shared.array(slots, real) if parts > 1 else first
        warp, warps = uint32(member >> 5), int32(team >> 5)
        if member & WARP - 1 == 0:
            first[warp], last[warp] = state[0], state[-1]
        cuda.syncthreads()
        # Each group of 2^k lanes reads every warp's state, so that a few warps need few exchanges.
        slot = uint32(member & (1 << 32 - cuda.clz(int32(warps - 1))) - 1)
        return (butterfly((first[slot], last[slot])[:parts] if int32(slot) < warps else start, warps),)

    return merge_across if work.across else merge_along


def _reducer(reduction: Reduction, term: Formula, access: Access, locate: Any, work: Teamwork) -> Any:
    """One pass. It returns the results so far, and the terms of the tile that the thread holds."""
    real, rows = np.dtype(term.outputs[0].width.dtype).type, access.lanes if work.across else 1
    start, index, (_, vectors, resident, full, _) = tuple(map(real, reduction.start)), access.index, work
    load, term_of, merged = access.vectors(term).load, on_cuda_vectors(term), _merger(reduction, real, access, work)

    @on_values
    def add(states: list[State], tile: list[list[list[Real]]]) -> list[State]:
        terms = tuple(lane for (vector,) in tile for lane in vector)
        return [reduction.add(state, terms[k::rows]) for k, state in enumerate(states)]

    settle = on_values(lambda states: list(map(reduction.settle, states)))
    as_vectors = on_values(lambda states: list(zip(*states, strict=True)))

    @cuda.jit(device=True)
    def reduce_row(held: Any, member: int, team: int, length: int, starts: Any, along: Any, known: Any) -> Any:
        def with_tile(states: Any, terms: Any, first: int) -> Any:
            for k in range(vectors):
                added = add(states, (terms[k],))
                states = added if index(first + k * team) < length else states
            unroll_loops()
            return states

        states, terms = copies(start, rows), term_of(held, known)
        if full:
            states = add(states, terms)
        elif resident:
            states = with_tile(states, terms, member)
        else:
            first = member
            while first < length:
                states = with_tile(states, term_of(load(locate(first, team, length, starts, along)), known), first)
                if length > _LONG_ROW:
                    states = settle(states)
                first = index(first + team * vectors)
        keep_loops_rolled()
        return known + as_vectors(merged(states, member, team)), terms

    return reduce_row


def rows_kernel(op: Formula, access: Access, work: Teamwork) -> Any:
    """For one or two reductions."""
    (*earlier, last), finish, from_terms = passes_of(op)
    across, vectors, resident, full, bounds = work
    index, operands, prefetch = access.index, access.vectors(op), prefetcher(range(len(op.inputs)))
    load, store = operands.load, operands.store
    locate, locate_one = _locator(access, work), locator(index, 1)
    passes = [_reducer(*each, access, locate, work) for each in (*earlier, last)]
    first_pass, last_pass, two_passes, keeps_terms = passes[0], passes[-1], bool(earlier), resident and bool(from_terms)
    activation, as_indices = on_cuda_vectors(from_terms if from_terms and resident else finish), access.as_indices

    @cuda.jit(launch_bounds=bounds, lto=False)
    def kernel(addresses: Any, parameters: Any, geometry: Any) -> None:
        rows, between, length, along, ahead = as_indices(geometry)
        x, y, width, height = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockDim.x, cuda.blockDim.y
        member, team = (index(y), index(height)) if across else (index(x), index(width))
        row = index(index(cuda.blockIdx.x) * (width if across else height) + (x if across else y))
        (starts,) = locate_one(row, 0, rows, addresses, between)

        def write(places: Any, results: Any, first: int) -> None:
            for k in range(vectors):
                if (full or index(first + k * team) < length) and row < rows:
                    store(places[k], results[k])
            unroll_loops()

        places = locate(member, team, length, starts, along)
        held = load(places)
        if resident and ahead > 0 and index(row + ahead) < rows:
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
                first = index(first + team * vectors)
        keep_loops_rolled()

    return kernel
