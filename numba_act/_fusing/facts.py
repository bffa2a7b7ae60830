"""What the reading of a method took for granted. Each call of the rewritten method checks it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._hosts.torch import internals
from .._hosts.torch.internals import children_of, has_hooks
from .stand_ins import is_patched

_MISSING = object()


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
