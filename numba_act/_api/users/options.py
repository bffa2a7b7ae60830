"""Options: the parameters of a user's formula that are fixed while its kernel compiles, and so may be tested."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._definitions.parameters import is_array
from ..._formulas.symbol import is_traced
from ..._messages import shown

_AXES = ("axis", "dim")
_SIMPLE = (type(None), bool, str, int, float)

Choice = tuple[tuple[str, Any], ...]  # the options that differ from their defaults, by name
AS_PARAMETER = ("parameter", ...)  # stands for a number or an array that was given where the default is None


def is_option(name: str, default: Any) -> bool:
    return name in _AXES or default is None or isinstance(default, (bool, np.bool_, str, tuple))


def fixed(name: str, value: Any) -> Any:
    """An option's value, made of Python's own simple types."""
    if type(value) in _SIMPLE:
        return value
    if type(value) in (tuple, list):
        return tuple([fixed(name, item) for item in value])
    if isinstance(value, np.generic):
        return fixed(name, value.item())
    if not is_traced(value) and hasattr(value, "as_constant"):  # inside compiled code
        return value.as_constant(name)
    for kind in (str, int, float, tuple):  # such as an enum's member
        if isinstance(value, kind):
            return fixed(name, str.__str__(value) if kind is str else kind(value))  # type: ignore[arg-type]
    what = "a value that only the kernel will know" if is_traced(value) else shown(value)
    raise TypeError(
        f"{name} is {what}; it is an option, fixed while the kernel compiles, "
        "so it must be None, a boolean, a string, a number or a tuple of those"
    )


def _is_parameter(name: str, default: Any, value: Any) -> bool:
    if default is not None or name in _AXES:
        return False
    if is_traced(value):
        return True
    if value is None or isinstance(value, (bool, np.bool_, str)) or type(value) is tuple:
        return False
    return isinstance(value, (int, float, np.number)) or is_array(value) or hasattr(value, "as_constant")


def split(shown: Mapping[str, Any], options: Mapping[str, Any], values: Sequence[Any]) -> tuple[Choice, list[Any]]:
    """A value for each of the arguments `shown`, as the options that it chooses and the parameters that are left."""
    choice = []
    parameters = []
    for k, name in enumerate(shown):
        value = values[k]
        if name not in options:
            parameters.append(value)
        elif _is_parameter(name, options[name], value):
            choice.append((name, AS_PARAMETER))
            parameters.append(value)
        elif value is not options[name]:
            choice.append((name, fixed(name, value)))
    return tuple(choice), parameters


def as_text(choice: Choice) -> str:
    """JSON, in which a bare name is an option that became a parameter."""
    return json.dumps([[name] if value == AS_PARAMETER else [name, value] for name, value in choice])


def from_text(text: str) -> Choice:
    return tuple((name, fixed(name, *value) if value else AS_PARAMETER) for name, *value in json.loads(text))
