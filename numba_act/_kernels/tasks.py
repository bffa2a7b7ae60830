"""Tasks: `@njit` functions of integers, kept in the disk cache and called by address.

Most take (job, start, stop), and do that part of a loop. A job is the address of a record (`records.py`) that holds the
task's other arguments. A task that runs another, as the walker runs a kernel, has the other's job after its own.
"""

from collections.abc import Callable, Hashable

import numba
from numba import njit
from numba.extending import is_jitted

from .._runtime.cache import cached, unique_name
from .._runtime.numba_internals import BARE, COMPILER_LOCK, Jitted, host_description, load_object_code, object_code
from .._runtime.signals import signals_deferred
from .primitives.memory import call, floating_point_mode, set_floating_point_mode
from .records import record

_addresses: dict[Hashable, int] = {}


@record
class KernelJob:
    """How every kernel's job starts. A plan leaves both fields empty, and the launcher inserts them at each call."""

    addresses: tuple[int, ...] = ()  # of the operands: the inputs, then the outputs
    parameters: tuple[int, ...] = ()  # the bits of each of the op's parameters


def _name_symbols(function: Jitted, name: str) -> None:
    """Its helpers too. Numba tells closures apart by a count, which may be the same in another process's kernel."""
    function.py_func.__qualname__ = name
    for k, cell in enumerate(function.py_func.__closure__ or ()):
        if is_jitted(cell.cell_contents):
            _name_symbols(cell.cell_contents, f"{name}_{k}")


def compiled(function: Jitted, name: str) -> Jitted:
    """The function, compiled for 64-bit integers, with `name` in its symbols."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set, but numba_act's kernels exist only as compiled code; unset it")
    _name_symbols(function, name)
    function.compile((numba.int64,) * function.py_func.__code__.co_argcount)
    return function


def task(label: str, define: Callable[[], Jitted], *ingredients: Hashable) -> int:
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
                code = cached(name, lambda: object_code(compiled(define(), name)))
                _addresses[key] = load_object_code(code)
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
