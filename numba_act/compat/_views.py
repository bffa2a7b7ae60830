"""Shapes, dtypes, slices and reshapes of every kind of array.

Numba's device arrays get theirs from strides: their own slicing misreads reversed and broadcast views, and their own
reshape misreads Fortran order and forgets the stream.
"""

from collections.abc import Sequence
from typing import Any

from .._dispatch.arrays.adapter import adapter_of
from .._dispatch.arrays.layout import dense_strides
from .._graph.formula import ITEMSIZE
from .._ops.piecewise import identity


def as_array(name: str, value: Any) -> Any:
    """Something with a shape and a dtype. An array of any kind is left as it is."""
    return value if hasattr(value, "shape") and hasattr(value, "dtype") else adapter_of(object).adopt(name, value)


def dtype_name(array: Any) -> str:
    return getattr(array.dtype, "name", None) or str(array.dtype).removeprefix("torch.")


def _is_numba(array: Any) -> bool:
    return hasattr(array, "__cuda_ndarray__")


def _numba_view(array: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    span = sum((size - 1) * abs(stride) for size, stride in zip(shape, strides, strict=True)) + array.dtype.itemsize
    memory = array.gpu_data.view(offset, offset + span)
    return type(array)(tuple(shape), tuple(strides), array.dtype, array.stream, memory)


def window(array: Any, ranges: Sequence[range]) -> Any:
    """A view of these ranges, none empty, of the first axes, and of all of the others."""
    if not _is_numba(array):
        return array[tuple(slice(span.start, span.stop) for span in ranges)]
    offset = sum(span.start * stride for span, stride in zip(ranges, array.strides, strict=False))
    return _numba_view(array, offset, (*map(len, ranges), *array.shape[len(ranges) :]), array.strides)


def reshaped(array: Any, shape: Sequence[int]) -> Any:
    """The same elements, at least one, in C order. They are copied only if their strides need it."""
    if not _is_numba(array):
        return array.reshape(tuple(shape))
    adapter = adapter_of(type(array))
    layout = adapter.layout(array)
    itemsize = ITEMSIZE[layout.real]
    dense = layout._replace(dtype=layout.real, strides=dense_strides(layout.shape, range(array.ndim), itemsize))
    if layout != dense:
        array = identity(array, out=adapter.allocator(array, dense)(array))
    return _numba_view(array, 0, shape, dense_strides(shape, range(len(shape)), itemsize))
