"""Every use of Numba that its documentation does not cover. A new Numba release can break only this file."""

import pickle
from contextlib import nullcontext
from functools import cache
from typing import Any

import numba
from numba.core import compiler_lock, serialize
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.misc.appdirs import AppDirs
from numba.np.ufunc import parallel

from .signals import signals_deferred

COMPILER_LOCK = compiler_lock.global_compiler_lock
AttributeTemplate = templates.AttributeTemplate
GET_NUM_THREADS = "get_num_threads"  # a C symbol once the threads have started
BARE = {"_nrt": False, "no_cpython_wrapper": True, "error_model": "numpy", "boundscheck": False}  # for `@njit`

_loaded: list[Any] = []  # machine code lives as long as its library


@cache
@signals_deferred()
def host_description() -> tuple[str, str, str]:
    """The triple, processor name and features that Numba compiles for, which the user may have overridden."""
    return cpu_target.target_context.codegen().magic_tuple()


def cache_folder() -> str:
    return numba.config.CACHE_DIR or AppDirs("numba", appauthor=False).user_cache_dir


def forgo_process_lock() -> None:
    """Numba starts its threads under a lock of `multiprocessing`. Making that fixes the start method, and from
    Python 3.14 on also starts a process. It guards against forks, as `COMPILER_LOCK` already does for us.
    """
    parallel._backend_init_process_lock = parallel._backend_init_process_lock or nullcontext()


def object_code(jitted: Any) -> bytes:
    """The machine code and C entry point of an `@njit` function that has one signature."""
    (compiled,) = jitted.overloads.values()
    portable = not compiled.library.has_dynamic_globals
    assert portable or not numba.config.OPT, "an address from this process would be saved for the next"
    return pickle.dumps((compiled.library.serialize_using_object_code(), compiled.fndesc.llvm_cfunc_wrapper_name))


def load_object_code(code: bytes) -> int:
    """The address of that entry point. Unlike Numba's own cache, this skips setting up the compiler."""
    state, symbol = pickle.loads(code)
    _loaded.append(cpu_target.target_context.codegen().unserialize_library(state))
    return _loaded[-1].get_pointer_to_function(symbol)


def assembly(jitted: Any) -> str:
    (compiled,) = jitted.overloads.values()
    return compiled.library.get_asm_str()


def link_module(context: Any, module: Any) -> None:
    """Link a module of IR into the function that is being compiled."""
    library = context.codegen().create_library(module.name)
    library.add_ir_module(module)
    context.active_code_library.add_linking_library(library)


def add_attributes(function: Any, *attributes: str) -> None:
    """llvmlite's own `add` refuses those that it has not heard of."""
    set.update(function.attributes, attributes)


def pickle_by_value(functions: object) -> bytes:
    return serialize.dumps(functions)


def compilable_capabilities() -> list[tuple[int, int]]:
    """The cards that the installed toolkit knows. numba-cuda must be loaded."""
    from numba.cuda.cudadrv import nvrtc

    return nvrtc.get_supported_ccs()


def cubin(compiled: Any) -> tuple[str, bytes]:
    """The entry point's name and the machine code of what a `@cuda.jit` kernel's `compile` returns."""
    return compiled.entry_name, bytes(compiled.library.get_cubin().code)
