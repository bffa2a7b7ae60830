"""Helpers: plain functions that a method calls, as an attention layer calls one for its rotary embedding.

The method itself need not be readable. It runs as a copy that finds a fused function under the helper's name, so no
global changes, and no other model.
"""

import dis
from collections.abc import Callable, Iterator
from functools import cache, update_wrapper
from types import CellType, CodeType, FunctionType
from typing import Any

from torch import is_grad_enabled
from torch.compiler import is_compiling
from torch.nn import Module

from .._hosts.torch.internals import has_hooks, is_watched, saved_tensor_hooks
from .checkpoints import repeatable
from .reading.forms import Form, likely_forms
from .reading.uses import origin_of
from .rewriting.rewrite import Rewritten, rewritten_function
from .stand_ins import Implementation, StandIn
from .versions import Versions, implementation_for

_USING_GLOBALS_AS_A_WHOLE = frozenset(("globals", "eval", "exec"))
_WRAPPERS_FORWARD = ("kernels", "_create_func_module.<locals>.Func.forward")
_OWN_WRAPPERS = "_kernel_funcs"  # a layer's attribute, with those wrappers that `kernelize` changes for it


class FusedFunction:
    """A plain function in which the sites of one op run that op."""

    def __init__(self, function: FunctionType, op_name: str) -> None:
        update_wrapper(self, function)
        self._function = function
        self._op_name = op_name
        self._versions: Versions = {}

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        ours = implementation_for(self._versions, None, args, named, self._read)
        if is_grad_enabled() and saved_tensor_hooks(True):
            ours = repeatable(self, ours)
        return self._function(*args, **named) if ours is None else ours(None, args, named)

    def _read(self, _: None, form: Form) -> Rewritten:
        return rewritten_function(self._function, form, self._op_name)


@cache
def fused_function(function: FunctionType, op_name: str) -> FusedFunction | None:
    """It is None unless a likely form of call has a site of this op."""
    forms = likely_forms(function, is_method=False)
    has_a_site = any(rewritten_function(function, form, op_name).function for form in forms)
    return FusedFunction(function, op_name) if has_a_site else None


def _copy_of(function: FunctionType, scope: dict[str, Any], closure: tuple[CellType, ...] | None) -> FunctionType:
    """It has code of its own, since Python tunes code to the globals that it runs with."""
    copy = FunctionType(function.__code__.replace(), scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return update_wrapper(copy, function)  # type: ignore[return-value]


def _contents_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # it is empty
        return None


def _with_another_in_its_closure(function: FunctionType, old: object, new: object) -> FunctionType | None:
    cells = function.__closure__ or ()
    closure = tuple(CellType(new) if _contents_of(cell) is old else cell for cell in cells)
    is_there = any(cell is not before for cell, before in zip(closure, cells, strict=True))
    return _copy_of(function, function.__globals__, closure) if is_there else None


def _function_in(helper: object) -> object:
    """The library `kernels` wraps a helper in a module, which calls it unless another kernel was chosen."""
    forward: Any = getattr(type(helper), "forward", None)
    if type(forward) is not FunctionType or origin_of(forward) != _WRAPPERS_FORWARD:
        return helper
    return dict(zip(forward.__code__.co_freevars, map(_contents_of, forward.__closure__ or ()), strict=True)).get(
        "func"
    )


def _is_as_it_was_made(wrapper: Module) -> bool:
    return "forward" not in wrapper.__dict__ and not has_hooks(wrapper)


class _Globals(dict[str, Any]):
    """A function's globals as they are at each moment, but with its fused helpers."""

    def __init__(self, real: dict[str, Any], fused: dict[str, FusedFunction]) -> None:
        super().__init__({name: value for name, value in real.items() if name.startswith("__") and name.endswith("__")})
        self._real = real
        self._stock = {name: real[name] for name in fused}
        self._fused = fused

    def __missing__(self, name: str) -> Any:
        value = self._real[name]  # after a KeyError, Python looks among the builtins
        is_a_helper = name in self._stock and value is self._stock[name]
        if is_a_helper and (type(value) is FunctionType or _is_as_it_was_made(value)):
            return self._fused[name]
        return value


def _instructions_of(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions_of(constant)


@cache
def with_fused_helpers(method: Any) -> FunctionType | None:
    """A copy of the method, with its decorators, or None if it has no helper with a rotary embedding."""
    if type(method) is not FunctionType:
        return None
    if inner := getattr(method, "__wrapped__", None):
        copy = with_fused_helpers(inner)
        return copy and _with_another_in_its_closure(method, inner, copy)

    on_globals = [each for each in _instructions_of(method.__code__) if each.opname.endswith(("_GLOBAL", "_NAME"))]
    names = {each.argval for each in on_globals}
    if (
        any(each.opname not in ("LOAD_GLOBAL", "IMPORT_NAME") for each in on_globals)
        or names & _USING_GLOBALS_AS_A_WHOLE
    ):
        return None
    fused = {}
    for name in names:
        helper = _function_in(method.__globals__.get(name))
        if type(helper) is FunctionType and (ours := fused_function(helper, "rotary")):
            fused[name] = ours
    return _copy_of(method, _Globals(method.__globals__, fused), method.__closure__) if fused else None


class WithHelpers(StandIn):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._implementation = _implementation_of(self.stock)

    def choose(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Implementation | None:
        if is_compiling() or is_watched():
            return None
        for wrapper in module.__dict__.get(_OWN_WRAPPERS, {}).values():
            if not _is_as_it_was_made(wrapper):
                return None
        return self._implementation


@cache
def _implementation_of(stock: Callable[..., Any]) -> Implementation | None:
    ours = with_fused_helpers(stock)
    return ours and (lambda module, args, named: ours(module, *args, **named))
