"""The GPU's map kernel: one op over operands of any layout.

A thread loads all its vectors before it computes any, so that enough bytes are in flight. One that is past the end
loads the last vector again and stores nothing, which keeps branches out of the way of those loads.

If the op has a careful arm, for parameters that the host could not check, the main loop leaves it out. A thread stops
storing at its first vector that needs that arm, and does the rest in a slower loop.
"""

from typing import NamedTuple

from ..._graph.formula import Formula
from ..primitives.cuda_vectors import advanced, load_now
from ..primitives.functions import on_cuda_vectors, on_ordinary_cuda_vectors, shortcut_test
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .places import Access, Compiled, Nest, Parameters, Place, Strides, Vector, locator
from .threads import THREADS, cuda, launch_bounds


class MapGeometry(NamedTuple):
    """The layout of one launch."""

    whole_vectors: int
    nest: Nest  # leads from a vector's number to its place
    left_over: int  # elements after the last whole vector
    element_strides: Strides  # from one of those to the next


def map_kernel(op: Formula, access: Access, vectors: int, flat: bool) -> Compiled:
    """`op` is the scalar function that the op's ID chose. Each thread takes this many `vectors` of each input.

    A `flat` nest has one axis. No other may end in part of a vector.
    """
    index = access.index
    as_indices = access.as_indices
    locate = locator(index, vectors)
    locate_one = locator(index, 1)
    load = access.vectors(op).load
    store = access.vectors(op).store

    # Some values of the parameters allow a simpler formula. One test chooses for the whole tile.
    has_shortcut = op.branch is not None
    takes_shortcut = shortcut_test(op)
    shortcut = on_ordinary_cuda_vectors(op, shortcut=True)
    activation = on_ordinary_cuda_vectors(op, shortcut=False)
    has_careful_arm = op.has_careful_arm
    any_activation = on_cuda_vectors(op)  # with the shortcut and the careful arm

    may_have_left_over = flat and access.lanes > 1
    elements = access._replace(lanes=1).vectors(op)
    load_element = elements.load
    store_element = elements.store

    @cuda.jit(launch_bounds=launch_bounds(op, most_inputs=2), lto=False)
    def kernel(addresses: Place, parameters: Parameters, words: MapGeometry) -> None:
        geometry = MapGeometry(*as_indices(words))
        count = geometry.whole_vectors
        first = index(index(cuda.blockIdx.x) * THREADS * vectors + cuda.threadIdx.x)
        places = locate(first, THREADS, count, addresses, geometry.nest)
        tile = load(places)
        if has_careful_arm:  # or x's load would wait for that of a parameter, which decides whether x is used
            load_now(tile[0])

        def write(k: int, results: tuple[tuple[Vector, ...], bool], stop: int) -> int:
            """Stores the tile's vector k if it comes before `stop`, and gives the new `stop`."""
            outputs, is_ordinary = results
            if has_careful_arm and not is_ordinary:
                stop = min(stop, index(first + k * THREADS))
            if index(first + k * THREADS) < stop:
                store(places[k], outputs)
            return stop

        stop = count  # or the first vector that needs the careful arm
        if has_shortcut and takes_shortcut(parameters):
            for k in range(vectors):
                stop = write(k, shortcut(tile[k], parameters), stop)
        else:
            for k in range(vectors):
                stop = write(k, activation(tile[k], parameters), stop)
        unroll_loops()

        while has_careful_arm and stop < min(count, index(first + vectors * THREADS)):
            (place,) = locate_one(stop, THREADS, count, addresses, geometry.nest)
            (inputs,) = load((place,))
            store(place, any_activation(inputs, parameters))
            stop = index(stop + THREADS)
        keep_loops_rolled()

        if may_have_left_over and first < geometry.left_over:  # the first few threads take one element each
            _, vector_strides = geometry.nest[0]
            after_vectors = advanced(addresses, count, vector_strides)
            element_place = advanced(after_vectors, first, geometry.element_strides)
            (element_inputs,) = load_element((element_place,))
            store_element(element_place, any_activation(element_inputs, parameters))

    return kernel
