"""Reading a module's method as a graph of torch.fx, with the facts that the graph depends on.

The method runs on proxies, and sees its module and its globals only through `_Seen`. So it can change nothing, and
whatever it looks at becomes a node or a fact. Anything else raises, and the module is then left alone.
"""

import builtins
import dis
import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import torch
from torch.fx.proxy import GraphAppendingTracer

from .. import internals
from ..internals import children_of, has_hooks
from .stand_ins import is_patched

Path = tuple[str, ...]  # from the module that is read to one inside it

_VALUES = (bool, int, float, str, type(None), enum.Enum, torch.dtype, torch.device)
_BUILTINS = {name: getattr(builtins, name) for name in "abs float int len max min pow range sum tuple zip".split()}
_WITH_EFFECTS = ("STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL", "IMPORT_NAME", "MAKE_FUNCTION")
_MISSING = object()


class Unreadable(Exception):
    pass


@dataclass
class Facts:
    """What a reading took for granted about one module."""

    opened: type | None = None  # its class, if its `forward` was read in the place of a call
    settings: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, Any] = field(default_factory=dict)  # its class's functions, which it must not shadow
    tensors: set[str] = field(default_factory=set)
    children: dict[str, "Facts"] = field(default_factory=dict)
    elsewhere: list[tuple[Callable[[], Any], Any]] = field(default_factory=list)  # a global, or a field of a config

    def hold(self, module: Any) -> bool:
        if self.opened and (type(module) is not self.opened or has_hooks(module) or is_patched(module)):
            return False
        for name, value in self.settings.items():
            if getattr(module, name, _MISSING) is not value:
                return False
        for name, function in self.methods.items():
            if name in module.__dict__ or getattr(type(module), name, None) is not function:
                return False
        for name in self.tensors:
            if internals.tensor_of(module, name) is None:
                return False
        for look_up, value in self.elsewhere:
            if look_up() is not value:
                return False
        children = children_of(module)
        for name, facts in self.children.items():
            if (child := children.get(name)) is None or not (facts.are_none or facts.hold(child)):
                return False
        return True

    @cached_property
    def are_none(self) -> bool:
        """As for a child that is only called. Ask when the reading has ended."""
        return self == Facts()


class _Seen:
    """Something that the method may only call, or ask for an attribute."""

    def __init__(self, call: Callable[..., Any], attribute: Callable[[str], Any]) -> None:
        self.__call, self.__attribute = call, attribute

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self.__call(*args, **named)

    def __getattr__(self, name: str) -> Any:
        return self.__attribute(name)

    def __eq__(self, other: object = None) -> NoReturn:
        raise Unreadable("it tests an object that is no plain setting")

    __bool__ = __eq__


class _Globals(dict[str, Any]):
    def __init__(self, look_up: Callable[[str], Any]) -> None:
        super().__init__(__builtins__=_BUILTINS)
        self._look_up = look_up

    def __missing__(self, name: str) -> Any:
        return self._look_up(name)


def _is_value(value: Any) -> bool:
    return all(map(_is_value, value)) if type(value) is tuple else isinstance(value, _VALUES)


def _loads_a_setting(step: dis.Instruction) -> bool:
    """And not a tensor's property, such as `grad`."""
    return step.opname == "LOAD_ATTR" and not inspect.isdatadescriptor(getattr(torch.Tensor, step.argval, None))


@cache
def _is_plain(code: CodeType) -> bool:
    """A proxy would not notice `x += y`, nor `is`. That is safe only of a constant and a setting or an argument."""
    steps = list(dis.get_instructions(code))
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    arguments -= {name for step in steps if "STORE_FAST" in step.opname for name in step.argrepr.split(", ")}
    if any(s.opname in _WITH_EFFECTS or (s.opname == "BINARY_OP" and s.argrepr.endswith("=")) for s in steps):
        return False
    if any(step.opname == "IS_OP" and before.opname != "LOAD_CONST" for before, step in pairwise(steps)):
        return False
    steps = [step for step in steps if step.opname not in ("LOAD_CONST", "EXTENDED_ARG")]
    tested = [before for before, step in pairwise(steps) if step.opname == "IS_OP" or step.opname.endswith("_NONE")]
    are_known = (_loads_a_setting(s) or ("LOAD_FAST" in s.opname and s.argval in arguments) for s in tested)
    return all(are_known) and not code.co_exceptiontable and not code.co_freevars


def inputs_of(method: Any) -> list[str]:
    """The arguments that have no default. They are taken to be tensors, and the others to be left out."""
    taken = list(inspect.signature(method).parameters.values())[1:]
    return [p.name for p in taken if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]


class Reading(GraphAppendingTracer):
    """A child stays a call in the graph, unless `opens(path, child)`. Each node's meta has the path of its "owner"."""

    def __init__(self, opens: Callable[[Path, Any], bool]) -> None:
        super().__init__(torch.fx.Graph())
        self.facts, self._opens = Facts(), opens
        self._owner: Path = ()
        self._attributes: dict[Path, Any] = {}

    def read(self, module: Any, method: str) -> Any:
        """The graph, or None."""
        try:
            names = inputs_of(getattr(type(module), method))
            inputs = [self.create_proxy("placeholder", f"input_{k}", (), {}) for k in range(len(names))]
            result = self._method(module, (), self.facts, method)(*inputs)
            self.create_node("output", "output", (self.create_arg(result),), {})
        except Exception:  # it is anyone's code, on arguments that it was not written for
            return None
        for node in reversed(self.graph.nodes):
            if not node.users and name_of(node) in ("getitem", "getattr"):  # as `_, channels, _ = x.shape` leaves
                self.graph.erase_node(node)
        return self.graph

    def create_node(self, *args: Any, **named: Any) -> Any:
        node = super().create_node(*args, **named)
        if name_of(node).endswith("_") or node.kwargs.get("inplace") or "out" in node.kwargs:
            raise Unreadable("it works in place")
        node.meta["owner"] = self._owner
        return node

    def _module(self, module: Any, path: Path, facts: Facts) -> _Seen:
        return _Seen(partial(self._call_child, module, path, facts), partial(self._member, module, path, facts))

    def _call_child(self, module: Any, path: Path, facts: Facts, /, *args: Any, **named: Any) -> Any:
        if not self._opens(path, module):
            return self.create_proxy("call_module", ".".join(path), args, named)
        facts.opened, caller, self._owner = type(module), self._owner, path
        result = self._method(module, path, facts, "forward")(*args, **named)
        self._owner = caller
        return result

    def _method(self, module: Any, path: Path, facts: Facts, name: str) -> Callable[..., Any]:
        look_up = partial(getattr, type(module), name)
        self.facts.elsewhere.append((look_up, look_up()))
        return partial(self._inlined(look_up()), self._module(module, path, facts))

    def _member(self, module: Any, path: Path, facts: Facts, name: str) -> Any:
        if hasattr(inspect.getattr_static(type(module), name, None), "__set__"):
            raise Unreadable(f"{name} is computed, and that may change the module, as a spectral norm does")
        value = getattr(module, name)
        if value is not None and children_of(module).get(name) is value:
            return self._module(value, (*path, name), facts.children.setdefault(name, Facts()))
        if isinstance(value, torch.Tensor):
            if internals.tensor_of(module, name) is not value:
                raise Unreadable(f"{name} is not the module's own")
            facts.tensors.add(name)
            if (*path, name) not in self._attributes:
                self._attributes[*path, name] = self.create_proxy("get_attr", ".".join((*path, name)), (), {})
            return self._attributes[*path, name]
        is_method = isinstance(value, MethodType) and value.__self__ is module
        if is_method and name not in vars(module):
            facts.methods[name] = getattr(type(module), name)
            return self._method(module, path, facts, name)
        facts.settings[name] = value
        if is_method:
            return partial(self._inlined(value.__func__), self._module(module, path, facts))
        return self._seen(value)

    def _found(self, look_up: Callable[[], Any]) -> Any:
        value = look_up()
        if not isinstance(value, ModuleType):
            self.facts.elsewhere.append((look_up, value))
        return self._seen(value)

    def _seen(self, value: Any) -> Any:
        if _is_value(value):
            return value
        return _Seen(partial(self._call, value), lambda name: self._found(partial(getattr, value, name)))

    def _call(self, function: Any, /, *args: Any, **named: Any) -> Any:
        if isinstance(function, partial):
            return self._call(function.func, *function.args, *args, **function.keywords | named)
        function = internals.python_of(function) or function
        library = (getattr(function, "__module__", None) or "").partition(".")[0]
        if library == "math":
            return function(*args, **named)
        if library == "torch" and inspect.isroutine(function):
            return self.create_proxy("call_function", function, args, named)
        return self._inlined(function)(*args, **named)

    def _inlined(self, function: Any) -> Callable[..., Any]:
        if type(function) is not FunctionType or not _is_plain(function.__code__):
            raise Unreadable(f"{function} does more than a graph can hold")
        scope = _Globals(lambda name: self._found(partial(function.__globals__.__getitem__, name)))
        copy = FunctionType(function.__code__.replace(), scope, None, function.__defaults__)
        copy.__kwdefaults__ = function.__kwdefaults__
        if not _is_value((*(copy.__defaults__ or ()), *(copy.__kwdefaults__ or {}).values())):
            raise Unreadable(f"{function} has a default that may change")
        return copy


def name_of(node: Any) -> str:
    """Of the function or the tensor's method that a node calls, if it calls one."""
    return {"call_method": node.target, "call_function": getattr(node.target, "__name__", "")}.get(node.op, "")
