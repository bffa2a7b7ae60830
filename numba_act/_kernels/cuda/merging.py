"""How threads combine their partial results: by shuffles within a warp, and through shared memory beyond it.

The order is always the same, and so the results' bits are.
"""

import numpy as np
from numba import int32, uint32

from ..._graph.real import Real
from ..._graph.reductions import Reduction
from ..primitives.cuda_vectors import exchanged, replaced
from ..primitives.functions import on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .places import Compiled, Vector
from .teams import Teamwork
from .threads import WARP, cuda

State = tuple[float, ...]  # a reduction so far, in one or two parts: a maximum, or a sum and what its roundings lost
States = tuple[State, ...]  # a thread has one for each row that its lanes are in

_LOG2_WARP = 5  # a shift and a mask take fewer instructions than Python's signed // and %
_LANE_SKEW = 8  # slots, which start each lane's table in other banks of shared memory than the last one's


@on_values
def add_vectors(totals: list[list[Real]], terms: list[list[Real]]) -> list[list[Real]]:
    """Adds a vector of terms to each vector of totals, lane by lane."""
    return [list(map(Real.__add__, total, term)) for total, term in zip(totals, terms, strict=True)]


@cuda.jit(device=True)
def add_over_warp(totals: tuple[Vector, ...]) -> tuple[Vector, ...]:
    """Gives each thread of a warp the sum of all their totals."""
    for distance in (16, 8, 4, 2, 1):
        totals = add_vectors(totals, exchanged(totals, distance))
    unroll_loops()
    return totals


def team_merger(reduction: Reduction, real: type[np.floating], lanes: int, work: Teamwork) -> Compiled:
    """Makes `merge(states, member, members)`, which gives every member of a team the merged states of them all.

    It may wait at a barrier, so all threads of the block must call it. In shared memory, a state's first part is kept
    in `firsts` and its last part in `lasts`. For a state of one part, those are the same array.
    """
    if work.is_across:
        return _merger_across(reduction, real, lanes, work)
    return _merger_along(reduction, real)


def _merger_along(reduction: Reduction, real: type[np.floating]) -> Compiled:
    """The members are neighbouring threads, with one state each."""
    merge = on_values(reduction.merge)
    empty = tuple(map(real, reduction.start))
    parts = len(empty)

    @cuda.jit(device=True)
    def butterfly(state: State, count: int) -> State:
        """Merges within each group of `count` threads of a warp, rounded up to a power of two."""
        for distance in (1, 2, 4, 8, 16):
            if count > distance:
                state = merge(state, exchanged(state, distance))
        unroll_loops()
        return state

    @cuda.jit(device=True)
    def merge_along(states: States, member: int, members: int) -> States:
        of_warp = butterfly(states[0], int32(members))
        if members <= WARP:
            return (of_warp,)

        # The team is a whole block. Each warp leaves its state in a slot; a block has at most 32 warps.
        firsts = cuda.shared.array(WARP, real)
        lasts = cuda.shared.array(WARP, real) if parts > 1 else firsts
        warp = uint32(member >> _LOG2_WARP)
        warps = int32(members >> _LOG2_WARP)
        if member & (WARP - 1) == 0:
            firsts[warp] = of_warp[0]
            lasts[warp] = of_warp[-1]
        cuda.syncthreads()

        # Every small group of threads merges all the slots for itself, so a few warps need only a few shuffles.
        log2_group = 32 - cuda.clz(int32(warps - 1))  # the group is `warps`, rounded up to a power of two
        group = 1 << log2_group
        slot = uint32(member & (group - 1))
        state = (firsts[slot], lasts[slot])[:parts] if int32(slot) < warps else empty
        return (butterfly(state, warps),)

    return merge_along


def _merger_across(reduction: Reduction, real: type[np.floating], lanes: int, work: Teamwork) -> Compiled:
    """The members are in different warps, with a state for each lane.

    Shared memory has a table for each lane. In a table, each team has a run of slots: one for each member.
    """
    merge = on_values(reduction.merge)
    parts = len(reduction.start)
    members = work.members_across
    threads = work.launch_bounds.threads
    team_slots = members if members % 2 else members + 1  # an odd number spreads the teams over the banks
    padding = max(threads // members, 2 * WARP)  # at least that one more slot for each team
    table_slots = threads + padding + _LANE_SKEW
    slots = lanes * table_slots

    @cuda.jit(device=True)
    def merge_across(states: States, member: int, _: int) -> States:
        if members == 1:
            return states

        # Every member leaves its states in its own slots.
        firsts = cuda.shared.array(slots, real)
        lasts = cuda.shared.array(slots, real) if parts > 1 else firsts
        team_start = uint32(cuda.threadIdx.x * team_slots)
        own = uint32(team_start + member)
        for k in range(lanes):
            firsts[own + k * table_slots] = states[k][0]
            lasts[own + k * table_slots] = states[k][-1]
        unroll_loops()
        cuda.syncthreads()

        # The members share out the lanes. Each merges all the states of its lane into the team's first slot.
        lane = uint32(member)
        while lane < lanes:
            head = uint32(lane * table_slots + team_start)
            state = (firsts[head], lasts[head])[:parts]
            for k in range(1, members):
                state = merge(state, (firsts[head + k], lasts[head + k])[:parts])
            unroll_loops()
            lane = uint32(lane + members)
            firsts[head] = state[0]
            lasts[head] = state[-1]
        keep_loops_rolled()
        cuda.syncthreads()

        # Every member reads all the results.
        for k in range(lanes):
            slot = team_start + k * table_slots
            states = replaced(states, k, (firsts[slot], lasts[slot])[:parts])
        unroll_loops()
        return states

    return merge_across
