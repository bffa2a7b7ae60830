"""Tensors that may have no memory, as compilers and transforms pass."""

from collections.abc import Sequence

import torch

from ..._dispatch.arrays.adapter import real_dtype
from ..._dispatch.arrays.layout import HOST, Layout
from .internals import example_of

UNKNOWN = 1 << 40  # stands for a size that depends on data. As a stride, it is outside all the known ones
PLAIN = (torch.Tensor, torch.nn.Parameter)  # the classes that change nothing about what a tensor does


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def check_dense(name: str, tensor: torch.Tensor) -> None:
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor; pass a dense one, such as its values() or its padded form")
    if tensor.layout is not torch.strided:
        raise TypeError(f"{name} is a sparse or opaque tensor, of layout {tensor.layout}; pass {name}.to_dense()")
    if tensor.is_quantized:
        raise TypeError(f"{name} is a quantized tensor, of dtype {tensor.dtype}; pass {name}.dequantize()")
    if type(tensor) not in PLAIN and isinstance(tensor, torch.masked.MaskedTensor):
        raise TypeError(f"{name} is a masked tensor, whose mask would be lost; pass {name}.to_tensor(...)")


def _examples(sizes: Sequence[int | torch.SymInt]) -> tuple[int, ...]:
    """Symbolic sizes as they were when traced. Comparing the symbols would tie the program to each answer."""
    return tuple(UNKNOWN if hint is None else int(hint) for hint in map(example_of, sizes))


def example_layout(name: str, tensor: torch.Tensor) -> Layout:
    """Enough for the checks on inputs: its strides count elements, and its device is not told."""
    check_dense(name, tensor)
    dtype = dtype_name(tensor.dtype)
    real = real_dtype(dtype, dtype_name(torch.get_default_dtype()))
    return Layout(dtype, real, _examples(tensor.shape), _examples(tensor.stride()), HOST)
