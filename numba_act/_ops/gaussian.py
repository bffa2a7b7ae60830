"""GELU and its two approximations."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from .._api.registry import builtin
from .._definitions.definition import Definition
from .._definitions.parameters import matched
from .._graph.real import Number, Real, fma, maximum, where
from .._math import piece_tables as tables
from .._math.centres import with_plain_centre, with_step_table, with_table
from .._math.coefficients import SQRT_2PI
from .._math.logistic import Curve, times_sigmoid, times_sigmoid_slope
from .._math.normal import times_normal_slope, weighted_tail
from .._messages import shown

_TANH_CURVE = Curve(4 / SQRT_2PI, Fraction("0.044715"))
_QUICK_CURVE = Curve(Fraction("1.702"))
_PLAIN_REACH = 7.5  # gelu_tanh's σ is about 2^-60 there, so that a product with it is not a slow subnormal


class _Gelu(Definition):
    """`approximate` is no parameter of a formula: it chooses between two ops."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shown = {"approximate": "none"}

    def match(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Definition, list[Any]]:
        (approximate,) = matched(self.name, self.shown, args, named)
        if not isinstance(approximate, str):
            raise TypeError(f"approximate is {shown(approximate)}; use the string 'none' or 'tanh'")
        if approximate.lower() not in ("none", "tanh"):
            raise ValueError(f"approximate is {shown(approximate)}; use 'none' or 'tanh'")
        return gelu_tanh._definition if approximate.lower() == "tanh" else self, []


def _with_table(whole: Real, x: Real, tail: tables.Pieces) -> Real:
    """The centre is max(x, 0) - |x| · tail(|x|)."""
    return with_table(whole, x, tail, x, lambda share: fma(-abs(x), share, maximum(0, x)))


@builtin(
    36, lambda x: with_step_table(times_normal_slope(x), x, tables.GELU_SLOPE, x), aliases=["gelu_python"], kind=_Gelu
)
def gelu(x: Real) -> Number:
    """x Φ(x), with Φ the normal distribution function. approximate="tanh" gives gelu_tanh."""
    return _with_table(where(x < 0, 0, x) - weighted_tail(x), x, tables.GELU)


@builtin(
    37,
    lambda x: with_step_table(times_sigmoid_slope(x, _TANH_CURVE), x, tables.GELU_TANH_SLOPE, x),
    aliases=["gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_accurate"],
)
def gelu_tanh(x: Real) -> Number:
    """x σ(2√(2/π) (x + 0.044715 x³)), the tanh form of gelu."""
    whole = with_plain_centre(lambda x, u: times_sigmoid(x, u, _TANH_CURVE), x, x, _PLAIN_REACH)
    return _with_table(whole, x, tables.GELU_TANH)


@builtin(38, lambda x: times_sigmoid_slope(x, _QUICK_CURVE), aliases=["quick_gelu"])
def faster_gelu(x: Real) -> Number:
    """x σ(1.702 x), also called quick_gelu."""
    return times_sigmoid(x, x, _QUICK_CURVE)
