"""The CPU's step kernel: a formula that carries numbers, over a few steps of some contiguous lanes.

It takes a whole step before the next, because that is how the arrays lie in memory. The carried numbers wait in the
nearest cache. Lanes too few for that loop keep theirs in registers, since each step then waits for the one before.
"""

from functools import cache

from numba import njit

from ..._graph.formula import Formula
from ..._graph.real import walk
from ..._runtime.numba_internals import BARE, Jitted
from ..primitives.cpu_vectors import Vectors, advanced, prefetcher
from ..primitives.functions import on_cpu_vectors
from ..primitives.loops import align_stack, keep_loops_rolled
from ..primitives.pointers import pointer_to
from ..records import record
from ..tasks import KernelJob, task
from .map import native_lanes

_REGISTERS_IN_FLIGHT = 2  # independent chains, to hide the latency of a polynomial
_STEPS_AHEAD = 2  # of a prefetch. The processor cannot foresee the hop from one step's lanes to the next one's
_FEW_STEPS = 8  # which are over before a later one could arrive, so the next tile is prefetched instead


@record
class StepsJob(KernelJob):
    pitches: tuple[int, ...]  # each operand's bytes from one step to the next


def used_inputs(step: Formula) -> list[bool]:
    """For each, whether any output needs it."""
    used = {node.key for node in walk(step.outputs)}
    return [node.key in used for node in step.inputs]


def steps_kernel(step: Formula, moving: int, carried: int) -> Jitted:
    """The first `moving` inputs may come from far away. The last `carried` outputs are the next of the last inputs."""
    itemsizes = step.itemsizes
    operands = len(itemsizes)
    job_at = pointer_to(StepsJob, addresses=operands, parameters=len(step.parameters), pitches=operands)
    compute = on_cpu_vectors(step)

    lanes = native_lanes(step)
    bulk = lanes * _REGISTERS_IN_FLIGHT
    bulk_vectors = Vectors(step, bulk)
    load = bulk_vectors.load
    store = bulk_vectors.store
    stacked = len(step.outputs) - carried
    is_far = [*used_inputs(step)[:moving], *[False] * (step.reads - moving), *[True] * stacked]
    prefetch = prefetcher([bulk * size if far else 0 for far, size in zip(is_far, itemsizes, strict=False)])

    # Each of these formulas only lends its operands to a `Vectors`.
    first_carried = step.reads - carried
    first_stacked = step.reads
    first_following = first_stacked + stacked
    load_others = Vectors(step.of_operands(0, first_carried), lanes).load
    load_carried = Vectors(step.of_operands(first_carried, first_stacked), lanes).load
    store_stacked = Vectors(step.of_operands(first_stacked, first_following), lanes).store
    store_carried = Vectors(step.of_operands(first_following, operands), lanes).store

    @njit(**BARE)
    def kernel(job_address: int, steps: int, width: int) -> int:
        job = job_at(job_address)
        addresses = job.addresses
        parameters = job.parameters
        pitches = job.pitches
        whole = width - width % bulk

        for time in range(steps if whole else 0):
            starts = advanced(addresses, time, pitches)
            for lane in range(0, whole, bulk):
                places = advanced(starts, lane, itemsizes)
                in_next_tile = advanced(places, width, itemsizes)
                prefetch(in_next_tile if steps <= _FEW_STEPS else advanced(places, _STEPS_AHEAD, pitches))
                store(places, compute(load(places), parameters))

        for lane in range(whole, width, lanes):
            count = width - lane
            starts = advanced(addresses, lane, itemsizes)
            carry = load_carried(starts[first_carried:first_stacked], count)
            for time in range(steps):
                places = advanced(starts, time, pitches)
                results = compute(load_others(places[:first_carried], count) + carry, parameters)
                store_stacked(places[first_stacked:first_following], results[:stacked], count)
                carry = results[stacked:]
            store_carried(starts[first_following:], carry, count)
        keep_loops_rolled()
        align_stack()
        return 0

    return kernel


@cache
def steps_task(step: Formula, moving: int, carried: int) -> int:
    return task(step.name, lambda: steps_kernel(step, moving, carried), "steps", step.digest, moving, carried)
