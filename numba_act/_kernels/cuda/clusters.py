"""How the blocks of a cluster combine their partial results, through each other's shared memory."""

import numpy as np
from numba import int32, uint32

from ..primitives.cuda_clusters import (
    MAILBOX_BYTES,
    address_of,
    announce_mailboxes,
    cluster_size,
    expect,
    in_block,
    open_mailbox,
    rank_in_cluster,
    send,
    sync_cluster,
    wait_for_delivery,
    wait_for_mailboxes,
)
from ..primitives.cuda_vectors import replaced
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..primitives.memory import doubles, floats
from .places import Compiled, Table, Vector
from .threads import LOG2_WARP, WARP, cuda


@cuda.jit(device=True, forceinline=True)
def open_mailboxes(table: Table, passes: int) -> None:
    """A block's table starts with one for each pass. All threads call this first of all, so that none waits later."""
    if cuda.threadIdx.x == 0:
        for number in range(passes):
            open_mailbox(address_of(table) + number * MAILBOX_BYTES)
    unroll_loops()
    announce_mailboxes()


def broadcaster(number: int, real: type[np.floating], starts: tuple[int, ...]) -> Compiled:
    """Makes `broadcast(state, member, members, table)`, which fills a slot for each warp, in every block's table.

    It is for the pass of this `number`. The slots of each part of the state begin at one of the `starts`.
    """
    parts = len(starts)
    slot_bytes = np.dtype(real).itemsize
    mailbox = number * MAILBOX_BYTES

    @cuda.jit(device=True, forceinline=True)
    def broadcast(state: tuple[float, ...], member: int, members: int, table: Table) -> None:
        if number == 0:
            wait_for_mailboxes()
        ours = address_of(table)
        if cuda.threadIdx.x == 0:
            expect(ours + mailbox, (members >> LOG2_WARP) * parts * slot_bytes)

        rank = int32(member & (WARP - 1))  # a warp's first few threads send to one block each
        if rank < cluster_size():
            theirs = in_block(ours, rank)
            for part in range(parts):
                slot = starts[part] + (member >> LOG2_WARP)
                send(theirs + slot * slot_bytes, state[part], theirs + mailbox)
        unroll_loops()
        wait_for_delivery(ours + mailbox)

    return broadcast


def adder_over_blocks(real: type[np.floating], lanes: int, threads: int) -> Compiled:
    """Makes `add_over_blocks(vector, table)`, which gives the first block's first team the sum over all first teams."""
    numbers_at = floats if real is np.float32 else doubles

    @cuda.jit(device=True, forceinline=True)
    def add_over_blocks(vector: Vector, table: Table) -> Vector:
        member = uint32(cuda.threadIdx.x)
        is_in_first_team = cuda.threadIdx.y == 0
        if is_in_first_team:
            for k in range(lanes):
                table[member + k * threads] = vector[k]
        unroll_loops()
        sync_cluster()

        if is_in_first_team and rank_in_cluster() == 0:
            for rank in range(1, cluster_size()):
                theirs = numbers_at(in_block(address_of(table), int32(rank)))
                for k in range(lanes):
                    vector = replaced(vector, k, vector[k] + theirs[member + k * threads])
                unroll_loops()
        keep_loops_rolled()
        sync_cluster()  # or a block might reuse its table, or end, while that is being read
        return vector

    return add_over_blocks
