"""The programs that ops live inside: PyTorch, Dask, the user's own Numba code, and pickle."""

from .._dispatch.arrays.adapter import Adapter, adapts
from . import numba, pickle  # noqa: F401  (each registers itself)


@adapts("torch", "Tensor")
def _torch() -> Adapter:
    from .torch.adapter import Torch

    return Torch()


@adapts("dask", "Array")
def _dask() -> Adapter:
    from .dask.adapter import Dask

    return Dask()
