"""The GPU's scan kernel: a thread takes a few lanes through all their steps, with the states in its registers.

A step must wait for the one before, but its loads need not. So a thread loads a tile of several steps at once, and
asks for the next tile before it computes this one. In a backward pass a tile is a segment (`recurrence.py`).
Only the last tile can be short. The others are taken with a constant `count`, so no tests lie between their steps.

A thread's vectors lie across neighbouring lanes or, if time is the innermost axis, along the steps of one lane.
"""

from ..primitives.cuda_vectors import advanced, copies, replaced
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..recurrence import Recurrence
from .places import Access, Compiled, Parameters, Place, Strides, Tile
from .scan_parts import Numbers, Parts, ScanGeometry, ScanWork, inlined, origin_finder, stepper
from .threads import THREADS, cuda


def scan_kernel(op: Recurrence, access: Access, work: ScanWork) -> Compiled:
    index = access.index
    as_indices = access.as_indices
    vectors = work.vectors
    find_origin = origin_finder(access)
    parts = Parts(op, access, work)
    begin = parts.begin
    load_tile = parts.load_tile
    widened = parts.moving.widened
    advance = parts.advance
    store = parts.stacked.store
    finish = parts.finish
    first_stacked = op.reads
    first_end = op.first_end

    @inlined
    def take_tile(
        tile: Tile, count: int, place: Place, strides: Strides, fixed: Numbers, states: Numbers, parameters: Parameters
    ) -> Numbers:
        """The states after its first `count` vectors, whose outputs are stored from `place` on."""
        for k in range(vectors):
            if k < count:
                outputs, states = advance(widened(tile[k]), fixed, states, parameters)
                store(place[first_stacked:first_end], outputs)
                place = advanced(place, index(1), strides)
        unroll_loops()
        return states

    @cuda.jit(launch_bounds=THREADS, lto=False)
    def kernel(addresses: Place, parameters: Parameters, words: ScanGeometry) -> None:
        geometry = ScanGeometry(*as_indices(words))
        has_lanes, origin = find_origin(addresses, geometry)
        if not has_lanes:
            return
        length = geometry.length
        strides = geometry.strides
        fixed, states, _ = begin(origin)

        first = index(0)
        if length >= vectors:
            next_tile = load_tile(origin, first, vectors, strides)
            while index(length - first) >= vectors:
                tile = next_tile
                following = index(first + vectors)
                if index(length - following) >= vectors:
                    next_tile = load_tile(origin, following, vectors, strides)
                states = take_tile(tile, vectors, advanced(origin, first, strides), strides, fixed, states, parameters)
                first = following
            keep_loops_rolled()
        if first < length:
            count = index(length - first)
            tile = load_tile(origin, first, count, strides)
            states = take_tile(tile, count, advanced(origin, first, strides), strides, fixed, states, parameters)
        finish(origin, states)

    return kernel


def scan_backward_kernel(op: Recurrence, access: Access, work: ScanWork) -> Compiled:
    index = access.index
    as_indices = access.as_indices
    vectors = work.vectors
    find_origin = origin_finder(access)
    parts = Parts(op, access, work)
    begin = parts.begin
    load_tile = parts.load_tile
    widened = parts.moving.widened
    replay = parts.advance
    step_back = stepper(op.step_back, len(op.adjoints), parts.lane_order[::-1])
    store = parts.stacked.store
    finish = parts.finish
    load_checkpoint, store_checkpoint = parts.checkpoints()
    first_stacked = op.reads
    first_end = op.first_end
    first_checkpoint = op.first_checkpoint

    @inlined
    def checkpoint_at(origin: Place, first: int, geometry: ScanGeometry) -> Place:
        return advanced(origin[first_checkpoint:], index(first // vectors), geometry.checkpoint_strides)

    @inlined
    def replay_until(
        stop: int, origin: Place, geometry: ScanGeometry, fixed: Numbers, states: Numbers, parameters: Parameters
    ) -> Numbers:
        """The states at `stop`, which is the start of a tile. Those at the start of each earlier one are saved."""
        first = index(0)
        next_tile = load_tile(origin, first, vectors, geometry.strides)
        while first < stop:
            tile = next_tile
            following = index(first + vectors)
            if following < stop:
                next_tile = load_tile(origin, following, vectors, geometry.strides)
            if first < geometry.length:  # always, but without a test the assembler would compute before it loads
                store_checkpoint(checkpoint_at(origin, first, geometry), states)
                for k in range(vectors):
                    _, states = replay(widened(tile[k]), fixed, states, parameters)
            unroll_loops()
            first = following
        keep_loops_rolled()
        return states

    @inlined
    def take_tile_back(
        tile: Tile, count: int, end: Place, strides: Strides, held: tuple[Numbers, ...], parameters: Parameters
    ) -> Numbers:
        """The adjoints before its first `count` vectors, whose outputs are stored up to `end`."""
        fixed, states, adjoints = held
        history = copies(replay(widened(tile[0]), fixed, states, parameters)[0], vectors)  # only for its type
        for k in range(vectors):
            before, states = replay(widened(tile[k]), fixed, states, parameters)
            history = replaced(history, k, before)
        for k in range(vectors - 1, -1, -1):
            if k < count:
                outputs, adjoints = step_back(widened(tile[k]) + history[k], fixed, adjoints, parameters)
                end = advanced(end, index(-1), strides)
                store(end[first_stacked:first_end], outputs)
        unroll_loops()
        return adjoints

    @cuda.jit(launch_bounds=THREADS, lto=False)
    def kernel(addresses: Place, parameters: Parameters, words: ScanGeometry) -> None:
        geometry = ScanGeometry(*as_indices(words))
        has_lanes, origin = find_origin(addresses, geometry)
        if not has_lanes:
            return
        length = geometry.length
        strides = geometry.strides
        fixed, next_states, adjoints = begin(origin)

        if length > 0:
            first = index((length - 1) // vectors * vectors)
            if first > 0:
                next_states = replay_until(first, origin, geometry, fixed, next_states, parameters)
            count = index(length - first)
            next_tile = load_tile(origin, first, count, strides)
            while first >= 0:
                tile = next_tile
                held = fixed, next_states, adjoints
                earlier = index(first - vectors)
                if earlier >= 0:
                    next_tile = load_tile(origin, earlier, vectors, strides)
                    (next_states,) = load_checkpoint((checkpoint_at(origin, earlier, geometry),))
                end = advanced(origin, index(first + count), strides)
                if count == vectors:
                    adjoints = take_tile_back(tile, vectors, end, strides, held, parameters)
                else:
                    adjoints = take_tile_back(tile, count, end, strides, held, parameters)
                first = earlier
                count = index(vectors)
            keep_loops_rolled()
        finish(origin, adjoints)

    return kernel
