"""Which tensors a changed module hands to our kernels, and in which dtypes."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._hosts.torch.tensors import PLAIN
from .._runtime import cuda

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
FEW_OPERATORS = 5  # up to this many of PyTorch's operators cost the host less than one of ours
LEAST_ELEMENTS = {"cpu": 2**15, "cuda": 2**21}  # with a smaller input, the time is the host's


@cache
def _gpu_works() -> bool:
    if problem := cuda.problem():
        warnings.warn(f"on the GPU, changed modules run PyTorch's own kernels: {problem}", stacklevel=1)
    return not problem


@torch.compiler.assume_constant_result
def _has_gpu_kernels() -> bool:
    """Dynamo calls this instead of reading it."""
    return _gpu_works()


def suits_kernels(x: Any, classes: tuple[type, ...] = PLAIN) -> bool:
    """A quick first test. A call itself refuses what is rarer, such as a sparse tensor."""
    return type(x) in classes and x.dtype in FLOATS and (x.is_cpu or (x.is_cuda and _has_gpu_kernels()))


def has_kernels(x: Tensor) -> bool:
    """Its device has."""
    return x.is_cpu or (x.is_cuda and _has_gpu_kernels())


class StockDtypes:
    """What stock code does with dtypes. Autocast's rules differ by device and by release, so it is tried out."""

    def __init__(self) -> None:
        self._answers: dict[tuple[object, ...], Any] = {}

    def of(self, tensors: tuple[Tensor, ...], try_out: Callable[..., Any]) -> Any:
        """What `try_out` gives for these tensors, or once gave for others like them."""
        device = "cpu" if tensors[0].is_cpu else "cuda"
        autocast_dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        # PyTorch promotes a tensor with no axes by other rules. A module's weight may have been set to None.
        kinds = [(x.dtype, x.ndim == 0) for x in tensors if isinstance(x, Tensor)]
        key = (device, autocast_dtype, *kinds)
        answer = self._answers.get(key)
        if answer is None:
            with torch.no_grad():
                answer = try_out(*tensors)
            self._answers[key] = answer
        return answer
