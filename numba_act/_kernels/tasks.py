"""Tasks: `@njit` functions of (job, start, stop), called by address. A job is a string of 8-byte words."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._runtime.cache import cached, unique_name
from .._runtime.numba_internals import COMPILER_LOCK, host_description, load_object_code, object_code

_SIGNATURE = types.int64(types.int64, types.int64, types.int64)

_addresses: dict[str, int] = {}


def jit(function: Any, name: str, *, parallel: bool = False) -> Any:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set, but numba_act's kernels exist only as compiled code; unset it")
    function.__qualname__ = name
    options = {"parallel": parallel, "error_model": "numpy", "no_cpython_wrapper": True, "boundscheck": False}
    return numba.njit(_SIGNATURE, _nrt=False, **options)(function)


def task(label: str, define: Callable[[], Any], *ingredients: object, parallel: bool = False) -> int:
    """The address of what `define` returns, compiled. `ingredients` must tell it from all else with this label."""
    with COMPILER_LOCK:  # even asking about the host takes a lock of LLVM's, which a fork must not copy
        name = unique_name(label, host_description(), ingredients)
        if name not in _addresses:
            code = cached(name, lambda: object_code(jit(define(), name, parallel=parallel)))
            _addresses[name] = load_object_code(code)
        return _addresses[name]


@intrinsic
def words(_: Any, address: Any) -> Any:
    """The 8-byte integers at an address."""
    kind = types.CPointer(types.int64)
    return kind(types.int64), lambda context, builder, _, args: builder.inttoptr(args[0], context.get_value_type(kind))


@intrinsic(prefer_literal=True)
def call(_: Any, function: Any, arguments: Any) -> Any:
    """Call a C function, by name or address, on a tuple of words. Cut the result down if it is narrower than one."""
    named = isinstance(function, types.StringLiteral)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        values = [builder.extract_value(args[1], k) for k in range(len(arguments))]
        kind = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        if not named:
            return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)
        name = function.literal_value
        declared = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
        return builder.call(builder.bitcast(declared, kind.as_pointer()), values)

    return types.int64(function if named else types.int64, types.Tuple([types.int64] * len(arguments))), emit


@intrinsic(prefer_literal=True)
def stack(_: Any, size: Any) -> Any:
    """The address of `size` bytes on the stack."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        with builder.goto_entry_block():
            space = builder.alloca(ir.IntType(8), size.literal_value)
        space.align = 64
        return builder.ptrtoint(space, ir.IntType(64))

    return types.int64(size), emit
