"""The `__dict__` of a changed module, whose copies leave out what was added to it.

Libraries such as learn2learn clone a module by copying its `__dict__`. The added methods are bound to the original,
and Python does not tell them what they were looked up on. So in a clone they would use the original's weights.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, Protocol
from weakref import ref

from torch.nn import Module

Members = dict[str, Any]


class Adder(Protocol):
    """What has added the members: the module's stand-in."""

    module: ref[Module]

    def added_names(self, members: Members) -> list[str]: ...


class ChangedMembers(dict[str, Any]):
    """An added name can be looked up, set and deleted as any other, but is not listed."""

    __slots__ = ("_adder",)

    def __init__(self, members: Members, adder: Adder) -> None:
        super().__init__(dict.items(members))
        self._adder = adder

    def copy(self) -> Members:
        added = self._adder.added_names(self)
        return {name: value for name, value in dict.items(self) if name not in added}

    def __iter__(self) -> Iterator[str]:
        """Since this is overridden, `dict(members)` and `other.update(members)` ask for `keys`."""
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def __deepcopy__(self, memo: dict[int, Any]) -> Members:
        """Within a deep copy of the module, as `parametrize` makes, the added members can be bound to that copy."""
        if id(self._adder.module()) not in memo:
            return deepcopy(self.copy(), memo)
        return ChangedMembers(deepcopy(dict(dict.items(self)), memo), deepcopy(self._adder, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


def set_members(module: Module, members: Members) -> None:
    object.__setattr__(module, "__dict__", members)
