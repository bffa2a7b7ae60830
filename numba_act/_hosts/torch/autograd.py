"""PyTorch's autograd. It is handed calls, whose signatures know their own backward passes."""

from typing import Any, NoReturn

import torch

from ..._dispatch.arrays.adapter import adapter_of, check_dtype
from ..._dispatch.arrays.numpy import NUMBERS
from ..._dispatch.call import Call, run
from ..._dispatch.signature import COPY
from . import internals


def is_recorded(tensor: Any) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def refuse_transforms() -> None:
    """A kernel would drop a tangent without a word."""
    if internals.is_transformed():
        raise RuntimeError(
            "numba_act's ops do not work under forward-mode AD or torch.func transforms; "
            "use torch.autograd.grad, or the op's own backward"
        )


def refuse_tracing() -> None:
    """The traced program would allocate a result and never fill it."""
    if internals.is_making_a_program():
        raise RuntimeError("PyTorch is tracing this call, and cannot see its kernel; import numba_act.torch first")


def refuse_second_derivative() -> NoReturn:
    raise RuntimeError("numba_act's ops have no second derivative; use PyTorch's own op where one is needed")


def check_no_out(call: Call) -> None:
    if call.has_out():
        raise ValueError("out is given while autograd records an operand; leave it out, or use torch.no_grad()")


def save(context: Any, call: Call, output: Any) -> None:
    """Keep what the backward pass will read, and no other tensor."""
    signature, op, inputs, parameters, precision, axis, _ = call
    backwards = signature.backwards
    reads = op._definition.backward_reads if len(backwards) > 1 else next(iter(backwards), None)
    context.call = signature, op, reads, parameters, precision, axis
    if reads == "inputs":
        context.save_for_backward(*inputs)
    elif reads:
        context.biases = [(bias.shape, bias.dtype) for bias in inputs[1:]]
        context.save_for_backward(*([output] if reads == "output" else []))


def gradients(context: Any, *dy: Any) -> tuple[Any, ...]:
    """One for each input of the call that was saved."""
    signature, op, reads, parameters, precision, axis = context.call
    if reads is None:
        refuse_second_derivative()
    operands = context.saved_tensors
    if reads != "inputs":  # what is not read only lends its shape
        reads, biases = "output", [dy[0].new_empty(shape, dtype=dtype) for shape, dtype in context.biases]
        operands = *(operands or dy), *biases
    results = run(signature.backwards[reads], op, dy + operands, parameters, precision, axis)
    return results if type(results) is tuple else (results,)


class NumbaAct(torch.autograd.Function):
    """A backward pass is recorded like any other call, so that a second derivative reaches its node, and fails."""

    @staticmethod
    def forward(context: Any, call: Call, compute: Any, *inputs: Any) -> Any:
        output = compute(inputs, None, call.parameters) if compute else call.compute()
        save(context, call, output)
        return output

    @staticmethod
    def backward(context: Any, *dy: Any) -> tuple[Any, ...]:
        return None, None, *gradients(context, *dy)


class NumbaActInPlace(torch.autograd.Function):
    """A call that overwrites x. If its backward pass reads x, then its input is a copy of that."""

    @staticmethod
    def forward(context: Any, call: Call, x: Any, source: Any) -> Any:
        context.mark_dirty(call._replace(out=x).compute())
        save(context, call, x)
        return x

    @staticmethod
    def backward(context: Any, dy: Any) -> tuple[Any, ...]:
        return None, *gradients(context, dy), None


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
    return Call(COPY, call.op, (array,), out=copy).compute()


def record(call: Call, compute: Any = None) -> Any:
    if call.out is not None:
        check_no_out(call)
    for value in call.inputs:
        if not isinstance(value, torch.Tensor):
            names, k = call.signature.names, call.signature.lead
            lead = _as_tensor(call, names[k], call.inputs[k], None)
            inputs = [lead if j == k else _as_tensor(call, names[j], x, lead) for j, x in enumerate(call.inputs)]
            return record(call._replace(inputs=tuple(inputs)))
    return _apply(call, compute, *call.inputs)
