"""The checks on a call's arrays. They see layouts alone, so lazy and compiled calls share them."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, NoReturn

import numpy as np

from .._kernels.resampling import TAPS
from .._messages import shown
from .arrays.adapter import check_dtype
from .arrays.layout import MOST_DIMENSIONS, Layout, broadcasts, device_name, result_like
from .arrays.overlap import overlaps_itself
from .signature import Role, Signature


def check_axis(axis: Any) -> int:
    """Under torch.compile an int may be symbolic, until `index` pins it."""
    if not isinstance(axis, (bool, np.bool_)):
        try:
            return operator.index(axis)
        except TypeError:
            pass
    raise TypeError(f"axis is {shown(axis)}; it must be an integer")


def looped_shape(signature: Signature, lead: Layout, axis: int) -> tuple[int, ...]:
    """The lead's shape, or that of one of its parts."""
    name, shape, packed = signature.names[signature.lead], list(lead.shape), signature.parts > 1
    if len(shape) > MOST_DIMENSIONS:
        raise ValueError(f"{name} has {len(shape)} dimensions; the most is {MOST_DIMENSIONS}")
    rank = len(shape) if packed else max(len(shape), 1)  # a 0-d array is one row of one element
    if (packed or signature.along_rows) and not -rank <= axis < rank:
        valid = f"use {-rank} to {rank - 1}" if rank else "it needs an axis to split"
        raise ValueError(f"axis is {shown(axis)}, but {name} has shape {lead.shape}; {valid}")
    if packed:
        if shape[axis] % signature.parts:
            odd, parts = ("odd ", "two halves") if signature.parts == 2 else ("", f"{signature.parts} equal parts")
            raise ValueError(f"{name} has the {odd}length {shape[axis]} on axis {axis}; it must split into {parts}")
        shape[axis] //= signature.parts
    return tuple(shape)


def _check_taps(signature: Signature, name: str, layout: Layout) -> None:
    if prod(layout.shape) != TAPS or layout.shape[-1] != TAPS:
        raise ValueError(f"{name} has shape {layout.shape}; it must be one row of {TAPS} taps")
    if any(result.role is Role.TAPS for result in signature.results):
        raise TypeError(f"{name} has no gradient; use PyTorch's own ops for a filter that learns")


def check_inputs(signature: Signature, layouts: Sequence[Layout], axis: int) -> list[Layout]:
    """The layouts of the results, if the inputs fit together."""
    lead_name, lead = signature.names[signature.lead], layouts[signature.lead]
    for name, layout in zip(signature.names, layouts, strict=True):
        check_dtype(name, layout.dtype)
    shape = looped_shape(signature, lead, axis)
    for operand, layout in zip(signature.inputs, layouts, strict=True):
        name, role = operand.name, operand.role
        if layout.device != lead.device:
            places = f"{name} is on {device_name(layout.device)}, but {lead_name} is on {device_name(lead.device)}"
            raise ValueError(f"{places}; put them on one device with to_device or to_host")
        dtypes = [lead.real, "float32"] if operand.may_be_wider and lead.real.endswith("16") else [lead.real]
        if layout.real not in dtypes and not (operand.may_be_mask and layout.dtype == "bool"):
            found = f"{name} has dtype {layout.dtype}, but {lead_name} has {lead.dtype}"
            raise TypeError(f"{found}; make it {' or '.join(dtypes)}")
        if role is Role.TAPS:
            _check_taps(signature, name, layout)
            continue
        if role is Role.BROADCAST and not broadcasts(layout.shape, shape):
            raise ValueError(f"{name} has shape {layout.shape}; it must broadcast to {shape}, from the last axis")
        if signature.resamples and not operand.filter and layout.shape[-1:] not in ((), (1,)):
            fault = f"{name} has shape {layout.shape}, which varies along the axis that is filtered"
            raise ValueError(f"{fault}; make its last axis 1, as in {name}[:, None]")
        if role is not Role.BROADCAST and layout.shape != (needed := shape if role is Role.FULL else lead.shape):
            raise ValueError(f"{name} has shape {layout.shape}, but {lead_name} has {needed}; they must be the same")
    likes = zip(signature.results, (layouts[k] for k in signature.likes), strict=True)
    return [result_like(like, shape if result.role is Role.FULL else like.shape) for result, like in likes]


def named_outs(out: Any, count: int) -> list[tuple[str, Any]]:
    """For each of `count` results, what messages call its `out`, and that array or None."""
    if out is None:
        return [("out", None)] * count
    if isinstance(out, tuple) != (count > 1) or (count > 1 and len(out) != count):
        needed = "one array" if count == 1 else f"a tuple of {count}, each an array or None"
        got = f"a tuple of {len(out)}" if isinstance(out, tuple) else f"a single {type(out).__name__}"
        raise ValueError(f"out is {got}; it must be {needed}")
    return [(f"out[{k}]", array) for k, array in enumerate(out)] if count > 1 else [("out", out)]


def refuse_overlap(first: str, second: str) -> NoReturn:
    raise ValueError(f"{first} and {second} overlap; each result needs memory of its own")


def refuse_self_overlap(name: str, strides: Sequence[int]) -> NoReturn:
    raise ValueError(f"{name} overlaps itself (strides {strides}); each element needs memory of its own")


def check_out(name: str, out: Layout, result: Layout) -> None:
    if out.shape != result.shape:
        raise ValueError(f"{name} has shape {out.shape}; it must have the result's, {result.shape}")
    if out.dtype != result.dtype:
        raise ValueError(f"{name} has dtype {out.dtype}; it must have the result's, {result.dtype}")
    if out.device != result.device:
        raise ValueError(
            f"{name} is on {device_name(out.device)}; it must be on {device_name(result.device)}, as the inputs are"
        )
    if overlaps_itself(out.shape, out.strides, out.dtype):
        refuse_self_overlap(name, out.strides)
