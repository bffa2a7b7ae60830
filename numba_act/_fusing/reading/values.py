"""Plain values: those that a method may get as they are, and not through a proxy, while it is read."""

import enum
from types import FunctionType
from typing import Any

import torch

_PLAIN_TYPES = (bool, int, float, str, type(None), torch.dtype, torch.device)


def is_plain(value: Any) -> bool:
    """It cannot change, and has no code of anyone's that a proxy could be passed to."""
    if type(value) in (tuple, torch.Size):
        return all(map(is_plain, value))
    if isinstance(value, enum.Enum):
        return is_plain(value.value) and not _has_own_methods(type(value))
    return type(value) in _PLAIN_TYPES


def _has_own_methods(enumeration: type) -> bool:
    """`_missing_` does not count: only a call of the class runs it."""
    for base in enumeration.__mro__:
        for name, member in vars(base).items():
            function = getattr(member, "__func__", None) or getattr(member, "fget", member)
            if type(function) is FunctionType and function.__module__ != "enum" and name != "_missing_":
                return True
    return False
