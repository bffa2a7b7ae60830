"""PyTorch's autograd. It is handed calls, which know their own backward passes."""

from typing import Any, NoReturn

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad

from ..._dispatch.arrays.adapter import check_dtype
from ..._dispatch.arrays.lookup import library_of


def is_recorded(tensor: Any) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def is_traced() -> bool:
    """Something wants to see each of PyTorch's operators, and would miss a kernel of ours."""
    return _len_torch_dispatch_stack() > 0 or _is_tracing()


def is_watched() -> bool:
    """Traced or transformed. Every call asks, so it makes no further Python call."""
    transformed = forward_ad._current_level >= 0 or _are_functorch_transforms_active()
    return transformed or _len_torch_dispatch_stack() > 0 or _is_tracing()


def refuse_transforms() -> None:
    """A kernel would drop a tangent without a word."""
    if forward_ad._current_level >= 0 or _are_functorch_transforms_active():
        raise RuntimeError(
            "numba_act's ops do not work under forward-mode AD or torch.func transforms; "
            "use torch.autograd.grad, or the op's own backward"
        )


def refuse_tracing() -> None:
    """The traced program would allocate a result and never fill it."""
    if _is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY):
        raise RuntimeError("PyTorch is tracing this call, and cannot see its kernel; import numba_act.torch first")


def refuse_second_derivative() -> NoReturn:
    raise RuntimeError("numba_act's ops have no second derivative; use PyTorch's own op where one is needed")


def check_no_out(call: Any) -> None:
    if any(out is not None for out in (call.out if isinstance(call.out, tuple) else [call.out])):
        raise ValueError("out is given while autograd records an operand; leave it out, or use torch.no_grad()")


def save(context: Any, call: Any, output: Any) -> None:
    """Keep what the backward pass will read, and no other tensor."""
    context.call = type(call)(call.form, call.op_id, (), call.parameters, call.precision, call.axis)
    context.reads = call.backward_reads()
    if context.reads == "inputs":
        context.save_for_backward(*call.inputs)
        return
    context.biases = [(bias.shape, bias.dtype) for bias in call.inputs[1:]]
    if context.reads == "output":
        context.save_for_backward(output)


def gradients(context: Any, dy: Any) -> tuple[Any, ...]:
    """One for each input of the call that was saved."""
    if context.reads == "inputs":
        operands = context.saved_tensors
    else:  # what is not read only lends its shape
        y = context.saved_tensors[0] if context.reads == "output" else dy
        operands = [y, *(dy.new_empty(shape, dtype=dtype) for shape, dtype in context.biases)]
    results = context.call.backward(dy, *operands).run()
    return results if isinstance(results, tuple) else (results,)


class NumbaAct(torch.autograd.Function):
    """A backward pass is recorded like any other call, so that a second derivative reaches its node, and fails."""

    @staticmethod
    def forward(context: Any, call: Any, *inputs: Any) -> Any:
        output = call.compute()
        save(context, call, output)
        return output

    @staticmethod
    def backward(context: Any, *dy: Any) -> tuple[Any, ...]:
        if context.reads is None:
            refuse_second_derivative()
        return None, *gradients(context, *dy)


class NumbaActInPlace(torch.autograd.Function):
    """A call that overwrites x. If its backward pass reads x, then its input is a copy of that."""

    @staticmethod
    def forward(context: Any, call: Any, x: Any, source: Any) -> Any:
        context.mark_dirty(call._replace(out=x).compute())
        save(context, call, x)
        return x

    @staticmethod
    def backward(context: Any, dy: Any) -> tuple[Any, ...]:
        return None, *gradients(context, dy), None


def _as_tensor(call: Any, name: str, value: Any, lead: Any) -> Any:
    """An operand that autograd can keep. Another library's array is copied: nothing would tell of a later write."""
    if isinstance(value, torch.Tensor):
        return value
    if type(value) in (float, int, bool) and lead is not None:
        return library_of(type(lead)).scalar(value, lead)
    library = library_of(type(value))
    layout = library.layout(array := library.adopt(name, value))
    check_dtype(name, layout.dtype)
    device = "cpu" if layout.device < 0 else f"cuda:{layout.device}"
    copy = torch.empty(layout.shape, dtype=getattr(torch, layout.real), device=device)
    return type(call)("forward", 0, (array,), out=copy).compute()


def record(call: Any) -> Any:
    if call.out is not None:
        check_no_out(call)
    if not all(isinstance(value, torch.Tensor) for value in call.inputs):
        names, k = call.input_names(), call.lead()
        lead = _as_tensor(call, names[k], call.inputs[k], None)
        inputs = [lead if j == k else _as_tensor(call, names[j], value, lead) for j, value in enumerate(call.inputs)]
        call = call._replace(inputs=tuple(inputs))
    return NumbaAct.apply(call, *call.inputs)
