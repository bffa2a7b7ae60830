"""The CPU's map kernel: one op over contiguous operands.

It is written in vectors, not left to the vectoriser, which gives up when an output is also an input.
"""

from functools import cache

from numba import njit

from ..._graph.formula import Formula
from ..._runtime.numba_internals import BARE, Jitted
from ..._runtime.processor import processor
from ..primitives.cpu_vectors import Vectors, advanced, prefetcher
from ..primitives.functions import on_cpu_vectors, on_usual_vectors, shortcut_test
from ..primitives.loops import align_stack, keep_loops_rolled
from ..primitives.memory import CACHE_LINE, fence
from ..primitives.pointers import pointer_to
from ..records import record
from ..tasks import KernelJob, task

LONG_FORMULA = 14  # from this cost the processor cannot look far enough ahead by itself; below it, prefetching loses
_WORTH_ALIGNING = 1024  # elements; a shorter loop does not repay the partial vector that aligns its stores
_REGISTERS_IN_FLIGHT = 4  # independent chains, to hide the latency of a polynomial


@record
class MapJob(KernelJob):
    prefetch_distances: tuple[int, ...]  # in bytes, for each operand. Only a kernel that prefetches needs them


def native_lanes(formula: Formula) -> int:
    """How many of the formula's numbers one register holds."""
    return processor().vector_bytes // (formula.inputs[0].width.size // 8)


def map_kernel(formula: Formula, streaming: bool = False, prefetching: bool = False) -> Jitted:
    """`formula` is the scalar function that the op's ID chose. `streaming` writes the first output past the caches."""
    itemsizes = formula.itemsizes
    operands = len(itemsizes)
    output = formula.reads  # the first one's index among the operands
    job_at = pointer_to(MapJob, addresses=operands, parameters=len(formula.parameters), prefetch_distances=operands)

    # The main loop takes several registers at a time, and has only the formula's usual path.
    lanes = native_lanes(formula)
    bulk = lanes * _REGISTERS_IN_FLIGHT
    bulk_vectors = Vectors(formula, bulk, streaming=streaming)
    load = bulk_vectors.load
    store = bulk_vectors.store
    activation = on_usual_vectors(formula)
    prefetched_sizes = itemsizes[:output] if streaming else itemsizes
    prefetch = prefetcher([bulk * size for size in prefetched_sizes] if prefetching else [])

    # Some formulas have a quicker form for certain values of their parameters.
    has_shortcut = formula.branch is not None
    takes_shortcut = shortcut_test(formula)
    shortcut = on_cpu_vectors(formula, shortcut=True)

    # The careful loop takes one register, or part of one, and has the whole formula.
    single_vectors = Vectors(formula, lanes)
    load_part = single_vectors.load
    store_part = single_vectors.store
    whole_activation = on_cpu_vectors(formula)

    @njit(**BARE)
    def kernel(job_address: int, start: int, stop: int) -> int:
        job = job_at(job_address)
        addresses = job.addresses
        parameters = job.parameters
        prefetch_distances = job.prefetch_distances

        index = start
        careful_until = start
        if streaming or stop - start > _WORTH_ALIGNING:  # so that no store straddles two cache lines
            bytes_to_boundary = -advanced(addresses, start, itemsizes)[output] % CACHE_LINE
            careful_until = min(start + bytes_to_boundary // itemsizes[output], stop)

        while index < stop:
            while index < careful_until:  # at both ends, and around an unusual element
                count = careful_until - index
                places = advanced(addresses, index, itemsizes)
                store_part(places, whole_activation(load_part(places, count), parameters), count)
                index += min(lanes, count)

            while index + bulk <= stop:
                places = advanced(addresses, index, itemsizes)
                prefetch(advanced(places, 1, prefetch_distances))
                if has_shortcut and takes_shortcut(parameters):
                    store(places, shortcut(load(places), parameters))
                else:
                    results, all_usual = activation(load(places), parameters)
                    if not all_usual:
                        break
                    store(places, results)
                index += bulk
            careful_until = min(index + bulk, stop)
        keep_loops_rolled()
        align_stack()
        if streaming:
            fence()  # or another thread might not see the streamed stores yet
        return 0

    return kernel


@cache
def map_task(formula: Formula, *, streaming: bool = False, prefetching: bool = False) -> int:
    variant = streaming, prefetching
    return task(formula.name, lambda: map_kernel(formula, *variant), "map", formula.digest, variant)
