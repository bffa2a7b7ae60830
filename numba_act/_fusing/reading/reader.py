"""Reading a module's method as a graph of torch.fx, with the assumptions that the graph depends on.

The method runs on proxies, and sees its module and its globals only through them. So it can change nothing, and
whatever it looks at becomes a node or an assumption. Anything else raises, and the module is then left alone.
"""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from itertools import chain
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate
from torch.nn import Module

from ..._hosts.torch.internals import children_of, has_hooks, python_of, tensor_of
from ..stand_ins import is_patched
from . import bytecode
from .assumptions import Assumptions
from .bytecode import Unreadable
from .forms import Form, likely_forms
from .identity import may_be_a_constant, watching
from .operators import is_from_pytorch, name_of, works_in_place
from .proxies import MemberProxy, NodeProxy, ObjectProxy, TableProxy
from .sandbox import Globals, LookUp, reason_for
from .values import is_plain

Path = tuple[str, ...]  # the names of the children that lead from the module that is read to one inside it

# What a reading gives runs only in eager mode.
_FALSE_IN_EAGER_MODE = (torch.jit.is_scripting, torch.jit.is_tracing, torch.compiler.is_compiling)
_TABLE_OF_ACTIVATIONS = ("transformers.activations", "ClassInstantier")  # the class of its ACT2FN


class _Place(NamedTuple):
    """The module that is read, or one inside it."""

    module: Module
    path: Path
    assumptions: Assumptions


class Reader:
    """It reads one method, once. It inlines each child that it can, or `only` those at some paths.

    Other children stay calls in the graph, whose meta says whether the child "has_weights". An argument's meta has its
    "kind". Every node's has the path of its "owner", the module whose `forward` made it.
    """

    def __init__(self, only: Collection[Path] | None = None) -> None:
        self.graph = Graph()
        self.assumptions = Assumptions()
        self.reason = ""  # why there is no graph
        self._only = only
        self._owner: Path = ()
        self._tensors: dict[Path, NodeProxy] = {}  # the parameters and buffers that have a node
        self._tested_attributes: set[str] = set()  # some function asks `is None` of attributes with these names
        self._opaque_calls: set[Path] = set()  # these children may have changed themselves

    def read(self, module: Module, method_name: str, form: Form) -> Graph | None:
        if getattr(type(module), method_name) is Module.forward:
            self.reason = "it has no forward"
            return None
        return self._read(self._method(_Place(module, (), self.assumptions), method_name), form)

    def read_function(self, function: Callable[..., Any], form: Form) -> Graph | None:
        return self._read(partial(self._run, function), form)

    def _read(self, run: Callable[..., Any], form: Form) -> Graph | None:
        names, *kinds = form
        arguments = [self._argument(k, kind) for k, kind in enumerate(kinds)]
        count = len(arguments) - len(names)
        try:
            result = run(*arguments[:count], **dict(zip(names, arguments[count:], strict=True)))
            self._record("output", "output", (result,), {})
        except Exception as error:  # it is anyone's code, on arguments that it was not written for
            self.reason = reason_for(error)
            return None
        finally:
            self._tensors.clear()  # they and this object would keep each other alive, and the module too
        for node in reversed(self.graph.nodes):
            if not node.users and name_of(node) in ("getitem", "getattr"):  # as `_, channels, _ = x.shape` leaves
                self.graph.erase_node(node)
        return self.graph

    def _argument(self, position: int, kind: object) -> object:
        """Each has a placeholder, even if the method gets a plain value."""
        proxy = self._record("placeholder", f"input_{position}", (), {})
        proxy._proxy_node.meta["kind"] = kind
        if kind is object:
            return ObjectProxy(_refuse_use, _refuse_use)
        return proxy if kind is Tensor or kind is float else kind

    def _record(self, kind: str, target: object, args: tuple[Any, ...], named: dict[str, Any]) -> NodeProxy:
        if target is getattr and args[1] in self._tested_attributes:
            raise Unreadable(f"it asks with `is` about the {args[1]} of a value that is known only when it runs")
        node = self.graph.create_node(kind, target, map_aggregate(args, _unwrapped), map_aggregate(named, _unwrapped))
        if works_in_place(node):
            raise Unreadable("it works in place")
        node.meta["owner"] = self._owner
        return NodeProxy(node, self._record)

    # Modules

    def _module_proxy(self, place: _Place) -> ObjectProxy:
        return ObjectProxy(partial(self._call_child, place), partial(self._attribute, place))

    def _call_child(self, place: _Place, /, *args: Any, **named: Any) -> Any:
        child, path, _ = place
        if not path:
            raise Unreadable("it calls itself")
        is_transparent = _is_transparent(child)
        is_wanted = self._only is None or path in self._only
        if is_transparent and is_wanted and not _tests_an_unknown(type(child).forward, (child, *args), named):
            return self._inline(place, args, named)
        if not is_transparent:  # it may replace its own tensors, so they must be fetched again
            self._opaque_calls.add(path)
            self._tensors = {known: tensor for known, tensor in self._tensors.items() if not _is_within(known, path)}
        result = self._record("call_module", ".".join(path), args, named)
        result._proxy_node.meta["has_weights"] = next(chain(child.parameters(), child.buffers()), None) is not None
        return result

    def _inline(self, place: _Place, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        place.assumptions.inlined_class = type(place.module)
        caller = self._owner
        self._owner = place.path
        result = self._method(place, "forward")(*args, **named)
        self._owner = caller
        return result

    def _method(self, place: _Place, name: str) -> Callable[..., Any]:
        """A method of the module's class, bound to a proxy for the module."""
        look_up = partial(getattr, type(place.module), name)
        function = look_up()
        self.assumptions.look_ups.append((look_up, function))
        return partial(self._run, function, self._module_proxy(place))

    def _attribute(self, place: _Place, name: str) -> object:
        """What the method gets for a module's child, tensor, method or setting."""
        module, path, assumptions = place
        if hasattr(inspect.getattr_static(type(module), name, None), "__set__"):  # as a property has
            raise Unreadable(f"{name} is computed, and that may change the module, as a spectral norm does")
        value = getattr(module, name)
        if value is not None and children_of(module).get(name) is value:
            about_child = assumptions.children.setdefault(name, Assumptions())
            return self._module_proxy(_Place(value, (*path, name), about_child))
        if isinstance(value, Tensor):
            return self._tensor(place, name, value)
        is_method = isinstance(value, MethodType) and value.__self__ is module
        if is_method and name not in vars(module):
            assumptions.methods[name] = getattr(type(module), name)
            return ObjectProxy(self._method(place, name), _refuse_attribute)

        self._check_unchanged(path, name)
        assumptions.settings[name] = value
        if is_method:  # held as a setting, as after `self.act = self._gelu`
            return ObjectProxy(partial(self._run, value.__func__, self._module_proxy(place)), _refuse_attribute)
        return self._wrapped(value)

    def _tensor(self, place: _Place, name: str, tensor: Tensor) -> NodeProxy:
        if tensor_of(place.module, name) is not tensor:
            raise Unreadable(f"{name} is not the module's own")
        place.assumptions.tensors.add(name)
        path = (*place.path, name)
        if path not in self._tensors:
            node = self._record("get_attr", ".".join(path), (), {})._proxy_node
            self._tensors[path] = MemberProxy(node, self._record, partial(self._dtype, place, name))
        return self._tensors[path]

    def _dtype(self, place: _Place, name: str) -> object:
        self._check_unchanged(place.path, name)
        return place.assumptions.dtypes.setdefault(name, tensor_of(place.module, name).dtype)

    def _check_unchanged(self, path: Path, name: str) -> None:
        if any(_is_within(path, called) for called in self._opaque_calls):
            raise Unreadable(f"it reads {'.'.join((*path, name))} after a call that may have changed it")

    # Other objects, and functions

    def _assume(self, look_up: LookUp) -> object:
        """What the method gets for a global, or for an attribute of an object that is no module."""
        value = look_up()
        if not isinstance(value, ModuleType):
            self.assumptions.look_ups.append((look_up, value))
        return self._wrapped(value)

    def _wrapped(self, value: object) -> object:
        """A plain value as it is, and anything else as a proxy."""
        if type(value) is np.float64:
            return float(value)
        if is_plain(value):
            return value

        if (type(value).__module__, type(value).__name__) == _TABLE_OF_ACTIVATIONS:
            return TableProxy(_refuse_use, partial(self._new_activation, value))

        def attribute(name: str) -> object:
            return self._assume(partial(getattr, value, name))

        return ObjectProxy(partial(self._call, value), attribute)

    def _new_activation(self, table: Any, name: object) -> ObjectProxy:
        """Each look-up makes a module, which nobody else sees."""
        if type(name) is not str or next(chain(table[name].children(), table[name].state_dict()), None) is not None:
            raise Unreadable("it makes an activation that has parts")
        activation = table[name]
        self.assumptions.look_ups.append((partial(dict.get, table, name), dict.get(table, name)))
        is_hooked = has_hooks(activation)  # by a global hook
        self.assumptions.look_ups.append((partial(has_hooks, activation), is_hooked))
        if is_hooked:
            raise Unreadable("it makes an activation, which has hooks")
        return ObjectProxy(self._method(_Place(activation, (), Assumptions()), "forward"), _refuse_use)

    def _call(self, function: Any, /, *args: Any, **named: Any) -> Any:
        if type(function) is partial:
            fixed = [self._wrapped(value) for value in function.args]
            keywords = {name: self._wrapped(value) for name, value in function.keywords.items()}
            return self._call(function.func, *fixed, *args, **(keywords | named))
        function = python_of(function) or function
        if type(function) is BuiltinFunctionType and function.__module__ == "math":
            return function(*args, **named)
        if any(function is known for known in _FALSE_IN_EAGER_MODE):
            return False
        if function is torch.is_tensor and len(args) == 1 and (kind := _kind_of(args[0])):
            return kind is Tensor
        if is_from_pytorch(function):
            return self._record("call_function", function, args, named)
        return self._run(function, *args, **named)

    def _run(self, function: object, /, *args: Any, **named: Any) -> Any:
        """Run a copy of one of the model's functions, which has proxies for its globals."""
        if type(function) is not FunctionType:
            name = getattr(function, "__qualname__", type(function).__name__)
            raise Unreadable(f"it calls {name}, which is neither an operator nor a plain function")
        tested = bytecode.check(function.__code__)
        self._tested_attributes |= tested.attributes
        defaults = function.__defaults__ or ()
        keyword_defaults = function.__kwdefaults__ or {}
        if not is_plain((*defaults, *keyword_defaults.values())):
            raise Unreadable(f"{function.__qualname__} has a default that may change")
        scope = Globals(function.__globals__, self._assume)
        copy = FunctionType(function.__code__.replace(), scope, None, function.__defaults__)
        copy.__kwdefaults__ = function.__kwdefaults__
        return (watching(copy, tested.variables) if tested.variables else copy)(*args, **named)


def _unwrapped(argument: object) -> object:
    """An operator's argument, as a node holds it."""
    if isinstance(argument, NodeProxy):
        return argument._proxy_node
    if type(argument) in (Node, range) or argument is ... or is_plain(argument):
        return argument
    raise Unreadable("it passes on an object that is neither a tensor nor a plain setting")


def _kind_of(value: object) -> object:
    """Of an argument, or None for any other value."""
    return value._proxy_node.meta.get("kind") if type(value) is NodeProxy else None


def _is_within(path: Path, outer: Path) -> bool:
    return path[: len(outer)] == outer


def _is_transparent(child: Module) -> bool:
    """Calling it does nothing but run PyTorch's operators."""
    if has_hooks(child) or is_patched(child) or type(child).__call__ is not Module.__call__:
        return False
    graph = Reader().read(child, "forward", next(likely_forms(type(child).forward, is_method=True)))
    return graph is not None and all(node.op != "call_module" for node in graph.nodes)


def _tests_an_unknown(function: FunctionType, args: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """The function asks `is None` of an argument that was computed. A child's result, for one, may well be None."""
    code = function.__code__
    given = dict(zip(code.co_varnames[: code.co_argcount], args, strict=False)) | named
    tested = bytecode.check(code).variables.values()
    return any(may_be_a_constant(given.get(name)) for names in tested for name in names)


def _refuse_use(*_: object, **__: object) -> NoReturn:
    raise Unreadable("it uses an object that is neither a tensor nor a plain setting")


def _refuse_attribute(name: str) -> NoReturn:
    raise Unreadable(f"it asks a method for its {name}")
