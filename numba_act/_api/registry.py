"""The one registry of ops."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Iterable
from enum import Enum
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._messages import shown
from .operation import Operation

if TYPE_CHECKING:
    from .activation import Activation
    from .defined import Defined

OPS: dict[int, Any] = {}  # by ID. Users' own have negative ones, which last as long as the process
_IDS: dict[str, int] = {}  # of the built-in elementwise ones, by each of their names


def register(op: Defined, names: Iterable[str] = ()) -> None:
    OPS[op.id] = op
    _IDS.update(dict.fromkeys(names, op.id))


def activations() -> tuple[Activation, ...]:
    """Every built-in elementwise op, in ID order."""
    return tuple(OPS[op_id] for op_id in sorted(set(_IDS.values())))


def get(op: int | str | Activation) -> Activation:
    """The op with this ID, `Op` or name. Names ignore case, and include the spellings of Hugging Face configs."""
    if isinstance(op, Operation) and hasattr(op, "derivative"):
        return op
    if isinstance(op, str):
        name = op.strip().lower()
        if name in _IDS:
            return OPS[_IDS[name]]
        (nearest,) = difflib.get_close_matches(name, _IDS, n=1, cutoff=0)
        raise ValueError(f"there is no elementwise op named {shown(op)}; the nearest name is {nearest!r}")
    if isinstance(op, (bool, np.bool_)) or not hasattr(op, "__index__"):
        raise TypeError(f"op is {shown(op)}; it must be an elementwise op of one input, or its name or ID")
    op_id = op.value if isinstance(op, Enum) else operator.index(cast(int, op))  # torch.compile cannot index an enum
    if op_id not in list(_IDS.values()):
        closest = min(activations(), key=lambda known: abs(known.id - op_id))
        raise ValueError(f"there is no op with the ID {shown(op_id)}; the nearest is {closest.id}, {closest.name!r}")
    return OPS[op_id]
