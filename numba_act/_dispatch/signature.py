"""Routines: an op in one of its forms (forward, backward, with a bias, as a gate), and the formula of each."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from .._graph.accuracy import Accuracy, carrier, wanted, wanting
from .._graph.formula import Formula
from .._graph.real import Real, argument, convert, keep_nan, minimum, where
from .._math import rows
from .._math.arithmetic import times
from .definition import DEFINITIONS, product, value

SUMMED = ("bias", "weight")  # inputs that broadcast to x, and whose gradients are therefore sums


class Form(NamedTuple):
    inputs: tuple[str, ...]
    results_like: tuple[str, ...]  # the input whose dtype, memory order and (unless halved) shape each result has
    trace: Callable[..., Sequence[Real]]  # (op ID, parameters, *operands)
    gradient: str | None = None  # the form that is its backward pass
    halves: tuple[int, int] | None = None  # x is split along the axis; which halves are the gate and the factor
    along_rows: bool = False

    @property
    def lead(self) -> int:
        """The input that decides the result's library, device, dtype and shape."""
        return self.inputs.index(self.results_like[0])


def _forward(op: int, parameters: Sequence[Real], x: Real, bias: Real | None = None) -> list[Real]:
    return [value(op, x if bias is None else x + bias, parameters)]


def _backward(op: int, parameters: Sequence[Real], dy: Real, x: Real, bias: Real | None = None) -> list[Real]:
    if bias is None:
        return [product(dy, op, "slope", x, parameters)]
    return [product(dy, op, "slope", x + bias, parameters)] * 2


def _from_output(op: int, parameters: Sequence[Real], dy: Real, y: Real, bias: Real | None = None) -> list[Real]:
    return [product(dy, op, "slope_from_output", y, parameters)] * (1 if bias is None else 2)


def _gate(op: int, parameters: Sequence[Real], gate: Real, up: Real) -> list[Real]:
    return [product(up, op, "value", gate, parameters)]


def _gate_backward(op: int, parameters: Sequence[Real], dy: Real, gate: Real, up: Real) -> list[Real]:
    return [product(dy * up, op, "slope", gate, parameters), product(dy, op, "value", gate, parameters)]


def _prelu(_: int, __: Sequence[Real], x: Real, weight: Real) -> list[Real]:
    y = where(x > 0, x, times(weight, x))
    return [keep_nan(y, x, y)]


def _prelu_backward(_: int, __: Sequence[Real], dy: Real, x: Real, weight: Real) -> list[Real]:
    return [keep_nan(term, x, term) for term in (dy * where(x > 0, 1, weight), dy * minimum(x, 0))]


def _along_rows(function: Callable[..., Real]) -> Callable[..., list[Real]]:
    def trace(_: int, __: Sequence[Real], *operands: Real) -> list[Real]:
        return [convert(function(*(convert(operand, wanted().width) for operand in operands)), operands[0].width)]

    return trace


FORMS = {
    "forward": Form(("x",), ("x",), _forward, "backward"),
    "backward": Form(("dy", "x"), ("x",), _backward),
    "from_output": Form(("dy", "y"), ("y",), _from_output),
    "biased": Form(("x", "bias"), ("x",), _forward, "biased_backward"),
    "biased_backward": Form(("dy", "x", "bias"), ("x", "bias"), _backward),
    "biased_from_output": Form(("dy", "y", "bias"), ("y", "bias"), _from_output),
    "gate": Form(("gate", "up"), ("gate",), _gate, "gate_backward"),
    "gate_backward": Form(("dy", "gate", "up"), ("gate", "up"), _gate_backward),
    "packed": Form(("x",), ("x",), _gate, "packed_backward", halves=(0, 1)),
    "packed_backward": Form(("dy", "x"), ("x",), _gate_backward, halves=(0, 1)),
    "glu": Form(("x",), ("x",), _gate, "glu_backward", halves=(1, 0)),
    "glu_backward": Form(("dy", "x"), ("x",), _gate_backward, halves=(1, 0)),
    "prelu": Form(("x", "weight"), ("x",), _prelu, "prelu_backward"),
    "prelu_backward": Form(("dy", "x", "weight"), ("x", "weight"), _prelu_backward),
    "softmax": Form(("x",), ("x",), _along_rows(rows.softmax), "softmax_backward", along_rows=True),
    "softmax_backward": Form(("dy", "y"), ("y",), _along_rows(rows.softmax_backward), along_rows=True),
    "log_softmax": Form(("x",), ("x",), _along_rows(rows.log_softmax), "log_softmax_backward", along_rows=True),
    "log_softmax_backward": Form(("dy", "y"), ("y",), _along_rows(rows.log_softmax_backward), along_rows=True),
}
NO_OP = 0  # the ID to give with a form that has a formula of its own


@dataclass(frozen=True, eq=False)
class Routine:
    name: str  # of the form
    op_id: int
    form: Form
    plans: dict[Hashable, Any] = field(default_factory=dict)


@cache
def routine(name: str, op_id: int) -> Routine:
    return Routine(name, op_id, FORMS[name])


@cache
def formula(
    of: Routine, accuracy: Accuracy, real: str, dtypes: tuple[str, ...], inputs: int, parameters: int
) -> Formula:
    """`real` is the dtype that the call computes as, and `dtypes` are the operands' as stored."""
    operands = tuple(argument(f"operand {k}", carrier(real)) for k in range(inputs))
    given = tuple(argument(f"parameter {k}", accuracy.width) for k in range(parameters))
    with wanting(accuracy):
        outputs = tuple(of.form.trace(of.op_id, given, *operands))
    own_formula = of.form.along_rows or "weight" in of.form.inputs
    label = of.name if own_formula else f"{DEFINITIONS[of.op_id].name} {of.name}"
    return Formula(f"{label} {real}", operands, given, outputs, dtypes)
