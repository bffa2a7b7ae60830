"""The planner: from a signature and the layouts of its arrays to the launches that compute it.

A plan holds nothing that depends on an address or a parameter's value, so calls with like arrays share one.
"""

import struct
from collections.abc import Callable, Container, Sequence
from functools import cache
from math import prod
from typing import Any

from .._definitions.definition import Definition
from .._graph.accuracy import DOUBLE
from .._graph.formula import ITEMSIZE, WOVEN, Formula, copying, zeroing
from .._kernels.axes import Axis, Launch, ceiling, merged, size_of
from .._kernels.resampling import Filter
from .._runtime import cuda
from .._runtime.processor import processor
from .._runtime.threads import Team
from .arrays.layout import HOST, Layout, View, dense_strides, memory_order, stretched
from .arrays.overlap import Hazard
from .checks import looped_shape
from .signature import Operand, Role, Signature, traced

_SCRATCH_ALIGNMENT = 256


def backend_for(device: int, team: Team) -> Any:
    processor()  # which sets LLVM up with Ctrl-C held back; the first `@njit` in an import would not
    if device != HOST:
        cuda.require(device)
    return _backend(device, team)


@cache
def _backend(device: int, team: Team) -> Any:
    """Each is imported when it is first needed, the GPU's with numba-cuda."""
    if device == HOST:
        from .._kernels.cpu.choices import Cpu

        return Cpu(team)
    from .._kernels.cuda.choices import Gpu

    return Gpu(device, cuda.capability(device))


def _views(operand: Operand, array: int, layout: Layout, shape: Sequence[int], axis: int) -> list[View]:
    """The kernel's operands within one array."""
    if operand.role is Role.TAPS:
        if layout.strides[-1] != ITEMSIZE[layout.dtype]:
            raise ValueError(f"{operand.name} has gaps between its taps; pass a contiguous copy")
        return [View(array, 0, layout.dtype, (0,) * len(shape))]
    view = stretched(array, layout, len(shape))
    if len(operand.parts) == 1:
        return [view]
    if not operand.interleaved:
        return [view._replace(offset=part and part * shape[axis] * view.strides[axis]) for part in operand.parts]
    strides, gap, woven = list(view.strides), view.strides[axis], f"{view.dtype} {len(operand.parts)}"
    strides[axis] *= len(operand.parts)
    if woven in WOVEN and gap == ITEMSIZE[view.dtype]:
        return [view._replace(dtype=woven, strides=tuple(strides))]
    return [view._replace(offset=part * gap, strides=tuple(strides)) for part in operand.parts]


@cache
def _packer(formula: Formula) -> Callable[..., bytes]:
    """From the parameters to a word for each."""
    return struct.Struct("".join("d" if p.width is DOUBLE else "f4x" for p in formula.parameters)).pack


def _in_stages(stages: list[tuple[Launch, Sequence[View]]], arrays: int) -> Launch:
    """A launch on the addresses of the arrays, from launches on those of views."""
    steps = [(launch, tuple([view[:2] for view in views])) for launch, views in stages]
    if len(steps) == 1 and steps[0][1] == tuple([(k, 0) for k in range(arrays)]):
        return steps[0][0]  # the arrays are the operands, so nothing need come between

    def launch_stages(addresses: list[int], parameters: bytes, stream: int) -> None:
        for launch, places in steps:  # one that takes no parameters ignores them
            launch([addresses[array] + offset for array, offset in places], parameters, stream)

    return launch_stages


class Plan:
    """`launch` takes the addresses of the inputs, the results and, if there are `scratch_bytes`, a scratch array."""

    def __init__(
        self,
        signature: Signature,
        op: Definition,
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

        self.pack = _packer(formula)
        self._shape, self._reads, self._writes = shape, reads, writes
        self._mixed = writes if signature.resamples else sums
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

        self.launch = _in_stages(self._stages, len(layouts))

    def hazards(self, fresh: Container[int]) -> list[Hazard]:
        """The ways in which a result may overlap another operand. The `fresh` arrays overlap nothing.

        A result may lie exactly on an input, unless its elements are mixed from several, by a sum or a filter.
        """
        found = []
        writes = [view for view in self._writes if view.array not in fresh and 0 not in self._shape]
        for k, written in enumerate(writes):
            for other in (*self._reads, *writes[:k]):
                if other.array != written.array:
                    is_safe = other in self._reads and written not in self._mixed
                    found.append(Hazard(self._shape, written, other, in_place_is_safe=is_safe))
        return found

    def _axes(self, shape: Sequence[int], views: Sequence[View]) -> dict[int, Axis]:
        strides = list(zip(*[view.strides for view in views], strict=True))
        return {k: Axis(shape[k], strides[k]) for k in self._order}

    def _plan_rows(self, formula: Formula, shape: Sequence[int], views: Sequence[View], axis: int) -> None:
        axes = self._axes(shape, views)
        row = axes.pop(axis % len(shape)) if shape and shape[axis] > 1 else Axis(1, formula.itemsizes)
        self._stages.append((self._backend.rows(formula, merged(axes.values(), len(views)), row), views))

    def _plan_resampling(self, formula: Formula, shape: Sequence[int], filters: dict[View, Filter | None]) -> None:
        """A result with no filter is a sum. Each tile of a row gives a share of it, and those are then added."""
        views, reads, dtype = list(filters), formula.reads, formula.inputs[0].width.dtype
        order = sorted(range(reads), key=lambda k: not filters[views[k]])
        views[:reads] = [views[k] for k in order]
        kept = reads + bool(filters[views[reads]])
        loops, row = self._tiles(shape, views)

        dense = dense_strides([a.size for a in loops], range(len(loops)), ITEMSIZE[dtype])
        shares = [self._in_scratch(dtype, size_of(loops) * ITEMSIZE[dtype]) for _ in views[kept:]]
        pairs = list(zip(loops, dense, strict=True))
        into = [Axis(a.size, (*a.strides[:kept], *[s] * len(shares), a.strides[-1])) for a, s in pairs]
        formula = formula.reading(tuple(order)).storing_last_as(dtype, len(shares))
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
        passes = list(by_axes.values()) or [[]]
        for summed in passes:
            written = [view for view in writes if view not in sums and summed is passes[-1]] + summed
            part = formula.writing(tuple([len(reads) + writes.index(view) for view in written]))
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
        view = stretched(array, layout, len(layout.shape))
        axes = [Axis(size, (stride, stride)) for size, stride in zip(layout.shape, view.strides, strict=True)]
        if 0 not in layout.shape:
            self._stages.append((self._backend.map(zeroing(layout.dtype), merged(axes, 2)), [view, view]))
