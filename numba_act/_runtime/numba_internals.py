"""Every use of Numba that its documentation does not cover. A new Numba release can break only this file."""

import pickle
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeAlias
from uuid import uuid4

import numba
from numba.core import caching, compiler_lock, serialize
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing import templates
from numba.misc.appdirs import AppDirs
from numba.np.ufunc import parallel, wrappers

from .signals import signals_deferred

COMPILER_LOCK = compiler_lock.global_compiler_lock
AttributeTemplate = templates.AttributeTemplate
Jitted: TypeAlias = CPUDispatcher  # what `@njit` returns
GET_NUM_THREADS = "get_num_threads"  # a C symbol once the threads have started

# Options for `@njit` that leave a bare C function: no reference counts, no exceptions, and no way in from Python.
BARE = {"_nrt": False, "no_cpython_wrapper": True, "error_model": "numpy", "boundscheck": False}
INNER = {**BARE, "no_cfunc_wrapper": True}  # for one that only compiled code calls, which is quicker to compile

# A passenger is an object of ours that Numba's cache saves with a user's compiled code, and unpickles as it loads that.
_PASSENGER_PREFIX = "_ZN08NumbaEnv_numba_act_"

_loaded: list[Any] = []  # machine code lives as long as its library
_environments: list[Environment] = []  # Numba finds them by name, but holds them weakly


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


def thread_count() -> int:
    """The calling thread's, once the threads have started."""
    return parallel._get_num_threads()


def set_thread_count(count: int) -> None:
    """Unlike `numba.set_num_threads`, it takes more than Numba counted at import. Only OpenMP's layer can run those."""
    parallel._set_num_threads(count)


def object_code(jitted: Jitted) -> bytes:
    """The machine code and C entry point of an `@njit` function that has one signature."""
    (compiled,) = jitted.overloads.values()
    portable = not compiled.library.has_dynamic_globals
    assert portable or not numba.config.OPT, "an address from this process would be saved for the next"
    return pickle.dumps((compiled.library.serialize_using_object_code(), compiled.fndesc.llvm_cfunc_wrapper_name))


def load_object_code(code: bytes) -> int:
    """The address of that entry point. Unlike Numba's own cache, this skips setting up the compiler."""
    state, symbol = pickle.loads(code)
    library = cpu_target.target_context.codegen().unserialize_library(state)
    _loaded.append(library)
    return library.get_pointer_to_function(symbol)


def assembly(jitted: Jitted) -> str:
    (compiled,) = jitted.overloads.values()
    return compiled.library.get_asm_str()


def link_module(context: Any, module: Any) -> None:
    """Link a module of IR into the function that is being compiled."""
    library = context.codegen().create_library(module.name)
    library.add_ir_module(module)
    context.active_code_library.add_linking_library(library)


def save_with_cpu_code(context: Any, module: Any, passenger: object) -> None:
    """Have Numba's cache pickle an object with the function that is being compiled, and with all that call it.

    It saves the constants of every environment that their linked code names.
    """
    environment = Environment(vars(numba))
    environment.env_name = _PASSENGER_PREFIX + uuid4().hex
    environment.consts.append(passenger)
    Environment._memo[environment.env_name] = environment
    _environments.append(environment)
    context.declare_env_global(module, environment.env_name)


@cache
def rebuild_gufunc_loops_with_passengers() -> None:
    """`@guvectorize` caches its outer loop apart, with a copy of the function's code and no room for a passenger."""
    compile_loop = wrappers._GufuncWrapper._compile_wrapper

    def compile_afresh_if_need_be(loop: Any, name: str) -> Any:
        environments = loop.cres.referenced_envs or loop.cres._find_referenced_environments()
        if any(each.env_name.startswith(_PASSENGER_PREFIX) for each in environments):
            loop.cache = caching.NullCache()
        return compile_loop(loop, name)

    wrappers._GufuncWrapper._compile_wrapper = compile_afresh_if_need_be


class _TextWithPassenger(str):
    passenger: object


def save_with_gpu_code(context: Any, passenger: object) -> None:
    """The same for numba-cuda, whose cache saves the text of every module that a kernel is linked from."""
    empty = context.create_module("numba_act stamp")

    class Module(type(empty)):  # type: ignore[misc]
        def __str__(self) -> str:
            text = _TextWithPassenger(super().__str__())
            text.passenger = passenger
            return text

    empty.__class__ = Module
    link_module(context, empty)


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
