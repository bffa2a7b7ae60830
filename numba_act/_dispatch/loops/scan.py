"""The loop that carries states along the call's axis, which is called time. `cells.py` traces its steps.

Its formula is one step. After an output for each result, it has two for each number that is carried: the argument that
stands for that number, and what the next step gets in its place. A result that lacks time is such an argument.
"""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import NamedTuple

from ..._graph.accuracy import DOUBLE
from ..._graph.formula import ITEMSIZE, Formula, copying
from ..._graph.real import Real, argument, convert
from ..._kernels.axes import ceiling, merged
from ..._kernels.recurrence import Carry, Recurrence, Time, dtypes_of, values_of
from ..arrays.layout import Axes, Layout, View, dense_strides, listed
from ..operands import Operand, Role, numbered
from ..planner import Planner
from .loop import Loop


class Scan(Loop):
    why_not_on_scalars = "carries a state along an axis"
    is_backward = False  # then the first carried numbers are the states, and the others their adjoints

    def __init__(self, states: int, *, reverse: bool) -> None:
        self.states = states
        self.reverse = reverse

    def whole_axes(self, axis: Axes) -> tuple[int, ...]:
        return listed(axis)

    def check(self, inputs: Sequence[Operand], results: Sequence[Operand], layouts: Sequence[Layout]) -> None:
        for operand, layout in zip(inputs, layouts, strict=True):
            if operand.role is Role.FULL and not operand.lacks_axes and not layout.shape:
                raise ValueError(f"{operand.name} has shape (); a scan needs an axis to run along")

    def accurate_as(self, dtype: str, precision: str) -> tuple[str, str]:
        """A state's errors pile up, so 16-bit data gets the whole of float32's accuracy."""
        return "float64" if dtype == "float64" else "float32", precision

    def plan_for_no_elements(self, planner: Planner, formula: Formula) -> None:
        """A scan of no steps still gives its states back."""
        time = _time_axis(planner)
        if all(size for k, size in enumerate(planner.shape) if k != time):
            self.plan(planner, formula)
        else:
            for view in planner.writes:
                planner.add_zeros(view.array)

    def plan(self, planner: Planner, formula: Formula) -> None:
        """One launch. A gradient that is a sum over lanes gets its terms from that, and they are then added."""
        time = _time_axis(planner)
        moving = [view for view in planner.reads if _moves(planner, view, time)]
        reads = moving + [view for view in planner.reads if view not in moving]
        stacked = [view for view in planner.writes if _has_steps(planner, view, time)]
        writes = stacked + [view for view in planner.writes if view not in stacked]

        terms = {}
        for view in writes:
            if _is_summed_over_lanes(planner, view, time):
                dtype = formula.inputs[0].width.dtype
                terms[view] = _dense(planner, dtype, without=None if view in stacked else time)
        views = reads + [terms.get(view, view) for view in writes]
        grouping = _Grouping(
            reads=tuple(map(planner.reads.index, reads)),
            moving=len(moving),
            writes=tuple(map(planner.writes.index, writes)),
            stacked=len(stacked),
            dtypes=tuple([view.dtype for view in views]),
        )
        op = _recurrence(formula, grouping, self.states if self.is_backward else None)
        self._add_scan(planner, op, views, time)

        for view, of_lanes in terms.items():
            axes = planner.axes_of([of_lanes, view])
            if view not in stacked:
                del axes[time]
            if all(axis.size for axis in axes.values()):
                planner.add_sums(copying(of_lanes.dtype, view.dtype), merged(axes.values(), 2), [of_lanes, view], 1)

    def _add_scan(self, planner: Planner, op: Recurrence, views: list[View], time: int) -> None:
        """Its checkpoints get their memory last, since the backend decides how many there are."""
        checkpoints = [_dense(planner, dtype, without=time, count=0) for dtype in op.dtypes[op.first_checkpoint :]]
        axes = planner.axes_of(views + checkpoints)
        steps = axes.pop(time)
        lanes = merged(axes.values(), len(op.dtypes))
        segment = planner.backend.steps_in_a_segment(op, lanes, steps)
        saved = max(ceiling(steps.size, segment) - 1, 0)  # the last segment needs none
        checkpoints = [_dense(planner, view.dtype, without=time, count=saved) for view in checkpoints]
        planner.add(planner.backend.scan(op, lanes, Time(steps, self.reverse, segment)), views + checkpoints)


def _time_axis(planner: Planner) -> int:
    (time,) = numbered(planner.axis, len(planner.shape))
    return time


def _has_steps(planner: Planner, view: View, time: int) -> bool:
    """Whether its array has an item for each step. Strides cannot tell, where there are fewer than two."""
    if planner.operands[view.array].lacks_axes:
        return False
    shape = planner.layouts[view.array].shape
    own_axis = time - len(planner.shape) + len(shape)
    return own_axis >= 0 and shape[own_axis] == planner.shape[time]


def _moves(planner: Planner, view: View, time: int) -> bool:
    """Whether an input is loaded at each step. x always is, and another is not if it only repeats itself."""
    may_repeat = planner.operands[view.array].role is Role.BROADCAST and planner.shape[time] > 1
    return _has_steps(planner, view, time) and not (may_repeat and view.strides[time] == 0)


def _is_summed_over_lanes(planner: Planner, view: View, time: int) -> bool:
    if 0 in planner.layouts[view.array].shape:
        return False
    return any(size > 1 and view.strides[k] == 0 for k, size in enumerate(planner.shape) if k != time)


def _dense(planner: Planner, dtype: str, without: int | None, count: int = 1) -> View:
    """Scratch memory for so many arrays of the loop's shape and order, which may stand still along one axis."""
    shape = [1 if k == without else size for k, size in enumerate(planner.shape)]
    strides = dense_strides(shape, planner.order, ITEMSIZE[dtype])
    view = planner.scratch(dtype, max(count * prod(shape), 1) * ITEMSIZE[dtype])
    return view._replace(strides=tuple([0 if k == without else stride for k, stride in enumerate(strides)]))


class _Grouping(NamedTuple):
    """The order in which a `Recurrence` takes a formula's operands."""

    reads: tuple[int, ...]  # the inputs' numbers
    moving: int
    writes: tuple[int, ...]  # the results'
    stacked: int
    dtypes: tuple[str, ...]  # in the new order


@cache
def _recurrence(step: Formula, grouping: _Grouping, states_before_adjoints: int | None) -> Recurrence:
    pairs = step.outputs[len(grouping.writes) :]
    carries = [Carry(*pair) for pair in zip(pairs[::2], pairs[1::2], strict=True)]
    states = tuple(carries[:states_before_adjoints])
    adjoints = carries[len(states) :]
    outputs = [step.outputs[k] for k in grouping.writes]

    # The gradient of an input that is fixed in time is a total over the steps, which is carried too.
    carried = {carry.value.key for carry in carries}
    for k in range(grouping.stacked, len(outputs)):
        if outputs[k].key not in carried:
            adjoints.append(_running_total(f"total {k}", outputs[k]))
            outputs[k] = adjoints[-1].value

    checkpoints = values_of(states) if adjoints else ()
    return Recurrence(
        name=step.name,
        inputs=tuple(step.inputs[k] for k in grouping.reads),
        parameters=step.parameters,
        outputs=(*outputs, *checkpoints),
        dtypes=grouping.dtypes + dtypes_of(checkpoints),
        moving=grouping.moving,
        stacked=grouping.stacked,
        states=states,
        adjoints=tuple(adjoints),
    )


def _running_total(name: str, term: Real) -> Carry:
    """In float64, since a sequence may have more steps than float32 can count."""
    total = argument(name, DOUBLE)
    return Carry(total, total + convert(term, DOUBLE))
