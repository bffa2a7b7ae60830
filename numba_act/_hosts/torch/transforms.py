"""Forward-mode AD, torch.func and batched gradients. Each turns a call into another call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from ..._dispatch.arrays.adapter import adapter_of
from ..._dispatch.arrays.layout import Shape, listed
from ..._dispatch.call import Call, run
from ..._dispatch.checks import check_inputs, named_outs
from ..._dispatch.operands import Role
from ..._dispatch.steps import then
from . import autograd, internals
from .outs import written
from .tensors import PLAIN, example_layout

CallWith = Callable[[tuple[Tensor, ...]], Call]  # a call that lacks its inputs. PyTorch would look inside a `Call`


def transform(call: Call) -> Any:
    """Make a call whose inputs may have tangents or batches."""
    _check_outs(call)
    pure = autograd.with_tensors(call._replace(out=None))
    if batch := internals.old_batch(pure.inputs):
        results = _with_old_batch(pure, batch)
    else:
        settings = pure._replace(inputs=())  # so that the function keeps no tensor alive
        results = NumbaActTransformed.apply(lambda inputs: settings._replace(inputs=inputs), *pure.inputs)
    return results if call.out is None else written(call, results)


def _check_outs(call: Call) -> None:
    """PyTorch's copy would crash on freed storage."""
    for name, out in named_outs(call.out, len(call.signature.results)):
        if type(out) in PLAIN and not internals.is_wrapped(out):
            adapter_of(type(out)).adopt_out(name, out)


def _with_old_batch(call: Call, batch: internals.OldBatch) -> Any:
    inputs, dims = zip(*map(batch.unwrapped, call.inputs), strict=True)
    results = batched(call._replace(inputs=inputs), batch.size, dims)
    return tuple(map(batch.wrapped, results)) if isinstance(results, tuple) else batch.wrapped(results)


def batched(call: Call, size: int, dims: Sequence[int | None]) -> Any:
    """The call on each sample of a batch, in one kernel. The batch is on an input's `dim`, and a result's first."""
    signature = call.signature
    batch_first = [x[None] if dim is None else x.movedim(dim, 0) for x, dim in zip(call.inputs, dims, strict=True)]
    shapes = _shapes_of_results(call, batch_first)

    rank = max(batch_first[signature.lead].ndim, 2)  # a 0-d sample is a row of one element
    axes = tuple(k + 1 if k >= 0 else k for k in listed(call.axis))
    inputs = []
    for k, x in enumerate(batch_first):
        # An input that the samples share can be broadcast, unless a result is like it: each sample needs its own.
        is_broadcast = dims[k] is None and signature.inputs[k].role is Role.BROADCAST and k not in signature.likes
        x = x.expand(1 if is_broadcast else size, *x.shape[1:])
        missing_axes = (None,) * (rank - len(signature.inputs[k].lacked(axes, rank)) - x.ndim)
        inputs.append(x[:, *missing_axes])

    axis = axes if len(axes) > 1 else axes[0]
    results = run(*call._replace(inputs=tuple(inputs), axis=axis))
    if len(shapes) == 1:
        return results.reshape(size, *shapes[0])
    return tuple(result.reshape(size, *shape) for result, shape in zip(results, shapes, strict=True))


def _shapes_of_results(call: Call, batch_first: Sequence[Tensor]) -> list[Shape]:
    """For one sample. It is checked by itself, because a shape that is wrong for it might fit the batch."""
    samples = []
    for name, x in zip(call.signature.names, batch_first, strict=True):
        layout = example_layout(name, x)
        samples.append(layout._replace(shape=layout.shape[1:], strides=layout.strides[1:]))
    return [result.shape for result in check_inputs(call.signature, samples, call.axis)]


class NumbaActTransformed(torch.autograd.Function):
    """The form that torch.func needs, which is slower to apply than `autograd.NumbaAct`."""

    @staticmethod
    def forward(call_with: CallWith, *inputs: Tensor) -> Any:
        return run(*call_with(inputs))

    @staticmethod
    def setup_context(context: FunctionCtx, arguments: Sequence[Any], output: Any) -> None:
        call_with, *inputs = arguments
        call = call_with(tuple(inputs))
        context.call_with = call_with
        autograd.save(context, call, output)
        context.save_for_forward(*inputs)
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: FunctionCtx, *dys: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *autograd.gradients(context, dys, context.needs_input_grad[1:])

    @staticmethod
    def jvp(context: FunctionCtx, _: None, *tangents: Tensor | None) -> Any:
        with internals.outer_tangents(context.saved_tensors) as inputs:
            call = context.call_with(inputs)
            moving = {k: tangent for k, tangent in enumerate(tangents) if tangent is not None}
            signature = then(call.signature, "tangent", moving)
            return run(*call._replace(signature=signature, inputs=(*moving.values(), *inputs)))

    @staticmethod
    def vmap(batch: Any, dims: Sequence[int | None], call_with: CallWith, *inputs: Tensor) -> tuple[Any, int]:
        return batched(call_with(inputs), batch.batch_size, dims[1:]), 0
