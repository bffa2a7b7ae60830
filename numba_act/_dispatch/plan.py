"""Plans: the launches that compute a signature over arrays of given layouts.

A plan holds nothing that depends on an address or a parameter's value, so calls with like arrays share one.
This file does what all kinds of loop have in common, and the signature's loop chooses the launches.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Container, Sequence
from functools import cache
from math import prod
from typing import TYPE_CHECKING

from .._definitions.definition import Definition
from .._graph.accuracy import DOUBLE
from .._graph.formula import ITEMSIZE, WOVEN, Formula
from .._kernels.axes import Launch
from .._runtime import cuda
from .._runtime.processor import processor
from .._runtime.threads import Team
from .arrays.layout import HOST, Axes, Layout, Shape, View, listed, memory_order, stretched, with_axes
from .arrays.overlap import Hazard
from .operands import Operand, Role
from .planner import Planner, Stage
from .signature import Signature, traced

if TYPE_CHECKING:
    from .._kernels.cpu.choices import Cpu
    from .._kernels.cuda.choices import Gpu


class Plan:
    """`launch` takes the addresses of the inputs, the results and, if there are `scratch_bytes`, a scratch array.

    After those it takes the parameters, as `encode` gives them, and a stream.
    """

    def __init__(
        self,
        signature: Signature,
        op: Definition,
        parameters: int,
        precision: str,
        axis: Axes,
        layouts: Sequence[Layout],
        backend: Cpu | Gpu,
    ) -> None:
        """`layouts` are those of the inputs, which have passed their checks, and then of the results."""
        planner = _planner_for(signature, axis, layouts, backend)
        lead = layouts[signature.lead]
        on_gpu = lead.device != HOST
        dtypes = tuple([view.dtype for view in planner.reads + planner.writes])
        formula = traced(signature, op, parameters, precision, on_gpu, lead.real, dtypes, processor().avx512)

        if 0 in planner.shape:
            signature.loop.plan_for_no_elements(planner, formula)
        else:
            signature.loop.plan(planner, formula)

        self.launch = _one_launch(planner.stages, len(layouts))
        if planner.constants:
            self.launch = _with_constants(self.launch, planner.constants)
        self.encode = _encoder(formula)
        self.scratch_bytes = planner.scratch_bytes
        self._planner = planner
        self._works_in_place = signature.loop.works_in_place and planner.works_in_place

    def hazards(self, fresh: Container[int]) -> list[Hazard]:
        """The ways in which a result may overlap another operand. The `fresh` arrays overlap nothing."""
        planner = self._planner
        shape = planner.shape
        reads = planner.reads
        writes = [view for view in planner.writes if view.array not in fresh]
        if 0 in shape:  # an operand that lacks the empty axis still has elements
            shape = tuple([size or 1 for size in shape])
            reads = [view for view in reads if 0 not in planner.layouts[view.array].shape]
            writes = [view for view in writes if 0 not in planner.layouts[view.array].shape]
        found = []
        for k, written in enumerate(writes):
            may_overwrite = self._works_in_place and written not in planner.sums
            for read in reads:
                found.append(Hazard(shape, written, read, in_place_is_safe=may_overwrite))
            for earlier in writes[:k]:
                if earlier.array != written.array:  # the parts of one array lie apart
                    found.append(Hazard(shape, written, earlier, in_place_is_safe=False))
        return found


def _planner_for(signature: Signature, axis: Axes, layouts: Sequence[Layout], backend: Cpu | Gpu) -> Planner:
    """It sees each array as views in the shape that is looped over."""
    lead = signature.lead
    operands = signature.inputs + signature.results
    shape = operands[lead].shape_of_part(layouts[lead].shape, axis)
    reads: list[View] = []
    writes: list[View] = []
    sums: list[View] = []
    for k, layout in enumerate(signature.loop.as_looped_over(operands, layouts)):
        operand = operands[k]
        if lacked := operand.lacked(axis, len(shape)):
            layout = with_axes(layout, lacked, len(shape))
        is_broadcast_result = k >= len(signature.inputs) and operand.role is Role.BROADCAST
        views = _views(operand, k, layout, shape, axis, may_weave=not is_broadcast_result)  # no sum is woven
        if k < len(signature.inputs):
            reads += views
            continue
        writes += views
        if operand.role is Role.BROADCAST and prod(layout.shape) != prod(shape) * len(operand.parts):
            sums += views

    # The loops follow the memory order of the first result that has every element, or else that of the lead.
    partial = [k for k, operand in enumerate(operands) if operand.per_row or operand.lacks_axes]
    guides = [view for view in writes if view not in sums and view.array not in partial]
    guides += [view for view in reads if view.array == lead]
    order = memory_order(shape, guides[0].strides)
    return Planner(backend, operands, layouts, lead, shape, axis, order, reads, writes, sums)


def _views(operand: Operand, array: int, layout: Layout, shape: Shape, axis: Axes, *, may_weave: bool) -> list[View]:
    """The kernel's operands within one array: the whole of it, or each part of a packed one."""
    view = stretched(array, layout, len(shape))
    count = len(operand.parts)
    if count == 1:
        return [view]
    (axis,) = listed(axis)
    stride = view.strides[axis]
    if not operand.interleaved:
        return [view._replace(offset=part * shape[axis] * stride) for part in operand.parts]

    strides = list(view.strides)
    strides[axis] = stride * count
    view = view._replace(strides=tuple(strides))
    woven = f"{view.dtype} {count}"
    if may_weave and woven in WOVEN and stride == ITEMSIZE[view.dtype]:  # neighbours load as one wide item
        return [view._replace(dtype=woven)]
    return [view._replace(offset=part * stride) for part in operand.parts]


def _one_launch(stages: Sequence[Stage], arrays: int) -> Launch:
    """A launch on the addresses of the arrays, from launches on those of views."""
    launches = []
    for launch, views in stages:
        places = tuple([(view.array, view.offset) for view in views])
        launches.append((launch, places))
    if len(stages) == 1 and launches[0][1] == tuple([(k, 0) for k in range(arrays)]):
        return stages[0].launch  # the arrays are the operands, so nothing need come between

    def launch_each(addresses: list[int], parameters: bytes, stream: int) -> None:
        for launch, places in launches:  # one that takes no parameters ignores them
            launch([addresses[array] + offset for array, offset in places], parameters, stream)

    return launch_each


def _with_constants(launch: Launch, constants: bytes) -> Launch:
    return lambda addresses, parameters, stream: launch(addresses, parameters + constants, stream)


@cache
def _encoder(formula: Formula) -> Callable[..., bytes]:
    """From the parameters to eight bytes for each: a float64, or a float32 and padding."""
    codes = ["d" if parameter.width is DOUBLE else "f4x" for parameter in formula.parameters]
    return struct.Struct("".join(codes)).pack


def backend_for(device: int, team: Team) -> Cpu | Gpu:
    processor()  # which sets LLVM up with Ctrl-C held back; the first `@njit` in an import would not
    if device != HOST:
        cuda.require(device)
    return _backend(device, team)


@cache
def _backend(device: int, team: Team) -> Cpu | Gpu:
    """Each is imported when it is first needed, the GPU's with numba-cuda."""
    if device == HOST:
        from .._kernels.cpu.choices import Cpu

        return Cpu(team)
    from .._kernels.cuda.choices import Gpu

    return Gpu(device, cuda.capability(device), cuda.multiprocessors(device))
