"""Compiling a `@cuda.jit` kernel once, and launching it for a tenth of what `kernel[grid, block](...)` costs."""

import ctypes
import warnings
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import numba_cuda
from numba import int32, int64, njit, types

from ..._graph.formula import Formula
from ..._runtime import cuda
from ..._runtime.cache import cached, unique_name
from ..._runtime.numba_internals import BARE, COMPILER_LOCK, cubin
from ..._runtime.signals import signals_deferred
from ..axes import Launch
from ..entry import launcher
from ..primitives.memory import call, read, stack, words
from ..records import as_words
from ..tasks import task
from .places import Access

_DRIVER_FUNCTIONS = ("cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel")
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # keys of cuLaunchKernel's `extra`

_functions: dict[Hashable, int] = {}


def _type_of(nest: Any) -> Any:
    return types.BaseTuple.from_types([*map(_type_of, nest)]) if isinstance(nest, tuple) else int64


def _outline_of(nest: Any) -> Any:
    """It tells nests apart as their types do, and is quicker to make."""
    return tuple(map(_outline_of, nest)) if isinstance(nest, tuple) else None


def _bytes_of(nest: Any) -> bytes:
    return b"".join(map(_bytes_of, nest)) if isinstance(nest, tuple) else (nest % 2**64).to_bytes(8, "little")


@cache
def _driver_addresses() -> list[Any]:
    return [ctypes.cast(getattr(cuda.driver(), name), ctypes.c_void_p).value for name in _DRIVER_FUNCTIONS]


class Kernel(NamedTuple):
    """`define(formula, access, *options)`, and the grid and geometry that one loop nest needs it launched with."""

    define: Callable[..., Any]
    formula: Formula
    access: Access
    options: tuple[Any, ...]
    blocks: int
    block: tuple[int, int]
    geometry: tuple[Any, ...]  # its argument after the addresses and parameters: indices, in any nest of tuples

    @property
    def signature(self) -> tuple[Any, ...]:
        return tuple(_type_of(((0,) * len(self.formula.dtypes), (0,) * len(self.formula.parameters), self.geometry)))

    def _compile(self, name: str, device: int) -> bytes:
        kernel = self.define(self.formula, self.access, *self.options)
        kernel.py_func.__qualname__ = name  # which a profiler shows
        with cuda.on(device), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # nothing that the compiler says about our kernels is the caller's to mend
            entry, code = cubin(kernel.compile(self.signature))
        return entry.encode() + b"\0" + code

    def _load(self, device: int) -> int:
        toolkit = numba_cuda.__version__, cuda.compiler().runtime.get_version(), cuda.capability(device)
        variant = self.define.__name__, self.access, self.options, str(self.signature)
        name = unique_name(self.formula.name, self.formula.digest, variant, toolkit)
        with signals_deferred():
            entry, _, code = cached(name, lambda: self._compile(name, device)).partition(b"\0")
        return cuda.load_kernel(device, entry.decode(), code)

    def _function(self, device: int) -> int:
        formula = self.formula.name, self.formula.digest
        key = formula, self.define, self.access, self.options, _outline_of(self.geometry), device
        with COMPILER_LOCK:
            if key not in _functions:
                _functions[key] = self._load(device)
        return _functions[key]

    def launcher(self, device: int, boundary: int, *otherwise: Launch) -> Launch:
        """It returns the driver's status, or -1 if an address is off the boundary."""
        counts = len(self.formula.dtypes), len(self.formula.parameters)
        geometry = _bytes_of(self.geometry)
        grid = self._function(device), self.blocks, *self.block, 8 * sum(counts) + len(geometry)
        header = as_words(*_driver_addresses(), cuda.context(device), counts[0], boundary - 1, *grid)
        return launcher(task("cuda_launch", lambda: _launch), 0, header, *counts, geometry, *otherwise)


@njit(**BARE)
def _launch(job: int, stream: int, _: int) -> int:
    """Launch in the array's own context, and leave the thread's as it was."""
    (get_context, push, pop, launch, context, operands, low_bits), (function, blocks, width, height) = read(job, 7, 4)
    size, arguments, scratch = job + 11 * 8, job + 12 * 8, stack(48)
    for k in range(operands):
        if words(arguments)[k] & low_bits:
            return -1
    extra, current = words(scratch), scratch + 40
    status = int32(call(get_context, current))
    foreign = status == 0 and words(current)[0] != context
    if foreign:
        status = int32(call(push, context))
    if status != 0:
        return int64(status)
    extra[0], extra[1], extra[2], extra[3], extra[4] = _BUFFER_POINTER, arguments, _BUFFER_SIZE, size, _END
    status = int32(call(launch, function, blocks, 1, 1, width, height, 1, 0, stream, 0, scratch))
    if foreign:
        call(pop, current)
    return int64(status)
