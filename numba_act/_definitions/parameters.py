"""An op's parameters: matching a call's arguments to them, and checking their values."""

import operator
from collections.abc import Mapping, Sequence
from numbers import Real as RealNumber
from typing import Any

import numpy as np

from .._messages import shown


def matched(op: str, defaults: Mapping[str, float], args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """One value for each parameter, in order."""
    if len(args) == len(defaults) and not named:
        return list(args)
    if len(args) > len(defaults):
        raise TypeError(f"{op} got {len(args)} parameters by position, but {_listing(defaults)}")
    values = list({**defaults, **named}.values())
    values[: len(args)] = args
    if len(values) > len(defaults):
        unknown = next(name for name in named if name not in defaults)
        raise TypeError(f"{op} got the unknown parameter {unknown!r}; {_listing(defaults)}")
    if args and named and (twice := [name for name in list(defaults)[: len(args)] if name in named]):
        raise TypeError(f"{op} got {twice[0]} both by position and by name; give it once")
    return values


def _listing(defaults: Mapping[str, float]) -> str:
    return f"it takes {', '.join(defaults)}" if defaults else "it takes none"


def real_scalar(name: str, value: Any) -> float:
    if type(value) is float and value == value:
        return value
    if type(value) is not int and not _is_real(value):
        raise TypeError(f"{name} is {shown(value)}; it must be a real scalar, such as 0.5")
    try:
        number = float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large; it must fit in a float64") from None
    if number != number:
        raise ValueError(f"{name} is NaN; it must be a number")
    return number


def whole_number(name: str, value: Any) -> int:
    if isinstance(value, (bool, np.bool_)) or not (isinstance(value, int) or hasattr(value, "__index__")):
        raise TypeError(f"{name} is {shown(value)}; it must be an integer")
    return operator.index(value)


def shape_of(value: Any) -> Any:
    """Of an array of any library, a list or a number."""
    if isinstance(value, (float, int)):
        return ()
    return value.shape if hasattr(value, "shape") else np.shape(value)


def _is_real(value: Any) -> bool:
    """A bool is refused: it is someone's `inplace=True`, passed by position."""
    if type(value).__name__ == "bfloat16":
        return True
    return isinstance(value, RealNumber) and not isinstance(value, bool)


def is_array(value: Any) -> bool:
    """NumPy's scalars have a shape too, and torch.compile cannot ask a symbolic number for one."""
    return not isinstance(value, (float, int, np.generic)) and (
        isinstance(value, (list, tuple)) or hasattr(value, "shape")
    )


def is_mask(value: Any) -> bool:
    dtype = np.asarray(value).dtype if isinstance(value, list | tuple | bool) else getattr(value, "dtype", None)
    return getattr(dtype, "kind", None) == "b" if hasattr(dtype, "kind") else str(dtype) == "torch.bool"
