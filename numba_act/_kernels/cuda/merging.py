"""How threads combine their partial results: by shuffles within a warp, and through shared memory beyond it.

The order is always the same, and so the results' bits are.
"""

from typing import Any

import numpy as np
from numba import int32, uint32

from ..._graph.folds import Folds
from ..._graph.real import Real
from ..primitives.cuda_vectors import copies, exchanged, replaced
from ..primitives.functions import on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .places import Compiled, Vector
from .teams import Teamwork
from .threads import WARP, cuda

State = tuple[float, ...]  # the parts of a pass's folds
States = tuple[State, ...]  # a thread has one for each row that its lanes are in
Table = Any  # an array in shared memory

_LOG2_WARP = 5  # a shift and a mask take fewer instructions than Python's signed // and %
_LANE_SKEW = 8  # slots, which start each lane's table in other banks of shared memory than the last one's
_JOINED_IN_TURN = 8  # members. A longer chain of plain additions would lose more than a pairwise sum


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


def adder_over_teams(real: type[np.floating], lanes: int, threads: int) -> Compiled:
    """Makes `add_over_teams(vector)`, which gives a block's first team the sum of each member's, over all its teams."""
    slots = lanes * threads

    @cuda.jit(device=True)
    def add_over_teams(vector: Vector) -> Vector:
        table = cuda.shared.array(slots, real)
        team = int32(cuda.threadIdx.y)
        members = int32(cuda.blockDim.x)
        own = uint32(team * members + cuda.threadIdx.x)
        teams = int32(cuda.blockDim.y)
        while teams > 1:  # the later half hand their vectors to the earlier half
            half = int32((teams + 1) >> 1)
            if half <= team < teams:
                for k in range(lanes):
                    table[own + k * threads] = vector[k]
            cuda.syncthreads()
            if team + half < teams:
                for k in range(lanes):
                    vector = replaced(vector, k, vector[k] + table[own + half * members + k * threads])
            unroll_loops()
            teams = half
        keep_loops_rolled()
        cuda.syncthreads()  # the next call uses the same table
        return vector

    return add_over_teams


def slots_for(folds: Folds, lanes: int, work: Teamwork) -> int:
    """How many numbers of shared memory a team's merger needs."""
    return len(folds.closed_start) * _slots_for_a_part(lanes, work)


def _slots_for_a_part(lanes: int, work: Teamwork) -> int:
    if not work.is_across:
        return WARP  # one for each warp of the largest block
    threads = work.launch_bounds.threads
    padding = max(threads // work.members_across, 2 * WARP)  # at least one more slot for each team
    return lanes * (threads + padding + _LANE_SKEW) if work.members_across > 1 else 1


def team_merger(folds: Folds, real: type[np.floating], lanes: int, work: Teamwork, start: int) -> Compiled:
    """Makes `merge(states, member, members, table)`, which gives every member of a team the joined states of them all.

    It uses the table from `start` on. It may wait at a barrier, so all threads of the block must call it.
    """
    part_slots = _slots_for_a_part(lanes, work)
    parts = len(folds.closed_start)
    zero = real(0)

    @cuda.jit(device=True)
    def put(table: Table, slot: int, state: State) -> None:
        for part in range(parts):
            table[uint32(start + part * part_slots + slot)] = state[part]
        unroll_loops()

    @cuda.jit(device=True)
    def get(table: Table, slot: int) -> State:
        state = copies(zero, parts)
        for part in range(parts):
            state = replaced(state, part, table[uint32(start + part * part_slots + slot)])
        unroll_loops()
        return state

    if work.is_across:
        return _merger_across(folds, put, get, lanes, work)
    return _merger_along(folds, put, get, real)


def _merger_along(folds: Folds, put: Compiled, get: Compiled, real: type[np.floating]) -> Compiled:
    """The members are neighbouring threads, with one state each."""
    join = on_values(folds.join)
    empty = tuple(map(real, folds.closed_start))

    @cuda.jit(device=True)
    def butterfly(state: State, count: int) -> State:
        """Joins within each group of `count` threads of a warp, rounded up to a power of two."""
        distance = int32(1)
        while distance < count:
            state = join(state, exchanged(state, distance))
            distance = int32(distance << 1)
        keep_loops_rolled()
        return state

    @cuda.jit(device=True)
    def over_warp(state: State) -> State:
        """The same for a whole warp, with no tests between the shuffles."""
        for distance in (1, 2, 4, 8, 16):
            state = join(state, exchanged(state, distance))
        unroll_loops()
        return state

    @cuda.jit(device=True, forceinline=True)
    def merge_along(states: States, member: int, members: int, table: Table) -> States:
        if members < WARP:
            return (butterfly(states[0], int32(members)),)
        of_warp = over_warp(states[0])
        if members == WARP:
            return (of_warp,)

        # The team is several warps. Each leaves its state in a slot.
        warps = int32(members >> _LOG2_WARP)
        team_start = int32(cuda.threadIdx.y * warps)
        if member & (WARP - 1) == 0:
            put(table, team_start + (member >> _LOG2_WARP), of_warp)
        cuda.syncthreads()

        # Every small group of threads joins all the slots for itself, so a few warps need only a few shuffles.
        log2_group = 32 - cuda.clz(int32(warps - 1))  # the group is `warps`, rounded up to a power of two
        group = 1 << log2_group
        slot = int32(member & (group - 1))
        state = get(table, team_start + slot) if slot < warps else empty
        return (butterfly(state, warps),)

    return merge_along


def _merger_across(folds: Folds, put: Compiled, get: Compiled, lanes: int, work: Teamwork) -> Compiled:
    """The members are in different warps, with a state for each lane.

    Each lane has a stretch of the table. There each team has a run of slots: one for each member.
    """
    join = on_values(folds.join)
    members = work.members_across
    in_turn = _JOINED_IN_TURN if members % _JOINED_IN_TURN == 0 else members
    team_slots = members if members % 2 else members + 1  # an odd number spreads the teams over the banks
    lane_slots = _slots_for_a_part(lanes, work) // lanes

    @cuda.jit(device=True)
    def joined_from(table: Table, first: int) -> State:
        state = get(table, first)
        for k in range(1, in_turn):
            state = join(state, get(table, first + k))
        unroll_loops()
        return state

    @cuda.jit(device=True, forceinline=True)
    def merge_across(states: States, member: int, _: int, table: Table) -> States:
        if members == 1:
            return states

        # Every member leaves its states in its own slots.
        team_start = uint32(cuda.threadIdx.x * team_slots)
        for k in range(lanes):
            put(table, team_start + member + k * lane_slots, states[k])
        unroll_loops()
        cuda.syncthreads()

        # The members share out the lanes. Each joins all the states of its lane into the team's first slot.
        lane = uint32(member)
        while lane < lanes:
            head = uint32(lane * lane_slots + team_start)
            state = joined_from(table, head)
            for k in range(1, members // in_turn):
                state = join(state, joined_from(table, head + k * in_turn))
            unroll_loops()
            lane = uint32(lane + members)
            put(table, head, state)
        keep_loops_rolled()
        cuda.syncthreads()

        # Every member reads all the results.
        for k in range(lanes):
            states = replaced(states, k, get(table, team_start + k * lane_slots))
        unroll_loops()
        return states

    return merge_across
