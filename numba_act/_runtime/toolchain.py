"""All that turns a formula into machine code: our generators, the interpreter, the compiler and its settings."""

import pkgutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType
from typing import Any

import llvmlite.binding
import numba

_GENERATORS = ("_graph", "_kernels", "_runtime")  # a formula is covered by its own digest

SETTINGS = """
    BOUNDSCHECK CPU_FEATURES CPU_NAME CUDA_DEBUGINFO_DEFAULT CUDA_ENABLE_MINOR_VERSION_COMPATIBILITY CUDA_ENABLE_NRT
    DEBUGINFO_DEFAULT DEBUG_ARRAY_OPT_RUNTIME DEBUG_JIT DEBUG_NRT DEBUG_NRT_STACK_LIMIT DISABLE_INTEL_SVML ENABLE_AVX
    ENABLE_PROFILING EXTEND_VARIABLE_LIFETIMES FORCE_CUDA_CC LLVM_REFPRUNE_FLAGS LLVM_REFPRUNE_PASS LOOP_VECTORIZE OPT
    PARFOR_MAX_TUPLE_SIZE SLP_VECTORIZE USE_LEGACY_TYPE_SYSTEM USING_SVML
""".split()


def settings() -> list[Any]:
    """Those of Numba and numba-cuda that change generated code. Some do not exist until numba-cuda is loaded."""
    return [getattr(numba.config, name, None) or None for name in SETTINGS]


def _described(value: Any) -> Any:
    """Bytecode or one of its constants, alike in every process. What `marshal` writes depends on reference counts."""
    if isinstance(value, CodeType):
        names = value.co_argcount, value.co_names, value.co_varnames, value.co_freevars
        return value.co_code, value.co_exceptiontable, names, [_described(constant) for constant in value.co_consts]
    if isinstance(value, frozenset):  # its order depends on the process's hash seed
        return sorted(map(repr, value))
    return value


def _code_of(package: str, modules: Iterable[Any]) -> Iterator[bytes]:
    """The source of each module and of all below it, or its bytecode. The importer knows a zip from a folder."""
    for finder, name, _ in modules:
        spec = finder.find_spec(f"{package}.{name}")
        text = spec.loader.get_source(spec.name) or _described(spec.loader.get_code(spec.name))
        yield f"{spec.name} {text}".encode()
        yield from _code_of(spec.name, pkgutil.iter_modules(spec.submodule_search_locations or []))


def _digest() -> bytes | None:
    """None if the importer does not show the generators, as when they were compiled to C."""
    package = __name__.rsplit(".", 2)[0]
    versions = sys.version, EXTENSION_SUFFIXES, numba.__version__, llvmlite.__version__
    with suppress(AttributeError, ImportError, OSError):
        modules = pkgutil.iter_modules(sys.modules[package].__path__)
        generators = [module for module in modules if module.name in _GENERATORS]
        code = list(_code_of(package, generators))
        shows_the_packages = len(generators) == len(_GENERATORS)
        shows_their_modules = len(code) > len(generators)
        if shows_the_packages and shows_their_modules:
            tools = repr((versions, llvmlite.binding.llvm_version_info))
            return sha256(tools.encode() + b"".join(code)).digest()
    return None


DIGEST = _digest()  # taken now: after an upgrade, the files no longer match the code that is running
