"""The loop that runs a formula at twice the rate of its arrays, between two filters along the last axis."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from ..._graph.accuracy import Accuracy, Width
from ..._graph.formula import ITEMSIZE, Formula, copying
from ..._kernels.axes import Axis, merged, size_of
from ..._kernels.resampling import TAPS, Filter, Resampling
from ..arrays.layout import Axes, Layout, View, dense_strides
from ..operands import Operand, Role
from ..planner import Planner
from .loop import Loop


@dataclass(frozen=True)
class Signal(Operand):
    """An operand with a filter between it and the formula. Any other is constant along a row."""

    filter: Filter = field(kw_only=True)


@dataclass(frozen=True)
class Taps(Operand):
    """The taps of a filter, as an input. Every element reads all of them, and they have no gradient."""

    role: Role = Role.BROADCAST
    may_be_wider: bool = True


def filter_of(operand: Operand) -> Filter | None:
    return operand.filter if isinstance(operand, Signal) else None


class Resample(Loop):
    why_not_on_scalars = "filters an array"
    works_in_place = False  # each element of a result is mixed from its neighbours

    def whole_axes(self, axis: Axes) -> tuple[int, ...]:
        return (-1,)

    def as_looped_over(self, operands: Sequence[Operand], layouts: Sequence[Layout]) -> Sequence[Layout]:
        """Taps count as one number, so the kernel gets the address of the first, wherever it is in the loop."""
        return [
            layout._replace(shape=(), strides=()) if isinstance(operand, Taps) else layout
            for operand, layout in zip(operands, layouts, strict=True)
        ]

    def check(self, inputs: Sequence[Operand], results: Sequence[Operand], layouts: Sequence[Layout]) -> None:
        for operand, layout in zip(inputs, layouts, strict=True):
            name = operand.name
            if isinstance(operand, Taps):
                if prod(layout.shape) != TAPS or layout.shape[-1] != TAPS:
                    raise ValueError(f"{name} has shape {layout.shape}; it must be one row of {TAPS} taps")
                if operand in results:
                    raise TypeError(f"{name} has no gradient; use PyTorch's own ops for a filter that learns")
            elif not isinstance(operand, Signal) and layout.shape[-1:] not in ((), (1,)):
                fault = f"{name} has shape {layout.shape}, which varies along the axis that is filtered"
                raise ValueError(f"{fault}; make its last axis 1, as in {name}[:, None]")

    def operand_width(self, dtype: str, accuracy: Accuracy) -> Width:
        """The filters work in the formula's own width."""
        return accuracy.width

    def differentiated(self, *, backward: bool) -> Loop:
        return _ResampledDerivative()

    def plan(self, planner: Planner, formula: Formula) -> None:
        """A result with no filter is a sum. Each tile of a row gives a share of it, and those are then added."""
        _check_taps_are_contiguous(planner)
        filters = {view: filter_of(planner.operands[view.array]) for view in planner.reads + planner.writes}

        # The kernel takes the signals first, among the inputs. Among the results they already are.
        reads = sorted(planner.reads, key=lambda view: filters[view] is None)
        formula = formula.reading(tuple(map(planner.reads.index, reads)))
        views = reads + planner.writes
        sums = [view for view in planner.writes if filters[view] is None]
        first_sum = len(views) - len(sums)
        filters_in_order = tuple(map(filters.get, views))
        tile = planner.backend.resampled_tile(Resampling(formula, filters_in_order))
        loops, row = _loops_over_tiles(planner, views, tile)

        # In the place of each sum, the kernel writes a dense scratch array that has one number for each tile.
        dtype = formula.inputs[0].width.dtype
        shares = [planner.scratch(dtype, size_of(loops) * ITEMSIZE[dtype]) for _ in sums]
        share_strides = dense_strides([loop.size for loop in loops], range(len(loops)), ITEMSIZE[dtype])
        loops_with_shares = []
        for loop, share_stride in zip(loops, share_strides, strict=True):
            *strides, samples = loop.strides
            strides[first_sum:] = [share_stride] * len(sums)
            loops_with_shares.append(Axis(loop.size, (*strides, samples)))
        formula = formula.storing_last_as(dtype, len(sums))
        launch = planner.backend.resample(formula, filters_in_order, loops_with_shares, row)
        planner.add(launch, views[:first_sum] + shares)

        for k, share in enumerate(shares, first_sum):
            axes = [
                Axis(loop.size, (share_stride, loop.strides[k]))
                for loop, share_stride in zip(loops, share_strides, strict=True)
            ]
            planner.add_sums(copying(dtype, views[k].dtype), merged(axes, 2), [share, views[k]], 1)


class _ResampledDerivative(Resample):
    """A gradient has the filter of its operand, and the kernel then applies the transpose."""

    why_no_derivative = "an anti-aliased activation has first derivatives only; use PyTorch's own ops for a second"


def _check_taps_are_contiguous(planner: Planner) -> None:
    """`check` cannot, because the layouts of lazy and compiled calls have no true strides."""
    for operand, layout in zip(planner.operands, planner.layouts, strict=True):
        if isinstance(operand, Taps) and layout.strides[-1] != ITEMSIZE[layout.dtype]:
            raise ValueError(f"{operand.name} has gaps between its taps; pass a contiguous copy")


def _loops_over_tiles(planner: Planner, views: Sequence[View], tile: int) -> tuple[list[Axis], Axis]:
    """The loops over the tiles of all rows, in the order of memory; and the last axis, along which a row runs.

    A loop's strides lead to the start of a row. One more, after them, counts the samples before the tile.
    """
    axes = planner.axes_of(views)
    if not axes:  # a 0-d array is one row of one sample
        axes = {0: Axis(1, tuple([ITEMSIZE[view.dtype] for view in views]))}
    last = len(axes) - 1
    row = axes[last]
    loops = {k: Axis(axis.size, (*axis.strides, 0)) for k, axis in axes.items()}
    samples = Axis(row.size, (0,) * len(views) + (1,))
    loops[last] = samples.in_steps_of(tile)
    return merged(loops.values(), len(views) + 1), row


RESAMPLE = Resample()
