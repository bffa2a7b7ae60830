"""Calls on views that are laid over one raw buffer, so that every byte they touch can be accounted for."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from kinds_of_call import SUMMED, assert_same_bits

GUARD = 256
NAN_BYTE = 0xFF  # repeated, it is a NaN in every float format


class Place(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...]
    offset: int

    def span(self):
        reaches = [max(size - 1, 0) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = (self.offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        return low, high + self.dtype.itemsize

    def over(self, raw):
        if isinstance(raw, np.ndarray):
            return np.ndarray(self.shape, self.dtype, raw, self.offset, self.strides)
        return type(raw)(self.shape, self.dtype, raw.data + self.offset, self.strides)


class Arena:
    """Hands out places that do not overlap, with guard bytes between them."""

    def __init__(self):
        self.size = GUARD

    def place(self, shape, dtype, *, order=None, steps=None, padding=0, shift=0):
        """`order` lists the axes from the outermost, `steps` scale their strides, and `shift` is in bytes."""
        dtype, steps = np.dtype(dtype), steps or [1] * len(shape)
        strides, pitch = [0] * len(shape), dtype.itemsize
        for axis in reversed(order or range(len(shape))):
            strides[axis] = pitch * steps[axis]
            pitch *= max(shape[axis] * abs(steps[axis]), 1) + padding
            padding = 0
        place = Place(tuple(shape), dtype, tuple(strides), 0)
        return self.reserve(place._replace(offset=self.size + shift - place.span()[0]))

    def reserve(self, place):
        self.size = max(self.size, (place.span()[1] // GUARD + 2) * GUARD)
        return place

    def filled(self, places, arguments):
        raw = np.full(self.size, NAN_BYTE, np.uint8)
        for name, place in places.items():
            place.over(raw)[...] = arguments[name]
        return raw


def upload(device, raw):
    return raw.copy() if device.name == "cpu" else pytest.importorskip("cupy").asarray(raw)


def download(array):
    """A dense array, with its strides. It goes as bytes, so that CuPy has no kernel to compile."""
    if isinstance(array, np.ndarray):
        return array
    if not array.size:
        return np.empty(array.shape, array.dtype)
    raw = type(array)((array.nbytes,), np.uint8, array.data).get()
    return np.ndarray(array.shape, array.dtype, raw, 0, array.strides)


def on_clean_copies(device, kind, arguments, shape, axis):
    arena = Arena()
    shapes = {name: shape if name == "dy" else array.shape for name, array in arguments.items()}
    places = {name: arena.place(shapes[name], array.dtype) for name, array in arguments.items()}
    memory = upload(device, arena.filled(places, arguments))
    return [download(y) for y in kind({name: place.over(memory) for name, place in places.items()}, axis=axis)]


def check_call(device, kind, arena, places, arguments, outs, shape, axis=-1):
    """The results are those of clean copies, and no other byte has changed. Returns the results."""
    before = arena.filled(places, arguments)
    arguments = {name: place.over(before).copy() for name, place in places.items()}
    expected = on_clean_copies(device, kind, arguments, shape, axis)

    memory = upload(device, before)
    given = [out and out.over(memory) for out in outs]
    returned = kind({name: place.over(memory) for name, place in places.items()}, given, axis)
    after = download(memory)

    results = []
    for like, out, passed, result, clean in zip(kind.results_like, outs, given, returned, expected, strict=True):
        assert out is None or result is passed
        results.append(download(result) if out is None else out.over(after))
        assert not np.isnan(results[-1]).any()
        if like in SUMMED:
            assert_is_the_sum(results[-1], arguments)
        elif kind.name == "log_softmax":
            assert_same_away_from_zero(results[-1], clean)
        else:
            assert_same_bits(results[-1], clean)
        if out is not None:
            out.over(before)[...] = results[-1]
    np.testing.assert_array_equal(after, before, "bytes outside the results were written")
    return results


def assert_same_away_from_zero(got, clean):
    """Next to zero, log_softmax shows the last bits of a sum, which depend on the order of its terms."""
    near = np.abs(clean.astype(np.float64)) < 1e-3
    assert_same_bits(got[~near], clean[~near])
    np.testing.assert_allclose(got[near].astype(np.float64), clean[near].astype(np.float64), rtol=1e-4)


def assert_is_the_sum(got, arguments):
    """Terms are added in memory order, so layouts differ by roundings; each is near the exact sum."""
    exact = {name: array.astype(np.longdouble) for name, array in arguments.items()}
    summed, dtype = arguments.get("weight", arguments.get("bias")), arguments["dy"].dtype
    if "weight" in exact:
        slope = np.minimum(exact["x"], 0)
    elif "y" in exact:
        slope = np.minimum(exact["y"], 0) + 1
    else:
        shifted = (exact["x"] + exact["bias"]).astype(np.promote_types(dtype, np.float32))
        slope = np.exp(np.minimum(shifted.astype(np.longdouble), 0))
    terms, padded = np.asarray(exact["dy"] * slope), (1,) * (np.ndim(slope) - summed.ndim) + summed.shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    total, magnitude = (part.sum(axes).reshape(summed.shape) for part in (terms, np.abs(terms)))

    working_error = 2.0**-15 if dtype.itemsize == 2 else 16 * float(np.finfo(dtype).eps)
    stored = ml_dtypes.finfo(summed.dtype)
    bound = working_error * magnitude + float(stored.eps) / 2 * np.abs(total) + float(stored.smallest_subnormal)
    assert (got.dtype, got.shape) == (summed.dtype, summed.shape)
    assert np.all(np.abs(got.astype(np.longdouble) - total) <= bound), (got, total)
