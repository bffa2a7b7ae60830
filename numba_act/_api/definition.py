"""What defines an op, and the choice of its scalar function by ID, as MIOpen's MIOPEN_NRN_OP_ID makes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._graph.accuracy import MODERATE, Strain, wanted
from .._graph.branches import every_path
from .._graph.derivatives import derive
from .._graph.primitives import hands_on_nan
from .._graph.real import Number, Real, as_usual, convert, keep_nan, lift, where
from .registry import OPS

Scalar = Callable[..., Number]  # of x, then the op's parameters


@dataclass(frozen=True, eq=False)
class Definition:
    id: int
    name: str
    value: Scalar
    slope: Scalar | None = None  # derived, if None
    slope_from_output: Scalar | None = None
    output_needs_positive_parameters: bool = False
    backward_reads: str = "inputs"  # or "output", if y tells the slope exactly; or "nothing", not even x's NaN
    check: Callable[..., None] | None = None  # raises for parameters that make no sense
    strain: Callable[..., Strain] = lambda *_: Strain.NONE  # of parameters that are each moderate or infinite
    smallest_parameter: float = 1 / MODERATE  # that counts as moderate


def _trace(function: Scalar, x: Real, *parameters: Real) -> Real:
    return every_path(lambda: lift(function(x, *parameters), x)[0], where)


def scalar(op_id: int, part: str, x: Real, parameters: Sequence[Real]) -> Real:
    """An op's "value", "slope" or "slope_from_output" at x, in x's width. Every kernel on every target comes here."""
    definition, working = OPS[op_id]._definition, convert(x, wanted().width)
    parameters = list(map(as_usual, parameters))
    if function := getattr(definition, part):
        return convert(_trace(function, working, *parameters), x.width)
    return convert(derive(lambda *numbers: _trace(definition.value, *numbers), working, *parameters), x.width)


def value(op_id: int, x: Real, parameters: Sequence[Real]) -> Real:
    result = scalar(op_id, "value", x, parameters)
    # Only an operand's own NaN may pass: a computed one, such as x + bias, has bits that are up to the compiler.
    return result if x.kind == "argument" and hands_on_nan(result, x) else keep_nan(result, x)


def product(factor: Real, op_id: int, part: str, x: Real, parameters: Sequence[Real]) -> Real:
    """An ordinary IEEE product with a value or a slope."""
    result = factor * scalar(op_id, part, x, parameters)
    ignores_x = part != "value" and OPS[op_id]._definition.backward_reads == "nothing"
    return keep_nan(result, result) if ignores_x else keep_nan(result, x, result)
