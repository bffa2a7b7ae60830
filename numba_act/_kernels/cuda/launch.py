"""Compiling a kernel with `@cuda.jit`, and launching it for a tenth of what `kernel[grid, block](...)` costs."""

import ctypes
import struct
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from llvmlite import ir
from numba import int32

from ..._graph.formula import Formula
from ..._runtime import cuda
from ..._runtime.cache import cached, unique_name
from ..._runtime.numba_internals import COMPILER_LOCK, cubin
from ..entry import Launch, launcher
from ..tasks import call, stack, task, words
from .frame import Access, Frame
from .map import Map, Sum
from .rows import Rows

_DRIVER_FUNCTIONS = ("cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel")
(_GET, _PUSH, _POP, _LAUNCH, _CONTEXT, _FUNCTION, _BLOCKS, _BLOCK_X, _BLOCK_Y, _ARGUMENT_BYTES, _ARGUMENTS) = range(11)
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # keys of cuLaunchKernel's `extra`

_functions: dict[tuple[str, int], int] = {}


class Kernel(NamedTuple):
    """A kernel, and the grid and geometry that one loop nest needs it launched with."""

    formula: Formula
    scheme: Map | Sum | Rows
    access: Access
    blocks: int
    block: tuple[int, int]
    geometry: list[int]

    @property
    def word_count(self) -> int:
        return len(self.formula.dtypes) + len(self.formula.parameters) + len(self.geometry)

    def define(self, capability: Sequence[int]) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """The Python function for `@cuda.jit`, and its signature."""
        types, count = cuda.compiler().types, self.word_count
        signature = (types.UniTuple(types.int64, count),)

        @import_module("numba.cuda.extending").intrinsic
        def body(_: Any, arguments: Any) -> Any:
            def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
                values = [builder.extract_value(args[0], k) for k in range(count)]
                self.scheme.emit(Frame(builder, values, self.formula, self.access, packs=capability[0] >= 8))
                return context.get_dummy_value()

            return types.void(*signature), lower

        def kernel(arguments: Any) -> None:
            body(arguments)

        return kernel, signature

    def _compile(self, name: str, device: int) -> bytes:
        function, signature = self.define(cuda.capability(device))
        function.__qualname__ = name
        with cuda.on(device), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # nothing that the compiler says about our kernels is the caller's to mend
            entry, code = cubin(
                cuda.compiler().jit(signature, launch_bounds=self.scheme.most_threads, lto=False)(function)
            )
        return entry.encode() + b"\0" + code

    def _function(self, device: int) -> int:
        toolkit = (
            import_module("numba_cuda").__version__,
            cuda.compiler().runtime.get_version(),
            cuda.capability(device),
        )
        name = unique_name(self.formula.name, self.formula.digest, self.scheme, self.access, toolkit)
        with COMPILER_LOCK:
            if (name, device) not in _functions:
                entry, _, code = cached(name, lambda: self._compile(name, device)).partition(b"\0")
                _functions[name, device] = cuda.load_kernel(device, entry.decode(), code)
        return _functions[name, device]

    def launcher(self, device: int) -> Launch:
        """It returns the driver's status."""
        driver = [ctypes.cast(getattr(cuda.driver(), name), ctypes.c_void_p).value for name in _DRIVER_FUNCTIONS]
        fields = (*driver, cuda.context(device), self._function(device), self.blocks, *self.block, 8 * self.word_count)
        header = struct.pack(f"{_ARGUMENTS}Q", *fields)
        geometry = b"".join((word % 2**64).to_bytes(8, "little") for word in self.geometry)
        counts = len(self.formula.dtypes), len(self.formula.parameters)
        return launcher(task("cuda_launch", lambda: _launch), 0, header, *counts, geometry)


def _launch(job: int, stream: int, _: int) -> int:
    """Launch in the array's own context, and leave the thread's as it was."""
    given, scratch = words(job), stack(48)
    extra, current = words(scratch), scratch + 40
    status = int32(call(given[_GET], (current,)))
    foreign = status == 0 and words(current)[0] != given[_CONTEXT]
    if foreign:
        status = int32(call(given[_PUSH], (given[_CONTEXT],)))
    if status != 0:
        return status
    extra[0], extra[1] = _BUFFER_POINTER, job + 8 * _ARGUMENTS
    extra[2], extra[3], extra[4] = _BUFFER_SIZE, job + 8 * _ARGUMENT_BYTES, _END
    grid_and_block = (given[_BLOCKS], 1, 1, given[_BLOCK_X], given[_BLOCK_Y], 1)
    status = int32(call(given[_LAUNCH], (given[_FUNCTION], *grid_and_block, 0, stream, 0, scratch)))
    popped = int32(call(given[_POP], (current,))) if foreign else 0
    return status if status != 0 else popped
