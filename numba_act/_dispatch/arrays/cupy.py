"""CuPy's arrays."""

from collections.abc import Callable
from math import prod
from operator import attrgetter
from typing import Any

import cupy

from .adapter import Adapter, Guard
from .layout import Layout
from .numpy import host_scalar, layout_of, result_dtype

_facts = attrgetter("dtype", "shape", "strides", "data.device_id")


class CuPy(Adapter):
    def guard(self, array: Any, *, written: bool) -> Guard:
        kind = type(array)
        facts = _facts(array)
        return lambda x: type(x) is kind and _facts(x) == facts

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
        bits = host.view(f"u{host.itemsize}")  # so that nothing converts the number again
        with like.device:
            return cupy.full((), bits[()], bits.dtype).view(host.dtype)

    def to_host(self, array: Any) -> Any:
        return array.get(order="A")
