"""The derivatives of softmax and log_softmax that have no kernel: tangents, and those of the backward passes.

They are written in PyTorch's own operators, which then supply all higher orders.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._dispatch.call import Call

FROM_OUTPUT = ("softmax", "log_softmax")  # whose calls are handed over with y in the place of x


def _widened(call: Call, *tensors: Any) -> tuple[Callable[[Any], Any], list[Any]]:
    """The sum along a row, and then the tensors in y's shape, in float32 or better. None stands for zeros."""
    y = call.inputs[-1]
    dtype = torch.promote_types(y.dtype, torch.float32)
    wide = [(y.new_zeros(()) if x is None else x).to(dtype).expand(y.shape) for x in tensors]
    return lambda terms: terms.sum(call.axis, keepdim=True), wide


def tangent(call: Call, tangents: Sequence[Any]) -> Any:
    total, (t, ty, dy, y) = _widened(call, tangents[0], tangents[-1], call.inputs[0], call.inputs[-1])
    match call.signature.name:
        case "softmax":
            result = y * (t - total(t * y))
        case "log_softmax":
            result = t - total(t * y.exp())
        case "softmax, from_output":
            result = y * (t - total(t * y + dy * ty)) + ty * (dy - total(dy * y))
        case _:
            result = t - y.exp() * (total(t) + ty * total(dy))
    return result.to(call.inputs[-1].dtype)


def gradients(call: Call, ddx: Any) -> tuple[Any, ...]:
    """Of a backward pass's dy and y."""
    total, (ddx, dy, y) = _widened(call, ddx, *call.inputs)
    if call.signature.name == "softmax, from_output":
        found = y * (ddx - total(ddx * y)), ddx * (dy - total(dy * y)) - dy * total(ddx * y)
    else:
        found = ddx - total(ddx * y.exp()), -ddx * y.exp() * total(dy)
    return tuple(gradient.sum_to_size(x.shape).to(x.dtype) for gradient, x in zip(found, call.inputs, strict=True))
