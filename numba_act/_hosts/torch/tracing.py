"""Turns a call into a custom operator. Dynamo reads this code, so it keeps to plain Python."""

import operator
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ..._dispatch.call import Call
from ..._dispatch.checks import named_outs
from ..._graph.accuracy import check_precision
from . import autograd, internals
from .names import name_of
from .operators import OPERATORS

_TENSORS = (torch.Tensor, torch.fx.Proxy)
_STAND_INS = (*internals.STAND_INS, torch.fx.Proxy)


class TorchCompiler:
    is_reading = staticmethod(is_dynamo_compiling)

    def sees(self, value: Any) -> bool:
        if is_dynamo_compiling() or isinstance(value, _STAND_INS):
            return True
        return isinstance(value, torch.Tensor) and (value.is_meta or internals.is_traced())

    def capture(self, call: Call) -> Any:
        if not any(isinstance(value, _TENSORS) for value in call.inputs):
            return _outside_the_graph(call)
        lead = _as_tensor(call.inputs[call.signature.lead], None)
        inputs = [_as_tensor(value, lead) for value in call.inputs]
        op = name_of(operator.index(call.op.id))  # `index` pins a number that Dynamo would leave symbolic
        settings = op, list(call.parameters), check_precision(call.precision), call.axis
        results = OPERATORS[call.signature.name](*inputs, *settings)
        return results if call.out is None else _written(call, results)


@torch.compiler.disable
def _outside_the_graph(call: Call) -> Any:
    return call.compute()


def _as_tensor(value: Any, lead: Any) -> Any:
    if isinstance(value, _TENSORS):
        return value
    if lead is None or not isinstance(value, float | int):
        return torch.as_tensor(value)
    dtype = lead.dtype if lead.is_floating_point() else torch.get_default_dtype()
    return torch.full((), value, dtype=torch.float64, device=lead.device).to(dtype)


def _describe(tensor: Any) -> str:
    if not isinstance(tensor, torch.Tensor):
        return f"a {type(tensor).__name__}"
    return f"a {tensor.dtype} tensor of shape {tuple(tensor.shape)} on {tensor.device}"


def _written(call: Call, results: Any) -> Any:
    """The operators are pure, so `out` is a copy of the result."""
    fresh = results if isinstance(results, tuple) else (results,)
    outs = named_outs(call.out, len(fresh))
    for (name, out), new in zip(outs, fresh, strict=True):
        if out is None:
            continue
        needed = new.shape, new.dtype, new.device
        if not isinstance(out, torch.Tensor) or (out.shape, out.dtype, out.device) != needed:
            raise ValueError(f"{name} is {_describe(out)}; it must be {_describe(new)}, as the result is")
        if autograd.is_recorded(out) or autograd.is_recorded(new):
            autograd.check_no_out(call)
    written = [new if out is None else out.copy_(new) for (_, out), new in zip(outs, fresh, strict=True)]
    return tuple(written) if len(written) > 1 else written[0]
