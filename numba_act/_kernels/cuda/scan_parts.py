"""The device functions that the kernels of `scan.py` are made of."""

from typing import NamedTuple

from ..._graph.accuracy import carrier
from ..._graph.formula import Formula
from ..._graph.real import as_real, convert
from ..primitives.cuda_vectors import Vectors, advanced, copies, joined_lanes, replaced, split_lanes
from ..primitives.functions import on_cuda_vectors
from ..primitives.loops import unroll_loops
from ..recurrence import Recurrence, dtypes_of, values_of
from .places import Access, Compiled, Nest, Parameters, Place, Strides, Tile, Vector, locator
from .threads import cuda

Numbers = tuple[Vector, ...]

inlined = cuda.jit(device=True, forceinline=True)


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


def stepper(step: Formula, carried: int, lane_order: tuple[int, ...]) -> Compiled:
    """Makes `advance`, which takes a vector of each moving input through `step`, and gives (outputs, carried numbers).

    With a `lane_order`, the lanes are steps, to be taken in that order.
    """
    compute = on_cuda_vectors(step)
    stacked = len(step.outputs) - carried
    lanes = len(lane_order)

    @inlined
    def advance(moving: Numbers, fixed: Numbers, carry: Numbers, parameters: Parameters) -> tuple[Numbers, Numbers]:
        results = compute(moving + fixed + carry, parameters)
        return results[:stacked], results[stacked:]

    @inlined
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


class Parts:
    """A group of operands has loads or stores of its own, on its part of a place."""

    def __init__(self, op: Recurrence, access: Access, work: ScanWork) -> None:
        self._op = op
        self._access = access
        self._held_lanes = 1 if work.along else access.lanes
        lanes = range(access.lanes if work.along else 0)
        self.lane_order = tuple(reversed(lanes) if work.last_lane_first else lanes)

        self.moving = self._vectors(0, op.moving, access.lanes)
        self.stacked = self._vectors(op.reads, op.first_end, access.lanes)
        self.advance = stepper(op.step, len(op.states), self.lane_order)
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

        @inlined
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

        @inlined
        def finish(origin: Place, carry: Numbers) -> None:
            store(origin[first:stop], as_ends(carry, ()))

        return finish

    def _tile_loader(self, vectors: int) -> Compiled:
        index = self._access.index
        load = self.moving.load_as_stored  # a conversion would wait for its load

        @inlined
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


def origin_finder(access: Access) -> Compiled:
    index = access.index
    locate_one = locator(index, 1)

    @inlined
    def find_origin(addresses: Place, geometry: ScanGeometry) -> tuple[bool, Place]:
        """Whether this thread has lanes, and the place of their first step."""
        thread = index(index(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x)
        (start,) = locate_one(thread, 0, geometry.threads, addresses, geometry.nest)
        return thread < geometry.threads, advanced(start, geometry.first_step, geometry.strides)

    return find_origin
