"""NumPy arrays, and all other host data that NumPy takes."""

import sys
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy import empty, ndarray  # by name, because Python looks up each attribute of this module the slow way

from ..._runtime import cuda
from .adapter import Adapter, Guard, check_dtype, real_dtype
from .layout import HOST, Layout, Shape, dense_strides, memory_order

NUMBERS = (float, int, bool)
_DLPACK_HOSTS = (1, 3)  # pageable and pinned
_SMALLEST_NORMAL = 2.0**-126  # of float32 and bfloat16
_SMALLEST_SUBNORMAL = {"float32": 2.0**-149, "bfloat16": 2.0**-133}


@cache
def _name(dtype: np.dtype) -> str:
    return dtype.name  # which takes microseconds


def layout_of(array: Any, device: int) -> Layout:
    """For any array with NumPy's dtypes and strides."""
    dtype = _name(array.dtype)
    return Layout(dtype, real_dtype(dtype), tuple(array.shape), tuple(array.strides), device)


def is_scalar(given: Any, result: Any) -> bool:
    """Whether a result should go back as a scalar, because that is what the caller gave."""
    return type(result) is np.ndarray and not result.ndim and not isinstance(given, np.ndarray)


def result_dtype(like: Any, real: str) -> np.dtype:
    """NumPy knows bfloat16 by name only once ml_dtypes is loaded, which is slow; an array of it has the dtype."""
    return like.dtype if real == _name(like.dtype) else np.dtype(real)


def _as_float(name: str, number: float) -> float:
    try:
        return float(number)
    except OverflowError:
        raise ValueError(f"{name} is too large; it must fit in a float64") from None


def host_scalar(value: float, like: Any) -> np.ndarray:
    """A number as a 0-d array, of the dtype that `like` computes as."""
    number = _as_float("a Python integer in this call", value)
    dtype = result_dtype(like, real_dtype(_name(like.dtype)))
    if 0 < abs(number) < _SMALLEST_NORMAL and dtype.name in _SMALLEST_SUBNORMAL:
        # A cast would give 0 if another library has set the processor to flush subnormals, so this builds the bits.
        magnitude = round(abs(number) / _SMALLEST_SUBNORMAL[dtype.name])
        sign = (number < 0) << (8 * dtype.itemsize - 1)
        return np.array(sign | magnitude, f"u{dtype.itemsize}").view(dtype)
    with np.errstate(over="ignore"):
        return np.array(number, dtype)


def _is_on_a_device(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _DLPACK_HOSTS
    return hasattr(value, "__cuda_array_interface__") and not isinstance(value, np.ndarray)


def _as_array(name: str, value: Any) -> np.ndarray:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; pass {name}.filled(...)")
    if hasattr(value, "todense"):
        raise TypeError(f"{name} is a sparse array; make it dense first")
    if (jax := sys.modules.get("jax.core")) and isinstance(value, jax.Tracer):
        raise TypeError(
            f"{name} is being traced by JAX, so it has no values yet; "
            "call the op outside jax.jit, grad and vmap, or through jax.pure_callback"
        )
    if _is_on_a_device(value):
        raise TypeError(f"{name} is a {type(value).__name__} on a device; pass a PyTorch, CuPy or Numba array")
    if type(value) is int:  # NumPy would make an object of a large one
        value = _as_float(name, value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a regular array: {error}") from None


class NumPy(Adapter):
    def guard(self, array: Any, *, written: bool) -> Guard | None:
        if type(array) is not np.ndarray:
            return None

        # The memos keep thousands of these. Defaults, unlike a closure's cells, give the garbage collector no work.
        def is_alike(
            x: Any,
            dtype: Any = array.dtype,
            strides: Shape = array.strides,
            shape: Shape = array.shape,
            written: bool = written,
        ) -> bool:
            return (
                type(x) is ndarray
                and x.dtype == dtype
                and x.strides == strides
                and x.shape == shape
                and (not written or x.flags.writeable)
            )

        return is_alike

    def adopt(self, name: str, value: Any) -> np.ndarray:
        array = _as_array(name, value)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())

    def adopt_out(self, name: str, value: Any) -> np.ndarray:
        if not isinstance(value, np.ndarray):
            raise ValueError(f"{name} is a {type(value).__name__}; it must be an array")
        array = _as_array(name, value)
        if not array.flags.writeable:
            raise ValueError(f"{name} is read-only; pass a writable array, or leave it out")
        return array

    def wrote(self, array: np.ndarray) -> None:
        if not array.dtype.isnative:
            array.byteswap(inplace=True)

    def layout(self, array: np.ndarray) -> Layout:
        return layout_of(array, HOST)

    @property
    def address(self) -> Callable[[Any], int]:
        from ..._kernels.entry import numpy_address  # compiled, so not before it is needed

        return numpy_address()

    def allocator(self, like: np.ndarray, layout: Layout) -> Callable[[Any], Any]:
        shape = layout.shape
        dtype = result_dtype(like, layout.dtype)
        if prod(shape) * dtype.itemsize > sys.maxsize:  # NumPy calls this a ValueError
            raise MemoryError(f"a result of shape {shape} and dtype {dtype} is too large to allocate")
        if 0 in shape or layout.strides == dense_strides(shape, range(len(shape)), dtype.itemsize):
            return lambda _, shape=shape, dtype=dtype: empty(shape, dtype)  # type: ignore[misc]
        return lambda _: np.ndarray(shape, dtype, strides=layout.strides)

    def scalar(self, value: float, like: np.ndarray) -> np.ndarray:
        return host_scalar(value, like)

    def to_host(self, array: Any) -> np.ndarray:
        array = _as_array("x", array)
        check_dtype("x", array.dtype.name)
        return array

    def to_device(self, array: Any) -> Any:
        """A Numba device array, in the same memory order."""
        host = self.adopt("x", self.to_host(array))
        order = memory_order(host.shape, host.strides)
        flat = np.ascontiguousarray(host.transpose(order)).reshape(-1)
        numba_cuda = cuda.require()
        memory = numba_cuda.to_device(flat.view(np.uint8)).gpu_data
        strides = dense_strides(host.shape, order, host.itemsize)
        return numba_cuda.devicearray.DeviceNDArray(host.shape, strides, host.dtype, gpu_data=memory)
