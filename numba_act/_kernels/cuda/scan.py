"""The GPU's scan kernel: a thread takes a few lanes through all their steps, with the states in its registers.

A step must wait for the one before, but its loads need not. So a thread loads a tile of several steps at once, and
asks for the next tile before it computes this one. In a backward pass a tile is a segment (`recurrence.py`).
Only the last tile can be short. The others are taken with a constant `count`, so no tests lie between their steps.

A thread's vectors lie across neighbouring lanes or, if time is the innermost axis, along the steps of one lane.
"""

from typing import NamedTuple

from ..._graph.accuracy import carrier
from ..._graph.formula import Formula
from ..._graph.real import as_real, convert
from ..primitives.cuda_vectors import Vectors, advanced, copies, joined_lanes, replaced, split_lanes
from ..primitives.functions import on_cuda_vectors
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..recurrence import Recurrence, dtypes_of, values_of
from .places import Access, Compiled, Nest, Parameters, Place, Strides, Tile, Vector, locator
from .threads import THREADS, cuda

Numbers = tuple[Vector, ...]

_inlined = cuda.jit(device=True, forceinline=True)


class ScanWork(NamedTuple):
    """How a thread goes through time. Fixed while the kernel compiles."""

    vectors: int  # of each moving input, in a tile
    along: bool  # a vector holds neighbouring steps
    last_lane_first: bool  # in such a vector, because the scan is reversed


class ScanGeometry(NamedTuple):
    """The layout of one launch. Time is counted in vectors, in the order of the states."""

    threads: int
    nest: Nest  # leads from a thread's number to the start of its lanes in memory
    length: int
    strides: Strides  # from one vector of steps to the next
    first_step: int  # in those strides, from the start in memory
    checkpoint_strides: Strides


def _stepper(step: Formula, carried: int, lane_order: tuple[int, ...]) -> Compiled:
    """Makes `advance`, which takes a vector of each moving input through `step`, and gives (outputs, carried numbers).

    With a `lane_order`, the lanes are steps, to be taken in that order.
    """
    compute = on_cuda_vectors(step)
    stacked = len(step.outputs) - carried
    lanes = len(lane_order)

    @_inlined
    def advance(moving: Numbers, fixed: Numbers, carry: Numbers, parameters: Parameters) -> tuple[Numbers, Numbers]:
        results = compute(moving + fixed + carry, parameters)
        return results[:stacked], results[stacked:]

    @_inlined
    def in_turn(moving: Numbers, fixed: Numbers, carry: Numbers, parameters: Parameters) -> tuple[Numbers, Numbers]:
        steps = split_lanes(moving)
        outputs = copies(advance(steps[0], fixed, carry, parameters)[0], lanes)  # only for its type
        for k in range(lanes):
            lane = lane_order[k]
            of_step, carry = advance(steps[lane], fixed, carry, parameters)
            outputs = replaced(outputs, lane, of_step)
        unroll_loops()
        return joined_lanes(outputs), carry

    return in_turn if lane_order else advance


class _Parts:
    """What both kernels are made of. A group of operands has loads or stores of its own, on its part of a place."""

    def __init__(self, op: Recurrence, access: Access, work: ScanWork) -> None:
        self._op = op
        self._access = access
        self._held_lanes = 1 if work.along else access.lanes
        lanes = range(access.lanes if work.along else 0)
        self.lane_order = tuple(reversed(lanes) if work.last_lane_first else lanes)

        self.moving = self._vectors(0, op.moving, access.lanes)
        self.stacked = self._vectors(op.reads, op.first_end, access.lanes)
        self.advance = _stepper(op.step, len(op.states), self.lane_order)
        self.begin = self._beginning()
        self.finish = self._finishing()
        self.load_tile = self._tile_loader(work.vectors)

    def _vectors(self, first: int, stop: int, lanes: int) -> Vectors:
        access = self._access._replace(lanes=lanes, repeated=self._access.repeated[first:stop])
        return access.vectors(self._op.of_operands(first, stop))

    def checkpoints(self) -> tuple[Compiled, Compiled]:
        """Their load and their store."""
        op = self._op
        states = values_of(op.states)
        reading = Formula(op.name, states, (), (), dtypes_of(states))
        access = self._access._replace(lanes=self._held_lanes, repeated=(False,) * len(states))
        return access.vectors(reading).load, self._vectors(op.first_checkpoint, len(op.dtypes), access.lanes).store

    def _beginning(self) -> Compiled:
        op = self._op
        moving = op.moving
        reads = op.reads
        load = self._vectors(moving, reads, self._held_lanes).load
        given = op.inputs[moving:]
        given_keys = {node.key for node in given}
        firsts = tuple(node if node.key in given_keys else as_real(0, like=node) for node in op.held)
        as_held = on_cuda_vectors(Formula(op.name, given, (), firsts, ()))
        first_state = len(op.fixed)
        first_adjoint = first_state + len(op.states)

        @_inlined
        def begin(origin: Place) -> tuple[Numbers, Numbers, Numbers]:
            """The fixed inputs, the states and the adjoints."""
            held = as_held(load((origin[moving:reads],))[0], ())
            return held[:first_state], held[first_state:first_adjoint], held[first_adjoint:]

        return begin

    def _finishing(self) -> Compiled:
        op = self._op
        first = op.first_end
        stop = op.first_checkpoint
        store = self._vectors(first, stop, self._held_lanes).store
        ends = [convert(op.outputs[k - op.reads], carrier(op.dtypes[k])) for k in range(first, stop)]
        as_ends = on_cuda_vectors(Formula(op.name, values_of(op.adjoints or op.states), (), tuple(ends), ()))

        @_inlined
        def finish(origin: Place, carry: Numbers) -> None:
            store(origin[first:stop], as_ends(carry, ()))

        return finish

    def _tile_loader(self, vectors: int) -> Compiled:
        index = self._access.index
        load = self.moving.load_as_stored  # a conversion would wait for its load

        @_inlined
        def load_tile(origin: Place, first: int, count: int, strides: Strides) -> Tile:
            """So many vectors from the `first`. The last of them fills the rest of the tile."""
            place = advanced(origin, first, strides)
            places = copies(place, vectors)
            for k in range(1, vectors):
                if k < count:
                    place = advanced(place, index(1), strides)
                places = replaced(places, k, place)
            unroll_loops()
            return load(places)

        return load_tile


def _origin_finder(access: Access) -> Compiled:
    index = access.index
    locate_one = locator(index, 1)

    @_inlined
    def find_origin(addresses: Place, geometry: ScanGeometry) -> tuple[bool, Place]:
        """Whether this thread has lanes, and the place of their first step."""
        thread = index(index(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x)
        (start,) = locate_one(thread, 0, geometry.threads, addresses, geometry.nest)
        return thread < geometry.threads, advanced(start, geometry.first_step, geometry.strides)

    return find_origin


def scan_kernel(op: Recurrence, access: Access, work: ScanWork) -> Compiled:
    index = access.index
    as_indices = access.as_indices
    vectors = work.vectors
    find_origin = _origin_finder(access)
    parts = _Parts(op, access, work)
    begin = parts.begin
    load_tile = parts.load_tile
    widened = parts.moving.widened
    advance = parts.advance
    store = parts.stacked.store
    finish = parts.finish
    first_stacked = op.reads
    first_end = op.first_end

    @_inlined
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
    find_origin = _origin_finder(access)
    parts = _Parts(op, access, work)
    begin = parts.begin
    load_tile = parts.load_tile
    widened = parts.moving.widened
    replay = parts.advance
    step_back = _stepper(op.step_back, len(op.adjoints), parts.lane_order[::-1])
    store = parts.stacked.store
    finish = parts.finish
    load_checkpoint, store_checkpoint = parts.checkpoints()
    first_stacked = op.reads
    first_end = op.first_end
    first_checkpoint = op.first_checkpoint

    @_inlined
    def checkpoint_at(origin: Place, first: int, geometry: ScanGeometry) -> Place:
        return advanced(origin[first_checkpoint:], index(first // vectors), geometry.checkpoint_strides)

    @_inlined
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

    @_inlined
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
