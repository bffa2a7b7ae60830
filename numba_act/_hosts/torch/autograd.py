"""PyTorch's autograd. It is handed calls, and derives the signatures of their backward passes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from ..._api.signatures import FORWARD, WITH_COPY
from ..._dispatch.arrays.adapter import adapter_of, check_dtype
from ..._dispatch.arrays.numpy import NUMBERS
from ..._dispatch.call import Call, run
from ..._dispatch.signature import COPY, Signature
from ..._dispatch.steps import backward_of
from . import internals, rows


def is_recorded(tensor: Any) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def check_no_out(call: Call) -> None:
    if call.has_out():
        raise ValueError("out is given while autograd records an operand; leave it out, or use torch.no_grad()")


def save(context: Any, call: Call, output: Any) -> None:
    """Keep what the backward pass will read, and no other tensor."""
    signature, op, inputs, parameters, precision, axis, _ = call
    reads = "inputs"
    if signature.gradients_from_output:
        reads = op.backward_reads if signature.gradients else "output"
    context.call = signature, op, reads, parameters, precision, axis
    if reads == "inputs":
        context.save_for_backward(*inputs)
    else:
        context.biases = [(bias.shape, bias.dtype) for bias in inputs[1:]]
        context.save_for_backward(*([output] if reads == "output" else []))


@cache
def _backward(signature: Signature, reads: str, given: tuple[int, ...], needed: tuple[bool, ...]) -> Signature:
    wanted = [k for k, is_needed in enumerate(needed) if is_needed]
    return backward_of(signature, given, wanted, "backward" if reads == "inputs" else "from_output")


def gradients(context: Any, dys: Sequence[Any], needed: Sequence[bool]) -> Sequence[Any]:
    """For each input of the call that was saved, its gradient if that is needed, and else None."""
    signature, op, reads, parameters, precision, axis = context.call
    operands = context.saved_tensors
    given: tuple[int, ...] = (0,)
    if len(dys) > 1 or dys[0] is None:
        if not (given := tuple(k for k, dy in enumerate(dys) if dy is not None)):
            return [None] * len(needed)
        dys = [dys[k] for k in given]
    if reads != "inputs":
        operands = operands or dys
        for shape, dtype in context.biases:  # what is not read only lends its shape
            operands = *operands, dys[0].new_empty(shape, dtype=dtype)
    elif signature.along_rows:
        return rows.gradients(Call(signature, op, operands, axis=axis), *dys)
    results = run(_backward(signature, reads, given, tuple(needed)), op, (*dys, *operands), parameters, precision, axis)
    results = results if type(results) is tuple else (results,)
    if len(results) == len(needed):
        return results
    found = iter(results)
    return [next(found) if is_needed else None for is_needed in needed]


class NumbaAct(torch.autograd.Function):
    """A backward pass is recorded like any other call, and so has a backward pass too."""

    @staticmethod
    def forward(context: Any, call: Call, compute: Any, *inputs: Any) -> Any:
        output = compute(inputs, None, call.parameters) if compute else call.compute()
        save(context, call, output)
        if type(output) is tuple:
            context.set_materialize_grads(False)
        return output

    @staticmethod
    def backward(context: Any, *dys: Any) -> tuple[Any, ...]:
        return None, None, *gradients(context, dys, context.needs_input_grad[2:])


class NumbaActInPlace(torch.autograd.Function):
    """An elementwise op overwrites x. A copy of x is a second result, so that derivatives of any order reach x."""

    @staticmethod
    def forward(
        context: Any, x: Any, op: Any, parameters: Any, precision: str, reads: str, signature: Signature
    ) -> tuple[Any, ...]:
        context.call, context.biases = (signature, op, reads, parameters, precision, -1), ()
        context.mark_dirty(x)
        context.set_materialize_grads(False)
        if reads == "inputs":
            results = run(WITH_COPY, op, (x,), parameters, precision, -1, (x, None), False)
        else:
            results = (run(FORWARD, op, (x,), parameters, precision, -1, x, False),)
        if reads != "nothing":
            context.save_for_backward(results[-1])
        return results

    @staticmethod
    def backward(context: Any, dy: Any, by_copy: Any = None) -> tuple[Any, ...]:
        (dx,) = gradients(context, (dy,), (True,))
        return dx if by_copy is None else by_copy if dx is None else dx + by_copy, None, None, None, None, None


_apply, apply_in_place = map(internals.applying, (NumbaAct, NumbaActInPlace))


def _as_tensor(call: Call, name: str, value: Any, lead: Any) -> Any:
    """An operand that autograd can keep. Another library's array is copied: nothing would tell of a later write."""
    if isinstance(value, torch.Tensor):
        return value
    if type(value) in NUMBERS and lead is not None:
        return adapter_of(type(lead)).scalar(value, lead)
    adapter = adapter_of(type(value))
    layout = adapter.layout(array := adapter.adopt(name, value))
    check_dtype(name, layout.dtype)
    device = "cpu" if layout.device < 0 else f"cuda:{layout.device}"
    copy = torch.empty(layout.shape, dtype=getattr(torch, layout.real), device=device)
    Call(COPY, call.op, (array,), out=copy).compute()
    return copy.bool() if layout.dtype == "bool" else copy


def with_tensors(call: Call) -> Call:
    names, k = call.signature.names, call.signature.lead
    lead = _as_tensor(call, names[k], call.inputs[k], None)
    inputs = [lead if j == k else _as_tensor(call, names[j], x, lead) for j, x in enumerate(call.inputs)]
    return call._replace(inputs=tuple(inputs))


def record(call: Call, compute: Any = None) -> Any:
    if call.out is not None:
        check_no_out(call)
    for value in call.inputs:
        if not isinstance(value, torch.Tensor):
            return record(with_tensors(call))
    return _apply(call, compute, *call.inputs)
