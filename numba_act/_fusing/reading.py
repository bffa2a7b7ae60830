"""Reading a module's method as a graph of torch.fx, with the facts that the graph depends on.

The method runs on proxies, and sees its module and its globals only through them. So it can change nothing, and
whatever it looks at becomes a node or a fact. Anything else raises, and the module is then left alone.
"""

import builtins
import enum
import inspect
import traceback
from collections.abc import Callable, Collection
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from .._hosts.torch import internals
from .._hosts.torch.internals import children_of, has_hooks
from . import bytecode
from .bytecode import Unreadable
from .facts import Facts
from .operators import is_from_pytorch, name_of, works_in_place
from .proxies import Computed, Seen
from .stand_ins import is_patched

Path = tuple[str, ...]  # from the module that is read to one inside it

_VALUES = (bool, int, float, str, type(None), torch.dtype, torch.device)
_BUILTINS = {name: getattr(builtins, name) for name in "abs float int len max min pow range sum tuple zip".split()}


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any], find: Callable[[Callable[[], Any]], Any]) -> None:
        super().__init__(__builtins__=_BUILTINS)
        self._real = real
        self._find = find

    def __missing__(self, name: str) -> Any:
        if name in self._real:
            return self._find(partial(self._real.get, name))
        if name in _BUILTINS:
            return _BUILTINS[name]
        raise Unreadable(f"it uses {name}")


def _is_value(value: Any) -> bool:
    """It cannot change, and has no code of anyone's that a proxy could be passed to."""
    if type(value) is tuple:
        return all(map(_is_value, value))
    if isinstance(value, enum.Enum):
        return _is_value(value.value) and not _has_own_methods(type(value))
    return type(value) in _VALUES


def _has_own_methods(enumeration: type) -> bool:
    for kind in enumeration.__mro__:
        for name, member in vars(kind).items():
            function = getattr(member, "__func__", None) or getattr(member, "fget", member)
            if type(function) is FunctionType and function.__module__ != "enum" and name != "_missing_":
                return True
    return False


def _argument(value: Any) -> Any:
    """As a node holds it."""
    if type(value) is Computed:
        return value._proxy_node
    if type(value) in (Node, range) or value is ... or _is_value(value):
        return value
    raise Unreadable("it passes on an object that is neither a tensor nor a plain setting")


def inputs_of(method: Any) -> list[str]:
    """The arguments that have no default. They are taken to be tensors, and the others to be left out."""
    taken = list(inspect.signature(method).parameters.values())[1:]
    return [p.name for p in taken if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]


def _tests_an_unknown(function: FunctionType, args: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """It asks `is None` of an argument that was computed. A child's result, for one, may well be None."""
    given = dict(zip(function.__code__.co_varnames[: function.__code__.co_argcount], args, strict=False)) | named
    tested = [given.get(name) for name in bytecode.check(function.__code__).arguments]
    return any(type(x) is Computed and x._proxy_node.op not in ("placeholder", "get_attr") for x in tested)


def _is_transparent(child: Any) -> bool:
    """Calling it does nothing but run PyTorch's operators."""
    if has_hooks(child) or is_patched(child) or type(child).__call__ is not torch.nn.Module.__call__:
        return False
    graph = Reading().read(child, "forward")
    return graph is not None and all(node.op != "call_module" for node in graph.nodes)


def _reason(error: Exception) -> str:
    """With the place in the model's code."""
    reason = str(error) if isinstance(error, Unreadable) else f"reading it raised {type(error).__name__}: {error}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if type(frame.f_globals) is _Globals:
            return f"{reason} (in {frame.f_code.co_qualname}, line {line})"
    return reason


class Reading:
    """It looks into each child that it can, or `only` into those at some paths. The others stay calls in the graph.

    A node's meta has the path of its "owner", and a call's says whether the child "is_transparent".
    """

    def __init__(self, only: Collection[Path] | None = None) -> None:
        self.graph = Graph()
        self.facts = Facts()
        self.reason = ""  # why there is no graph
        self._only = only
        self._owner: Path = ()
        self._tensors: dict[Path, Computed] = {}
        self._tested_attributes: set[str] = set()
        self._opaque_calls: set[Path] = set()  # these children may have changed themselves

    def read(self, module: Any, method: str) -> Graph | None:
        try:
            if getattr(type(module), method) is torch.nn.Module.forward:
                raise Unreadable("it has no forward")
            names = inputs_of(getattr(type(module), method))
            inputs = [self._record("placeholder", f"input_{k}", (), {}) for k in range(len(names))]
            result = self._method(module, (), self.facts, method)(*inputs)
            self._record("output", "output", (result,), {})
        except Exception as error:  # it is anyone's code, on arguments that it was not written for
            self.reason = _reason(error)
            return None
        for node in reversed(self.graph.nodes):
            if not node.users and name_of(node) in ("getitem", "getattr"):  # as `_, channels, _ = x.shape` leaves
                self.graph.erase_node(node)
        return self.graph

    def _record(self, kind: str, target: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Computed:
        if target is getattr and args[1] in self._tested_attributes:
            raise Unreadable(f"it asks with `is` about the {args[1]} of a value that is known only when it runs")
        node = self.graph.create_node(kind, target, map_aggregate(args, _argument), map_aggregate(named, _argument))
        if works_in_place(node):
            raise Unreadable("it works in place")
        node.meta["owner"] = self._owner
        return Computed(node, self._record)

    def _module(self, module: Any, path: Path, facts: Facts) -> Seen:
        return Seen(partial(self._call_child, module, path, facts), partial(self._member, module, path, facts))

    def _call_child(self, module: Any, path: Path, facts: Facts, /, *args: Any, **named: Any) -> Any:
        if not path:
            raise Unreadable("it calls itself")
        is_transparent = _is_transparent(module)
        is_wanted = self._only is None or path in self._only
        if is_transparent and is_wanted and not _tests_an_unknown(type(module).forward, (module, *args), named):
            facts.opened, caller, self._owner = type(module), self._owner, path
            result = self._method(module, path, facts, "forward")(*args, **named)
            self._owner = caller
            return result
        if not is_transparent:
            self._opaque_calls.add(path)
            self._tensors = {known: x for known, x in self._tensors.items() if known[: len(path)] != path}
        result = self._record("call_module", ".".join(path), args, named)
        result._proxy_node.meta["is_transparent"] = is_transparent
        return result

    def _method(self, module: Any, path: Path, facts: Facts, name: str) -> Callable[..., Any]:
        look_up = partial(getattr, type(module), name)
        self.facts.elsewhere.append((look_up, look_up()))
        return partial(self._run, look_up(), self._module(module, path, facts))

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
            if (*path, name) not in self._tensors:
                self._tensors[*path, name] = self._record("get_attr", ".".join((*path, name)), (), {})
            return self._tensors[*path, name]
        is_method = isinstance(value, MethodType) and value.__self__ is module
        if is_method and name not in vars(module):
            facts.methods[name] = getattr(type(module), name)
            return Seen(self._method(module, path, facts, name), _refuse_attribute)
        if any(path[: len(called)] == called for called in self._opaque_calls):
            raise Unreadable(f"it reads {'.'.join((*path, name))} after a call that may have changed it")
        facts.settings[name] = value
        if is_method:
            return Seen(partial(self._run, value.__func__, self._module(module, path, facts)), _refuse_attribute)
        return self._seen(value)

    def _found(self, look_up: Callable[[], Any]) -> Any:
        value = look_up()
        if not isinstance(value, ModuleType):
            self.facts.elsewhere.append((look_up, value))
        return self._seen(value)

    def _seen(self, value: Any) -> Any:
        if type(value) is np.float64:
            return float(value)
        if _is_value(value):
            return value
        return Seen(partial(self._call, value), lambda name: self._found(partial(getattr, value, name)))

    def _call(self, function: Any, /, *args: Any, **named: Any) -> Any:
        if type(function) is partial:
            keywords = {name: self._seen(value) for name, value in function.keywords.items()}
            return self._call(function.func, *map(self._seen, function.args), *args, **keywords | named)
        function = internals.python_of(function) or function
        if type(function) is BuiltinFunctionType and function.__module__ == "math":
            return function(*args, **named)
        if is_from_pytorch(function):
            return self._record("call_function", function, args, named)
        return self._run(function, *args, **named)

    def _run(self, function: Any, /, *args: Any, **named: Any) -> Any:
        """A function of the model's, with proxies for its globals."""
        if type(function) is not FunctionType:
            name = getattr(function, "__qualname__", type(function).__name__)
            raise Unreadable(f"it calls {name}, which is neither an operator nor a plain function")
        self._tested_attributes |= bytecode.check(function.__code__).attributes
        if _tests_an_unknown(function, args, named):
            raise Unreadable(f"{function.__qualname__} asks with `is` about a value that is known only when it runs")
        if not _is_value((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())):
            raise Unreadable(f"{function.__qualname__} has a default that may change")
        scope = _Globals(function.__globals__, self._found)
        copy = FunctionType(function.__code__.replace(), scope, None, function.__defaults__)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy(*args, **named)


def _refuse_attribute(name: str) -> None:
    raise Unreadable(f"it asks a method for its {name}")
