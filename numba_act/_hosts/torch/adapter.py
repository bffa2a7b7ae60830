"""PyTorch's tensors. They are asked directly: `__cuda_array_interface__` hides the stream and bfloat16."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from ..._dispatch.arrays.adapter import Adapter, Guard, TakeOver, real_dtype
from ..._dispatch.arrays.layout import HOST, Layout
from ..._dispatch.call import Call, run
from ..._graph.formula import ITEMSIZE
from . import autograd, internals, transforms
from .internals import current_gpu, current_stream, empty_on_cpu, empty_on_current_gpu, increment_versions
from .tensors import PLAIN, check_dense, dtype_name


@cache
def _dtype_names(dtype: torch.dtype, default: torch.dtype) -> tuple[str, str]:
    """As it is stored, and as it computes."""
    return dtype_name(dtype), real_dtype(dtype_name(dtype), dtype_name(default))


_run_unread = internals.hidden_from_dynamo(run)


def _outside_the_graph(call: Call) -> Any:
    internals.break_graph("ops join a compiled graph only if you import numba_act.torch first")
    return _run_unread(*call)


class Torch(Adapter):
    team = staticmethod(torch.get_num_threads)
    address = staticmethod(torch.Tensor.data_ptr)
    plain_modes = staticmethod(internals.plain_modes)
    nodes_made = staticmethod(internals.nodes_made)
    is_in_custom_function = staticmethod(internals.is_in_custom_function)

    def guard(self, array: torch.Tensor, *, written: bool) -> Guard | None:
        if torch.compiler.is_dynamo_compiling():
            return None
        is_dense = type(array) in PLAIN and array.layout is torch.strided and not array.is_nested
        if not is_dense or internals.is_watched() or internals.is_wrapped(array):
            return None
        guard = internals.guard(array, written)
        if (
            guard and not array.is_floating_point()
        ):  # unless it is a mask or labels, its result follows the default dtype
            default = torch.get_default_dtype()
            return lambda x: guard(x) and torch.get_default_dtype() is default
        return guard

    def host_for(self, array: torch.Tensor) -> TakeOver | None:
        if torch.compiler.is_dynamo_compiling():
            return _outside_the_graph
        if internals.is_making_a_program():  # which would allocate a result and never fill it
            raise RuntimeError("PyTorch is tracing this call, and cannot see its kernel; import numba_act.torch first")
        if internals.is_transformed() or internals.is_wrapped(array):
            return transforms.transform
        return autograd.record if autograd.is_recorded(array) else None

    def adopt(self, name: str, value: torch.Tensor) -> Any:
        check_dense(name, value)
        if not (value.is_cpu or value.is_cuda):
            hint = ", or import numba_act.torch" if value.is_meta else ""
            raise TypeError(f"{name} is on the device {value.device}; use the CPU or CUDA{hint}")
        if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            way_out = "pass a plain tensor, or for torch.compile and torch.export, import numba_act.torch"
            raise TypeError(f"{name} is a {type(value).__name__}, with no memory of its own; {way_out}")
        if internals.is_lazy(value):
            return value.clone()
        if value.numel() and not value.untyped_storage().nbytes():
            raise ValueError(f"{name} has had its storage freed, as FSDP does between uses; gather it first")
        return value

    def adopt_out(self, name: str, value: torch.Tensor) -> Any:
        if self.adopt(name, value) is not value:
            raise ValueError(f"{name} is lazily negated or lazily zero; pass a plain tensor")
        if value.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError(f"{name} is an inference tensor, which is read-only outside inference mode")
        return value

    def wrote(self, array: torch.Tensor) -> None:
        increment_versions((array,))

    def layout(self, array: torch.Tensor) -> Layout:
        dtype, real = _dtype_names(array.dtype, torch.get_default_dtype())
        itemsize = array.element_size()
        strides = tuple([stride * itemsize for stride in array.stride()])
        return Layout(dtype, real, tuple(array.shape), strides, array.get_device() if array.is_cuda else HOST)

    def stream(self, array: torch.Tensor) -> int:
        return current_stream(array.get_device())

    def allocator(self, like: torch.Tensor, layout: Layout) -> Callable[[Any], Any]:
        shape = layout.shape
        dtype = getattr(torch, layout.dtype)
        device = layout.device
        strides = tuple([stride // ITEMSIZE[layout.dtype] for stride in layout.strides])

        def anywhere(like: torch.Tensor) -> Any:
            return like.new_empty_strided(shape, strides, dtype=dtype)

        if type(like) not in PLAIN:
            return anywhere
        if device == HOST:
            return lambda _, shape=shape, strides=strides, dtype=dtype: empty_on_cpu(shape, strides, dtype)  # type: ignore[misc]
        return lambda like: empty_on_current_gpu(shape, strides, dtype) if current_gpu() == device else anywhere(like)

    def scalar(self, value: float, like: torch.Tensor) -> Any:
        dtype = getattr(torch, self.layout(like).real)
        rounded = torch.tensor(float(value), dtype=dtype, device="cpu").item()  # `new_full` refuses what overflows
        return like.new_full((), rounded, dtype=dtype)

    def to_host(self, array: torch.Tensor) -> np.ndarray:
        tensor = self.adopt("x", array.detach()).cpu()
        if tensor.dtype is not torch.bfloat16:
            return tensor.numpy()
        import ml_dtypes

        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)

    def can_reach_gpu(self) -> bool:
        return torch.cuda.is_available()

    def to_device(self, array: torch.Tensor) -> Any:
        if not self.can_reach_gpu():
            raise RuntimeError("x is a tensor, but this PyTorch has no CUDA; install a CUDA build, or pass x.numpy()")
        return array if array.is_cuda else array.cuda()
