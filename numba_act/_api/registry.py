"""The built-in ops: how one is made, and how it is found by its ID or its name."""

import difflib
import inspect
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, cast

import numpy as np

from .._definitions.definition import Definition, Scalar
from .._dispatch.signature import Signature
from .._messages import shown
from .operation import Operation
from .signatures import FORWARD

_ACTIVATIONS: dict[int, Operation] = {}  # the elementwise ops of one input, by ID
_IDS: dict[str, int] = {}  # by each of their names


def builtin(
    op_id: int,
    slope: Scalar | None = None,
    *,
    signature: Signature = FORWARD,
    aliases: Sequence[str] = (),
    kind: type[Definition] = Definition,
    **traits: Any,
) -> Callable[[Scalar], Operation]:
    """Make a formula a built-in op. An activation states its slope, as a derived one fails at the infinities."""

    def define(value: Scalar) -> Operation:
        arguments = list(inspect.signature(value).parameters.values())
        defaults = {parameter.name: parameter.default for parameter in arguments[len(signature.inputs) :]}
        definition = kind(op_id, value.__name__, value, slope, signature.names, defaults, **traits)
        op = Operation(definition.name, inspect.getdoc(value), definition, signature)
        if op._is_elementwise:
            _ACTIVATIONS[op_id] = op
            _IDS.update(dict.fromkeys([op.name, *aliases], op_id))
        return op

    return define


def activations() -> tuple[Operation, ...]:
    """Every built-in elementwise op, in ID order."""
    return tuple(_ACTIVATIONS[op_id] for op_id in sorted(_ACTIVATIONS))


def get(op: int | str | Operation) -> Operation:
    """The op with this ID, `Op` or name. Names ignore case, and include the spellings of Hugging Face configs."""
    if isinstance(op, Operation) and op._is_elementwise:
        return op
    if isinstance(op, str):
        name = op.strip().lower()
        if name in _IDS:
            return _ACTIVATIONS[_IDS[name]]
        (nearest,) = difflib.get_close_matches(name, _IDS, n=1, cutoff=0)
        raise ValueError(f"there is no elementwise op named {shown(op)}; the nearest name is {nearest!r}")
    if isinstance(op, (bool, np.bool_)) or not hasattr(op, "__index__"):
        raise TypeError(f"op is {shown(op)}; it must be an elementwise op of one input, or its name or ID")
    op_id = op.value if isinstance(op, Enum) else operator.index(cast(int, op))  # torch.compile cannot index an enum
    if op_id not in _ACTIVATIONS:
        closest = min(sorted(_ACTIVATIONS), key=lambda known: abs(known - op_id))
        nearest = _ACTIVATIONS[closest].name
        raise ValueError(f"there is no op with the ID {shown(op_id)}; the nearest is {closest}, {nearest!r}")
    return _ACTIVATIONS[op_id]
