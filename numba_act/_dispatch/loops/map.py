"""The elementwise loop. A result that is broadcast, such as a bias's gradient, is summed on the way."""

from ..._graph.formula import Formula
from ..._kernels.axes import merged
from ..arrays.layout import View
from ..planner import Planner
from .loop import Loop


class Map(Loop):
    def plan(self, planner: Planner, formula: Formula) -> None:
        """One pass for each set of axes that is summed along, or a single pass if there is no sum."""
        by_axes: dict[tuple[bool, ...], list[View]] = {}
        for view in planner.sums:
            kept_axes = tuple(map(bool, view.strides))
            by_axes.setdefault(kept_axes, []).append(view)
        *earlier_passes, last_pass = by_axes.values() or [[]]

        for sums in earlier_passes:
            _add_pass(planner, formula, [], sums)
        # The other results may overwrite inputs, so they wait for the last pass.
        others = [view for view in planner.writes if view not in planner.sums]
        _add_pass(planner, formula, others, last_pass)


def _add_pass(planner: Planner, formula: Formula, others: list[View], sums: list[View]) -> None:
    """It reads all the inputs, and writes only these results."""
    written = others + sums
    positions = [len(planner.reads) + planner.writes.index(view) for view in written]
    formula = formula.writing(tuple(positions))
    views = planner.reads + written
    axes = merged(planner.axes_of(views).values(), len(views))
    if sums:
        planner.add_sums(formula, axes, views, len(sums))
    else:
        planner.add(planner.backend.map(formula, axes), views)


MAP = Map()
