"""Which adapter serves a value. An adapter, and its library, is imported only when one of its arrays turns up."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from .adapter import Library
from .numpy import NumPy

NUMPY = NumPy()

_ADAPTERS = {
    ("torch", "Tensor"): "Torch",
    ("cupy", "ndarray"): "CuPy",
    ("numba", "DeviceNDArrayBase"): "Numba",
    ("dask", "Array"): "Dask",
}
_MODULES = {"dask": "..._hosts.dask", "torch": "..._hosts.torch.adapter"}


@cache
def _adapter(package: str, name: str) -> Library:
    return getattr(import_module(_MODULES.get(package, f".{package}"), __package__), name)()


def _find(kind: type) -> Library:
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        if name := _ADAPTERS.get((package, base.__name__)):
            return _adapter(package, name)
    return NUMPY


library_of: Callable[[type], Library] = cache(_find)
