"""The state of the formula that is being recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from .._graph.accuracy import DOUBLE, accuracy_for, wanting
from .._graph.primitives import PRIMITIVES
from .._graph.real import argument, walk
from .._graph.usual import ordinary_operands
from .expressions import Expression, evaluated
from .extents import ALL_AXES, Extent, RowUse

MOST_OPERATIONS = 5000  # after functions are written out as arithmetic. Compiling takes longer than in proportion
MOST_REDUCTIONS = 8  # each of which may take a few passes, and more in the backward pass

GENERAL_WAY_OUT = (
    "Use arithmetic, comparisons, if, loops of fixed length, other ops, and the functions that the manual lists; "
    "or compute this step outside the op, and pass its result in"
)


class Refusal(TypeError):
    """Its message ends with the way out."""


class Recorder:
    def __init__(self, lead_dtype: str, *, speaks_pytorch: bool) -> None:
        self.lead_dtype = lead_dtype
        self.speaks_pytorch = speaks_pytorch
        self.read_dtypes = False
        self.may_raise = False
        self.calls_a_users_op = False
        self.refusals: list[Refusal] = []  # kept, since the formula may catch them and go on with something else
        self.lengths: set[tuple[Extent, int]] = set()  # each value and axis whose length it has read
        self._axes: tuple[int, ...] | None = None  # of its reductions
        self._arrays: set[int] = set()  # the positions of the arguments that are no numbers
        self._has_split_rows = False  # on the current path
        self._reduced: set[Extent] = set()
        self._reductions: set[bytes] = set()
        self._expressions: dict[bytes, Expression] = {}
        self._nodes: set[bytes] = set()
        self._operations = 0

    def argument(self, position: int, dtype: str | None) -> Expression:
        blank = Expression(
            None, (), argument(str(position), DOUBLE), frozenset([position]), extent=frozenset([position])
        )
        expression = self._expressions.setdefault(blank.key, blank)
        if dtype is not None:
            self._arrays.add(position)
        can_be_nan = dtype is not None and "int" not in dtype and dtype != "bool"
        return replace(expression, dtype=dtype, spoilers=(expression,) if can_be_nan else ())

    def expression(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Expression:
        """With no dtype and no spoilers. It is tried at once, so that a fault shows on the formula's own line."""
        sample = evaluated(function, [each.sample if type(each) is Expression else each for each in arguments])
        reads = frozenset(position for each in arguments if type(each) is Expression for position in each.reads)
        extent = frozenset(part for each in arguments if type(each) is Expression for part in each.extent)
        expression = Expression(function, tuple(arguments), sample, reads)
        self._count(expression)
        return replace(self._expressions.setdefault(expression.key, expression), reads=reads, extent=extent)

    def start_path(self) -> None:
        self._has_split_rows = False

    def note_decision(self, condition: Expression) -> None:
        """A path is run as if every element took it. After an `if` on an array's own elements, a row's may not."""
        self._has_split_rows |= not self._arrays.isdisjoint(condition.extent)

    def note_reduction(self, axes: tuple[int, ...], operands: Iterable[Extent]) -> None:
        if self._has_split_rows:
            raise refusal(
                "this reduction comes after an `if` on an array, so the elements of a row may be on different paths",
                "Write that step with `where`, or make it an op of its own",
            )
        if self._axes not in (None, axes):
            first, second = (" and ".join(map(str, each)) or "all" for each in (self._axes, axes))
            raise refusal(
                f"one reduction has the axes {first}, and another has {second}",
                "Give all of them the same axes, spelled alike, or split the formula into several ops",
            )
        self._axes = axes
        self._reduced.update(operands)

    def position_of(self, axis: int) -> int | str:
        """Among the reduced axes. While it is being recorded, a formula may not have named those yet."""
        if self._axes == ALL_AXES:
            return axis
        return self._axes.index(axis) if self._axes and axis in self._axes else f"named {axis}"

    def row_use(self, results: Sequence[Expression]) -> RowUse | None:
        for _, axis in self.lengths:
            if isinstance(self.position_of(axis), str):
                raise Refusal(
                    f"it reads an array's shape at axis {axis}, along which it does not reduce. "
                    "Name the axis as a reduction does, or pass the length as a parameter."
                )
        if self._axes is None:
            return None
        return RowUse(
            self._axes, frozenset(self._reduced), frozenset(self.lengths), tuple(each.extent for each in results)
        )

    def count_reduction(self, expression: Expression) -> None:
        self._reductions.add(expression.key)
        if len(self._reductions) > MOST_REDUCTIONS:
            raise refusal(f"it has over {MOST_REDUCTIONS} reductions", "Split it into several ops")

    def _count(self, expression: Expression) -> None:
        for node in list(walk([expression.sample], self._nodes, ordinary_operands)):
            self._nodes.add(node.key)
            self._operations += PRIMITIVES[node.kind].cost
        if self._operations > MOST_OPERATIONS:
            raise refusal(
                f"it has over {MOST_OPERATIONS} operations, which would take too long to compile",
                "Split it into several ops",
            )


_recorder: ContextVar[Recorder] = ContextVar("recorder")


def recorder() -> Recorder:
    if (current := _recorder.get(None)) is None:
        raise TypeError("this value comes from inside a formula, and has no meaning outside it")
    return current


@contextmanager
def recording_with(new: Recorder) -> Iterator[None]:
    token = _recorder.set(new)
    try:
        with wanting(accuracy_for("float64", "default", cuda=False)):
            yield
    finally:
        _recorder.reset(token)


def refusal(reason: str, way_out: str = GENERAL_WAY_OUT) -> Refusal:
    recorder().refusals.append(error := Refusal(f"{reason}. {way_out}."))
    return error


def unsupported(name: str, way_out: str = GENERAL_WAY_OUT) -> Refusal:
    return refusal(f"{name} is not supported in a formula", way_out)
