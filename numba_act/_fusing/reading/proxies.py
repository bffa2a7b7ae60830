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

Record = Callable[..., "NodeProxy"]  # it adds a node, given its kind, target, arguments and named arguments

# By their names in the module `operator`. The first also have reflected and in-place forms.
_ARITHMETIC = "add and_ floordiv lshift matmul mod mul or_ pow rshift sub truediv xor".split()
_OTHER_OPERATORS = "abs eq ge getitem gt invert le lt ne neg pos".split()


def _refusal(action: str) -> Callable[..., Any]:
    """A special method that raises."""

    def refuse(proxy: "Proxy", *_: Any) -> NoReturn:
        raise Unreadable(f"it {action} {proxy._proxy_for}")

    return refuse


class Proxy:
    """Its attributes have a prefix, so that none hides one of the real object's."""

    _proxy_for: str  # what it stands for, in words

    __bool__ = _refusal("branches on")
    __eq__ = __ne__ = _refusal("compares")
    __hash__ = _refusal("looks in a set or a dict for")
    __contains__ = __iter__ = __len__ = __getitem__ = _refusal("looks through")
    __setitem__ = _refusal("writes to")
    __float__ = __index__ = _refusal("needs a number from")
    __format__ = __repr__ = __str__ = _refusal("makes a string of")


class ObjectProxy(Proxy):
    """An object that exists already. The method may only call it, or ask it for an attribute."""

    _proxy_for = "an object that is no plain setting"

    def __init__(self, call: Callable[..., Any], attribute: Callable[[str], Any]) -> None:
        self.__call = call
        self.__attribute = attribute

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self.__call(*args, **named)

    def __getattr__(self, name: str) -> Any:
        return self.__attribute(name)


class NodeProxy(Proxy):
    """The value of a node: a tensor, or anything that comes of one, such as its dtype."""

    _proxy_for = "a value that is known only when it runs"

    def __init__(self, node: Node, record: Record) -> None:
        self._proxy_node = node
        self._proxy_record = record

    def __getattr__(self, name: str) -> Any:
        return self._proxy_record("call_function", getattr, (self, name), {})

    def __call__(self, /, *args: Any, **named: Any) -> "NodeProxy":
        """Of what a method computes, only a tensor's own methods may be called."""
        if self._proxy_node.target is not getattr:
            raise Unreadable(f"it calls {self._proxy_for}")
        owner, name = self._proxy_node.args
        return self._proxy_record("call_method", name, (owner, *args), named)

    def __iter__(self) -> Iterator["NodeProxy"]:
        """Only the code that unpacks it, as in `a, b = x.chunk(2)`, can tell how many items it has."""
        frame: Any = inspect.currentframe()
        count = unpacked_count(frame.f_back)
        if count is None:
            return super().__iter__()  # which refuses
        self._proxy_node.meta["length"] = count
        return iter([self[k] for k in range(count)])


class MemberProxy(NodeProxy):
    """A module's parameter or buffer. Its dtype is the real one, so the method may branch on that."""

    def __init__(self, node: Node, record: Record, assume_dtype: Callable[[], object]) -> None:
        super().__init__(node, record)
        self._proxy_assume_dtype = assume_dtype

    def __getattr__(self, name: str) -> Any:
        return self._proxy_assume_dtype() if name == "dtype" else super().__getattr__(name)


class TableProxy(ObjectProxy):
    """An object that the method may only look a plain key up in."""

    def __init__(self, refuse: Callable[..., Any], item: Callable[[Any], Any]) -> None:
        super().__init__(refuse, refuse)
        self.__item = item

    def __getitem__(self, key: Any) -> Any:
        return self.__item(key)


def _operator(name: str, *, is_reflected: bool = False) -> Callable[..., NodeProxy]:
    """A special method that records a call of this function of the module `operator`."""

    def apply(proxy: NodeProxy, *others: Any) -> NodeProxy:
        operands = (*others, proxy) if is_reflected else (proxy, *others)
        return proxy._proxy_record("call_function", getattr(operator, name), operands, {})

    return apply


def _define_operators() -> None:
    for name in _OTHER_OPERATORS:
        setattr(NodeProxy, f"__{name}__", _operator(name))
    for name in _ARITHMETIC:
        stem = name.removesuffix("_")
        setattr(NodeProxy, f"__{stem}__", _operator(name))
        setattr(NodeProxy, f"__r{stem}__", _operator(name, is_reflected=True))
        setattr(NodeProxy, f"__i{stem}__", _refusal("works in place on"))


_define_operators()
