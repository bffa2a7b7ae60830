"""The loop over rows, for a formula that has sums or maxima along the call's axes."""

from dataclasses import dataclass

from ..._graph.folds import MAX
from ..._graph.formula import Formula
from ..._graph.real import walk
from ..._graph.sweeps import for_kernels, has_spread_gradient, of_empty_rows
from ..._kernels.axes import Axis, merged
from ..arrays.layout import Axes, listed
from ..operands import Operand, numbered
from ..planner import Planner
from .loop import Loop
from .row_plans import Nest, RowPlan, add_lengths, has_one_number_for_each_row


class Rows(Loop):
    why_not_on_scalars = "works along a row"
    reduces = True

    def whole_axes(self, axis: Axes) -> tuple[int, ...]:
        return listed(axis)

    def nest(self, planner: Planner) -> Nest:
        """The axes from outermost to innermost, each with whether a row runs along it."""
        along = numbered(planner.axis, len(planner.shape))
        return [(axis, k in along) for k, axis in planner.axes_of(planner.reads + planner.writes).items()]

    def plan(self, planner: Planner, formula: Formula) -> None:
        nest = self.nest(planner)
        formula = for_kernels(formula, on_gpu=planner.is_on_gpu)
        add_lengths(planner, formula, nest)
        RowPlan(planner, formula, nest).add_launches()

    def plan_for_no_elements(self, planner: Planner, formula: Formula) -> None:
        """Rows with no elements still have their results, such as a sum of 0."""
        super().plan_for_no_elements(planner, formula)
        nest = self.nest(planner)
        from_row_to_row = [axis for axis, is_along in nest if not is_along]
        if any(axis.size == 0 for axis in from_row_to_row):
            return
        if has_spread_gradient(formula):
            raise ValueError(
                f"the rows of an array of shape {planner.shape} are empty, so this gradient is not derived"
            )
        views = planner.reads + planner.writes
        operands = tuple(k for k in range(formula.reads, len(views)) if has_one_number_for_each_row(planner, views[k]))
        if not operands:
            return
        formula = for_kernels(formula, on_gpu=planner.is_on_gpu)
        nodes = walk(formula.writing(operands).outputs)
        if any(node.kind == "reduction" and node.detail.reduction.fold is MAX for node in nodes):
            raise ValueError(f"the rows of an array of shape {planner.shape} are empty, and have no maximum or minimum")
        add_lengths(planner, formula, nest)
        _, of_nothing, used = of_empty_rows(formula, operands)
        axes = merged([axis.of(used) for axis in from_row_to_row], len(used))
        planner.add(planner.backend.map(of_nothing, axes), [views[k] for k in used])


@dataclass(frozen=True)
class PerChannel(Operand):
    """An operand that has the first of the call's axes, which is that of the channels, and none after it."""

    def lacked(self, axis: Axes, rank: int) -> tuple[int, ...]:
        return numbered(axis, rank)[1:]


class Groups(Rows):
    """The first of the call's axes is cut into groups, and each of those is a row of its own."""

    def __init__(self, groups: int) -> None:
        self._groups = groups

    def nest(self, planner: Planner) -> Nest:
        nest = super().nest(planner)
        position = list(planner.order).index(numbered(planner.axis, len(planner.shape))[0])
        channels, _ = nest[position]
        in_group = Axis(channels.size // self._groups, channels.strides)
        groups = Axis(self._groups, tuple(stride * in_group.size for stride in channels.strides))
        nest[position : position + 1] = [(groups, False), (in_group, True)]
        return nest


ROWS = Rows()
