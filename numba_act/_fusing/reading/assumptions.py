"""What the reading of a method took for granted. Each call of the rewritten method checks it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from torch.nn import Module

from ..._hosts.torch.internals import children_of, has_hooks, tensor_of
from ..stand_ins import is_patched

_MISSING = object()


@dataclass
class Assumptions:
    """What a reading took for granted about one module, and through `children` about those inside it."""

    inlined_class: type | None = None  # its class, if its `forward` was read in the place of a call
    settings: dict[str, object] = field(default_factory=dict)  # the values of plain attributes
    methods: dict[str, object] = field(default_factory=dict)  # its class's functions, which it must not shadow
    tensors: set[str] = field(default_factory=set)  # their names alone, since each call fetches them
    dtypes: dict[str, object] = field(default_factory=dict)  # of those tensors whose dtype it asked for
    children: dict[str, "Assumptions"] = field(default_factory=dict)
    # Values outside the module, such as a global or a field of a config. Each comes after a function that gets it.
    look_ups: list[tuple[Callable[[], object], object]] = field(default_factory=list)

    def hold_for(self, module: Module) -> bool:
        """Every call asks, so these are plain loops, which are quicker than generators."""
        if self.inlined_class and (type(module) is not self.inlined_class or has_hooks(module) or is_patched(module)):
            return False
        for name, value in self.settings.items():
            if getattr(module, name, _MISSING) is not value:
                return False
        for name, function in self.methods.items():
            if name in module.__dict__ or getattr(type(module), name, None) is not function:
                return False
        for name in self.tensors:
            if tensor_of(module, name) is None:
                return False
        for name, dtype in self.dtypes.items():
            if tensor_of(module, name).dtype is not dtype:
                return False
        for look_up, value in self.look_ups:
            if look_up() is not value:
                return False
        if self.children:
            children = children_of(module)
            for name, assumptions in self.children.items():
                child = children.get(name)
                if child is None or not (assumptions.are_empty or assumptions.hold_for(child)):
                    return False
        return True

    @cached_property
    def are_empty(self) -> bool:
        """As they are for a child that is only called. Ask when the reading has ended."""
        return self == Assumptions()
