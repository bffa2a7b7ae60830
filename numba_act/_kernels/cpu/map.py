"""The CPU's map kernel: one op over contiguous operands.

It is written in vectors, not left to the vectoriser, which gives up when an output is also an input.
"""

from typing import Any

from numba import njit

from ..._graph.formula import Formula
from ..._runtime.numba_internals import BARE
from ..._runtime.processor import processor
from ..primitives.cpu_vectors import CACHE_LINE, Vectors, advanced, prefetcher
from ..primitives.functions import on_cpu_vectors, on_usual_vectors, shortcut_test
from ..primitives.loops import align_stack, keep_loops_rolled
from ..primitives.memory import fence, read
from ..tasks import task

_WORTH_ALIGNING = 1024
_REGISTERS_IN_FLIGHT = 4  # independent chains, to hide the latency of a polynomial


def native_lanes(op: Formula) -> int:
    return processor().vector_bytes // (op.inputs[0].width.size // 8)


def map_kernel(op: Formula, streaming: bool = False, prefetching: bool = False) -> Any:
    """`op` is the scalar function that the op's ID chose. `streaming` writes past the caches.

    If the kernel prefetches, its job ends with how many bytes ahead to do so for each operand.
    """
    lanes = native_lanes(op)
    bulk = lanes * _REGISTERS_IN_FLIGHT
    activation, on_any_lanes, shortcut = on_usual_vectors(op), on_cpu_vectors(op), on_cpu_vectors(op, shortcut=True)
    has_shortcut, takes_shortcut = op.branch is not None, shortcut_test(op)
    whole, part = Vectors(op, bulk, streaming=streaming), Vectors(op, lanes)
    load, store, load_part, store_part = whole.load, whole.store, part.load, part.store
    itemsizes, operands, parameter_count, output = op.itemsizes, len(op.dtypes), len(op.parameters), op.reads
    prefetch = prefetcher([bulk * size for size in itemsizes[: output if streaming else None] if prefetching])

    @njit(**BARE)
    def kernel(job: int, start: int, stop: int) -> int:
        addresses, parameters, ahead = read(job, operands, parameter_count, operands)
        index = careful_until = start
        if streaming or stop - start > _WORTH_ALIGNING:  # so that no store straddles two cache lines
            gap = -advanced(addresses, start, itemsizes)[output] % CACHE_LINE
            careful_until = min(start + gap // itemsizes[output], stop)

        while index < stop:
            while index < careful_until:  # a register at a time: at both ends, and around an unusual element
                count, places = careful_until - index, advanced(addresses, index, itemsizes)
                store_part(places, on_any_lanes(load_part(places, count), parameters), count)
                index += min(lanes, count)

            while index + bulk <= stop:
                places = advanced(addresses, index, itemsizes)
                prefetch(advanced(places, 1, ahead))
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
            fence()
        return 0

    return kernel


def map_task(op: Formula, *, streaming: bool = False, prefetching: bool = False) -> int:
    return task(op.name, lambda: map_kernel(op, streaming, prefetching), "map", op.digest, streaming, prefetching)
