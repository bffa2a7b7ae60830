"""The GPU's map kernel: one op over operands of any layout.

A thread loads all its vectors before it computes any, so that enough bytes are in flight. One that is past the end
loads the last vector again and stores nothing, which keeps branches out of the way of those loads.
"""

from typing import Any

from ..._graph.formula import Formula
from ..primitives.cuda_vectors import advanced, load_now
from ..primitives.functions import on_cuda_vectors, on_ordinary_cuda_vectors, shortcut_test
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .places import THREADS, Access, cuda, launch_bounds, locator


def map_kernel(op: Formula, access: Access, unroll: int, flat: bool) -> Any:
    """`op` is the scalar function that the op's ID chose. Only a `flat` nest may end in part of a vector."""
    shortcut, activation = (on_ordinary_cuda_vectors(op, shortcut=known) for known in (True, False))
    any_activation, has_careful_arm = on_cuda_vectors(op), op.has_careful_arm
    has_shortcut, takes_shortcut = op.branch is not None, shortcut_test(op)
    index, locate, locate_one = access.index, locator(access.index, unroll), locator(access.index, 1)
    whole, single = access.vectors(op), access._replace(lanes=1).vectors(op)
    load, store, load_one, store_one = whole.load, whole.store, single.load, single.store
    as_indices, ragged = access.as_indices, flat and access.lanes > 1

    @cuda.jit(launch_bounds=launch_bounds(op, 2), lto=False)
    def kernel(addresses: Any, parameters: Any, geometry: Any) -> None:
        count, nest, left_over, strides = as_indices(geometry)
        first = index(index(cuda.blockIdx.x) * THREADS * unroll + cuda.threadIdx.x)
        places = locate(first, THREADS, count, addresses, nest)
        tile = load(places)
        if has_careful_arm:  # or x's load would wait for that of a parameter, which decides whether x is used
            load_now(tile[0])

        def write(k: int, results: Any, stop: int) -> int:
            outputs, is_ordinary = results
            if has_careful_arm and not is_ordinary:
                stop = min(stop, index(first + k * THREADS))
            if index(first + k * THREADS) < stop:
                store(places[k], outputs)
            return stop

        stop = count  # or the first extraordinary vector
        if has_shortcut and takes_shortcut(parameters):
            for k in range(unroll):
                stop = write(k, shortcut(tile[k], parameters), stop)
        else:
            for k in range(unroll):
                stop = write(k, activation(tile[k], parameters), stop)
        unroll_loops()

        while has_careful_arm and stop < min(count, index(first + unroll * THREADS)):
            rest = locate_one(stop, THREADS, count, addresses, nest)
            store(rest[0], any_activation(load(rest)[0], parameters))
            stop = index(stop + THREADS)
        keep_loops_rolled()

        if ragged and first < left_over:
            place = advanced(advanced(addresses, count, nest[0][1]), first, strides)
            store_one(place, any_activation(load_one((place,))[0], parameters))

    return kernel
