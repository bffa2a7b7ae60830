"""What a method gets in the place of real objects while it is read.

A proxy records what is done with it, or raises. It never answers for itself, as an ordinary object does when it is
hashed, compared or printed: the method would branch on an answer that the real object might not give.
"""

import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from torch.fx import Node

from .bytecode import Unreadable, unpacked_count

Record = Callable[..., "Computed"]  # it adds a node, given its kind, target, arguments and named arguments

_ARITHMETIC = "add and_ floordiv lshift matmul mod mul or_ pow rshift sub truediv xor".split()
_OTHER_OPERATORS = "abs eq ge getitem gt invert le lt ne neg pos".split()


def _refusal(action: str) -> Callable[..., Any]:
    def refuse(proxy: "Proxy", *_: Any) -> NoReturn:
        raise Unreadable(f"it {action} {proxy._proxy_for}")

    return refuse


class Proxy:
    _proxy_for: str

    __bool__ = _refusal("branches on")
    __eq__ = __ne__ = _refusal("compares")
    __hash__ = _refusal("looks in a set or a dict for")
    __contains__ = __iter__ = __len__ = __getitem__ = _refusal("looks through")
    __setitem__ = _refusal("writes to")
    __float__ = __index__ = _refusal("needs a number from")
    __format__ = __repr__ = __str__ = _refusal("makes a string of")


class Seen(Proxy):
    """An object that exists already. The method may only call it, or ask it for an attribute."""

    _proxy_for = "an object that is no plain setting"

    def __init__(self, call: Callable[..., Any], attribute: Callable[[str], Any]) -> None:
        self.__call = call
        self.__attribute = attribute

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self.__call(*args, **named)

    def __getattr__(self, name: str) -> Any:
        return self.__attribute(name)


class Computed(Proxy):
    """The value of a node: a tensor, or anything that comes of one, such as its dtype."""

    _proxy_for = "a value that is known only when it runs"

    def __init__(self, node: Node, record: Record) -> None:
        self._proxy_node = node
        self._proxy_record = record

    def __getattr__(self, name: str) -> "Computed":
        return self._proxy_record("call_function", getattr, (self, name), {})

    def __call__(self, /, *args: Any, **named: Any) -> "Computed":
        if self._proxy_node.target is not getattr:
            raise Unreadable(f"it calls {self._proxy_for}")
        owner, name = self._proxy_node.args
        return self._proxy_record("call_method", name, (owner, *args), named)

    def __iter__(self) -> Iterator["Computed"]:
        frame: Any = inspect.currentframe()
        count = unpacked_count(frame.f_back)
        if count is None:
            return super().__iter__()
        return iter([self[k] for k in range(count)])


def _operator(name: str, *, is_reflected: bool = False) -> Callable[..., Computed]:
    def apply(proxy: Computed, *others: Any) -> Computed:
        operands = (*others, proxy) if is_reflected else (proxy, *others)
        return proxy._proxy_record("call_function", getattr(operator, name), operands, {})

    return apply


def _define_operators() -> None:
    for name in _OTHER_OPERATORS:
        setattr(Computed, f"__{name}__", _operator(name))
    for name in _ARITHMETIC:
        stem = name.removesuffix("_")
        setattr(Computed, f"__{stem}__", _operator(name))
        setattr(Computed, f"__r{stem}__", _operator(name, is_reflected=True))
        setattr(Computed, f"__i{stem}__", _refusal("works in place on"))


_define_operators()
