"""What the rest of the package asks of an array library, and which adapter answers for a value."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from ..._graph.formula import FLOATS, ITEMSIZE
from ..._runtime.threads import Team
from .layout import Layout

Guard = Callable[[Any], bool]
TakeOver = Callable[..., Any]  # a host's function from a `Call`, and its runner's `run` if that is known, to results


def check_dtype(name: str, dtype: str) -> None:
    if dtype not in ITEMSIZE:
        raise TypeError(f"{name} has dtype {dtype}; use one of {', '.join(FLOATS)}, an integer or a boolean")


def real_dtype(dtype: str, for_integers: str = "float64") -> str:
    """The floating-point dtype that an array of this one computes as."""
    return dtype if dtype in FLOATS else for_integers


class Adapter(ABC):
    """All that is particular to one library's arrays."""

    streams_by_array = False  # each array has a stream of its own, instead of the library having a current one
    team: Team = None  # if the library keeps OpenMP threads spinning, kernels had better join them

    def guard(self, array: Any, *, written: bool) -> Guard | None:
        """A quick test that a value cannot be told from this array, by any of the methods here but `address`."""
        return None

    def host_for(self, array: Any) -> TakeOver | None:
        """What takes over a call on `array`, if that is lazy or is being recorded."""
        return None

    def adopt(self, name: str, value: Any) -> Any:
        """`value` as an array that a kernel can read, or TypeError."""
        return value

    def adopt_out(self, name: str, value: Any) -> Any:
        """`value` as an array that a kernel can write, or an error."""
        return self.adopt(name, value)

    def wrote(self, array: Any) -> None:  # noqa: B027
        """Called with each `out`, once it is written."""

    def plain_modes(self) -> AbstractContextManager[None]:
        """Sets aside the modes that the caller has put the library in, while a user's formula is traced."""
        return nullcontext()

    def nodes_made(self) -> int:
        """How many nodes the library's autograd has made on this thread."""
        return 0

    def is_in_custom_function(self) -> bool:
        """Whether this is the forward pass of a function that has a backward pass of its own."""
        return False

    def stream(self, array: Any) -> int:
        """The handle of the CUDA stream on which work on the array is ordered."""
        return 0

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


_loaders: dict[tuple[str, str], Callable[[], Adapter]] = {}


def adapts(package: str, name: str) -> Callable[[Callable[[], Adapter]], None]:
    """Register what makes a class's adapter. It is called, and imports its library, when such an array turns up."""

    def register(load: Callable[[], Adapter]) -> None:
        _loaders[package, name] = cache(load)

    return register


def _find(kind: type) -> Adapter:
    """That of the nearest base class that has one. NumPy's is that of `object`."""
    names = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
    return next(_loaders[name] for name in names if name in _loaders)()


adapter_of: Callable[[type], Adapter] = cache(_find)
