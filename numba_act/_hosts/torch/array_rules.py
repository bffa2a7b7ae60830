"""Runs an `ArrayRule` on tensors. PyTorch sees its own operators, and so supplies all higher orders."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._dispatch.loops.loop import ArrayFunctions


def _run(function: Callable[..., Any], axis: Any, lead: Tensor, tensors: Sequence[Tensor | None]) -> Any:
    """Each tensor is first given the lead's shape, in float32 or better. None stands for zeros."""
    dtype = torch.promote_types(lead.dtype, torch.float32)
    widened = []
    for tensor in tensors:
        if tensor is None:
            tensor = lead.new_zeros(())
        widened.append(tensor.to(dtype).expand(lead.shape))
    functions = ArrayFunctions(sum=lambda terms: terms.sum(axis, keepdim=True), exp=torch.exp)
    return function(functions, *widened)


def tangent(
    rule: Callable[..., Tensor], inputs: Sequence[Tensor], lead: int, axis: Any, tangents: Sequence[Tensor | None]
) -> Tensor:
    return _run(rule, axis, inputs[lead], [*tangents, *inputs]).to(inputs[lead].dtype)


def gradients(
    rule: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], lead: int, axis: Any, dys: Sequence[Tensor]
) -> list[Tensor]:
    found = _run(rule, axis, inputs[lead], [*dys, *inputs])
    return [gradient.sum_to_size(x.shape).to(x.dtype) for gradient, x in zip(found, inputs, strict=True)]
