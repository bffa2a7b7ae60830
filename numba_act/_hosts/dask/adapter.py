"""Dask's arrays. They have no memory for a kernel to use: a call on them runs on their blocks, later."""

from typing import Any, NoReturn, Self

from ..._dispatch.arrays.adapter import Adapter, TakeOver, adapter_of
from ..._dispatch.arrays.layout import HOST, Layout
from .blockwise import run_blockwise
from .chunks import is_known


class _UnknownSize(int):
    """Passes every check on shapes, which are made again on each block."""

    __hash__ = int.__hash__

    def __eq__(self, other: object) -> bool:
        return True

    def __floordiv__(self, other: int) -> Self:
        return self

    def __repr__(self) -> str:
        return "nan"


class Dask(Adapter):
    def host_for(self, array: Any) -> TakeOver:
        return run_blockwise

    def adopt(self, name: str, value: Any) -> Any:
        adapter_of(type(value._meta)).adopt(name, value._meta)  # refuses masked and sparse blocks
        return value

    def layout(self, array: Any) -> Layout:
        shape = tuple(int(size) if is_known(size) else _UnknownSize(2) for size in array.shape)
        of_a_block = adapter_of(type(array._meta)).layout(array._meta)
        return of_a_block._replace(shape=shape, strides=(0,) * array.ndim)

    def _needs_memory(self, *args: Any, **named: Any) -> NoReturn:
        raise TypeError("a Dask array has no memory of its own; compute it first")

    address = allocator = scalar = _needs_memory

    def to_host(self, array: Any) -> Any:
        computed = self.adopt("x", array).compute()
        return adapter_of(type(computed)).to_host(computed)

    def can_reach_gpu(self) -> bool:
        return False

    def to_device(self, array: Any) -> Any:
        if self.layout(array).device == HOST:
            raise TypeError("x is a Dask array on the CPU; move its blocks with x.map_blocks(cupy.asarray)")
        return array
