"""One custom operator for each form of call. The op is an argument, so users' own need no operator of their own."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ..._dispatch.arrays.adapter import real_dtype
from ..._dispatch.arrays.layout import HOST, Layout, memory_order
from ..._dispatch.call import Call
from ..._dispatch.checks import check_inputs
from ..._dispatch.signature import FORMS
from . import autograd
from .adapter import check_dense, dtype_name
from .names import id_of

_UNKNOWN = 1 << 40  # stands for a size that depends on data. As a stride, it is outside all the known ones


def _call(form: str, arguments: Sequence[Any]) -> Call:
    *inputs, op, parameters, precision, axis = arguments
    return Call(form, id_of(op), tuple(inputs), tuple(parameters), precision, axis)


def _compute(form: str, *arguments: Any) -> Any:
    autograd.refuse_transforms()
    return _call(form, arguments).compute()


def _examples(sizes: Sequence[Any]) -> tuple[int, ...]:
    """Symbolic sizes as they were when traced. Comparing the symbols would tie the program to each answer."""
    hints = [size if isinstance(size, int) else size.node.hint for size in sizes]
    return tuple(_UNKNOWN if hint is None else int(hint) for hint in hints)


def _example_layout(name: str, tensor: Any) -> Layout:
    check_dense(name, tensor)
    dtype = dtype_name(tensor.dtype)
    real = real_dtype(dtype, dtype_name(torch.get_default_dtype()))
    return Layout(dtype, real, _examples(tensor.shape), _examples(tensor.stride()), HOST)


def _empty_results(name: str, *arguments: Any) -> Any:
    """Results with no data, in the shapes, dtypes and memory orders that the kernels would give."""
    autograd.refuse_transforms()
    form, axis = FORMS[name], arguments[-1]
    tensors = dict(zip(form.inputs, arguments, strict=False))
    if len({tensor.device for tensor in tensors.values()}) > 1:  # a layout has no name for the meta device
        places = ", ".join(f"{key} is on {tensor.device}" for key, tensor in tensors.items())
        raise ValueError(f"{places}; put them on one device")
    layouts = {key: _example_layout(key, tensor) for key, tensor in tensors.items()}
    if not any(_UNKNOWN in layout.shape for layout in layouts.values()):  # every run checks again
        check_inputs(form, list(layouts.values()), axis)
    results = []
    for key in form.results_like:
        shape, like = list(tensors[key].shape), layouts[key]
        if form.halves and form.gradient:
            shape[axis] //= 2
        order, dtype = memory_order(like.shape, like.strides), getattr(torch, like.real)
        results.append(torch.empty_permuted(shape, order, dtype=dtype, device=tensors[key].device))
    return tuple(results) if len(results) > 1 else results[0]


@torch.library.custom_op("numba_act::second_derivative", mutates_args=())
def _second_derivative(grads: Sequence[torch.Tensor], shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """It fails when run, not when traced: a compiler builds the backward graph whether or not anyone will ask."""
    autograd.refuse_second_derivative()


_second_derivative.register_fake(lambda grads, shape, dtype: grads[0].new_empty(shape, dtype=dtype))


def _define(name: str) -> Any:
    form = FORMS[name]

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        if form.gradient:
            autograd.save(ctx, _call(name, inputs), output)
        else:
            ctx.likes = [(x.shape, x.dtype) for x in inputs[: len(form.inputs)]]

    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        if form.gradient:
            found = autograd.gradients(ctx, *grads)
        else:
            found = tuple(_second_derivative(list(grads), *like) for like in ctx.likes)
        return *found, None, None, None, None

    tensors = ", ".join(f"Tensor {key}" for key in form.inputs)
    results = "Tensor" if len(form.results_like) == 1 else "(Tensor, Tensor)"
    schema = f"({tensors}, str op, float[] parameters, str precision, int axis) -> {results}"
    operator = torch.library.custom_op(f"numba_act::{name}", partial(_compute, name), mutates_args=(), schema=schema)
    operator.register_fake(partial(_empty_results, name))
    operator.register_autograd(backward, setup_context=setup_context)
    return getattr(torch.ops.numba_act, name).default


OPERATORS = {name: _define(name) for name in FORMS}
