"""Which tensors a changed module hands to our kernels, and in which dtypes."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from .._hosts.torch.tensors import PLAIN
from .._runtime import cuda

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


@cache
def _gpu_works() -> bool:
    if problem := cuda.problem():
        warnings.warn(f"on the GPU, changed modules run PyTorch's own kernels: {problem}", stacklevel=1)
    return not problem


@torch.compiler.assume_constant_result
def _has_gpu_kernels() -> bool:
    return _gpu_works()


def suits_kernels(x: Any, classes: tuple[type, ...] = PLAIN) -> bool:
    """A quick first test. A call itself refuses what is rarer, such as a sparse tensor."""
    return type(x) in classes and x.dtype in FLOATS and (x.is_cpu or (x.is_cuda and _has_gpu_kernels()))


class StockDtypes:
    """What stock code does with dtypes. Autocast's rules differ by device and by release, so it is tried out."""

    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}

    def of(self, arguments: tuple[Any, ...], try_out: Callable[..., Any]) -> Any:
        device = "cpu" if arguments[0].is_cpu else "cuda"
        kinds = [(x.dtype, not x.ndim) for x in arguments if isinstance(x, torch.Tensor)]
        key = device, torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device), *kinds
        if (found := self._known.get(key)) is None:
            with torch.no_grad():
                found = self._known[key] = try_out(*arguments)
        return found
