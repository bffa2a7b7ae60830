"""What a function takes from around it: its globals, its closure and its defaults."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any


def names_in(code: CodeType) -> Iterator[str]:
    """Of globals and attributes, in inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def copied(
    function: FunctionType, change: Callable[[Any], Any], made: dict[int, Any], builtins: dict[str, Any] | None = None
) -> FunctionType:
    """A copy that sees `change` of all that the function names. It is in `made` first, since it may name itself."""
    scope = function.__globals__ | ({"__builtins__": builtins} if builtins else {})
    cells = function.__closure__ or ()
    new_cells = tuple(CellType() for _ in cells)
    copy = made[id(function)] = FunctionType(function.__code__, scope, function.__name__, None, new_cells)
    scope.update({name: change(scope[name]) for name in set(names_in(function.__code__)) if name in scope})
    for cell, new_cell in zip(cells, new_cells, strict=True):
        with suppress(ValueError):  # not assigned yet
            new_cell.cell_contents = change(cell.cell_contents)
    copy.__qualname__ = function.__qualname__
    copy.__module__ = function.__module__
    copy.__doc__ = function.__doc__
    copy.__dict__.update(function.__dict__)
    copy.__defaults__ = tuple(map(change, function.__defaults__ or ()))
    copy.__kwdefaults__ = {name: change(value) for name, value in (function.__kwdefaults__ or {}).items()}
    return copy


def snapshot(function: Any) -> Any:
    """The function as it is now, with the helpers of its own module, and the lists and dicts that they read."""
    made: dict[int, Any] = {}

    def now(value: Any) -> Any:
        if id(value) in made:
            return made[id(value)]
        if type(value) is FunctionType and value.__globals__ is function.__globals__:
            return copied(value, now, made)
        if type(value) in (list, dict):
            return value.copy()
        return value

    return now(function) if type(function) is FunctionType else function


def library_of(value: Any) -> str:
    """The module that a function, a class or an object comes from."""
    if isinstance(value, ModuleType):
        return value.__name__
    owner = getattr(value, "__self__", None) if callable(value) else None
    if owner is not None and not isinstance(owner, ModuleType | type):
        return type(owner).__module__
    return (getattr(value, "__module__", None) if callable(value) else None) or type(value).__module__


def _is_pytorchs(value: Any) -> bool:
    """A user's own module counts, by its base class."""
    libraries = [library_of(value), *(kind.__module__ for kind in type(value).__mro__)]
    return any(str(library).partition(".")[0] == "torch" for library in libraries)


def names_pytorch(function: Any) -> bool:
    """Whether the function, or a helper of it, names anything of PyTorch's."""
    made: dict[int, Any] = {}
    found = False

    def look(value: Any) -> None:
        nonlocal found
        if found or id(value) in made:
            return
        if type(value) is partial:
            look(value.func)
        elif type(value) is MethodType:
            look(value.__self__)
            look(value.__func__)
        elif _is_pytorchs(value):
            found = True
        elif type(value) is FunctionType and str(library_of(value)).partition(".")[0] not in ("numpy", "numba_act"):
            found = "torch" in names_in(value.__code__)
            copied(value, look, made)

    look(function)
    return found
