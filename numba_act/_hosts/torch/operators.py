"""One custom operator for each signature. The op is an argument, so users' own need no operator of their own."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ..._dispatch.arrays.adapter import real_dtype
from ..._dispatch.arrays.layout import HOST, Layout, memory_order
from ..._dispatch.call import Call
from ..._dispatch.checks import check_inputs
from ..._dispatch.signature import Role, Signature
from ..._ops import SIGNATURES
from . import autograd
from .adapter import check_dense, dtype_name
from .internals import example_of
from .names import op_named

_UNKNOWN = 1 << 40  # stands for a size that depends on data. As a stride, it is outside all the known ones


def _call(signature: Signature, arguments: Sequence[Any]) -> Call:
    *inputs, op, parameters, precision, axis = arguments
    return Call(signature, op_named(op), tuple(inputs), tuple(parameters), precision, axis)


def _compute(signature: Signature, *arguments: Any) -> Any:
    autograd.refuse_transforms()
    return _call(signature, arguments).compute()


def _examples(sizes: Sequence[Any]) -> tuple[int, ...]:
    """Symbolic sizes as they were when traced. Comparing the symbols would tie the program to each answer."""
    return tuple(_UNKNOWN if hint is None else int(hint) for hint in map(example_of, sizes))


def _example_layout(name: str, tensor: Any) -> Layout:
    check_dense(name, tensor)
    dtype = dtype_name(tensor.dtype)
    real = real_dtype(dtype, dtype_name(torch.get_default_dtype()))
    return Layout(dtype, real, _examples(tensor.shape), _examples(tensor.stride()), HOST)


def _empty_results(signature: Signature, *arguments: Any) -> Any:
    """Results with no data, in the shapes, dtypes and memory orders that the kernels would give."""
    autograd.refuse_transforms()
    tensors, axis = dict(zip(signature.names, arguments, strict=False)), arguments[-1]
    if len({tensor.device for tensor in tensors.values()}) > 1:  # a layout has no name for the meta device
        places = ", ".join(f"{key} is on {tensor.device}" for key, tensor in tensors.items())
        raise ValueError(f"{places}; put them on one device")
    layouts = {key: _example_layout(key, tensor) for key, tensor in tensors.items()}
    if not any(_UNKNOWN in layout.shape for layout in layouts.values()):  # every run checks again
        check_inputs(signature, list(layouts.values()), axis)
    results = []
    for key, role, *_ in signature.results:
        shape, like = list(tensors[key].shape), layouts[key]
        if signature.parts > 1 and role is Role.FULL:
            shape[axis] //= signature.parts
        order, dtype = memory_order(like.shape, like.strides), getattr(torch, like.real)
        results.append(torch.empty_permuted(shape, order, dtype=dtype, device=tensors[key].device))
    return tuple(results) if len(results) > 1 else results[0]


@torch.library.custom_op("numba_act::second_derivative", mutates_args=())
def _second_derivative(grads: Sequence[torch.Tensor], shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """It fails when run, not when traced: a compiler builds the backward graph whether or not anyone will ask."""
    autograd.refuse_second_derivative()


_second_derivative.register_fake(lambda grads, shape, dtype: grads[0].new_empty(shape, dtype=dtype))


def _define(signature: Signature) -> Any:
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        if signature.backwards:
            autograd.save(ctx, _call(signature, inputs), output)
        else:
            ctx.likes = [(x.shape, x.dtype) for x in inputs[: len(signature.inputs)]]

    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        if signature.backwards:
            found = autograd.gradients(ctx, *grads)
        else:
            found = tuple(_second_derivative(list(grads), *like) for like in ctx.likes)
        return *found, None, None, None, None

    tensors = ", ".join(f"Tensor {key}" for key in signature.names)
    results = ", ".join(["Tensor"] * len(signature.results))
    schema = f"({tensors}, str op, float[] parameters, str precision, int axis) -> ({results})"
    name, compute = f"numba_act::{signature.name}", partial(_compute, signature)
    operator = torch.library.custom_op(name, compute, mutates_args=(), schema=schema)
    operator.register_fake(partial(_empty_results, signature))
    operator.register_autograd(backward, setup_context=setup_context)
    return getattr(torch.ops.numba_act, signature.name).default


OPERATORS = {name: _define(signature) for name, signature in SIGNATURES.items()}
