"""Tasks: `@njit` functions of words, kept in the disk cache and called by address.

Most take (job, start, stop). A job is a string of words; a kernel's is an address for each operand, the parameters,
and then what is its own.
"""

import struct
from collections.abc import Callable, Hashable
from typing import Any

import numba
from numba import njit
from numba.extending import is_jitted

from .._runtime.cache import cached, unique_name
from .._runtime.numba_internals import BARE, COMPILER_LOCK, host_description, load_object_code, object_code
from .._runtime.signals import signals_deferred
from .primitives.memory import call, floating_point_mode, set_floating_point_mode

_addresses: dict[Hashable, int] = {}


def packed(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def _name_symbols(function: Any, name: str) -> None:
    """Its helpers too. Numba tells closures apart by a count, which may be the same in another process's kernel."""
    function.py_func.__qualname__ = name
    for k, cell in enumerate(function.py_func.__closure__ or ()):
        if is_jitted(cell.cell_contents):
            _name_symbols(cell.cell_contents, f"{name}_{k}")


def compiled(function: Any, name: str) -> Any:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set, but numba_act's kernels exist only as compiled code; unset it")
    _name_symbols(function, name)
    function.compile((numba.int64,) * function.py_func.__code__.co_argcount)
    return function


def task(label: str, define: Callable[[], Any], *ingredients: Hashable) -> int:
    """The address of what `define` returns, compiled. `ingredients` must tell it from all else with this label.

    Numba keeps every function and primitive for good, so make them inside `define`, which runs at most once.
    """
    key = label, ingredients
    if address := _addresses.get(key):
        return address
    with COMPILER_LOCK:  # even asking about the host takes a lock of LLVM's, which a fork must not copy
        if key not in _addresses:
            name = unique_name(label, host_description(), ingredients)
            with signals_deferred():
                _addresses[key] = load_object_code(cached(name, lambda: object_code(compiled(define(), name))))
        return _addresses[key]


@njit(inline="always", **BARE)
def run_task(address: int, job: int, start: int, stop: int) -> int:
    """Another library's flush-to-zero reaches some threads and not others, so a task runs without it."""
    found, standard = floating_point_mode()
    if found != standard:
        set_floating_point_mode(standard)
    status = call(address, job, start, stop)
    if found != standard:
        set_floating_point_mode(found)
    return status
