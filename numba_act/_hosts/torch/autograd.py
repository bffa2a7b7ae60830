"""PyTorch's autograd. It is handed calls, and derives the signatures of their backward passes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from ..._api.signatures import FORWARD, WITH_COPY
from ..._definitions.definition import Definition
from ..._dispatch.arrays.adapter import adapter_of, check_dtype
from ..._dispatch.arrays.layout import HOST
from ..._dispatch.arrays.numpy import NUMBERS
from ..._dispatch.call import Call, run
from ..._dispatch.operands import Discrete
from ..._dispatch.signature import COPY, Signature
from ..._dispatch.steps import backward_of
from ..._dispatch.templates import Run
from . import internals


def is_recorded(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def check_no_out(call: Call) -> None:
    if call.has_out():
        raise ValueError("out is given while autograd records an operand; leave it out, or use torch.no_grad()")


def record(call: Call, compute: Run | None = None) -> Any:
    """Make a call as a node of autograd's graph. `compute` is the runner for its arrays, if that is known."""
    if call.out is not None:
        check_no_out(call)
    for value in call.inputs:
        if not isinstance(value, Tensor):
            return record(with_tensors(call))
    return _apply(call, compute, *call.inputs)


def with_tensors(call: Call) -> Call:
    """The same call, on inputs that autograd can keep."""
    signature = call.signature
    lead = _as_tensor(call.op, signature.names[signature.lead], call.inputs[signature.lead], None)
    inputs = [
        lead if k == signature.lead else _as_tensor(call.op, signature.names[k], value, lead)
        for k, value in enumerate(call.inputs)
    ]
    for k, operand in enumerate(signature.inputs):
        is_copied = inputs[k] is not call.inputs[k]
        if is_copied and operand.discrete is Discrete.LABELS and "int" in str(np.asarray(call.inputs[k]).dtype):
            inputs[k] = inputs[k].long()
    return call._replace(inputs=tuple(inputs))


def _as_tensor(op: Definition, name: str, value: Any, lead: Tensor | None) -> Tensor:
    """Another library's array is copied, because nothing would tell of a later write to it."""
    if isinstance(value, Tensor):
        return value
    if type(value) in NUMBERS and lead is not None:
        return adapter_of(type(lead)).scalar(value, lead)
    adapter = adapter_of(type(value))
    array = adapter.adopt(name, value)
    layout = adapter.layout(array)
    check_dtype(name, layout.dtype)
    device = "cpu" if layout.device == HOST else f"cuda:{layout.device}"
    copy = torch.empty(layout.shape, dtype=getattr(torch, layout.real), device=device)
    Call(COPY, op, (array,), out=copy).compute()
    return copy.bool() if layout.dtype == "bool" else copy


def save(context: FunctionCtx, call: Call, output: Any) -> None:
    """Keep what the backward pass will read, and no other tensor: the "inputs", the "output", or "nothing".

    It is the "factors" if the result is linear in the first input, and only that needs a gradient.
    """
    signature, op, inputs, parameters, precision, axis, _ = call
    if signature.gradients_from_output is None:
        is_linear = signature.is_linear and not any(factor.requires_grad for factor in inputs[1:])
        reads = "factors" if is_linear else "inputs"
    elif signature.works_from_output_alone:
        reads = "output"
    else:
        reads = op.backward_reads
    context.settings = signature, op, reads, parameters, precision, axis
    if reads == "inputs":
        context.save_for_backward(*inputs)
    elif reads == "factors":
        context.save_for_backward(*inputs[1:])
    elif signature.works_from_output_alone:  # with any mask
        context.biases = ()
        context.save_for_backward(output, *inputs[1:])
    else:
        context.biases = [(bias.shape, bias.dtype) for bias in inputs[1:]]
        if reads == "output":
            context.save_for_backward(output)


def saved_signature(context: FunctionCtx) -> Signature:
    return context.settings[0]


def gradients(context: FunctionCtx, dys: Sequence[Tensor | None], needed: Sequence[bool]) -> Sequence[Tensor | None]:
    """For each input of the call that was saved, its gradient if that is needed, and else None."""
    signature, op, reads, parameters, precision, axis = context.settings
    operands = context.saved_tensors

    given: tuple[int, ...] = (0,)  # the results that were used, and so have a dy
    if len(dys) > 1 or dys[0] is None:
        given = tuple(k for k, dy in enumerate(dys) if dy is not None)
        if not given:
            return [None] * len(needed)
        dys = [dys[k] for k in given]

    if reads == "factors":  # what is not read only lends its shape
        operands = *dys, *operands
    elif reads != "inputs":
        if reads == "nothing":
            operands = dys
        for shape, dtype in context.biases:
            operands = *operands, operands[0].new_empty(shape, dtype=dtype)

    backward = _backward(signature, reads, given, tuple(needed))
    results = run(backward, op, (*dys, *operands), parameters, precision, axis)
    if type(results) is not tuple:
        results = (results,)
    if len(results) == len(needed):
        return results
    found = iter(results)
    return [next(found) if is_needed else None for is_needed in needed]


@cache
def _backward(signature: Signature, reads: str, given: tuple[int, ...], needed: tuple[bool, ...]) -> Signature:
    wanted = [k for k, is_needed in enumerate(needed) if is_needed]
    return backward_of(signature, given, wanted, "backward" if reads in ("inputs", "factors") else "from_output")


class NumbaAct(torch.autograd.Function):
    """A backward pass is recorded like any other call, and so has a backward pass too."""

    @staticmethod
    def forward(context: FunctionCtx, call: Call, compute: Run | None, *inputs: Tensor) -> Any:
        if resumption := call.signature.resumption:
            output, *statistics = call._replace(signature=resumption.saving).compute()
            save(context, call._replace(signature=resumption.resumed, inputs=(*inputs, *statistics)), output)
            return output
        output = compute(inputs, None, call.parameters) if compute else call.compute()
        save(context, call, output)
        if type(output) is tuple:
            context.set_materialize_grads(False)
        return output

    @staticmethod
    def backward(context: FunctionCtx, *dys: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *gradients(context, dys, context.needs_input_grad[2:])


class NumbaActInPlace(torch.autograd.Function):
    """An elementwise op overwrites x. A copy of x is a second result, so that derivatives of any order reach x."""

    @staticmethod
    def forward(
        context: FunctionCtx,
        x: Tensor,
        op: Definition,
        parameters: tuple[float, ...],
        precision: str,
        reads: str,
        signature: Signature,
    ) -> tuple[Tensor, ...]:
        context.settings = signature, op, reads, parameters, precision, -1
        context.biases = ()
        context.mark_dirty(x)
        context.set_materialize_grads(False)
        if reads == "inputs":
            results = run(WITH_COPY, op, (x,), parameters, precision, -1, (x, None), may_delegate=False)
        else:
            results = (run(FORWARD, op, (x,), parameters, precision, -1, x, may_delegate=False),)
        if reads != "nothing":
            context.save_for_backward(results[-1])
        return results

    @staticmethod
    def backward(context: FunctionCtx, dy: Tensor | None, dcopy: Tensor | None = None) -> tuple[Tensor | None, ...]:
        (dx,) = gradients(context, (dy,), (True,))
        if dcopy is not None:
            dx = dcopy if dx is None else dx + dcopy
        return dx, None, None, None, None, None


_apply = internals.applying(NumbaAct)
apply_in_place = internals.applying(NumbaActInPlace)
