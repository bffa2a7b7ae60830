"""CuPy's arrays."""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any

import cupy

from .adapter import Adapter
from .layout import Layout
from .numpy import host_scalar, layout_of, result_dtype


class CuPy(Adapter):
    def fingerprint(self, inputs: tuple[Any, ...], outs: tuple[Any, ...]) -> Hashable:
        found: tuple[Any, ...] = ()
        for x in inputs + outs:
            if type(x) is not cupy.ndarray:
                return None
            found += (x.dtype, x.shape, x.strides, x.data.device_id)
        return found

    def layout(self, array: Any) -> Layout:
        return layout_of(array, array.data.device_id)

    def address(self, array: Any) -> int:
        return array.data.ptr

    def stream(self, array: Any) -> int:
        return cupy.cuda.get_current_stream(array.data.device_id).ptr

    def allocator(self, like: Any, layout: Layout) -> Callable[[Any], Any]:
        dtype = result_dtype(like, layout.dtype)
        size = prod(layout.shape) * dtype.itemsize

        def allocate(like: Any) -> Any:
            with like.device:
                return cupy.ndarray(layout.shape, dtype, cupy.cuda.alloc(size), layout.strides if size else None)

        return allocate

    def scalar(self, value: float, like: Any) -> Any:
        host = host_scalar(value, like)
        bits = host.view(f"u{host.itemsize}")
        with like.device:
            return cupy.full((), bits[()], bits.dtype).view(host.dtype)

    def to_host(self, array: Any) -> Any:
        return array.get(order="A")
