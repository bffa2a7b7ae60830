"""The checks on a call's arrays. They see layouts alone, so lazy and traced calls share them."""

import operator
from collections.abc import Sequence
from typing import Any

from .arrays.adapter import check_dtype
from .arrays.layout import MOST_DIMENSIONS, Layout, broadcasts, device_name, result_like
from .arrays.overlap import overlaps_itself
from .signature import SUMMED, Form


def check_axis(axis: Any) -> int:
    if not isinstance(axis, bool):
        try:
            return operator.index(axis)
        except TypeError:
            pass
    raise TypeError(f"axis is {axis!r}; it must be an integer")


def looped_shape(form: Form, lead: Layout, axis: int) -> tuple[int, ...]:
    """The shape of the forward result: the lead's, with a split axis halved."""
    name, shape = form.inputs[form.lead], list(lead.shape)
    if len(shape) > MOST_DIMENSIONS:
        raise ValueError(f"{name} has {len(shape)} dimensions; the most is {MOST_DIMENSIONS}")
    rank = len(shape) if form.halves else max(len(shape), 1)  # a 0-d array is one row of one element
    if (form.halves or form.along_rows) and not -rank <= axis < rank:
        valid = f"use {-rank} to {rank - 1}" if rank else "it needs an axis to split"
        raise ValueError(f"axis is {axis}, but {name} has shape {lead.shape}; {valid}")
    if form.halves:
        if shape[axis] % 2:
            raise ValueError(f"{name} has the odd length {shape[axis]} on axis {axis}; it must split into two halves")
        shape[axis] //= 2
    return tuple(shape)


def check_inputs(form: Form, layouts: Sequence[Layout], axis: int) -> list[Layout]:
    """The layouts of the results, if the inputs fit together."""
    lead_name, lead = form.inputs[form.lead], layouts[form.lead]
    for name, layout in zip(form.inputs, layouts, strict=True):
        check_dtype(name, layout.dtype)
    shape = looped_shape(form, lead, axis)
    for name, layout in zip(form.inputs, layouts, strict=True):
        if layout.device != lead.device:
            places = f"{name} is on {device_name(layout.device)}, but {lead_name} is on {device_name(lead.device)}"
            raise ValueError(f"{places}; put them on one device with to_device or to_host")
        may_be_wider = name in SUMMED and lead.real.endswith("16")
        if layout.real != lead.real and not (may_be_wider and layout.real == "float32"):
            also = " or float32" if may_be_wider else ""
            raise TypeError(
                f"{name} has dtype {layout.dtype}, but {lead_name} has {lead.dtype}; make it {lead.real}{also}"
            )
        if name == "up" and layout.shape != shape:
            raise ValueError(f"up has shape {layout.shape}, but gate has {shape}; they must be the same")
        if name != lead_name and not broadcasts(layout.shape, shape):
            raise ValueError(f"{name} has shape {layout.shape}; it must broadcast to {shape}, from the last axis")
    likes = [layouts[form.inputs.index(name)] for name in form.results_like]
    return [result_like(like, shape if form.gradient else like.shape) for like in likes]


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
        raise ValueError(f"{name} overlaps itself (strides {out.strides}); each element needs memory of its own")
