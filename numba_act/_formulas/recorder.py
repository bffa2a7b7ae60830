"""The state of the formula that is being recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from .._graph.accuracy import DOUBLE, accuracy_for, wanting
from .._graph.primitives import PRIMITIVES
from .._graph.real import argument, walk
from .._graph.usual import ordinary_operands
from .expressions import Expression, evaluated

MOST_OPERATIONS = 5000  # after functions are written out as arithmetic. Compiling takes longer than in proportion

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
        self._expressions: dict[bytes, Expression] = {}
        self._nodes: set[bytes] = set()
        self._operations = 0

    def argument(self, position: int, dtype: str | None) -> Expression:
        blank = Expression(None, (), argument(str(position), DOUBLE), frozenset([position]))
        expression = self._expressions.setdefault(blank.key, blank)
        can_be_nan = dtype is not None and "int" not in dtype and dtype != "bool"
        return replace(expression, dtype=dtype, spoilers=(expression,) if can_be_nan else ())

    def expression(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Expression:
        """With no dtype and no spoilers. It is tried at once, so that a fault shows on the formula's own line."""
        sample = evaluated(function, [each.sample if type(each) is Expression else each for each in arguments])
        reads = frozenset(position for each in arguments if type(each) is Expression for position in each.reads)
        expression = Expression(function, tuple(arguments), sample, reads)
        self._count(expression)
        return replace(self._expressions.setdefault(expression.key, expression), reads=reads)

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
