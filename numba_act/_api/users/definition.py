"""The definition of a user's op. It has no maths of its own, and chooses among the recordings of the formula."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, NoReturn, cast

from ..._definitions.definition import AS_WRITTEN, DEFINITIONS, Definition
from ..._definitions.parameters import matched
from ..._dispatch.call import tracers
from ..._dispatch.signature import Signature
from ..._dispatch.steps import then
from ..._formulas.extents import RowUse
from ..._graph.accuracy import SINGLE, SMALLEST_EPSILON, accuracy_for, wanting
from ..._graph.formula import FLOATS
from ..._graph.real import argument
from ..._runtime.numba_internals import COMPILER_LOCK
from .options import Choice, as_text, from_text, split
from .recorded import Recorded, digest_of, user_ids
from .written import Written

_MOST_CHECKED = 256  # sets of numbers that are remembered to have passed their formula's own checks


def _unrecorded(*_: Any) -> NoReturn:
    raise AssertionError("kernels are made from what `for_dtypes` gives")


class UsersDefinition(Definition):
    """A user's formula with one choice of its options. That with the default ones is the `default` of the others."""

    op: Any  # of the default one: what the user holds, and what a pickle names

    def __init__(
        self, written: Written, signature: Signature, choice: Choice = (), default: UsersDefinition | None = None
    ) -> None:
        parameters = written.parameters(choice)
        super().__init__(next(user_ids), written.source.name, _unrecorded, None, written.inputs, parameters, AS_WRITTEN)
        self.shown = written.defaults
        if signature.loop.reduces:
            self.smallest_parameter = SMALLEST_EPSILON
        self.written = written
        self.signature = signature
        self.choice = choice
        self.default = default or self
        self.variants = SimpleNamespace(default=self)  # torch.compile would miss what a dict gains while it reads
        self.variant_names: dict[str, str] = {}  # by the repr of a choice, which tells True from 1
        self._recorded: dict[Any, Recorded] = {}
        with suppress(NameError):  # a helper may be defined further down
            self._try_out()

    # Options

    def match(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Definition, list[Any]]:
        values = matched(self.name, self.shown, args, named)
        if not self.written.options:
            return self, values
        choice, parameters = split(self.shown, self.written.options, values)
        return self.with_options(choice), parameters

    def with_options(self, choice: Choice) -> UsersDefinition:
        if not choice:
            return self.default
        return getattr(self.default.variants, variant_name(operator.index(self.default.id), choice))

    # Recordings

    def for_dtypes(self, dtypes: Sequence[str | None]) -> Recorded:
        recordings = self.written.source.recordings(self.written.arguments(self.choice, dtypes))
        self._check_count(max(len(recording.results) for recording in recordings))
        if any(slope.row_use for slope in recordings[1:]):
            raise TypeError(f"{self.name}'s slope has a reduction; a slope is for an elementwise op")
        self._check_row_use(recordings[0].row_use)
        if recordings[0].may_raise:
            self.check = self._run_own_checks
        key = tuple(recording.digest for recording in recordings)
        if key not in self._recorded:
            self._recorded[key] = Recorded(self.name, self.inputs, self.defaults, recordings)
        return self._recorded[key]

    def usual(self, dtype: str) -> Recorded:
        """For inputs of this dtype, and parameters that are numbers."""
        return self.for_dtypes(self.written.usual_dtypes(self.choice, dtype))

    def _check_count(self, results: int) -> None:
        if results != len(self.signature.results):
            raise TypeError(
                f"{self.name} returns {results} results here, and {len(self.signature.results)} at first. "
                "A slope is one number, no option may change the count, and an op of several results "
                "must come after the helpers that it calls"
            )

    def _check_row_use(self, use: RowUse | None) -> None:
        if use is not None and not self.signature.loop.reduces:
            raise TypeError(
                f"{self.name} has a reduction here, and had none at first. No option may add the first reduction, "
                "and an op with one must come after the helpers that it calls"
            )
        if use != vars(self).get("row_use", use):
            raise TypeError(f"{self.name} reduces otherwise for these dtypes than for float32; make an op for each")

    @cached_property
    def row_use(self) -> RowUse | None:
        return self.usual("float32").recordings[0].row_use

    def _run_own_checks(self, *values: float) -> None:
        """NaN stands for an array, whose values are not looked at. Nor are any under torch.compile."""
        if not (tracers.compiler and tracers.compiler.is_reading()):
            numbers = zip(self.parameters, values, strict=True)
            _run_own_checks(self, tuple((name, value) for name, value in numbers if value == value))

    def _try_out(self) -> None:
        """So that a fault shows where the op is defined, and not at its first call."""
        source = self.written.source
        with source.trial():
            recorded = self.usual("float32")
        backward = then(self.signature, "backward")
        arrays = [argument(f"operand {k}", SINGLE) for k in range(len(backward.inputs))]
        parameters = [argument(f"parameter {k}", SINGLE) for k in range(len(self.parameters))]
        try:
            with wanting(accuracy_for("float32", "default", cuda=False)):
                backward.trace(recorded.id, parameters, *arrays)
        except TypeError as error:
            raise TypeError(f"{self.name}'s slope cannot be derived{source.place(error)}: {error}") from None
        if self.check and not self.choice:
            self.check(*self.default_values)

    # Names

    @cached_property
    def identity(self) -> str:
        """Two functions may well share a name, so this also has its argument counts and a digest of what it does."""
        identities = [self.usual("float32").identity]
        for dtype in FLOATS:
            with suppress(TypeError):  # the formula may refuse a dtype
                identities.append(self.usual(dtype).identity)
        with suppress(TypeError):  # or arrays for its parameters
            identities.append(self.for_dtypes(["float32"] * (len(self.inputs) + len(self.parameters))).identity)
        if self.choice:
            return f"{self.default.identity}#{as_text(self.choice)}#{digest_of(identities)}"
        return f"{self.name}#{len(self.inputs)}.{len(self.parameters)}#{digest_of(identities)}"

    def variant_with(self, identity: str) -> UsersDefinition:
        """The one whose options this identity lists, if it is of this formula; and otherwise this one."""
        if not identity.startswith(f"{self.identity}#"):
            return self
        options, _, _ = identity.removeprefix(f"{self.identity}#").rpartition("#")
        return self.with_options(from_text(options))

    @property
    def token(self) -> str:
        return f"{self.written.token} {self.choice}"

    def __reduce__(self) -> tuple[Any, ...]:
        """By way of the op, since its ID is another in each process."""
        return _of_op, (self.default.op, self.choice)


def _of_op(op: Any, choice: Choice) -> UsersDefinition:
    return op._definition.with_options(choice)


@lru_cache(maxsize=_MOST_CHECKED)
def _run_own_checks(definition: UsersDefinition, numbers: tuple[tuple[str, float], ...]) -> None:
    written = definition.written
    arguments = written.arguments(definition.choice, written.usual_dtypes(definition.choice, "float32"))
    written.source.check(arguments, dict(numbers))


def variant_name(op_id: int, choice: Choice) -> str:
    """Of the definition with these options, which is made if need be. torch.compile runs this instead of reading it."""
    default = cast(UsersDefinition, DEFINITIONS[op_id])
    names = default.variant_names
    if name := names.get(repr(choice)):
        return name
    defaults = default.written.options
    changed = tuple((option, value) for option, value in choice if repr(value) != repr(defaults[option]))
    with COMPILER_LOCK:
        if changed and repr(changed) not in names:
            variant = UsersDefinition(default.written, default.signature, changed, default)
            setattr(default.variants, f"op{-variant.id}", variant)
            names[repr(changed)] = f"op{-variant.id}"
        return names.setdefault(repr(choice), names.get(repr(changed), "default"))
