"""Forward-mode AD, torch.func and batched gradients. Each turns a call into another call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._dispatch.arrays.adapter import adapter_of
from ..._dispatch.call import Call, run
from ..._dispatch.checks import check_inputs, named_outs
from ..._dispatch.signature import Role
from ..._dispatch.steps import then
from . import autograd, internals, rows
from .outs import written
from .tensors import PLAIN, example_layout


def batched(call: Call, size: int, dims: Sequence[int | None]) -> Any:
    """The call on each sample of a batch, in one kernel. The batch is on an input's `dim`, and a result's first."""
    signature = call.signature
    inputs = [x[None] if dim is None else x.movedim(dim, 0) for x, dim in zip(call.inputs, dims, strict=True)]
    samples = [example_layout(name, x) for name, x in zip(signature.names, inputs, strict=True)]
    shapes = [
        x.shape
        for x in check_inputs(
            signature, [x._replace(shape=x.shape[1:], strides=x.strides[1:]) for x in samples], call.axis
        )
    ]
    rank = max(inputs[signature.lead].ndim, 2)  # a 0-d sample is a row of one element
    for k, (operand, x) in enumerate(zip(signature.inputs, inputs, strict=True)):
        shared = dims[k] is None and operand.role in (Role.BROADCAST, Role.TAPS) and k not in signature.likes
        inputs[k] = x.expand(1 if shared else size, *x.shape[1:])[(slice(None), *[None] * (rank - x.ndim))]
    results = run(*call._replace(inputs=tuple(inputs), axis=call.axis + (call.axis >= 0)))
    if len(shapes) == 1:
        return results.reshape(size, *shapes[0])
    return tuple(result.reshape(size, *shape) for result, shape in zip(results, shapes, strict=True))


class NumbaActTransformed(torch.autograd.Function):
    """`call_with` is a function because PyTorch would look inside a `Call`."""

    @staticmethod
    def forward(call_with: Callable[..., Call], *inputs: Any) -> Any:
        return run(*call_with(inputs))

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: Any) -> None:
        context.call_with, call = inputs[0], inputs[0](tuple(inputs[1:]))
        autograd.save(context, call, output)
        context.save_for_forward(*([output] if call.signature.name in rows.FROM_OUTPUT else call.inputs))
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *dy: Any) -> tuple[Any, ...]:
        return None, *autograd.gradients(context, dy, context.needs_input_grad[1:])

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> Any:
        with internals.outer_tangents(context.saved_tensors) as inputs:
            call = context.call_with(inputs)
            if call.signature.along_rows:
                return rows.tangent(call, tangents)
            moving = {k: tangent for k, tangent in enumerate(tangents) if tangent is not None}
            return run(
                *call._replace(signature=then(call.signature, "tangent", moving), inputs=(*moving.values(), *inputs))
            )

    @staticmethod
    def vmap(batch: Any, dims: Sequence[int | None], call_with: Callable[..., Call], *inputs: Any) -> tuple[Any, int]:
        return batched(call_with(inputs), batch.batch_size, dims[1:]), 0


def _check_outs(call: Call) -> None:
    """PyTorch's copy would crash on freed storage."""
    for name, out in named_outs(call.out, len(call.signature.results)):
        if type(out) in PLAIN and not internals.is_wrapped(out):
            adapter_of(type(out)).adopt_out(name, out)


def transform(call: Call) -> Any:
    _check_outs(call)
    pure = autograd.with_tensors(call._replace(out=None))
    if batch := internals.old_batch(pure.inputs):
        inputs, dims = zip(*map(batch.unwrapped, pure.inputs), strict=True)
        results = batched(pure._replace(inputs=inputs), batch.size, dims)
        results = tuple(map(batch.wrapped, results)) if isinstance(results, tuple) else batch.wrapped(results)
    else:
        settings = pure._replace(inputs=())
        results = NumbaActTransformed.apply(lambda inputs: settings._replace(inputs=inputs), *pure.inputs)
    return results if call.out is None else written(call, results)
