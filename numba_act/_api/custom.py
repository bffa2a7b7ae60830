"""Users' own activations."""

from __future__ import annotations

import operator
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from types import SimpleNamespace
from typing import Any, NoReturn, overload
from uuid import uuid4

from .._dispatch.call import compilers
from .._dispatch.signature import Signature
from .._dispatch.steps import then
from .._graph.accuracy import SINGLE, accuracy_for, wanting
from .._graph.formula import FLOATS
from .._graph.real import argument
from .._messages import shown
from .._runtime.numba_internals import COMPILER_LOCK, pickle_by_value
from .activation import FORWARD, Activation
from .defined import MOST_ARGUMENTS, MOST_RESULTS, Defined
from .definition import Definition, Scalar
from .options import Choice, as_text, from_text, split
from .parameters import matched
from .recorded import Recorded, digest_of, user_ids
from .registry import OPS, register
from .several import DefinedSeveral
from .written import Written, read

_KEYWORDS = ("dy", "out", "precision")
_KEYWORDS_WITH_ONE_INPUT = (*_KEYWORDS, "x", "y", "gate", "up", "bias")
_MOST_CHECKED = 256

_by_token: dict[str, Custom] = {}


def _unrecorded(*_: Any) -> NoReturn:
    raise AssertionError("kernels are made from what `_compiled_for` gives")


class Custom(Defined):
    """A user's formula with one choice of its options. The op that the user holds has the default ones."""

    def __init__(self, written: Written, choice: Choice = (), default: Custom | None = None) -> None:
        self._written, self._choice, self._default = written, choice, default or self
        self._variant_names: dict[str, str] = {}  # by the repr of a choice, which tells True from 1
        self._variants = SimpleNamespace(default=self)  # torch.compile would miss what a dict gains while it reads
        self._recorded: dict[Any, Recorded] = {}
        function = written.source.functions[0]
        self._define(Definition(next(user_ids), written.source.name, _unrecorded), function.__doc__)
        self.__module__, self.__qualname__ = function.__module__, getattr(function, "__qualname__", self.name)
        register(self)
        with suppress(NameError):  # a helper may be defined further down
            self._try_out()

    @property
    def _token(self) -> str:
        """It tells this op from any other, in every process."""
        return f"{self._written.token} {self._choice}"

    def _define(self, definition: Definition, doc: str | None) -> None:
        raise NotImplementedError

    def _parameters_shown(self, defaults: Mapping[str, float]) -> Mapping[str, Any]:
        return self._written.defaults

    def _match(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, list[Any]]:
        values = matched(self.name, self._written.defaults, args, named)
        if not self._written.options:
            return self, values
        choice, parameters = split(self._written.defaults, self._written.options, values)
        return self._with(choice), parameters

    def _with(self, choice: Choice) -> Custom:
        default = self._default
        return getattr(default._variants, variant_name(operator.index(default.id), choice)) if choice else default

    def _compiled_for(self, dtypes: Sequence[str | None]) -> Recorded:
        from .._formulas.source import digest

        recordings = self._written.source.recordings(self._written.arguments(self._choice, dtypes))
        self._check_results([len(recording.results) for recording in recordings])
        if recordings[0].may_raise and not self._definition.check:
            self._definition = replace(self._definition, check=self._check_parameters)
        if (key := digest(recordings)) not in self._recorded:
            self._recorded[key] = Recorded(self.name, len(self._written.inputs), self._defaults, recordings)
        return self._recorded[key]

    def _usual(self, dtype: str) -> Recorded:
        return self._compiled_for(self._written.usual_dtypes(self._choice, dtype))

    def _check_results(self, counts: Sequence[int]) -> None:
        """Of the value, and of a stated slope."""
        raise NotImplementedError

    def _check_parameters(self, *values: float) -> None:
        """NaN stands for an array, whose values are not looked at. Nor are any under torch.compile."""
        if not (compilers and compilers[0].is_reading()):
            _check(
                self, tuple((name, value) for name, value in zip(self._defaults, values, strict=True) if value == value)
            )

    def _forward_signature(self) -> Signature:
        return FORWARD

    def _try_out(self) -> None:
        from .._formulas.recording import place
        from .._formulas.source import as_a_trial

        with as_a_trial():
            recorded, backward = self._usual("float32"), then(self._forward_signature(), "backward")
        arrays = [argument(f"operand {k}", SINGLE) for k in range(len(backward.inputs))]
        parameters = [argument(f"parameter {k}", SINGLE) for k in range(len(self._defaults))]
        try:
            with wanting(accuracy_for("float32", "default", cuda=False)):
                backward.trace(recorded.id, parameters, *arrays)
        except TypeError as error:
            at = place(error, self._written.source.functions[0])
            raise TypeError(f"{self.name}'s slope cannot be derived{at}: {error}") from None
        if self._definition.check and not self._choice:
            self._check_parameters(*self._default_values)

    @cached_property
    def _identity(self) -> str:
        """Two functions may well share a name, so this also has its argument counts and a digest of what it does."""
        if self._choice:
            return f"{self._default._identity}#{as_text(self._choice)}#{self._digest()}"
        return f"{self.name}#{len(self._written.inputs)}.{len(self._defaults)}#{self._digest()}"

    def _digest(self) -> str:
        """It covers every dtype that the formula takes, and parameters that are arrays."""
        identities = [self._usual("float32")._identity]
        for dtype in FLOATS:
            with suppress(TypeError):
                identities.append(self._usual(dtype)._identity)
        with suppress(TypeError):
            identities.append(self._compiled_for(["float32"] * (len(self._inputs) + len(self._defaults)))._identity)
        return digest_of(identities)

    def __deepcopy__(self, memo: Any) -> Custom:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where another process can import it, and otherwise, as from a notebook, with its code."""
        if self._choice:
            return _with_options, (self._default, as_text(self._choice))
        if self.__module__ != "__main__" and getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return self.__qualname__
        return _unpickle, (self._written.token, pickle_by_value((*self._written.source.as_first_used(), None)[:2]))


class CustomActivation(Custom, Activation):
    def _define(self, definition: Definition, doc: str | None) -> None:
        Activation.__init__(self, definition, self._written.parameters(self._choice), doc)

    def _check_results(self, counts: Sequence[int]) -> None:
        if max(counts) > 1:
            raise TypeError(
                f"{self.name} returns {max(counts)} results where one is needed: a slope is one number, "
                "no option may change the count, and an op of several results must come after the helpers that it calls"
            )


class CustomSeveral(Custom, DefinedSeveral):
    def _define(self, definition: Definition, doc: str | None) -> None:
        DefinedSeveral.__init__(self, definition, self._written.inputs, self._written.parameters(self._choice), doc)

    @cached_property
    def _signature(self) -> Signature:  # type: ignore[override]
        if (results := self._written.count_results()) > MOST_RESULTS:
            raise TypeError(f"{self.name} returns {results} results; the most is {MOST_RESULTS}")
        return then(FORWARD, "several", [results, *self._inputs])

    def _forward_signature(self) -> Signature:
        return self._signature

    def _check_results(self, counts: Sequence[int]) -> None:
        if counts[0] != (usual := len(self._default._forward_signature().results)):
            raise TypeError(f"{self.name} returns {counts[0]} results here, and {usual} by default; make that two ops")


@lru_cache(maxsize=_MOST_CHECKED)
def _check(op: Custom, numbers: tuple[tuple[str, float], ...]) -> None:
    from .._formulas.recording import check

    written = op._written
    check(
        written.source.functions[0],
        written.arguments(op._choice, written.usual_dtypes(op._choice, "float32")),
        dict(numbers),
    )


def _with_options(op: Custom, text: str) -> Custom:
    return op._with(from_text(text))


def variant_name(op_id: int, choice: Choice) -> str:
    """Of the op with these options, which is made if need be. torch.compile runs this instead of reading it."""
    default = OPS[op_id]
    names = default._variant_names
    if name := names.get(repr(choice)):
        return name
    changed = tuple(
        (option, value) for option, value in choice if repr(value) != repr(default._written.options[option])
    )
    with COMPILER_LOCK:
        if changed and repr(changed) not in names:
            made = type(default)(default._written, changed, default)
            setattr(default._variants, f"op{-made.id}", made)
            names[repr(changed)] = f"op{-made.id}"
        return names.setdefault(repr(choice), names.get(repr(changed), "default"))


def _new_op(token: str, value: Scalar, slope: Scalar | None) -> Custom:
    written, has_one_result = read(token, value, slope), True
    name, inputs, defaults = written.source.name, written.inputs, written.defaults
    with suppress(NameError):
        has_one_result = written.count_results() == 1
    if len(inputs) == 1 and has_one_result:
        _check_names(defaults, _KEYWORDS_WITH_ONE_INPUT)
        return _by_token.setdefault(token, CustomActivation(written))
    _check_names([*inputs, *defaults], _KEYWORDS)
    if (count := len(inputs) + len(defaults)) > MOST_ARGUMENTS:
        raise TypeError(f"{name} takes {count} arguments; the most is {MOST_ARGUMENTS}")
    if slope:
        raise TypeError(f"slope is for an op of one input and one result; {name}'s gradients are all derived")
    return _by_token.setdefault(token, CustomSeveral(written))


def _unpickle(token: str, functions: bytes) -> Custom:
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
