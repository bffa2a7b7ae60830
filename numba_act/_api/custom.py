"""Users' own activations."""

import inspect
import itertools
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, overload
from uuid import uuid4

from .._graph.accuracy import DOUBLE, SINGLE, accuracy_for, wanting
from .._graph.derivatives import outline
from .._graph.real import Number, argument, lift
from .._messages import shown
from .._runtime.numba_internals import pickle_by_value
from .activation import Activation
from .definition import Definition, Scalar, scalar
from .parameters import real_scalar
from .registry import register

_RESERVED = ("x", "y", "dy", "gate", "up", "bias", "out", "precision")
_WAY_OUT = "Use arithmetic, comparisons, if, loops of fixed length, functions of math or NumPy, and other ops."

_ids = itertools.count(-1, -1)
_by_token: dict[str, "CustomActivation"] = {}


class CustomActivation(Activation):
    def __init__(self, value: Scalar, slope: Scalar | None, token: str) -> None:
        defaults = _checked_defaults(value)
        name = getattr(value, "__name__", "activation")
        traced_value, traced_slope = (
            _traceable(value, list(defaults), name),
            slope and _traceable(slope, list(defaults), name),
        )
        super().__init__(Definition(next(_ids), name, traced_value, traced_slope), defaults, value.__doc__)
        self.__module__, self.__qualname__ = value.__module__, getattr(value, "__qualname__", name)
        self._functions, self._token = (value, slope), token
        register(self)
        with suppress(NameError):  # a helper may be defined further down
            self._try_out()
        _by_token[token] = self

    def _try_out(self) -> None:
        x, *parameters = (argument(name, SINGLE) for name in ("x", *self._defaults))
        with wanting(accuracy_for("float32", "default", cuda=False)):
            scalar(self.id, "value", x, parameters)
            try:
                scalar(self.id, "slope", x, parameters)
            except TypeError as error:
                if self._definition.slope:
                    raise
                raise TypeError(
                    f"{self.name}'s slope cannot be derived{_place(error, self._functions[0])}: {error}"
                ) from None

    @cached_property
    def _identity(self) -> str:
        """Two functions may well share a name, so this also has a digest of what the user wrote."""
        x, *parameters = (argument(str(k), DOUBLE) for k in range(1 + len(self._defaults)))
        with wanting(accuracy_for("float64", "default", cuda=False)):
            parts = ["value", "slope"] if self._definition.slope else ["value"]
            return f"{self.name}#{outline([scalar(self.id, part, x, parameters) for part in parts])}"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where another process can import it, and otherwise, as from a notebook, with its code."""
        if self.__module__ != "__main__" and getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return self.__qualname__
        return _unpickle, (self._token, pickle_by_value(self._functions))


def _unpickle(token: str, functions: bytes) -> CustomActivation:
    if token in _by_token:
        return _by_token[token]
    value, slope = pickle.loads(functions)
    return CustomActivation(value, slope, token)


def _checked_defaults(function: Scalar) -> dict[str, float]:
    if not callable(function):
        raise TypeError(f"activation got {shown(function)}; it needs a function of x")
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise TypeError("an activation takes x and then named parameters, as in `def f(x, alpha=1.0)`")
    for parameter in parameters[1:]:
        if parameter.name in _RESERVED:
            raise TypeError(
                f"a parameter cannot be named {parameter.name!r}, which calls use; rename it or wrap the function"
            )
        if parameter.default is parameter.empty:
            raise TypeError(f"the parameter {parameter.name} has no default; give it one, as in {parameter.name}=1.0")
    return {parameter.name: real_scalar(parameter.name, parameter.default) for parameter in parameters[1:]}


def _traceable(function: Scalar, names: list[str], op_name: str) -> Scalar:
    """The user's function on `Real`, with any failure traced to its line."""
    from .._math.rebinding import rebound  # not at import, which it would slow by a tenth

    taken = list(inspect.signature(function).parameters.values())[1:]
    if unknown := [parameter.name for parameter in taken if parameter.name not in names]:
        raise TypeError(f"slope takes {unknown[0]}, but {op_name}'s parameters are {names}; use the same names")

    def trace(x: Any, *parameters: Any) -> Number:
        given = dict(zip(names, parameters, strict=True))
        args = [given[p.name] for p in taken if p.kind is p.POSITIONAL_ONLY]
        named = {p.name: given[p.name] for p in taken if p.kind is not p.POSITIONAL_ONLY}
        try:
            return lift(rebound(function)(x, *args, **named), x)[0]
        except NameError:
            raise
        except Exception as error:
            raise TypeError(f"{op_name} cannot be compiled{_place(error, function)}: {error}. {_WAY_OUT}") from None

    return trace


def _place(error: Exception, function: Scalar) -> str:
    """The deepest line of the user's own that the error passed through."""
    package, code = Path(__file__).parents[1], getattr(function, "__code__", None)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if package not in Path(f.filename).parents]
    frames = [f for f in frames if f.filename == frames[0].filename or "site-packages" not in f.filename]
    if not frames:
        return f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
    source = f", `{frames[-1].line}`" if frames[-1].line else ""
    return f" ({frames[-1].filename}, line {frames[-1].lineno}{source})"


@overload
def activation(function: Scalar, /, *, slope: Scalar | None = None) -> Activation: ...
@overload
def activation(*, slope: Scalar | None = None) -> Callable[[Scalar], Activation]: ...
def activation(function: Scalar | None = None, /, *, slope: Scalar | None = None) -> Any:
    """Turn a plain function of x and real parameters into an op, with all that a built-in one has.

    Its slope is derived, unless `slope`, a function of the same arguments, supplies it.
    """
    if function is None:
        return partial(activation, slope=slope)
    if slope is not None and not callable(slope):
        raise TypeError(f"slope is {shown(slope)}; it must be a function of the same arguments as the activation")
    return CustomActivation(function, slope, uuid4().hex)
