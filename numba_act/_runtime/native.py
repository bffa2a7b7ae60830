"""Tasks: `@njit` functions of (job, start, stop), called by address. A job is a string of 8-byte words."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .cache import cached, unique_name
from .numba_internals import COMPILER_LOCK, host_description, load_object_code, object_code

_SIGNATURE = types.int64(types.int64, types.int64, types.int64)
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)


class Task(NamedTuple):
    address: int
    run: Callable[[bytes, int, int], int]  # releases the GIL


_tasks: dict[str, Task] = {}


def jit(function: Any, name: str, *, parallel: bool = False) -> Any:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set, but numba_act's kernels exist only as compiled code; unset it")
    function.__qualname__ = name
    options = {"parallel": parallel, "error_model": "numpy", "no_cpython_wrapper": True, "boundscheck": False}
    return numba.njit(_SIGNATURE, _nrt=False, **options)(function)


def task(label: str, define: Callable[[], Any], *ingredients: object, parallel: bool = False) -> Task:
    """The function that `define` returns, compiled. `ingredients` must tell it from every other with this label."""
    name = unique_name(label, host_description(), ingredients)
    if name not in _tasks:
        with COMPILER_LOCK:
            if name not in _tasks:
                address = load_object_code(cached(name, lambda: object_code(jit(define(), name, parallel=parallel))))
                _tasks[name] = Task(address, _PROTOTYPE(address))
    return _tasks[name]


@intrinsic
def words(_: Any, address: Any) -> Any:
    """The 8-byte integers at an address."""
    kind = types.CPointer(types.int64)
    return kind(types.int64), lambda context, builder, _, args: builder.inttoptr(args[0], context.get_value_type(kind))


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call a C function with a tuple of integers, each in a register or slot of its own, and take its `int`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        values = [builder.extract_value(args[1], k) for k in range(len(arguments))]
        kind = ir.FunctionType(ir.IntType(32), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int32(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@intrinsic(prefer_literal=True)
def stack(_: Any, size: Any) -> Any:
    """The address of `size` bytes on the stack."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        with builder.goto_entry_block():
            space = builder.alloca(ir.IntType(8), size.literal_value)
        space.align = 64
        return builder.ptrtoint(space, ir.IntType(64))

    return types.int64(size), emit
