"""How threads combine their partial results: by shuffles within a warp, and through shared memory beyond it.

The order is always the same, and so the results' bits are.
"""

import numpy as np
from numba import int32, uint32, uint64

from ..._graph.folds import Folds
from ..._graph.real import Real
from ..primitives.cuda_clusters import cluster_size
from ..primitives.cuda_vectors import copies, exchanged, replaced
from ..primitives.functions import on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .clusters import adder_over_blocks, broadcaster
from .places import Compiled, Table, Vector
from .teams import LARGEST_CLUSTER, Teamwork
from .threads import LOG2_WARP, WARP, cuda

State = tuple[float, ...]  # the parts of a pass's folds
States = tuple[State, ...]  # a thread has one for each row that its lanes are in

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


def adder_over_teams(real: type[np.floating], lanes: int, threads: int, has_clusters: bool) -> Compiled:
    """Makes `add_over_teams(vector)`, which gives the first team each member's sum over a block or a cluster."""
    slots = lanes * threads
    add_over_blocks = adder_over_blocks(real, lanes, threads)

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
        if has_clusters and cluster_size() > 1:
            return add_over_blocks(vector, table)
        cuda.syncthreads()  # the next call uses the same table
        return vector

    return add_over_teams


def slots_for(folds: Folds, lanes: int, work: Teamwork) -> int:
    """How many numbers of shared memory a team's merger needs."""
    return len(folds.closed_start) * _slots_for_a_part(lanes, work)


def _slots_for_a_part(lanes: int, work: Teamwork) -> int:
    if work.in_cluster:
        return LARGEST_CLUSTER * work.launch_bounds.threads // WARP
    if not work.is_across:
        return WARP  # one for each warp of the largest block
    threads = work.launch_bounds.threads
    padding = max(threads // work.members_across, 2 * WARP)  # at least one more slot for each team
    return lanes * (threads + padding + _LANE_SKEW) if work.members_across > 1 else 1


def team_merger(folds: Folds, real: type[np.floating], lanes: int, work: Teamwork, start: int, number: int) -> Compiled:
    """Makes `merge(states, member, members, table)`, which gives every member of a team the joined states of them all.

    It is for the pass of this `number`, and uses the table from `start` on. All threads of the block must call it.
    """
    part_slots = _slots_for_a_part(lanes, work)
    parts = len(folds.closed_start)
    zero = real(0)

    @cuda.jit(device=True)
    def put(table: Table, slot: int, state: State) -> None:
        for part in range(parts):
            table[uint64(start + part * part_slots + slot)] = state[part]
        unroll_loops()

    @cuda.jit(device=True)
    def get(table: Table, slot: int) -> State:
        state = copies(zero, parts)
        for part in range(parts):
            state = replaced(state, part, table[uint64(start + part * part_slots + slot)])
        unroll_loops()
        return state

    if work.is_across:
        return _merger_across(folds, put, get, lanes, work)
    if work.in_cluster:
        starts = tuple(start + part * part_slots for part in range(parts))
        return _merger_in_cluster(folds, broadcaster(number, real, starts), get, real)
    return _merger_along(folds, put, get, real)


def _joiner_over_warp(folds: Folds) -> Compiled:
    """Makes a function that gives each thread of a warp the joined states of them all."""
    join = on_values(folds.join)

    @cuda.jit(device=True)
    def over_warp(state: State) -> State:
        for distance in (1, 2, 4, 8, 16):
            state = join(state, exchanged(state, distance))
        unroll_loops()
        return state

    return over_warp


def _merger_along(folds: Folds, put: Compiled, get: Compiled, real: type[np.floating]) -> Compiled:
    """The members are neighbouring threads, with one state each."""
    join = on_values(folds.join)
    over_warp = _joiner_over_warp(folds)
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

    @cuda.jit(device=True, forceinline=True)
    def merge_along(states: States, member: int, members: int, table: Table) -> States:
        if members < WARP:
            return (butterfly(states[0], int32(members)),)
        of_warp = over_warp(states[0])
        if members == WARP:
            return (of_warp,)

        # The team is several warps. Each leaves its state in a slot.
        warps = int32(members >> LOG2_WARP)
        team_start = int32(cuda.threadIdx.y * warps)
        if member & (WARP - 1) == 0:
            put(table, team_start + (member >> LOG2_WARP), of_warp)
        cuda.syncthreads()

        # Every small group of threads joins all the slots for itself, so a few warps need only a few shuffles.
        log2_group = 32 - cuda.clz(int32(warps - 1))  # the group is `warps`, rounded up to a power of two
        group = 1 << log2_group
        slot = int32(member & (group - 1))
        state = get(table, team_start + slot) if slot < warps else empty
        return (butterfly(state, warps),)

    return merge_along


def _merger_in_cluster(folds: Folds, broadcast: Compiled, get: Compiled, real: type[np.floating]) -> Compiled:
    """The members lie along a row, in several blocks."""
    join = on_values(folds.join)
    over_warp = _joiner_over_warp(folds)
    empty = tuple(map(real, folds.closed_start))

    @cuda.jit(device=True, forceinline=True)
    def merge_in_cluster(states: States, member: int, members: int, table: Table) -> States:
        broadcast(over_warp(states[0]), member, members, table)

        # Every warp joins all the slots for itself.
        state = empty
        slot = int32(member & (WARP - 1))
        while slot < int32(members >> LOG2_WARP):
            state = join(state, get(table, slot))
            slot = int32(slot + WARP)
        keep_loops_rolled()
        return (over_warp(state),)

    return merge_in_cluster


def _merger_across(folds: Folds, put: Compiled, get: Compiled, lanes: int, work: Teamwork) -> Compiled:
    """The members are in different warps, with a state for each lane.

    Each lane has a stretch of the table. There each team has a run of slots: one for each member.
    """
    join = on_values(folds.join)
    members = work.members_across
    team_slots = members if members % 2 else members + 1  # an odd number spreads the teams over the banks
    lane_slots = _slots_for_a_part(lanes, work) // lanes
    log2_lanes = lanes.bit_length() - 1
    in_group = min(members, _JOINED_IN_TURN)
    groups = members // in_group

    def joiner(count: int, spacing: int) -> Compiled:
        """Makes a function that joins runs of `count` states, `spacing` slots apart, each into its first slot."""
        run_slots = count * spacing
        jobs = lanes * members // run_slots

        @cuda.jit(device=True, forceinline=True)
        def join_runs(table: Table, team_start: int, member: int) -> None:
            job = uint32(member)
            while job < jobs:
                head = uint32(team_start + (job & (lanes - 1)) * lane_slots + (job >> log2_lanes) * run_slots)
                state = get(table, head)
                for k in range(1, count):
                    state = join(state, get(table, head + k * spacing))
                unroll_loops()
                put(table, head, state)
                job = uint32(job + members)
            keep_loops_rolled()
            cuda.syncthreads()

        return join_runs

    join_within_groups = joiner(in_group, spacing=1)
    join_groups = joiner(groups, spacing=in_group)

    @cuda.jit(device=True, forceinline=True)
    def merge_across(states: States, member: int, _: int, table: Table) -> States:
        if members == 1:
            return states

        # Every member leaves its states in its own slots.
        team_start = uint32(cuda.threadIdx.x * team_slots)
        own = uint32(team_start + member)
        for k in range(lanes):
            put(table, own + k * lane_slots, states[k])
        unroll_loops()
        cuda.syncthreads()

        # The members share out the work. In the end, the team's first slot has the result.
        join_within_groups(table, team_start, member)
        if groups > 1:
            join_groups(table, team_start, member)

        # Every member reads all the results.
        for k in range(lanes):
            states = replaced(states, k, get(table, team_start + k * lane_slots))
        unroll_loops()
        return states

    return merge_across
