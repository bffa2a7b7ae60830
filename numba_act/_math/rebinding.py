"""Lets a user's plain function run on `Real`.

`math.exp` is C code that wants a float, so the function is run as a copy whose globals, closure and defaults hold
our functions in place of those. No source is needed, and the original is left alone.
"""

import builtins
import math
from collections.abc import Callable
from functools import wraps
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .._scalar.real import FUNCTIONS, Real
from . import python_names  # noqa: F401  (fills FUNCTIONS)

_PACKAGE = __name__.partition(".")[0]


def _also_for_reals(original: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*args: Any, **keywords: Any) -> Any:
        flat = [item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]
        return (FUNCTIONS[name] if any(isinstance(item, Real) for item in flat) else original)(*args, **keywords)

    return call


_STAND_INS = {
    id(original): _also_for_reals(original, name)
    for name, original in [
        *((name, getattr(math, name)) for name in FUNCTIONS if hasattr(math, name)),
        *(("min", min), ("max", max), ("float", float), ("float", np.float32), ("float", np.float64)),
    ]
}


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return rebound(getattr(self.__module, name))


_BUILTINS = {name: _STAND_INS.get(id(value), value) for name, value in vars(builtins).items()}
_BUILTINS["__import__"] = lambda *args, **keywords: _Module(builtins.__import__(*args, **keywords))


def _rebound_cell(cell: CellType) -> CellType:
    try:
        return CellType(rebound(cell.cell_contents))
    except ValueError:  # not assigned yet
        return cell


def rebound(value: Any) -> Any:
    """`value` as a user's formula should see it."""
    if isinstance(value, ModuleType):
        return _Module(value)
    if hasattr(type(value), "get_call_template"):  # a helper that is already jitted
        value = value.py_func
    if not isinstance(value, FunctionType) or (value.__module__ or "").partition(".")[0] in (_PACKAGE, "numpy"):
        return _STAND_INS.get(id(value), value)

    @wraps(value)
    def call(*args: Any, **keywords: Any) -> Any:
        scope = {name: rebound(found) for name, found in list(value.__globals__.items())} | {"__builtins__": _BUILTINS}
        defaults = tuple(map(rebound, value.__defaults__ or ()))
        copy = FunctionType(value.__code__, scope, None, defaults, tuple(map(_rebound_cell, value.__closure__ or ())))
        copy.__kwdefaults__ = value.__kwdefaults__
        return copy(*args, **keywords)

    return call
