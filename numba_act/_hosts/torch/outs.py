"""`out=` where a call is compiled or transformed. Those calls are pure, so each result is copied to its out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..._dispatch.arrays.overlap import MADE_UP_ADDRESS, footprint, overlaps_itself, share
from ..._dispatch.call import Call
from ..._dispatch.checks import named_outs, refuse_overlap, refuse_self_overlap
from . import autograd, internals
from .tensors import PLAIN, UNKNOWN, example_layout

NamedOuts = list[tuple[str, torch.Tensor]]


def _memory(tensor: torch.Tensor) -> tuple[Any, np.ndarray | None]:
    """What a tensor's addresses are counted within, and where its elements lie, if that can be known."""
    tensor = internals.unwrapped(tensor)
    if internals.is_wrapped(tensor):  # by the older vmap, which shows no memory
        return None, None
    layout = example_layout("out", tensor)
    offset = internals.example_of(tensor.storage_offset())
    if offset is None or UNKNOWN in layout.shape + layout.strides:
        return None, None
    itemsize = tensor.element_size()
    strides = [stride * itemsize for stride in layout.strides]
    if type(tensor) in PLAIN and not tensor.is_meta:
        return tensor.device, footprint(tensor.data_ptr(), layout.shape, strides, layout.dtype)
    address = MADE_UP_ADDRESS + offset * itemsize  # it has no memory, but its views share a storage
    return tensor.untyped_storage(), footprint(address, layout.shape, strides, layout.dtype)


def overlap(out: torch.Tensor, other: torch.Tensor | None = None) -> bool:
    """Whether an out shares memory with another, or else whether two of its own elements do."""
    space, memory = _memory(out)
    if memory is None:
        return False
    if other is None:
        return overlaps_itself(memory.shape, memory.strides, f"int{8 * memory.itemsize}")
    other_space, other_memory = _memory(other)
    return other_memory is not None and space == other_space and share(memory, other_memory)


def refuse_overlaps(outs: NamedOuts) -> None:
    for k, (name, out) in enumerate(outs):
        if overlap(out):
            refuse_self_overlap(name, tuple([stride * out.element_size() for stride in out.stride()]))
        for earlier, other in outs[:k]:
            if overlap(out, other):
                refuse_overlap(earlier, name)


def _describe(tensor: Any) -> str:
    if not isinstance(tensor, torch.Tensor):
        return f"a {type(tensor).__name__}"
    return f"a {tensor.dtype} tensor of shape {tuple(tensor.shape)} on {tensor.device}"


def written(call: Call, results: Any, check_overlaps: Callable[[NamedOuts], None] = refuse_overlaps) -> Any:
    """The call's outs in the place of its results. Dynamo reads this function."""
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
    check_overlaps([(name, out) for name, out in outs if out is not None])
    returned = [new if out is None else out.copy_(new) for (_, out), new in zip(outs, fresh, strict=True)]
    return tuple(returned) if len(returned) > 1 else returned[0]
