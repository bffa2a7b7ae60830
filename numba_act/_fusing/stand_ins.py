"""How a module is changed, whatever it is to compute. It keeps its class, and gets a method of its own.

That method is bound to a stand-in, which refers to the module weakly: a cycle would keep the weights in memory after
the model is dropped.
"""

import copy
import logging
import operator
import weakref
from collections.abc import Callable
from functools import cache, wraps
from types import MethodType
from typing import Any, NoReturn, Self

import torch
from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .._hosts.torch.internals import REPLICATE, replica_of, saved_tensor_hooks
from .checkpoints import repeatable

Way = Callable[..., Any]  # it computes a method's result from the module, and the arguments as a tuple and a dict

_STAND_IN = "_numba_act"  # the attribute that holds it
_HOOKED_FORWARD = "_old_forward"  # where accelerate keeps the method that its hook wraps
_BEFORE_SCRIPTING = "__prepare_scriptable__"  # torch.jit.script calls this first
_OWN_WAYS_TO_COPY = ("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", REPLICATE)
_logger = logging.getLogger("numba_act")


class StandIn:
    """It chooses, at each call of one method of one module, between a way of ours and the class's own code."""

    def __init__(self, module: Module) -> None:
        self.module = weakref.ref(module)
        self.name = self.method_of(type(module))
        self.stock = getattr(type(module), self.name)
        self.is_armed = True
        self.memo: list[Any] = []  # what it has worked out. Replicas share it, and other copies start afresh

    @staticmethod
    def method_of(stock_class: type) -> str:
        return "forward"

    def way_for(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Way | None:
        """None for the stock code. Dynamo reads this."""
        raise NotImplementedError

    def install(self) -> None:
        module = self._living_module()
        members = vars(module)
        members[_slot_of(module, self.name)] = MethodType(_method(self.stock, self.name), self)
        members[_STAND_IN] = self
        # These two would otherwise hand a shallow copy the original's stand-in, and with it the original's weights.
        members["__reduce_ex__"] = self._reduce_module
        members[REPLICATE] = self._replicate_module
        members[_BEFORE_SCRIPTING] = self._refuse_scripting

    def remove_from(self, module: Module) -> None:
        """Whoever has wrapped the method still calls it, and gets the stock code from now on."""
        members = vars(module)
        if module is self.module():  # and not one that was made from its `__dict__`
            self.is_armed = False
        for name in self._names_in(members):
            del members[name]
        if self._is_bound(members.get(_HOOKED_FORWARD)):
            members[_HOOKED_FORWARD] = MethodType(type(module).forward, module)

    def _living_module(self) -> Module:
        module = self.module()
        if module is None:
            raise ReferenceError(
                f"the module of this {self.stock.__qualname__} no longer exists; "
                "after fuse or swap, keep the module and not only its method"
            )
        return module

    def _is_bound(self, value: object) -> bool:
        return type(value) is MethodType and value.__self__ is self

    def _names_in(self, members: dict[str, Any]) -> list[str]:
        """Those that `install` added, unless something else has taken their place."""
        methods = (self.name, "__reduce_ex__", REPLICATE, _BEFORE_SCRIPTING)
        return [_STAND_IN, *(name for name in methods if self._is_bound(members.get(name)))]

    def _without_itself(self, members: dict[str, Any]) -> dict[str, Any]:
        added = self._names_in(members)
        return {name: value for name, value in members.items() if name not in added}

    def _reduce_module(self, protocol: int) -> tuple[Any, ...]:
        module = self._living_module()
        return blank, (type(self), type(module)), self._without_itself(module.__getstate__())

    def _replicate_module(self) -> Module:
        replica = replica_of(self._living_module())
        members = self._without_itself(vars(replica))
        vars(replica).clear()
        twin = type(self)(replica)
        twin.memo = self.memo
        twin.install()
        vars(replica).update(members)
        return replica

    def _refuse_scripting(self) -> NoReturn:
        """A failure within TorchScript's compiler would spoil the stock class for it, until the process ends."""
        raise RuntimeError("torch.jit.script cannot take a fused or swapped module; call numba_act.torch.restore first")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        module = copy.deepcopy(self._living_module(), memo)
        if id(self) in memo:  # copying the module has come by here
            return memo[id(self)]
        if self.is_armed and _STAND_IN in vars(module):
            return vars(module)[_STAND_IN]
        twin = type(self)(module)
        twin.is_armed = self.is_armed
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """As its module. A method is pickled as an attribute of what it is bound to, so it loads as the module's."""
        return operator.getitem, ([self._living_module()], 0)


def blank(kind: type[StandIn], stock_class: type) -> Module:
    """A changed module that has no state yet."""
    module: Any = object.__new__(stock_class)
    kind(module).install()
    return module


@cache
def _method(stock: Callable[..., Any], name: str) -> Callable[..., Any]:
    """It has the stock method's signature."""

    @wraps(stock)
    def method(self: Any, /, *args: Any, **named: Any) -> Any:
        if isinstance(self, StandIn):
            module = self.module()
            if module is None:
                module = self._living_module()
        else:  # accelerate's mixed precision binds this function to the module itself
            module = self
            self = module.__dict__.get(_STAND_IN)
        current = getattr(type(module), name)
        if self is not None and self.is_armed and current is stock:
            way = self.way_for(module, args, named)
            if is_grad_enabled() and not is_dynamo_compiling() and saved_tensor_hooks(True):
                way = repeatable(self, way)
            if way is not None:
                return way(module, args, named)
        return current(module, *args, **named)

    method.__name__ = name
    return method


def stand_in_of(module: Module) -> StandIn | None:
    return vars(module).get(_STAND_IN)


def _is_stock(module: Module, name: str, method: object) -> bool:
    """It computes what the class's method does. Removing one of accelerate's hooks leaves that method, bound."""
    if type(method) is not MethodType:
        return False
    if isinstance(method.__self__, StandIn):
        return method.__self__.module() is module and method.__name__ == name
    return method.__self__ is module and method.__func__ is getattr(type(module), name, None)


def is_patched(module: Module, name: str = "forward") -> bool:
    """Someone else has given this module a method of its own, which may compute anything."""
    members = module.__dict__
    return name in members and not _is_stock(module, name, members[name])


def _slot_of(module: Module, name: str) -> str:
    """We go inside accelerate's hook, which brings the weights to their device."""
    is_hooked = name == "forward" and "_hf_hook" in vars(module) and _HOOKED_FORWARD in vars(module)
    return _HOOKED_FORWARD if is_hooked else name


def _innermost(module: Module, name: str) -> object:
    """The method within any hook of accelerate's, or None if it is simply the class's."""
    return vars(module).get(_slot_of(module, name))


def is_patched_within_hooks(module: Module, name: str = "forward") -> bool:
    method = _innermost(module, name)
    return method is not None and not _is_stock(module, name, method)


def is_changed(module: Module) -> bool:
    """It has a stand-in, and that has not been put out of use by a new method or a new class."""
    stand_in = stand_in_of(module)
    if stand_in is None or getattr(type(module), stand_in.name, None) is not stand_in.stock:
        return False
    return stand_in._is_bound(_innermost(module, stand_in.name))


def obstacle(module: Module, name: str) -> str | None:
    """Why this method cannot be given a stand-in."""
    if is_patched_within_hooks(module, name):
        return f"its {name} was patched"
    for way in _OWN_WAYS_TO_COPY:
        method = getattr(type(module), way, None)
        library = getattr(method, "__module__", None) or "torch"  # object's own methods name none
        if library.partition(".")[0] != "torch":
            return f"its class defines {way}, so a copy might use the original's parameters"
    return None


def leave_alone(change: str, name: str, module: Module, reason: str) -> None:
    _logger.info("%s left %s (%s) alone: %s", change, name or "the model", type(module).__name__, reason)


def install_all(stand_ins: list[StandIn]) -> None:
    """Call it when all are made, so that a failure before then leaves the model whole."""
    for stand_in in stand_ins:
        module = stand_in.module()
        if unused := stand_in_of(module):
            unused.remove_from(module)
        stand_in.install()


def check_model(model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")


def restore(model: Any) -> int:
    """Undo `fuse` and `swap`, in place, and return how many modules that changed. A shared one counts once."""
    check_model(model)
    count = 0
    for module in model.modules():
        if stand_in := stand_in_of(module):
            stand_in.remove_from(module)
            count += 1
    return count
