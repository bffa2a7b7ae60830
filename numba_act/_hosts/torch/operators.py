"""The custom operator `numba_act::call`. The signature and the op are its arguments, so it serves every call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._dispatch.arrays.layout import memory_order
from ..._dispatch.call import Call
from ..._dispatch.checks import check_inputs
from ..._dispatch.steps import signature_named
from . import autograd, internals
from .names import op_named
from .tensors import UNKNOWN, example_layout
from .transforms import batched

SETTINGS = "str op, float[] parameters, str precision, int axis"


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
    signature = call.signature
    tensors = call.inputs
    if len({tensor.device for tensor in tensors}) > 1:  # a layout has no name for the meta device
        places = ", ".join(f"{name} is on {x.device}" for name, x in zip(signature.names, tensors, strict=True))
        raise ValueError(f"{places}; put them on one device")
    layouts = list(map(example_layout, signature.names, tensors))
    if not any(UNKNOWN in layout.shape for layout in layouts):  # every run checks again
        check_inputs(signature, layouts, call.axis)
    results = []
    for k, like in enumerate(signature.likes):
        shape = signature.result_shape(k, [tuple(tensor.shape) for tensor in tensors], call.axis)
        model = signature.result_model(k, layouts, call.axis)
        order = memory_order(model.shape, model.strides)
        dtype = getattr(torch, model.real)
        results.append(torch.empty_permuted(shape, order, dtype=dtype, device=tensors[like].device))
    return tuple(results) if len(results) > 1 else results[0]


@torch.library.custom_op("numba_act::second_derivative", mutates_args=())
def _refused(
    grads: Sequence[torch.Tensor], shape: Sequence[int], dtype: torch.dtype, reason: str = "there is no such derivative"
) -> torch.Tensor:
    """It fails when run, not when traced: a compiler builds the backward graph whether or not anyone will ask."""
    raise RuntimeError(reason)


_refused.register_fake(lambda grads, shape, dtype, reason="": grads[0].new_empty(shape, dtype=dtype))


def gradients(context: Any, dys: Sequence[Any], needed: Sequence[bool]) -> Sequence[Any]:
    """Autograd's, except that a derivative which the loop lacks is refused only when it is run."""
    if reason := autograd.saved_signature(context).loop.why_no_derivative:
        given = [dy for dy in dys if dy is not None]
        return [_refused(given, x.shape, x.dtype, reason) if given else None for x in context.saved_tensors]
    return autograd.gradients(context, dys, needed)


def define(
    name: str,
    schema: str,
    call_of: Callable[..., Call],
    backward: Callable[..., tuple[Any, ...]],
    as_returned: Callable[[Any], Any],
) -> Any:
    """An operator whose arguments `call_of` turns into a call, and whose results `as_returned` fits to the schema."""

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        first = output[0] if isinstance(output, list) else output  # only a call of one result may keep it
        autograd.save(ctx, call_of(*inputs), first)
        ctx.set_materialize_grads(False)  # zeros for a result that nobody used would turn an infinite slope into NaN

    def vmap(batch: Any, dims: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        call = call_of(*arguments)
        takes_a_list = isinstance(dims[0], list)  # of the inputs, instead of each as an argument
        dims_of_inputs = dims[0] if takes_a_list else dims[: len(call.inputs)]
        return as_returned(batched(call, batch.batch_size, dims_of_inputs)), 0

    def running(function: Callable[[Call], Any]) -> Callable[..., Any]:
        return lambda *arguments: as_returned(function(call_of(*arguments)))

    operator = torch.library.custom_op(f"numba_act::{name}", running(_computed), mutates_args=(), schema=schema)
    operator.register_fake(running(_empty_results))
    operator.register_autograd(backward, setup_context=setup_context)
    operator.register_vmap(vmap)
    return getattr(torch.ops.numba_act, name).default


def call_named(
    inputs: Sequence[Any],
    signature: str,
    op: str,
    parameters: Sequence[float],
    precision: str,
    axis: int,
    more_axes: Sequence[int] | None = None,
) -> Call:
    """From the arguments of `numba_act::call`."""
    axes = (axis, *more_axes) if more_axes else axis
    return Call(signature_named(signature), op_named(op), tuple(inputs), tuple(parameters), precision, axes)


def _backward(context: Any, dys: Sequence[Any]) -> tuple[Any, ...]:
    """PyTorch takes an empty list of parameters for one of tensors, and wants a list back."""
    needed, *settings = context.needs_input_grad
    return list(gradients(context, dys, needed)), *[[] if each == [] else None for each in settings]


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


_SCHEMA = f"(Tensor[] inputs, str signature, {SETTINGS}, int[]? more_axes=None) -> Tensor[]"
CALL = define("call", _SCHEMA, call_named, _backward, _as_list)
