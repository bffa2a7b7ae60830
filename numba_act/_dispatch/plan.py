"""The planner: from a routine and the layouts of its arrays to the launches that compute it.

A plan holds nothing that depends on an address or a parameter's value, so calls with like arrays share one.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from .._graph.accuracy import DOUBLE, Accuracy, accuracy_for
from .._graph.formula import ITEMSIZE, Formula, copying
from .._graph.real import lift
from .._kernels.axes import Axis, Launch, merged
from .._runtime import cuda
from .arrays.layout import HOST, Layout, View, dense_strides, halves, memory_order, stretched
from .arrays.overlap import Hazard
from .checks import looped_shape
from .signature import SUMMED, Form, Routine, formula

_SCRATCH_ALIGNMENT = 256


def _views(form: Form, layouts: Sequence[Layout], shape: Sequence[int], axis: int) -> list[View]:
    """The kernel's operands. A packed x, and its gradient, are two each."""
    views = []
    for k, layout in enumerate(layouts):
        view = stretched(k, layout, len(shape))
        if form.halves and (k == form.lead or (k == len(form.inputs) and not form.gradient)):
            views += [halves(view, axis, shape[axis])[half] for half in form.halves]
        else:
            views.append(view)
    return views


def _accuracy(form: Form, lead: Layout, precision: str) -> Accuracy:
    dtype = lead.real
    if form.along_rows and dtype != "float64":  # a row's bound is float32's for 16-bit data too, and never looser
        dtype, precision = "float32", "high" if (dtype, precision) == ("float32", "high") else "default"
    return accuracy_for(dtype, precision, cuda=lead.device != HOST)


def _hazards(shape: Sequence[int], views: Sequence[View], reads: int, summed: bool) -> Iterator[Hazard]:
    """A result may lie exactly on an input, unless it is a sum."""
    for k, written in enumerate(views[reads:], reads):
        pointwise = not (summed and k == len(views) - 1)
        for j, other in enumerate(views[:k]):
            if other.array != written.array:
                yield Hazard(shape, written, other, in_place_is_safe=pointwise and j < reads)


def _backend(device: int) -> Any:
    if device == HOST:
        from .._kernels.cpu.choices import Cpu

        return Cpu()
    from .._kernels.cuda.choices import Gpu

    return Gpu(device, cuda.capability(device))


class Plan:
    """`launch` takes the addresses of the inputs, the results and, if there are `scratch_bytes`, a scratch array."""

    def __init__(self, routine: Routine, layouts: Sequence[Layout], precision: str, axis: int, parameters: int) -> None:
        form, lead = routine.form, layouts[routine.form.lead]
        shape, accuracy = looped_shape(form, lead, axis), _accuracy(form, lead, precision)
        views, summed = _views(form, layouts, shape, axis), form.results_like[-1] in SUMMED
        reads = sum(view.array < len(form.inputs) for view in views)

        self.device, self.scratch_bytes = lead.device, 0
        self.pack = struct.Struct(("d" if accuracy.width is DOUBLE else "f4x") * parameters).pack
        self.hazards = [] if 0 in shape else list(_hazards(shape, views, reads, summed))
        self._backend = _backend(lead.device)
        self._scratch = len(layouts)
        self._stages: list[tuple[Launch, Sequence[View]]] = []
        self.launch: Launch = self._launch_stages
        if 0 in shape:
            if summed and 0 not in layouts[-1].shape:
                self._plan_zeros(layouts[-1])
            return

        traced = formula(routine, accuracy, lead.real, tuple(view.dtype for view in views), reads, parameters)
        order = memory_order(shape, views[reads].strides)
        axes = {k: Axis(shape[k], tuple(view.strides[k] for view in views)) for k in order}
        if form.along_rows:
            row = axes.pop(axis % len(shape)) if shape and shape[axis] > 1 else Axis(1, traced.itemsizes)
            batch = merged(axes.values(), len(views))
            self._stages.append((self._backend.rows(traced, batch, row), views))
        else:
            (self._plan_sum if summed else self._plan_map)(traced, merged(axes.values(), len(views)), views)
        if len(self._stages) == 1 and not form.halves:  # the arrays are the operands, so nothing need come between
            self.launch = self._stages[0][0]

    def _plan_map(self, traced: Formula, axes: Sequence[Axis], views: Sequence[View]) -> None:
        self._stages.append((self._backend.map(traced, axes), views))

    def _plan_zeros(self, layout: Layout) -> None:
        """A sum of no terms."""
        view, zeros = stretched(self._scratch - 1, layout, len(layout.shape)), copying(layout.dtype, layout.dtype)
        axes = [Axis(size, (stride, stride)) for size, stride in zip(layout.shape, view.strides, strict=True)]
        self._plan_map(replace(zeros, outputs=lift(0, *zeros.outputs)[:1]), merged(axes, 2), [view, view])

    def _plan_sum(self, traced: Formula, axes: Sequence[Axis], views: Sequence[View]) -> None:
        """The last operand is summed along the axes where its stride is 0: in chunks, and then those in turn."""
        backend = self._backend
        chunks = backend.chunks_for(traced, axes, 1)
        if chunks == 1:
            self._stages.append((backend.sum(traced, axes, 1, [0]), views))
            return
        dtype = "float64" if traced.dtypes[-1] == "float64" else backend.partial_dtype
        totals = [axis.size if axis.strides[-1] else 1 for axis in axes]
        dense = dense_strides(totals, range(len(axes)), ITEMSIZE[dtype])
        chunk_stride = prod(totals) * ITEMSIZE[dtype]
        partial = View(self._scratch, self.scratch_bytes, dtype, ())
        self.scratch_bytes += -(-chunks * chunk_stride // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT

        into_partial = [Axis(a.size, (*a.strides[:-1], a.strides[-1] and s)) for a, s in zip(axes, dense, strict=True)]
        first = backend.sum(traced.storing_last_as(dtype, 1), into_partial, chunks, [chunk_stride])
        self._stages.append((first, [*views[:-1], partial]))
        kept = [Axis(a.size, (s, a.strides[-1])) for a, s in zip(axes, dense, strict=True) if a.strides[-1]]
        rest = merged([Axis(chunks, (chunk_stride, 0)), *kept], 2)
        self._plan_sum(copying(dtype, traced.dtypes[-1]), rest, [partial, views[-1]])

    def _launch_stages(self, addresses: Sequence[int], parameters: bytes, stream: int) -> None:
        for launch, views in self._stages:
            runs_the_op = views[0].array == 0  # the others only add up, and take no parameters
            launch([addresses[view.array] + view.offset for view in views], parameters if runs_the_op else b"", stream)
