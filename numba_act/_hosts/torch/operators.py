"""Calls as custom operators: one for each stored signature, and one that takes any other by name.

The op is an argument, so users' own need no operator of their own.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._dispatch.arrays.layout import memory_order
from ..._dispatch.call import Call
from ..._dispatch.checks import check_inputs
from ..._dispatch.signature import Role, Signature
from ..._dispatch.steps import STORED, refuse_derivative, signature_named
from . import autograd, internals
from .names import op_named
from .tensors import UNKNOWN, example_layout
from .transforms import batched

_SETTINGS = "str op, float[] parameters, str precision, int axis"


def refuse_tangents() -> None:
    """An operator would drop a tangent without a word."""
    if internals.has_tangents():
        raise RuntimeError("forward-mode AD does not work on numba_act's ops in a compiled or exported program")


def _computed(call: Call) -> Any:
    refuse_tangents()
    return call.compute()


def _empty_results(call: Call) -> Any:
    """Results with no data, in the shapes, dtypes and memory orders that the kernels would give."""
    refuse_tangents()
    signature, tensors = call.signature, call.inputs
    if len({tensor.device for tensor in tensors}) > 1:  # a layout has no name for the meta device
        places = ", ".join(f"{name} is on {x.device}" for name, x in zip(signature.names, tensors, strict=True))
        raise ValueError(f"{places}; put them on one device")
    layouts = list(map(example_layout, signature.names, tensors))
    if not any(UNKNOWN in layout.shape for layout in layouts):  # every run checks again
        check_inputs(signature, layouts, call.axis)
    results = []
    for result, k in zip(signature.results, signature.likes, strict=True):
        shape, like = list(tensors[k].shape), layouts[k]
        if signature.parts > 1 and result.role is Role.FULL:
            shape[call.axis] //= signature.parts
        order, dtype = memory_order(like.shape, like.strides), getattr(torch, like.real)
        results.append(torch.empty_permuted(shape, order, dtype=dtype, device=tensors[k].device))
    return tuple(results) if len(results) > 1 else results[0]


@torch.library.custom_op("numba_act::second_derivative", mutates_args=())
def _refused(grads: Sequence[torch.Tensor], shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """It fails when run, not when traced: a compiler builds the backward graph whether or not anyone will ask."""
    refuse_derivative()


_refused.register_fake(lambda grads, shape, dtype: grads[0].new_empty(shape, dtype=dtype))


def _gradients(context: Any, dys: Sequence[Any], needed: Sequence[bool]) -> Sequence[Any]:
    if context.call[0].derivatives < 1:
        given = [dy for dy in dys if dy is not None]
        return [_refused(given, x.shape, x.dtype) if given else None for x in context.saved_tensors]
    return autograd.gradients(context, dys, needed)


def _define(name: str, schema: str, call_of: Callable[..., Call], backward: Any, as_returned: Any) -> Any:
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        autograd.save(ctx, call_of(*inputs), output)
        ctx.set_materialize_grads(False)  # zeros for a result that nobody used would turn an infinite slope into NaN

    def vmap(batch: Any, dims: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        call = call_of(*arguments)
        dims = dims[0] if isinstance(dims[0], list) else dims[: len(call.inputs)]
        return as_returned(batched(call, batch.batch_size, dims)), 0

    def running(function: Callable[[Call], Any]) -> Callable[..., Any]:
        return lambda *arguments: as_returned(function(call_of(*arguments)))

    operator = torch.library.custom_op(f"numba_act::{name}", running(_computed), mutates_args=(), schema=schema)
    operator.register_fake(running(_empty_results))
    operator.register_autograd(backward, setup_context=setup_context)
    operator.register_vmap(vmap)
    return getattr(torch.ops.numba_act, name).default


def call_named(inputs: Sequence[Any], signature: str, op: str, parameters: Sequence[float], *settings: Any) -> Call:
    return Call(signature_named(signature), op_named(op), tuple(inputs), tuple(parameters), *settings)


def _define_stored(signature: Signature) -> Any:
    def call_of(*arguments: Any) -> Call:
        return call_named(arguments[:-4], signature.name, *arguments[-4:])

    def backward(context: Any, *dys: Any) -> tuple[Any, ...]:
        return *_gradients(context, dys, context.needs_input_grad[:-4]), *[None] * 4

    tensors, results = (f"Tensor {name}" for name in signature.names), ["Tensor"] * len(signature.results)
    schema = f"({', '.join(tensors)}, {_SETTINGS}) -> ({', '.join(results)})"
    return _define(signature.name, schema, call_of, backward, lambda results: results)


def _backward_of_any(context: Any, dys: Sequence[Any]) -> tuple[Any, ...]:
    """PyTorch takes an empty list of parameters for one of tensors, and wants a list back."""
    needed, *settings = context.needs_input_grad
    return list(_gradients(context, dys, needed)), *[[] if each == [] else None for each in settings]


OPERATORS = {name: _define_stored(signature) for name, signature in STORED.items()}
ANY_OTHER = _define(
    "call",
    f"(Tensor[] inputs, str signature, {_SETTINGS}) -> Tensor[]",
    call_named,
    _backward_of_any,
    lambda results: list(results) if isinstance(results, tuple) else [results],
)
