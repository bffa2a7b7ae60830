"""Numba's device arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._runtime import cuda
from .adapter import Adapter, Guard, adapter_of
from .layout import Layout
from .numpy import host_scalar, layout_of, result_dtype


class Numba(Adapter):
    streams_by_array = True

    def adopt(self, name: str, value: Any) -> Any:
        if not value.dtype.isnative:
            raise TypeError(f"{name} is byte-swapped; swap it back before it goes to the GPU")
        return value if hasattr(value, "gpu_data") else self._derived(value)

    def adopt_out(self, name: str, value: Any) -> Any:
        array = self.adopt(name, value)
        return array if type(array) is not np.ndarray else adapter_of(np.ndarray).adopt_out(name, array)

    def _derived(self, array: Any) -> Any:
        """NumPy keeps the class of a managed or mapped array in its views and copies, but not its device memory."""
        host = np.ndarray.view(array, np.ndarray)
        owner = array
        while isinstance(owner, np.ndarray) and not hasattr(owner, "gpu_data"):
            owner = owner.base
        if not isinstance(owner, np.ndarray):  # a copy, in the host's own memory
            return host
        memory = owner.gpu_data.view(host.ctypes.data - owner.ctypes.data)  # type: ignore[attr-defined]
        stream = owner.stream  # type: ignore[attr-defined]
        return cuda.compiler().devicearray.DeviceNDArray(host.shape, host.strides, host.dtype, stream, memory)

    def _device(self, array: Any) -> int:
        return array.gpu_data.context.device.id

    def guard(self, array: Any, *, written: bool) -> Guard | None:
        if not hasattr(array, "gpu_data"):
            return None
        kind = type(array)
        dtype = array.dtype
        layout = self.layout(array)
        return lambda x: type(x) is kind and hasattr(x, "gpu_data") and x.dtype == dtype and self.layout(x) == layout

    def layout(self, array: Any) -> Layout:
        return layout_of(array, self._device(array))

    def address(self, array: Any) -> int:
        return int(array.gpu_data.device_pointer)

    def stream(self, array: Any) -> int:
        return int(array.stream or 0)

    def allocator(self, like: Any, layout: Layout) -> Callable[[Any], Any]:
        dtype = result_dtype(like, layout.dtype)
        new = cuda.require(layout.device).devicearray.DeviceNDArray

        def allocate(like: Any) -> Any:
            with cuda.on(layout.device):
                return new(layout.shape, layout.strides, dtype, like.stream)

        return allocate

    def scalar(self, value: float, like: Any) -> Any:
        host = host_scalar(value, like)
        device = self._device(like)
        dtype = host.dtype.name
        scalar = self.allocator(host, Layout(dtype, dtype, (), (), device))(like)
        cuda.fill(device, self.stream(like), self.address(scalar), host.reshape(1).view(np.uint16).tolist())
        return scalar

    def to_host(self, array: Any) -> np.ndarray:
        """Numba's own copy refuses gaps and negative strides, so this fetches the bytes that the view spans."""
        array = array if hasattr(array, "gpu_data") else self._derived(array)
        if type(array) is np.ndarray:
            return array
        if not array.size:
            return np.empty(array.shape, array.dtype)
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
        before = -sum(min(reach, 0) for reach in reaches)
        spanned = np.empty(sum(map(abs, reaches)) + array.dtype.itemsize, np.uint8)
        cuda.download(self._device(array), self.stream(array), self.address(array) - before, spanned)
        return np.ndarray(array.shape, array.dtype, spanned, before, array.strides)
