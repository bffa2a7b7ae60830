"""Users' own activations."""

import inspect
import itertools
import pickle
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, overload
from uuid import uuid4

from .._dispatch.signature import Signature
from .._dispatch.steps import then
from .._graph.accuracy import DOUBLE, SINGLE, Width, accuracy_for, wanting
from .._graph.derivatives import outline
from .._graph.real import Real, argument, lift
from .._messages import shown
from .._runtime.numba_internals import pickle_by_value
from .activation import FORWARD, Activation
from .defined import MOST_ARGUMENTS, MOST_RESULTS, Defined
from .definition import Definition, Scalar, scalar
from .parameters import is_array, real_scalar
from .registry import register
from .several import DefinedSeveral, results_of

_KEYWORDS = ("dy", "out", "precision")
_KEYWORDS_WITH_ONE_INPUT = (*_KEYWORDS, "x", "y", "gate", "up", "bias")
_WAY_OUT = "Use arithmetic, comparisons, if, loops of fixed length, functions of math, NumPy or PyTorch, and other ops."

_ids = itertools.count(-1, -1)
_by_token: dict[str, "Custom"] = {}


class Custom(Defined):
    """What all users' ops share. The `token` tells one from any other, in every process."""

    _inputs: Sequence[str] = ("x",)

    def _enrol(self, value: Scalar, slope: Scalar | None, token: str) -> None:
        self.__module__, self.__qualname__ = value.__module__, getattr(value, "__qualname__", self.name)
        self._functions, self._token = (value, slope), token
        register(self)
        with suppress(NameError):  # a helper may be defined further down
            self._try_out()
        _by_token[token] = self

    def _graphs(self, inputs: Sequence[Real], parameters: Sequence[Real], *, derived: bool) -> Sequence[Real]:
        """Of what the user wrote, and if asked, of what is derived from that."""
        raise NotImplementedError

    def _traced_in(self, width: Width, *, derived: bool) -> Sequence[Real]:
        numbers = [argument(str(k), width) for k in range(len(self._inputs) + len(self._defaults))]
        with wanting(accuracy_for(width.dtype, "default", cuda=False)):
            return self._graphs(numbers[: len(self._inputs)], numbers[len(self._inputs) :], derived=derived)

    def _try_out(self) -> None:
        self._traced_in(SINGLE, derived=False)
        try:
            self._traced_in(SINGLE, derived=True)
        except TypeError as error:
            place = _place(error, self._functions[0])
            raise TypeError(f"{self.name}'s slope cannot be derived{place}: {error}") from None

    @cached_property
    def _identity(self) -> str:
        """Two functions may well share a name, so this also has its argument counts and a digest of what it does."""
        counts = f"{len(self._inputs)}.{len(self._defaults)}"
        return f"{self.name}#{counts}.{outline(self._traced_in(DOUBLE, derived=False))}"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where another process can import it, and otherwise, as from a notebook, with its code."""
        if self.__module__ != "__main__" and getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return self.__qualname__
        return _unpickle, (self._token, pickle_by_value(self._functions))


class CustomActivation(Custom, Activation):
    def _graphs(self, inputs: Sequence[Real], parameters: Sequence[Real], *, derived: bool) -> Sequence[Real]:
        parts = ["value", "slope"] if derived or self._definition.slope else ["value"]
        return [scalar(self.id, part, inputs[0], parameters) for part in parts]


class CustomSeveral(Custom, DefinedSeveral):
    @cached_property
    def _signature(self) -> Signature:  # type: ignore[override]
        results = _count_results(self._definition.value, len(self._shown))
        if results > MOST_RESULTS:
            raise TypeError(f"{self.name} returns {results} results; the most is {MOST_RESULTS}")
        return then(FORWARD, "several", [results, *self._inputs])

    def _graphs(self, inputs: Sequence[Real], parameters: Sequence[Real], *, derived: bool) -> Sequence[Real]:
        if not derived:
            return self._signature.trace(self.id, parameters, *inputs)
        dys = [argument("dy", inputs[0].width)] * len(self._signature.results)
        return then(self._signature, "backward").trace(self.id, parameters, *dys, *inputs)


def _count_results(traced: Scalar, arguments: int) -> int:
    with wanting(accuracy_for("float32", "default", cuda=False)):
        return len(results_of(traced, *(argument(str(k), SINGLE) for k in range(arguments))))


def _new_op(token: str, value: Scalar, slope: Scalar | None) -> Custom:
    name, (inputs, defaults) = getattr(value, "__name__", "activation"), _arguments(value)
    names, has_one_result = [*inputs[1:], *defaults], True
    traced = _traceable(value, names, name)
    with suppress(NameError):
        has_one_result = _count_results(traced, 1 + len(names)) == 1
    op: Custom
    if len(inputs) == 1 and has_one_result:
        _check_names(defaults, _KEYWORDS_WITH_ONE_INPUT)
        stated = slope and _single(_traceable(slope, names, name), name)
        op = CustomActivation(Definition(next(_ids), name, _single(traced, name), stated), defaults, value.__doc__)
    else:
        _check_names([*inputs, *defaults], _KEYWORDS)
        if len(names) >= MOST_ARGUMENTS:
            raise TypeError(f"{name} takes {1 + len(names)} arguments; the most is {MOST_ARGUMENTS}")
        if slope:
            raise TypeError(f"slope is for an op of one input and one result; {name}'s gradients are all derived")
        op = CustomSeveral(Definition(next(_ids), name, traced), inputs, defaults, value.__doc__)
    op._enrol(value, slope, token)
    return op


def _unpickle(token: str, functions: bytes) -> Custom:
    return _by_token.get(token) or _new_op(token, *pickle.loads(functions))


def _arguments(function: Scalar) -> tuple[list[str], dict[str, float]]:
    """The inputs, which are the first argument and all that have no default, and then the parameters."""
    if not callable(function):
        raise TypeError(f"activation got {shown(function)}; it needs a function of x")
    taken = list(inspect.signature(function).parameters.values())
    if not taken or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in taken):
        raise TypeError("an activation takes its inputs and then named parameters, as in `def f(x, alpha=1.0)`")
    inputs = [p.name for p in taken if p is taken[0] or p.default is p.empty]
    for name, default in ((p.name, p.default) for p in taken if p.name not in inputs and is_array(p.default)):
        raise TypeError(f"the default of {name} is {shown(default)}; it must be a real scalar, so pass arrays in calls")
    return inputs, {p.name: real_scalar(p.name, p.default) for p in taken if p.name not in inputs}


def _check_names(names: Iterable[str], keywords: Sequence[str]) -> None:
    if taken := [name for name in names if name in keywords]:
        raise TypeError(f"an argument cannot be named {taken[0]!r}, which calls use; rename it or wrap the function")


def _traceable(function: Scalar, names: list[str], op_name: str) -> Callable[..., Any]:
    """The user's function on `Real`, with any failure traced to its line. `names` are of the numbers after x."""
    from .._math.rebinding import rebound  # not at import, which these would slow by a tenth
    from .torch_spellings import plain_modes

    taken = list(inspect.signature(function).parameters.values())[1:]
    if unknown := [parameter.name for parameter in taken if parameter.name not in names]:
        raise TypeError(f"slope takes {unknown[0]}, but {op_name}'s parameters are {names}; use the same names")

    def trace(x: Any, *numbers: Any) -> tuple[Real, ...]:
        given = dict(zip(names, numbers, strict=True))
        args = [given[p.name] for p in taken if p.kind is p.POSITIONAL_ONLY]
        named = {p.name: given[p.name] for p in taken if p.kind is not p.POSITIONAL_ONLY}
        try:
            with plain_modes():
                results = rebound(function)(x, *args, **named)
                return lift(x, *(results if isinstance(results, tuple | list) and results else [results]))[1:]
        except NameError:
            raise
        except Exception as error:
            raise TypeError(f"{op_name} cannot be compiled{_place(error, function)}: {error}. {_WAY_OUT}") from None

    return trace


def _single(trace: Callable[..., Any], op_name: str) -> Scalar:
    def single(*numbers: Real) -> Real:
        result, *others = trace(*numbers)
        if others:
            way_out = "a slope is one number, and an op of several results must come after the helpers that it calls"
            raise TypeError(f"{op_name} returns {1 + len(others)} results where one is needed: {way_out}")
        return result

    return single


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
def activation(function: Callable[..., Any], /, *, slope: Scalar | None = None) -> Any: ...
@overload
def activation(*, slope: Scalar | None = None) -> Callable[[Callable[..., Any]], Any]: ...
def activation(function: Callable[..., Any] | None = None, /, *, slope: Scalar | None = None) -> Any:
    """Turn a plain function of numbers into an op, with all that a built-in one has.

    Arguments with no default are its inputs, the others are its parameters, and a tuple is several results:

    >>> @na.activation
    ... def blend(a, b, sharpness=1.0):
    ...     return a + na.sigmoid(sharpness * (b - a)) * (b - a)
    >>> a, b = np.random.rand(2, 3, 8)
    >>> da, db = blend.backward(np.ones_like(a), a, b, sharpness=2)

    Every gradient is derived. With one input, `slope`, a function of the same arguments, may supply the slope instead.
    """
    if function is None:
        return partial(activation, slope=slope)
    if slope is not None and not callable(slope):
        raise TypeError(f"slope is {shown(slope)}; it must be a function of the same arguments as the activation")
    return _new_op(uuid4().hex, function, slope)
