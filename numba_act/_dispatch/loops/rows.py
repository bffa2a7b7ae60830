"""The loop over rows, for a formula that has sums or maxima along the call's axis."""

from ..._graph.formula import Formula
from ..._kernels.axes import Axis, merged
from ..arrays.layout import Axes, listed
from ..planner import Planner
from .loop import ArrayRule, Loop


class Rows(Loop):
    """The chain rule of `steps.py` knows no reductions, so the op supplies its derivatives.

    `rule` has those of the op itself, and `backward_rule` those of its backward pass.
    """

    why_not_on_scalars = "works along a row"

    def __init__(self, rule: ArrayRule | None, backward_rule: ArrayRule | None = None) -> None:
        self.array_rule = rule
        self._backward_rule = backward_rule

    def whole_axes(self, axis: Axes) -> tuple[int, ...]:
        return listed(axis)

    def accurate_as(self, dtype: str, precision: str) -> tuple[str, str]:
        """A row's error bound is float32's for 16-bit data too, and "fast" does not loosen it."""
        if dtype == "float64" or (dtype, precision) == ("float32", "high"):
            return dtype, precision
        return "float32", "default"

    def differentiated(self, *, backward: bool) -> Loop:
        return Rows(self._backward_rule)

    def plan(self, planner: Planner, formula: Formula) -> None:
        shape = planner.shape
        views = planner.reads + planner.writes
        axes = planner.axes_of(views)
        row = Axis(1, formula.itemsizes)  # one of a single element counts as contiguous, whatever its strides
        (axis,) = listed(planner.axis)
        if shape and shape[axis] > 1:
            row = axes.pop(axis % len(shape))
        across_rows = merged(axes.values(), len(views))
        planner.add(planner.backend.rows(formula, across_rows, row), views)
