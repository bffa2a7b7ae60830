"""The built-in elementwise ops, by ID and by name."""

import difflib
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

from .._dispatch.definition import Definition, Scalar
from .activation import Activation, defaults_of

_BY_ID: dict[int, Activation] = {}
_BY_NAME: dict[str, Activation] = {}


def builtin(
    op_id: int, slope: Scalar, *, aliases: Sequence[str] = (), kind: type[Activation] = Activation, **traits: Any
) -> Callable[[Scalar], Activation]:
    """Make a formula a built-in op. It states its slope, because a derived one fails at the infinities."""

    def register(value: Scalar) -> Activation:
        op = kind(Definition(op_id, value.__name__, value, slope, **traits), defaults_of(value), value.__doc__)
        _BY_ID[op_id] = op
        _BY_NAME.update(dict.fromkeys([op.name, *aliases], op))
        return op

    return register


def activations() -> tuple[Activation, ...]:
    """Every built-in elementwise op, in ID order."""
    return tuple(_BY_ID[op_id] for op_id in sorted(_BY_ID))


def get(op: int | str | Activation) -> Activation:
    """The op with this ID, `Op` or name. Names ignore case, and include the spellings of Hugging Face configs."""
    if isinstance(op, Activation):
        return op
    if isinstance(op, str):
        name = op.strip().lower()
        if name in _BY_NAME:
            return _BY_NAME[name]
        (nearest,) = difflib.get_close_matches(name, _BY_NAME, n=1, cutoff=0)
        raise ValueError(f"there is no elementwise op named {op!r}; the nearest name is {nearest!r}")
    if isinstance(op, bool) or not hasattr(op, "__index__"):
        raise TypeError(f"op is {op!r}; it must be an elementwise op, or its name or ID")
    op_id = op.value if isinstance(op, Enum) else operator.index(op)  # torch.compile cannot take an enum's index
    if op_id not in _BY_ID:
        closest = _BY_ID[min(_BY_ID, key=lambda known: abs(known - op_id))]
        raise ValueError(f"there is no op with the ID {op_id}; the nearest is {closest.id}, {closest.name!r}")
    return _BY_ID[op_id]
