"""`activation`, which makes an op of a user's function, and how such an op is pickled."""

import inspect
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, overload
from uuid import uuid4

from ..._definitions.definition import Scalar
from ..._dispatch.signature import Signature
from ..._dispatch.steps import then
from ..._messages import shown
from ..._runtime.numba_internals import pickle_by_value
from ..calls import MOST_ARGUMENTS, MOST_RESULTS
from ..operation import Operation, Reduced
from ..signatures import FORWARD
from .along_rows import Reducing
from .definition import UsersDefinition
from .written import Written, read

_KEYWORDS = ("dy", "out", "precision")
_KEYWORDS_WITH_ONE_INPUT = (*_KEYWORDS, "x", "y", "gate", "up", "bias")

_by_token: dict[str, Operation] = {}


def _signature_for(written: Written, results: int, *, reduces: bool = False) -> Signature:
    name = written.source.name
    if len(written.inputs) == 1 and results == 1 and not reduces:
        _check_names(written.defaults, _KEYWORDS_WITH_ONE_INPUT)
        return FORWARD
    _check_names([*written.inputs, *written.defaults], _KEYWORDS)
    if (count := len(written.inputs) + len(written.defaults)) > MOST_ARGUMENTS:
        raise TypeError(f"{name} takes {count} arguments; the most is {MOST_ARGUMENTS}")
    if len(written.source.functions) > 1:
        raise TypeError(
            f"slope is for an elementwise op of one input and one result; {name}'s gradients are all derived"
        )
    if results > MOST_RESULTS:
        raise TypeError(f"{name} returns {results} results; the most is {MOST_RESULTS}")
    signature = then(FORWARD, "several", [results, *written.inputs])
    return then(signature, "along_rows") if reduces else signature


def _make(op: Operation, written: Written, results: int, *, reduces: bool) -> None:
    """Give a blank object all that makes it the op."""
    signature = _signature_for(written, results, reduces=reduces)
    definition = UsersDefinition(written, signature)
    definition.op = op
    doc = inspect.getdoc(written.source.functions[0])
    made_by = partial(_reduced, op, written)
    op.__class__ = Reducing if reduces else Operation
    if isinstance(op, Reducing):
        Reducing.__init__(op, doc, definition, made_by)
    else:
        Operation.__init__(op, definition.name, doc, definition, signature, made_by=made_by)
    _name_like_its_function(op, written)


def _name_like_its_function(op: Operation, written: Written) -> None:
    function = written.source.functions[0]
    op.name = op.__name__ = written.source.name
    op.__module__ = function.__module__
    op.__qualname__ = getattr(function, "__qualname__", op.name)


class _Postponed(Operation):
    """An op of several inputs whose results cannot be counted yet, because a helper is defined further down.

    It turns into an ordinary op when it is first used.
    """

    def __init__(self, written: Written) -> None:
        _signature_for(written, 1)  # for what can be checked already
        self._written = written
        _name_like_its_function(self, written)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._settle()
        return getattr(self, name)

    def __call__(self, *args: Any, **named: Any) -> Any:
        self._settle()
        return self(*args, **named)

    def _settle(self) -> None:
        recording = self._written.tried_out()
        _make(self, self._written, len(recording.results), reduces=recording.row_use is not None)


def _new_op(token: str, value: Scalar, slope: Scalar | None) -> Operation:
    written = read(token, value, slope)
    op = object.__new__(Operation)
    try:
        recording = written.tried_out()
    except NameError:
        if len(written.inputs) > 1:
            return _by_token.setdefault(token, _Postponed(written))
        _make(op, written, 1, reduces=False)
    else:
        _make(op, written, len(recording.results), reduces=recording.row_use is not None)
    return _by_token.setdefault(token, op)


def _reduced(op: Operation, written: Written) -> Reduced:
    """By name where another process can import it, and otherwise, as from a notebook, with its code."""
    if op.__module__ != "__main__" and getattr(sys.modules.get(op.__module__), op.__qualname__, None) is op:
        return op.__qualname__
    value, *slope = written.source.as_first_used()
    return _unpickle, (written.token, pickle_by_value((value, slope[0] if slope else None)))


def _unpickle(token: str, functions: bytes) -> Operation:
    return _by_token.get(token) or _new_op(token, *pickle.loads(functions))


def _check_names(names: Iterable[str], keywords: Sequence[str]) -> None:
    if taken := [name for name in names if name in keywords]:
        raise TypeError(f"an argument cannot be named {taken[0]!r}, which calls use; rename it or wrap the function")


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
