"""A plan in the making, and the tools that every kind of loop plans with: axes, scratch memory and sums."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from .._graph.formula import ITEMSIZE, Formula, copying, zeroing
from .._kernels.axes import Axis, Launch, ceiling, merged
from .arrays.layout import HOST, Axes, Layout, Shape, View, dense_strides, stretched
from .operands import Operand

if TYPE_CHECKING:  # each is imported only when its device is first used
    from .._kernels.cpu.choices import Cpu
    from .._kernels.cuda.choices import Gpu

_SCRATCH_ALIGNMENT = 256  # as CUDA aligns an allocation, so any vector can be loaded from a piece of scratch memory


class Stage(NamedTuple):
    """One launch of a plan, and the views whose addresses it takes."""

    launch: Launch
    views: Sequence[View]


@dataclass
class Planner:
    """A call's arrays are numbered: the inputs, the results, and then one array of scratch memory."""

    backend: Cpu | Gpu  # it picks a kernel for a formula and some axes
    operands: Sequence[Operand]  # for each input and result
    layouts: Sequence[Layout]  # likewise
    lead: int  # the number of that input
    shape: Shape  # that is looped over
    axis: Axes  # the call's
    order: Sequence[int]  # the axes, from outermost to innermost
    reads: list[View]  # in the order that the formula takes them
    writes: list[View]  # in the order that it gives them
    sums: list[View]  # those of the `writes` that are smaller than the shape

    def __post_init__(self) -> None:
        self.stages: list[Stage] = []
        self.scratch_bytes = 0
        self.constants = b""  # parameters that the shapes decide, which come after the call's own
        self.works_in_place = True  # a loop that usually does may find that this plan does not

    @property
    def is_on_gpu(self) -> bool:
        return self.layouts[self.lead].device != HOST

    def axes_of(self, views: Sequence[View]) -> dict[int, Axis]:
        """Each axis by its number, from outermost to innermost, with these views' strides along it."""
        strides = list(zip(*[view.strides for view in views], strict=True))
        return {k: Axis(self.shape[k], strides[k]) for k in self.order}

    def scratch(self, dtype: str, size: int) -> View:
        """So many bytes, which last until the call ends."""
        view = View(len(self.layouts), self.scratch_bytes, dtype, ())
        self.scratch_bytes += ceiling(size, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return view

    def add(self, launch: Launch, views: Sequence[View]) -> None:
        self.stages.append(Stage(launch, views))

    def add_sums(self, formula: Formula, axes: Sequence[Axis], views: Sequence[View], count: int) -> None:
        """A pass whose last `count` views are sums, along the axes where their strides are 0.

        A long sum is cut into chunks. Their partial sums go to scratch memory, and are then summed in the same way.
        """
        backend = self.backend
        # The call's sums share one budget of scratch memory. A later pass, which reads only partial sums, needs little.
        sharing = len(self.sums) if formula.reads > 1 else 1
        chunks = backend.chunks_for(formula, axes, sharing)
        if chunks == 1:
            self.add(backend.sum(formula, axes, 1, [0] * count), views)
            return

        # Each sum gets a dense array of partial sums, whose first axis is the chunk.
        dtype = "float64" if formula.dtypes[-1] == "float64" else backend.partial_dtype
        kept = [k for k, axis in enumerate(axes) if axis.strides[-1]]
        sizes = [axes[k].size for k in kept]
        chunk_bytes = prod(sizes) * ITEMSIZE[dtype]
        partial_strides = dict(zip(kept, dense_strides(sizes, range(len(kept)), ITEMSIZE[dtype]), strict=True))
        partials = [self.scratch(dtype, chunks * chunk_bytes) for _ in range(count)]

        axes_with_partials = []
        for k, axis in enumerate(axes):
            strides = axis.strides[:-count] + (partial_strides.get(k, 0),) * count
            axes_with_partials.append(Axis(axis.size, strides))
        launch = backend.sum(formula.storing_last_as(dtype, count), axes_with_partials, chunks, [chunk_bytes] * count)
        self.add(launch, [*views[:-count], *partials])

        for place, partial in enumerate(partials, len(views) - count):
            across_chunks = Axis(chunks, (chunk_bytes, 0))
            kept_axes = [Axis(axes[k].size, (partial_strides[k], axes[k].strides[place])) for k in kept]
            copy = copying(dtype, formula.dtypes[place])
            self.add_sums(copy, merged([across_chunks, *kept_axes], 2), [partial, views[place]], 1)

    def add_zeros(self, array: int) -> None:
        """Fill a result with zeros, which is what a sum of no terms is."""
        layout = self.layouts[array]
        if 0 in layout.shape:
            return
        view = stretched(array, layout, len(layout.shape))
        axes = [Axis(size, (stride, stride)) for size, stride in zip(layout.shape, view.strides, strict=True)]
        self.add(self.backend.map(zeroing(layout.dtype), merged(axes, 2)), [view, view])
