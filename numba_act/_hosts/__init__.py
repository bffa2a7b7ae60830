"""The programs that ops live inside: PyTorch, Dask, and the user's own Numba code."""

from .._dispatch.arrays.adapter import Adapter, adapts
from . import numba  # noqa: F401  (it registers itself)


@adapts("torch", "Tensor")
def _torch() -> Adapter:
    from .torch.adapter import Torch

    return Torch()


@adapts("dask", "Array")
def _dask() -> Adapter:
    from .dask.adapter import Dask

    return Dask()
