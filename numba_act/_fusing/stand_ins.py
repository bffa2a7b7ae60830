"""How a module is changed, whatever it is to compute. It keeps its class, and gets a method of its own.

That method is bound to a stand-in, which refers to the module weakly: a cycle would keep the weights in memory after
the model is dropped.
"""

import copy
import inspect
import operator
import weakref
from collections.abc import Callable
from functools import cache, wraps
from types import MethodType
from typing import Any, NoReturn, Self

from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .._hosts.torch.internals import REPLICATE, replica_of, saved_tensor_hooks
from .checkpoints import repeatable
from .members import ChangedMembers, set_members

# It computes a method's result from the module, and the method's arguments as a tuple and a dict.
Implementation = Callable[[Module, tuple[Any, ...], dict[str, Any]], Any]

_STAND_IN = "_numba_act"  # the module's attribute that holds it
_HOOKED_FORWARD = "_old_forward"  # where accelerate keeps the method that its hook wraps
_BEFORE_SCRIPTING = "__prepare_scriptable__"  # torch.jit.script calls this first


class StandIn:
    """It chooses, at each call of one method of one module, between an implementation of ours and the stock code."""

    def __init__(self, module: Module) -> None:
        self.module = weakref.ref(module)
        self.method_name = self.method_name_for(type(module))
        self.stock = self.stock_for(type(module))
        self.is_active = True  # until `restore`
        self.cache: dict[Any, Any] = {}  # what it has worked out. Replicas share it, and other copies start afresh

    @staticmethod
    def method_name_for(stock_class: type) -> str:
        return "forward"

    def stock_for(self, stock_class: type) -> Callable[..., Any]:
        return getattr(stock_class, self.method_name)

    def choose(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Implementation | None:
        """What is to run this call, or None for the stock code. Dynamo reads this."""
        raise NotImplementedError

    def install(self) -> None:
        module = self._living_module()
        members = ChangedMembers(vars(module), self)
        set_members(module, members)
        method = _method_for(self.stock, self.method_name)
        members[_slot_of(module, self.method_name)] = MethodType(method, self)
        members[_STAND_IN] = self
        members[_BEFORE_SCRIPTING] = self._refuse_scripting
        # These two give a copy a stand-in of its own.
        members["__reduce_ex__"] = self._reduce_module
        members[REPLICATE] = self._replicate_module

    def remove_from(self, module: Module) -> None:
        """Whoever has wrapped the method still calls it, and gets the stock code from now on."""
        self.is_active = False
        members = vars(module).copy()
        set_members(module, members)
        if self.owns(members.get(_HOOKED_FORWARD)):
            members[_HOOKED_FORWARD] = MethodType(type(module).forward, module)

    def owns(self, method: object) -> bool:
        return type(method) is MethodType and method.__self__ is self

    def _living_module(self) -> Module:
        module = self.module()
        if module is None:
            raise ReferenceError(
                f"the module of this {self.stock.__qualname__} no longer exists; "
                "after fuse or swap, keep the module and not only its method"
            )
        return module

    def added_names(self, members: dict[str, Any]) -> list[str]:
        """Those that `install` added, unless something else has taken their place."""
        method_names = (self.method_name, "__reduce_ex__", REPLICATE, _BEFORE_SCRIPTING)
        still_ours = [name for name in method_names if self.owns(members.get(name))]
        return [_STAND_IN, *still_ours]

    def _refuse_scripting(self) -> NoReturn:
        """A failure within TorchScript's compiler would spoil the stock class for it, until the process ends."""
        raise RuntimeError("torch.jit.script cannot take a fused or swapped module; call numba_act.torch.restore first")

    # Copies. Each gets a stand-in of its own.

    def _reduce_module(self, protocol: int) -> tuple[Any, ...]:
        module = self._living_module()
        return blank, (type(self), type(module)), module.__getstate__()

    def _replicate_module(self) -> Module:
        """As a pickle loads: the stand-in goes on a blank module, and then the state."""
        replica = replica_of(self._living_module())
        state = vars(replica).copy()
        vars(replica).clear()
        twin = type(self)(replica)
        twin.cache = self.cache
        twin.install()
        vars(replica).update(state)
        return replica

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        module = copy.deepcopy(self._living_module(), memo)
        if id(self) in memo:  # copying the module has come by here
            return memo[id(self)]
        if self.is_active and _STAND_IN in vars(module):
            return vars(module)[_STAND_IN]
        twin = type(self)(module)
        twin.is_active = self.is_active
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """As its module. A method is pickled as an attribute of what it is bound to, so it loads as the module's."""
        return operator.getitem, ([self._living_module()], 0)


def blank(stand_in_class: type[StandIn], stock_class: type) -> Module:
    """A changed module that has no state yet. Pickles call this."""
    module: Module = object.__new__(stock_class)
    stand_in_class(module).install()
    return module


@cache
def _method_for(stock: Callable[..., Any], name: str) -> Callable[..., Any]:
    """The function that a changed module runs in the place of this stock method. It has that one's signature."""

    @wraps(stock)
    def method(self: Any, /, *args: Any, **named: Any) -> Any:
        if isinstance(self, StandIn):
            stand_in = self
            module = self.module()
            if module is None:
                module = self._living_module()  # which raises
        else:  # accelerate's mixed precision binds this function to the module itself
            module = self
            stand_in = module.__dict__.get(_STAND_IN)
        current = getattr(type(module), name, stock)  # someone may have patched the class since
        if stand_in is not None and stand_in.is_active and current is stock:
            ours = stand_in.choose(module, args, named)
            if is_grad_enabled() and not is_dynamo_compiling() and saved_tensor_hooks(True):
                ours = repeatable(stand_in, ours)
            if ours is not None:
                return ours(module, args, named)
        return current(module, *args, **named)

    method.__name__ = name
    return method


def input_names_of(method: Callable[..., Any]) -> tuple[str, ...]:
    """The arguments after `self` that have no default. They are taken to be tensors, and the others to be left out."""
    names = []
    for parameter in list(inspect.signature(method).parameters.values())[1:]:
        is_positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        if is_positional and parameter.default is parameter.empty:
            names.append(parameter.name)
    return tuple(names)


def stand_in_of(module: Module) -> StandIn | None:
    return vars(module).get(_STAND_IN)


def is_changed(module: Module) -> bool:
    """It has a stand-in, and that has not been put out of use by a new method or a new class."""
    stand_in = stand_in_of(module)
    if stand_in is None or getattr(type(module), stand_in.method_name, stand_in.stock) is not stand_in.stock:
        return False
    return stand_in.owns(_own_method(module, stand_in.method_name))


def is_patched(module: Module) -> bool:
    """Someone else has given this module a `forward` of its own, which may compute anything."""
    members = module.__dict__
    return "forward" in members and not _acts_as_stock(module, "forward", members["forward"])


def is_patched_within_hooks(module: Module, name: str) -> bool:
    """The same for any method, but accelerate's hook does not count."""
    method = _own_method(module, name)
    return method is not None and not _acts_as_stock(module, name, method)


def _acts_as_stock(module: Module, name: str, method: object) -> bool:
    """It is a stand-in's, or else the class's own method, bound. Removing one of accelerate's hooks leaves that."""
    if type(method) is not MethodType:
        return False
    if isinstance(method.__self__, StandIn):
        return method.__self__.module() is module and method.__name__ == name
    return method.__self__ is module and method.__func__ is getattr(type(module), name, None)


def _slot_of(module: Module, name: str) -> str:
    """The attribute that our method goes in. That is inside accelerate's hook, which brings the weights to a device."""
    is_hooked = name == "forward" and "_hf_hook" in vars(module) and _HOOKED_FORWARD in vars(module)
    return _HOOKED_FORWARD if is_hooked else name


def _own_method(module: Module, name: str) -> object:
    """The instance's method, within any hook of accelerate's. It is None if the module simply has its class's."""
    return vars(module).get(_slot_of(module, name))
