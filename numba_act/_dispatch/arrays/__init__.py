"""One small adapter for each array library, and the geometry that is common to them all."""

from .adapter import Adapter, adapts
from .numpy import NumPy

adapts("builtins", "object")(NumPy)


@adapts("cupy", "ndarray")
def _cupy() -> Adapter:
    from .cupy import CuPy

    return CuPy()


@adapts("numba", "DeviceNDArrayBase")
def _numba() -> Adapter:
    from .numba import Numba

    return Numba()
