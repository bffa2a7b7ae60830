"""The planner: from a routine and the layouts of its arrays to the launches that compute it.

A plan holds nothing that depends on an address or a parameter's value, so calls with like arrays share one.
"""

import struct
from collections.abc import Sequence
from importlib import import_module
from math import prod
from typing import Any

from ._arrays.layout import HOST, Axis, Layout, View, dense_strides, halves, memory_order, merged, stretched
from ._arrays.overlap import Hazard
from ._checks import looped_shape
from ._routine import SUMMED, Routine, formula
from ._runtime.entry import Launch
from ._scalar.accuracy import DOUBLE, accuracy_for
from ._scalar.formula import ITEMSIZE, Formula, copying

_SCRATCH_ALIGNMENT = 256


class Plan:
    """`launch` takes the addresses of the inputs, the results and, if there are `scratch_bytes`, a scratch array."""

    def __init__(self, routine: Routine, layouts: Sequence[Layout], precision: str, axis: int, parameters: int) -> None:
        form, given = routine.form, len(routine.form.inputs)
        lead = layouts[form.lead]
        shape = looped_shape(form, lead, axis)
        views = [stretched(k, layout, len(shape)) for k, layout in enumerate(layouts)]
        if form.halves:
            split = [k for k in range(len(views)) if k == form.lead or (k == given and not form.gradient)]
            views = [
                part for v in views for part in (_halved(v, form.halves, axis, shape) if v.array in split else [v])
            ]
        reads = sum(view.array < given for view in views)

        # A row's bound is in units of float32 for 16-bit data too, and has no looser variant.
        row_precision = "default" if precision == "fast" or lead.real != "float32" else precision
        accuracy = accuracy_for(
            "float32" if form.along_rows and lead.real != "float64" else lead.real,
            row_precision if form.along_rows else precision,
            cuda=lead.device != HOST,
        )
        self.pack = struct.Struct(("d" if accuracy.width is DOUBLE else "f4x") * parameters).pack
        self.device, self.scratch_bytes, self._scratch = lead.device, 0, len(layouts)
        self.hazards: list[Hazard] = []
        self._stages: list[tuple[Launch, Sequence[View]]] = []
        self._backend: Any = import_module("._cpu" if lead.device == HOST else "._cuda", __package__)
        self.launch: Launch = self._launch_stages
        summed = form.results_like[-1] in SUMMED
        if 0 in shape:
            if summed and 0 not in layouts[-1].shape:
                self._plan_zeros(layouts[-1])
            return

        for k, written in enumerate(views[reads:], reads):
            pointwise = not (summed and k == len(views) - 1)
            others = [(j, other) for j, other in enumerate(views[:k]) if other.array != written.array]
            self.hazards += [Hazard(shape, written, v, in_place_is_safe=pointwise and j < reads) for j, v in others]

        traced = formula(routine, accuracy, lead.real, tuple(view.dtype for view in views), reads, parameters)
        axes = [Axis(size, tuple(view.strides[k] for view in views)) for k, size in enumerate(shape)]
        order = memory_order(shape, views[reads].strides)
        if form.along_rows:
            row = axes[axis] if shape and shape[axis] > 1 else Axis(1, traced.itemsizes)
            batch = merged([axes[k] for k in order if k != axis % len(shape)], len(views))
            self._stages.append((self._backend.prepare_rows(traced, batch, self.device, row), views))
        elif summed:
            self._plan_sum(traced, merged([axes[k] for k in order], len(views)), views)
        else:
            self._plan_map(traced, merged([axes[k] for k in order], len(views)), views)
        if len(self._stages) == 1 and not form.halves:
            self.launch = self._stages[0][0]

    def _plan_map(self, traced: Formula, axes: Sequence[Axis], views: Sequence[View]) -> None:
        self._stages.append((self._backend.prepare_map(traced, axes, self.device), views))

    def _plan_zeros(self, layout: Layout) -> None:
        """A sum of no terms."""
        view, zeros = stretched(self._scratch - 1, layout, len(layout.shape)), copying(layout.dtype, layout.dtype)
        axes = [Axis(size, (stride, stride)) for size, stride in zip(layout.shape, view.strides, strict=True)]
        self._plan_map(zeros.giving_zero(), merged(axes, 2), [view, view])

    def _plan_sum(self, traced: Formula, axes: Sequence[Axis], views: Sequence[View]) -> None:
        """The last operand is summed along the axes where its stride is 0: in chunks, and then those in turn."""
        backend = self._backend
        chunks = backend.chunks_for(traced, axes)
        if chunks == 1:
            self._stages.append((backend.prepare_sum(traced, axes, self.device, 1, 0), views))
            return
        dtype = "float64" if traced.dtypes[-1] == "float64" else backend.PARTIAL_DTYPE
        totals = [axis.size if axis.strides[-1] else 1 for axis in axes]
        dense = dense_strides(totals, range(len(axes)), ITEMSIZE[dtype])
        chunk_stride = prod(totals) * ITEMSIZE[dtype]
        partial = View(self._scratch, self.scratch_bytes, dtype, ())
        self.scratch_bytes += -(-chunks * chunk_stride // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT

        into_partial = [Axis(a.size, (*a.strides[:-1], a.strides[-1] and s)) for a, s in zip(axes, dense, strict=True)]
        first = backend.prepare_sum(traced.storing_last_as(dtype), into_partial, self.device, chunks, chunk_stride)
        self._stages.append((first, [*views[:-1], partial]))
        kept = [Axis(a.size, (s, a.strides[-1])) for a, s in zip(axes, dense, strict=True) if a.strides[-1]]
        rest = merged([Axis(chunks, (chunk_stride, 0)), *kept], 2)
        self._plan_sum(copying(dtype, traced.dtypes[-1]), rest, [partial, views[-1]])

    def _launch_stages(self, addresses: Sequence[int], parameters: bytes, stream: int) -> None:
        for launch, views in self._stages:
            runs_the_op = views[0].array == 0  # the others only add up, and take no parameters
            launch([addresses[view.array] + view.offset for view in views], parameters if runs_the_op else b"", stream)


def _halved(view: View, order: tuple[int, int], axis: int, shape: Sequence[int]) -> list[View]:
    parts = halves(view, axis, shape[axis])
    return [parts[k] for k in order]
