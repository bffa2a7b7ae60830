"""The checks on a call's arrays. They see layouts alone, so lazy and compiled calls share them."""

import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .._messages import shown
from .arrays.adapter import check_dtype
from .arrays.layout import MOST_DIMENSIONS, Axes, Layout, Shape, broadcasts, device_name, listed, result_like
from .arrays.overlap import overlaps_itself
from .operands import Operand, Role, numbered
from .signature import Signature


def check_axis(axis: Any) -> int:
    """Under torch.compile an int may be symbolic, until `index` pins it."""
    if not isinstance(axis, (bool, np.bool_)):
        try:
            return operator.index(axis)
        except TypeError:
            pass
    raise TypeError(f"axis is {shown(axis)}; it must be an integer")


def check_axes(axis: Any) -> Axes:
    """One, or a tuple or a list of several."""
    if type(axis) is int:
        return axis
    if not isinstance(axis, (tuple, list)):
        return check_axis(axis)
    if not axis:
        raise ValueError(f"axis is {shown(axis)}; it must name at least one axis")
    axes = tuple([check_axis(each) for each in axis])
    return axes if len(axes) > 1 else axes[0]


def check_inputs(signature: Signature, layouts: Sequence[Layout], axis: Axes) -> list[Layout]:
    """The layouts of the results, if the inputs fit together."""
    for name, layout in zip(signature.names, layouts, strict=True):
        check_dtype(name, layout.dtype)
    lead = layouts[signature.lead]
    lead_name = signature.names[signature.lead]
    _check_lead(signature, lead, axis)
    looped_shape = signature.inputs[signature.lead].shape_of_part(lead.shape, axis)

    as_looped_over = signature.loop.as_looped_over(signature.inputs, layouts)
    for k, layout in enumerate(as_looped_over):
        if k != signature.lead:
            operand = signature.inputs[k]
            _check_beside_lead(operand, layout, lead_name, lead, operand.largest_shape(looped_shape, axis))
    signature.loop.check(signature.inputs, signature.results, layouts)

    shapes = [layout.shape for layout in layouts]
    results = []
    for k in range(len(signature.results)):
        results.append(result_like(signature.result_model(k, layouts, axis), signature.result_shape(k, shapes, axis)))
    return results


def _check_lead(signature: Signature, lead: Layout, axis: Axes) -> None:
    name = signature.names[signature.lead]
    parts = signature.parts
    rank = len(lead.shape)
    if rank > MOST_DIMENSIONS:
        raise ValueError(f"{name} has {rank} dimensions; the most is {MOST_DIMENSIONS}")
    if rank == 0 and parts == 1:  # it is one row of one element
        rank = 1
    for whole in signature.whole_axes(axis):
        if not -rank <= whole < rank:
            valid = f"use {-rank} to {rank - 1}" if rank else "it needs an axis to split"
            raise ValueError(f"axis is {shown(whole)}, but {name} has shape {lead.shape}; {valid}")
    if isinstance(axis, tuple) and len(set(numbered(axis, rank))) < len(axis):
        raise ValueError(f"axis is {axis}, which names an axis of {name} twice; name each once")
    split_axis = listed(axis)[0]
    if parts > 1 and lead.shape[split_axis] % parts:
        length = f"length {lead.shape[split_axis]} on axis {axis}"
        if parts == 2:
            raise ValueError(f"{name} has the odd {length}; it must split into two halves")
        raise ValueError(f"{name} has the {length}; it must split into {parts} equal parts")


def _check_beside_lead(operand: Operand, layout: Layout, lead_name: str, lead: Layout, largest_shape: Shape) -> None:
    """An input's device, dtype and shape."""
    name = operand.name
    if layout.device != lead.device:
        places = f"{name} is on {device_name(layout.device)}, but {lead_name} is on {device_name(lead.device)}"
        raise ValueError(f"{places}; put them on one device with to_device or to_host")

    dtypes = [lead.real]
    if operand.may_be_wider and lead.real.endswith("16"):
        dtypes.append("float32")
    is_mask = operand.may_be_mask and layout.dtype == "bool"
    if operand.discrete:
        if not operand.discrete.allows(layout.dtype):
            raise TypeError(f"{name} has dtype {layout.dtype}; it must hold {operand.discrete.value}")
    elif layout.real not in dtypes and not is_mask:
        found = f"{name} has dtype {layout.dtype}, but {lead_name} has {lead.dtype}"
        raise TypeError(f"{found}; make it {' or '.join(dtypes)}")

    if operand.role is Role.BROADCAST:
        if not broadcasts(layout.shape, largest_shape):
            needed = f"it must broadcast to {largest_shape}, from the last axis"
            raise ValueError(f"{name} has shape {layout.shape}; {needed}")
    elif layout.shape != largest_shape:
        if operand.lacks_axes:
            needed = f"it must have {largest_shape}, which is {lead_name}'s without the axis"
            raise ValueError(f"{name} has shape {layout.shape}; {needed}")
        raise ValueError(f"{name} has shape {layout.shape}, but {lead_name} has {largest_shape}; they must be the same")


def named_outs(out: Any, count: int) -> list[tuple[str, Any]]:
    """For each of `count` results, what messages call its `out`, and that array or None."""
    if out is None:
        return [("out", None)] * count
    is_tuple = isinstance(out, tuple)
    if count == 1 and not is_tuple:
        return [("out", out)]
    if count > 1 and is_tuple and len(out) == count:
        return [(f"out[{k}]", array) for k, array in enumerate(out)]
    needed = "one array" if count == 1 else f"a tuple of {count}, each an array or None"
    got = f"a tuple of {len(out)}" if is_tuple else f"a single {type(out).__name__}"
    raise ValueError(f"out is {got}; it must be {needed}")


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
