"""The planner: from a signature and the layouts of its arrays to the launches that compute it.

A plan holds nothing that depends on an address or a parameter's value, so calls with like arrays share one.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from .._graph.accuracy import DOUBLE
from .._graph.formula import ITEMSIZE, WOVEN, Formula, copying
from .._graph.real import lift
from .._kernels.axes import Axis, Launch, ceiling, merged, size_of
from .._kernels.resampling import Filter
from .._runtime import cuda
from .._runtime.processor import processor
from .._runtime.threads import Team
from .arrays.layout import HOST, Layout, View, dense_strides, memory_order, stretched
from .arrays.overlap import Hazard
from .checks import looped_shape
from .signature import Op, Operand, Role, Signature, traced

_SCRATCH_ALIGNMENT = 256


def backend_for(device: int, team: Team) -> Any:
    """Each is imported when it is first needed, the GPU's with numba-cuda."""
    processor()  # which sets LLVM up with Ctrl-C held back; the first `@njit` in an import would not
    if device == HOST:
        from .._kernels.cpu.choices import Cpu

        return Cpu(team)
    cuda.require(device)
    from .._kernels.cuda.choices import Gpu

    return Gpu(device, cuda.capability(device))


def _views(operand: Operand, array: int, layout: Layout, shape: Sequence[int], axis: int) -> list[View]:
    """The kernel's operands within one array."""
    if operand.role is Role.TAPS:
        if layout.strides[-1] != ITEMSIZE[layout.dtype]:
            raise ValueError(f"{operand.name} has gaps between its taps; pass a contiguous copy")
        return [View(array, 0, layout.dtype, (0,) * len(shape))]
    view = stretched(array, layout, len(shape))
    if not operand.interleaved:
        return [view._replace(offset=part and part * shape[axis] * view.strides[axis]) for part in operand.parts]
    strides, gap, woven = list(view.strides), view.strides[axis], f"{view.dtype} {len(operand.parts)}"
    strides[axis] *= len(operand.parts)
    if woven in WOVEN and gap == ITEMSIZE[view.dtype]:
        return [view._replace(dtype=woven, strides=tuple(strides))]
    return [view._replace(offset=part * gap, strides=tuple(strides)) for part in operand.parts]


def _hazards(shape: Sequence[int], reads: list[View], writes: list[View], mixed: list[View]) -> Iterator[Hazard]:
    """A result may lie exactly on an input, unless its elements are `mixed` from several, by a sum or a filter."""
    for k, written in enumerate(writes):
        for other in (*reads, *writes[:k]):
            if other.array != written.array:
                yield Hazard(shape, written, other, in_place_is_safe=other in reads and written not in mixed)


class Plan:
    """`launch` takes the addresses of the inputs, the results and, if there are `scratch_bytes`, a scratch array."""

    def __init__(
        self,
        signature: Signature,
        op: Op,
        parameters: int,
        precision: str,
        axis: int,
        layouts: Sequence[Layout],
        backend: Any,
    ) -> None:
        lead, operands = layouts[signature.lead], (*signature.inputs, *signature.results)
        shape = looped_shape(signature, lead, axis)
        parts = [_views(operand, k, layouts[k], shape, axis) for k, operand in enumerate(operands)]
        inputs, results = parts[: len(signature.inputs)], parts[len(signature.inputs) :]
        reads, writes = ([view for views in side for view in views] for side in (inputs, results))
        gradients = (view for view in writes if operands[view.array].role is Role.BROADCAST)
        sums = [view for view in gradients if prod(layouts[view.array].shape) != prod(shape)]
        dtypes = tuple(view.dtype for view in reads + writes)
        formula = traced(
            signature, op, parameters, precision, lead.device != HOST, lead.real, dtypes, processor().avx512
        )

        self.pack = struct.Struct("".join("d" if p.width is DOUBLE else "f4x" for p in formula.parameters)).pack
        mixed = writes if signature.resamples else sums
        self.hazards = [] if 0 in shape else list(_hazards(shape, reads, writes, mixed))
        self.scratch_bytes, self._scratch, self._backend = 0, len(layouts), backend
        self._stages: list[tuple[Launch, Sequence[View]]] = []
        guide = next((view for view in writes if view not in sums), inputs[signature.lead][0])
        self._order, self._sums = memory_order(shape, guide.strides), len(sums)
        if 0 in shape:
            for view in sums:
                self._plan_zeros(view.array, layouts[view.array])
        elif signature.along_rows:
            self._plan_rows(formula, shape, reads + writes, axis)
        elif signature.resamples:
            self._plan_resampling(formula, shape, {view: operands[view.array].filter for view in reads + writes})
        else:
            self._plan_passes(formula, shape, reads, writes, sums)

        self.launch: Launch = self._launch_stages
        if [[view[:2] for view in views] for _, views in self._stages] == [[(k, 0) for k in range(len(layouts))]]:
            self.launch = self._stages[0][0]  # the arrays are the operands, so nothing need come between

    def _axes(self, shape: Sequence[int], views: Sequence[View]) -> dict[int, Axis]:
        return {k: Axis(shape[k], tuple(view.strides[k] for view in views)) for k in self._order}

    def _plan_rows(self, formula: Formula, shape: Sequence[int], views: Sequence[View], axis: int) -> None:
        axes = self._axes(shape, views)
        row = axes.pop(axis % len(shape)) if shape and shape[axis] > 1 else Axis(1, formula.itemsizes)
        self._stages.append((self._backend.rows(formula, merged(axes.values(), len(views)), row), views))

    def _plan_resampling(self, formula: Formula, shape: Sequence[int], filters: dict[View, Filter | None]) -> None:
        """A result with no filter is a sum. Each tile of a row gives a share of it, and those are then added."""
        views, reads, dtype = list(filters), formula.reads, formula.inputs[0].width.dtype
        order = sorted(range(reads), key=lambda k: not filters[views[k]])
        views[:reads], inputs = [views[k] for k in order], tuple(formula.inputs[k] for k in order)
        kept = reads + bool(filters[views[reads]])
        loops, row = self._tiles(shape, views)

        dense = dense_strides([a.size for a in loops], range(len(loops)), ITEMSIZE[dtype])
        shares = [self._in_scratch(dtype, size_of(loops) * ITEMSIZE[dtype]) for _ in views[kept:]]
        pairs = list(zip(loops, dense, strict=True))
        into = [Axis(a.size, (*a.strides[:kept], *[s] * len(shares), a.strides[-1])) for a, s in pairs]
        formula = replace(formula, inputs=inputs, dtypes=tuple(view.dtype for view in views[:kept] + shares))
        launch = self._backend.resample(formula, tuple(map(filters.get, views)), into, row)
        self._stages.append((launch, views[:kept] + shares))
        for k, share in enumerate(shares, kept):
            rest = merged([Axis(a.size, (s, a.strides[k])) for a, s in pairs], 2)
            self._plan_sums(copying(dtype, views[k].dtype), rest, [share, views[k]], 1)

    def _tiles(self, shape: Sequence[int], views: Sequence[View]) -> tuple[list[Axis], Axis]:
        """The loops over the tiles of all rows, in the order of memory, and the last axis.

        A loop's strides lead to the start of a row. One more, after them, counts the samples before the tile.
        """
        axes, last, tile = self._axes(shape, views), len(shape) - 1, self._backend.resampled_tile
        row = axes.get(last) or Axis(1, tuple(ITEMSIZE[view.dtype] for view in views))
        along = Axis(row.size, (0,) * len(views) + (1,)).in_steps_of(tile)
        loops = [along if k == last else Axis(size, (*strides, 0)) for k, (size, strides) in axes.items()]
        return merged(loops, len(views) + 1), row

    def _plan_passes(
        self, formula: Formula, shape: Sequence[int], reads: list[View], writes: list[View], sums: list[View]
    ) -> None:
        """Sums along the same axes share a pass. The other results are written last, as they may overwrite inputs."""
        by_axes: dict[tuple[bool, ...], list[View]] = {}
        for view in sums:
            by_axes.setdefault(tuple(map(bool, view.strides)), []).append(view)
        passes, outputs = list(by_axes.values()) or [[]], list(formula.by_operand(formula.outputs).values())
        for summed in passes:
            written = [view for view in writes if view not in sums and summed is passes[-1]] + summed
            part = formula.giving([y for v in written for y in outputs[writes.index(v)]], [v.dtype for v in written])
            views = reads + written
            axes = merged(self._axes(shape, views).values(), len(views))
            if summed:
                self._plan_sums(part, axes, views, len(summed))
            else:
                self._stages.append((self._backend.map(part, axes), views))

    def _plan_sums(self, formula: Formula, axes: Sequence[Axis], views: Sequence[View], count: int) -> None:
        """The last `count` operands are summed where their strides are 0: in chunks, and then those in turn."""
        backend = self._backend
        chunks = backend.chunks_for(formula, axes, self._sums if formula.reads > 1 else 1)
        if chunks == 1:
            self._stages.append((backend.sum(formula, axes, 1, [0] * count), views))
            return
        dtype = "float64" if formula.dtypes[-1] == "float64" else backend.partial_dtype
        totals = [axis.size if axis.strides[-1] else 1 for axis in axes]
        dense, chunk_stride = dense_strides(totals, range(len(axes)), ITEMSIZE[dtype]), prod(totals) * ITEMSIZE[dtype]
        partials = [self._in_scratch(dtype, chunks * chunk_stride) for _ in range(count)]

        into = [
            Axis(a.size, a.strides[:-count] + (a.strides[-1] and s,) * count) for a, s in zip(axes, dense, strict=True)
        ]
        first = backend.sum(formula.storing_last_as(dtype, count), into, chunks, [chunk_stride] * count)
        self._stages.append((first, [*views[:-count], *partials]))
        for k, partial in enumerate(partials, -count):
            kept = [Axis(a.size, (s, a.strides[k])) for a, s in zip(axes, dense, strict=True) if a.strides[k]]
            rest = merged([Axis(chunks, (chunk_stride, 0)), *kept], 2)
            self._plan_sums(copying(dtype, formula.dtypes[k]), rest, [partial, views[k]], 1)

    def _in_scratch(self, dtype: str, size: int) -> View:
        view = View(self._scratch, self.scratch_bytes, dtype, ())
        self.scratch_bytes += ceiling(size, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return view

    def _plan_zeros(self, array: int, layout: Layout) -> None:
        """A sum of no terms."""
        view, copy = stretched(array, layout, len(layout.shape)), copying(layout.dtype, layout.dtype)
        axes = [Axis(size, (stride, stride)) for size, stride in zip(layout.shape, view.strides, strict=True)]
        if 0 not in layout.shape:
            zeros = copy.giving(lift(0, *copy.outputs)[:1], [layout.dtype])
            self._stages.append((self._backend.map(zeros, merged(axes, 2)), [view, view]))

    def _launch_stages(self, addresses: list[int], parameters: bytes, stream: int) -> None:
        for launch, views in self._stages:  # one that takes no parameters ignores them
            launch([addresses[view.array] + view.offset for view in views], parameters, stream)
