"""What the rest of the package asks of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

from ..._graph.formula import FLOATS, ITEMSIZE
from .layout import Layout


def check_dtype(name: str, dtype: str) -> None:
    if dtype not in ITEMSIZE:
        raise TypeError(f"{name} has dtype {dtype}; use one of {', '.join(FLOATS)}, an integer or a boolean")


def real_dtype(dtype: str, for_integers: str = "float64") -> str:
    return dtype if dtype in FLOATS else for_integers


class Library(ABC):
    streams_by_array = False  # each array has a stream of its own, instead of the library having a current one

    def plain_signature(self, value: Any) -> Hashable:
        """`signature`, if `value` needs neither adopting nor deferring, and otherwise None."""
        return self.signature(value)

    def deferral(self, array: Any) -> Callable[..., Any] | None:
        """What takes over the call when `array` is lazy or is being recorded. It is handed the call."""
        return None

    def adopt(self, name: str, value: Any) -> Any:
        """`value` as an array that a kernel can read, or TypeError."""
        return value

    def adopt_out(self, name: str, value: Any) -> Any:
        """`value` as an array that a kernel can write, or an error."""
        return self.adopt(name, value)

    def wrote(self, array: Any) -> None:  # noqa: B027
        """Called with each `out`, once it is written."""

    def stream(self, array: Any) -> int:
        return 0

    @abstractmethod
    def signature(self, array: Any) -> Hashable:
        """Quick to get, and the same only for arrays that would be treated alike, address apart."""

    @abstractmethod
    def layout(self, array: Any) -> Layout: ...

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def allocator(self, like: Any, layout: Layout) -> Callable[[Any], Any]:
        """A function from an array such as `like` to a new one with this layout."""

    @abstractmethod
    def scalar(self, value: float, like: Any) -> Any:
        """A 0-d array beside `like`, of the dtype that it computes as."""

    @abstractmethod
    def to_host(self, array: Any) -> Any: ...

    def can_reach_gpu(self) -> bool:
        return True

    def to_device(self, array: Any) -> Any:
        return array
