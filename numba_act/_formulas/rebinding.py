"""Lets a user's plain function run on symbols.

`math.exp` is C code that wants a float, so the function is run as a copy whose globals, closure and defaults hold
stand-ins for such functions. No source is needed, and the original is left alone.
"""

import builtins
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from inspect import isbuiltin
from types import FunctionType, MethodType, ModuleType
from typing import Any, NoReturn, get_args

import numpy as np

from . import casts, numpy_spellings, row_spellings  # noqa: F401  (they fill NUMPY)
from .dtypes import SCALAR_TYPES
from .recorder import recorder, unsupported
from .snapshot import copied, library_of
from .symbol import Symbol, detach, has_symbols, numpy_call, untrained

_LEFT_AS_THEY_ARE = (__name__.partition(".")[0], "numpy", "torch")  # their functions hand a symbol over by themselves
_IN_SCIPY = ("logsumexp", "softmax", "log_softmax")  # which, unlike its other functions, are no ufuncs
_RANDOM_LIBRARIES = ("random", "_random", "secrets", "numpy.random")
_RANDOM_IN_PYTORCH = ("rand", "randn", "randint", "randperm", "bernoulli", "normal", "multinomial", "poisson")


def _also_for_symbols(original: Callable[..., Any], spelling: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **keywords: Any) -> Any:
        args = tuple(list(arg) if type(arg) is not Symbol and isinstance(arg, Iterator) else arg for arg in args)
        flat = [untrained(item) for arg in args for item in (arg if type(arg) in (list, tuple) else [arg])]
        if not has_symbols(*flat) or keywords.keys() & {"key", "default"}:  # with those, max needs only comparisons
            return original(*args, **{name: getattr(each, "original", each) for name, each in keywords.items()})
        return spelling(*args, **keywords)

    return call


def _classes_of(x: Symbol) -> tuple[type, ...]:
    """What the formula's own library would have passed. Without PyTorch, it may be written for arrays or numbers."""
    if x._expression.dtype is None:
        return (float, int)
    return (sys.modules["torch"].Tensor,) if recorder().speaks_pytorch else (float, np.ndarray)


def _originals(kinds: Any) -> tuple[type, ...]:
    """The classes in a tuple or a union, without their stand-ins."""
    if parts := kinds if type(kinds) is tuple else get_args(kinds):
        return tuple(kind for part in parts for kind in _originals(part))
    return (kinds._holder if type(kinds) is _Namespace else getattr(kinds, "original", kinds),)


def _isinstance(value: Any, kinds: Any) -> bool:
    if type(value) is not Symbol:
        return isinstance(value, _originals(kinds))
    answers = {issubclass(kind, _originals(kinds)) for kind in _classes_of(value)}
    if value._expression.dtype is None and len(answers) > 1:
        raise unsupported("telling an int from a float", "A parameter reaches the kernel as a float; test its value")
    return any(answers)


def _type(*args: Any) -> type:
    if type(args[0]) is Symbol:
        raise unsupported("type()", "Use isinstance")
    return type(*args)


_type.original = type  # type: ignore[attr-defined]


def _new_tensor(x: Any, dtype: Any = None, device: Any = None) -> Symbol:
    return casts.copy(detach(casts.as_array(x, dtype)))


# What would not hand a symbol over by itself, with its name in NUMPY. `prod` and `sumprod` only add and multiply.
_NAMES: dict[Any, str] = {found: name for name, found in vars(math).items() if isbuiltin(found) and "prod" not in name}
_NAMES |= {math.remainder: "math.remainder"}  # NumPy's is Python's %, and this is not
_NAMES |= {min: "min", max: "max", np.min: "amin", np.amin: "amin", np.max: "amax", np.amax: "amax"}

_SPELLINGS: dict[Any, Callable[..., Any]] = {original: partial(numpy_call, name) for original, name in _NAMES.items()}
_SPELLINGS[np.asarray] = _SPELLINGS[np.asanyarray] = casts.as_array
_SPELLINGS[np.array] = lambda x, dtype=None: casts.copy(casts.as_array(x, dtype))
_SPELLINGS[np.isscalar] = lambda x: type(x) is Symbol and x._expression.dtype is None
_IN_PYTORCH: dict[str, Callable[..., Any]] = {
    "as_tensor": casts.as_array,
    "tensor": _new_tensor,
    "is_tensor": lambda x: _isinstance(x, sys.modules["torch"].Tensor),
}

_STAND_INS: dict[int, Any] = {id(found): _also_for_symbols(found, spelling) for found, spelling in _SPELLINGS.items()}
_STAND_INS |= {id(kind): stand_in for kind, stand_in in SCALAR_TYPES.items()}
_STAND_INS |= {id(isinstance): _isinstance, id(type): _type}


class _Namespace:
    """A module, or a class that holds functions, whose attributes are rebound as they are asked for."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder

    def __getattr__(self, name: str) -> Any:
        return rebound(getattr(self._holder, name))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._holder(*args, **keywords)


class _Random:
    """Stands in for a source of random numbers. One draw would be compiled in, and serve every element."""

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise unsupported("drawing random numbers", "Draw them outside the op, and pass them in as an argument")

    def __getattr__(self, name: str) -> "_Random":
        return self


_BUILTINS = {name: _STAND_INS.get(id(value), value) for name, value in vars(builtins).items()}
_BUILTINS["__import__"] = lambda *args, **keywords: _Namespace(builtins.__import__(*args, **keywords))


def _has_static_methods(kind: type) -> bool:
    return any(type(found) in (staticmethod, classmethod) for name, found in vars(kind).items() if name[:2] != "__")


def _is_within(module: str, libraries: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{library}.") for library in libraries)


def _rebound_function(function: FunctionType) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return copied(function, rebound, {}, builtins=_BUILTINS)(*args, **keywords)

    return call


def rebound(value: Any) -> Any:
    """`value` as a user's formula should see it."""
    kind = type(value)
    if kind is Symbol or id(value) in _STAND_INS:
        return _STAND_INS.get(id(value), value)
    if issubclass(kind, ModuleType):
        return _Namespace(value)
    library = str(library_of(value))
    name_in_pytorch = getattr(value, "__name__", "") if library == "torch" else ""
    if _is_within(library, _RANDOM_LIBRARIES) or name_in_pytorch in _RANDOM_IN_PYTORCH:
        return _Random()
    if name_in_pytorch in _IN_PYTORCH:
        return _also_for_symbols(value, _IN_PYTORCH[name_in_pytorch])
    if _is_within(library, ("scipy.special",)) and getattr(value, "__name__", "") in _IN_SCIPY:
        return _also_for_symbols(value, partial(numpy_call, value.__name__))
    if kind is type and _has_static_methods(value):
        return _Namespace(value)
    if kind is partial:
        return partial(rebound(value.func), *value.args, **value.keywords)
    if kind is MethodType:
        return MethodType(rebound(value.__func__), value.__self__)
    if kind is dict and any(type(item) is FunctionType or id(item) in _STAND_INS for item in value.values()):
        return {key: rebound(item) if callable(item) else item for key, item in value.items()}
    if hasattr(kind, "get_call_template"):  # a helper that is already jitted
        return rebound(value.py_func)
    return _rebound_function(value) if kind is FunctionType and not _is_within(library, _LEFT_AS_THEY_ARE) else value
