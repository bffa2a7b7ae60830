"""The GPU's map kernel: one op over operands of any layout.

A thread loads all its vectors before it computes any, so that enough bytes are in flight. One that is past the end
loads the last vector again and stores nothing, which keeps branches out of the way of those loads.
"""

from typing import Any

from ..._graph.formula import Formula
from ..primitives.cuda_vectors import advanced
from ..primitives.functions import on_cuda_vectors, shortcut_test
from ..primitives.loops import unroll_loops
from .places import THREADS, Access, cuda, launch_bounds, locator


def map_kernel(op: Formula, access: Access, unroll: int, flat: bool) -> Any:
    """`op` is the scalar function that the op's ID chose. Only a `flat` nest may end in part of a vector."""
    shortcut, activation, activation_at_edge = (on_cuda_vectors(op, shortcut=known) for known in (True, False, None))
    has_shortcut, takes_shortcut = op.branch is not None, shortcut_test(op)
    index, locate = access.index, locator(access.index, unroll)
    whole, single = access.vectors(op), access._replace(lanes=1).vectors(op)
    load, store, load_one, store_one = whole.load, whole.store, single.load, single.store
    as_indices, ragged = access.as_indices, flat and access.lanes > 1

    @cuda.jit(launch_bounds=launch_bounds(op, 2), lto=False)
    def kernel(addresses: Any, parameters: Any, geometry: Any) -> None:
        count, nest, left_over, strides = as_indices(geometry)
        first = index(index(cuda.blockIdx.x) * THREADS * unroll + cuda.threadIdx.x)
        places = locate(first, THREADS, count, addresses, nest)
        tile = load(places)

        def write(k: int, outputs: Any) -> None:
            if index(first + k * THREADS) < count:
                store(places[k], outputs)

        if has_shortcut and takes_shortcut(parameters):
            for k in range(unroll):
                write(k, shortcut(tile[k], parameters))
        else:
            for k in range(unroll):
                write(k, activation(tile[k], parameters))
        unroll_loops()

        if ragged and first < left_over:
            place = advanced(advanced(addresses, count, nest[0][1]), first, strides)
            store_one(place, activation_at_edge(load_one((place,))[0], parameters))

    return kernel
