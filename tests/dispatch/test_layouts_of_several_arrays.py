"""An op of several arrays on views of one raw buffer: its results are exact, and no other byte is written.

A copy to the GPU is dense and aligned, so only such views bring it gaps, negative strides and odd addresses.
"""

import numpy as np
import pytest
from kinds_of_call import FLOATS
from own_ops import small_integers, summed_to
from raw_memory import Arena, download, upload

import numba_act as na


@na.activation
def blend(a, b, keep, gain, scalar=1.0):
    return a * gain + b if keep else b * scalar, a * b


def exact_blend(first, second, x, keep, gain, scalar, interleaved):
    """The two results, and the gradients of x, gain and scalar."""
    first, second, x = (each.astype(np.float64) for each in (first, second, x))
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    parts = first * keep * gain + second * b, first * np.where(keep, 1, scalar) + second * a
    dx = np.stack(parts, -1 if interleaved else -2).reshape(x.shape)
    sums = summed_to(first * keep * a, gain), summed_to(first * ~keep * b, scalar)
    return np.where(keep, a * gain + b, b * scalar), a * b, dx, *sums


def check_blend(device, inputs, interleaved, lay_out):
    """`inputs` are both dy and the op's arguments, and `lay_out(arena, array)` gives each array its place."""
    arena, op, (first, _, x, _, gain, scalar) = Arena(), na.packed(blend, 2, interleaved), inputs
    exact = exact_blend(*inputs, interleaved)
    expected = [np.asarray(y, like.dtype) for y, like in zip(exact, (first, first, x, gain, scalar), strict=True)]
    places = [lay_out(arena, array) for array in (*inputs, *expected)]
    memory = upload(device, arena.filled(dict(enumerate(places[: len(inputs)])), inputs))
    first, second, *arguments, y, product, dx, dgain, dscalar = (place.over(memory) for place in places)
    op(*arguments, out=(y, product))
    op.backward((first, second), *arguments, out=(dx, None, dgain, dscalar))

    after = download(memory)
    for place, wanted in zip(places, (*inputs, *expected), strict=True):
        np.testing.assert_array_equal(place.over(after), wanted)
        place.over(after)[...] = place.over(arena.filled({}, {}))
    np.testing.assert_array_equal(after, arena.filled({}, {}), "bytes outside the results were written")


LAYOUTS = {
    "dense": lambda _: {},
    "off the boundary": lambda array: {"shift": array.itemsize},
    "rows with gaps": lambda _: {"padding": 1},
    "reversed": lambda array: {"steps": [-1] * array.ndim},
    "transposed": lambda array: {"order": range(array.ndim)[::-1]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("interleaved", "dtype"), [(True, FLOATS[3]), (False, FLOATS[0])], ids=str)
def test_packed_parts_a_mask_and_float32_parameters(device, interleaved, dtype, layout):
    def lay_out(arena, array):
        return arena.place(array.shape, array.dtype, **LAYOUTS[layout](array))

    for rows, width in [(3, 7), (210, 48), (2, 9000)]:
        *dys, x, keep = small_integers((rows, width), (rows, width), (rows, 2 * width), (rows, width), dtype=dtype)
        check_blend(device, [*dys, x, keep > 0, *small_integers(width, ())], interleaved, lay_out)
