"""The form of a call: all that a reading may know of its arguments. Each form is read by itself."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from .values import is_plain

# The names of the arguments that come by name, and then the kind of every argument. A kind is `Tensor`, `float` for any
# number, `object` for what may not be used, or a plain value itself. It is a plain tuple, since each call makes one.
Form = tuple[Any, ...]

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def form_of(args: tuple[Any, ...], named: dict[str, Any]) -> Form:
    form: list[Any] = [tuple(named)]
    for value in (*args, *named.values()) if named else args:
        form.append(Tensor if type(value) is Tensor else _kind_of(value))
    return tuple(form)


def _kind_of(value: object) -> object:
    if isinstance(value, Tensor):
        return Tensor
    if type(value) in (int, float):
        return float
    return value if is_plain(value) else object


def likely_forms(function: Callable[..., Any], *, is_method: bool) -> Iterator[Form]:
    """With a tensor for each argument that has no default, and then also for each whose default is None."""
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    parameters = [parameter for parameter in parameters if parameter.kind in _POSITIONAL]
    required = [Tensor for parameter in parameters if parameter.default is parameter.empty]
    yield (), *required
    optional = tuple(parameter.name for parameter in parameters if parameter.default is None)
    if optional:
        yield optional, *required, *[Tensor] * len(optional)
