"""Lets a user's plain function run on `Real`.

`math.exp` is C code that wants a float, so the function is run as a copy whose globals, closure and defaults hold
our functions in place of those. No source is needed, and the original is left alone.
"""

import builtins
import math
from collections.abc import Callable, Iterator
from functools import partial, wraps
from inspect import isbuiltin
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._graph.real import FUNCTIONS, Real, constant, has_reals, lift, unsupported
from . import python_names  # noqa: F401  (fills FUNCTIONS)

_PACKAGE = __name__.partition(".")[0]


def _also_for_reals(original: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*args: Any, **keywords: Any) -> Any:
        args = tuple(list(arg) if isinstance(arg, Iterator) else arg for arg in args)
        flat = [constant(item) for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]
        if not has_reals(*flat) or keywords.keys() & {"key", "default"}:  # with those, max needs only comparisons
            return original(*args, **keywords)
        if name not in FUNCTIONS:
            raise unsupported(f"the function {name}")
        return FUNCTIONS[name](*args, **keywords)

    return call


class _FloatType(type):
    """Stands in for `float` or one of NumPy's floats: as a cast it leaves a `Real` alone, and it is still a dtype."""

    dtype: np.dtype
    original: type

    def __call__(cls, value: Any = 0) -> Any:
        return lift(value)[0] if isinstance(value, Real) else cls.original(constant(value))

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Real | cls.original)


# What would not hand a `Real` over by itself, with its name in FUNCTIONS. `prod` and `sumprod` only add and multiply.
_NAMES: dict[Any, str] = {found: name for name, found in vars(math).items() if isbuiltin(found) and "prod" not in name}
_NAMES |= {math.remainder: "math.remainder"}  # NumPy's is Python's %, and this is not
_NAMES |= {min: "min", max: "max", np.min: "amin", np.amin: "amin", np.max: "amax", np.amax: "amax"}

_STAND_INS: dict[int, Any] = {id(original): _also_for_reals(original, name) for original, name in _NAMES.items()} | {
    id(kind): _FloatType(kind.__name__, (), {"original": kind, "dtype": np.dtype(kind)})
    for kind in (float, np.float32, np.float64)
}


class _Namespace:
    """A module, or a class that holds functions, whose attributes are rebound as they are asked for."""

    def __init__(self, holder: Any) -> None:
        self.__holder = holder

    def __getattr__(self, name: str) -> Any:
        return rebound(getattr(self.__holder, name))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.__holder(*args, **keywords)


_BUILTINS = {name: _STAND_INS.get(id(value), value) for name, value in vars(builtins).items()}
_BUILTINS["__import__"] = lambda *args, **keywords: _Namespace(builtins.__import__(*args, **keywords))


def _rebound_cell(cell: CellType) -> CellType:
    try:
        return CellType(rebound(cell.cell_contents))
    except ValueError:  # not assigned yet
        return cell


def _has_static_methods(kind: type) -> bool:
    return any(type(found) in (staticmethod, classmethod) for name, found in vars(kind).items() if name[:2] != "__")


def rebound(value: Any) -> Any:
    """`value` as a user's formula should see it."""
    kind = type(value)
    if issubclass(kind, ModuleType) or (kind is type and _has_static_methods(value)):
        return _Namespace(value)
    if kind is partial:
        return partial(rebound(value.func), *value.args, **value.keywords)
    if kind is MethodType:
        return MethodType(rebound(value.__func__), value.__self__)
    if kind is dict and any(type(item) is FunctionType or id(item) in _STAND_INS for item in value.values()):
        return {key: rebound(item) if callable(item) else item for key, item in value.items()}
    if hasattr(kind, "get_call_template"):  # a helper that is already jitted
        return rebound(value.py_func)
    if kind is not FunctionType or (value.__module__ or "").partition(".")[0] in (_PACKAGE, "numpy"):
        return _STAND_INS.get(id(value), value)

    @wraps(value)
    def call(*args: Any, **keywords: Any) -> Any:
        scope = {name: rebound(found) for name, found in list(value.__globals__.items())} | {"__builtins__": _BUILTINS}
        defaults = tuple(map(rebound, value.__defaults__ or ()))
        copy = FunctionType(value.__code__, scope, None, defaults, tuple(map(_rebound_cell, value.__closure__ or ())))
        copy.__kwdefaults__ = {name: rebound(found) for name, found in (value.__kwdefaults__ or {}).items()}
        return copy(*args, **keywords)

    return call
