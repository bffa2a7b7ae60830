"""Ops made of straight pieces."""

import builtins
import math
from fractions import Fraction

from .._api.registry import builtin
from .._graph.real import Number, Real, clip, copysign, fma, maximum, where
from .._graph.rules import differentiated_as, special_case
from .._math.arithmetic import times


def _check_order(low_name: str, high_name: str, low: float, high: float) -> None:
    if low > high:
        raise ValueError(f"{low_name} is {low} and {high_name} is {high}; {low_name} must not be the larger")


def _above(x: Real, bound: Real) -> Real:
    """An infinite bound is no bound, even to an infinite x."""
    return (x > bound) | (bound == -math.inf)


def _clamped(x: Real, low: Number, high: Number) -> Real:
    """x keeps the slope at the high bound, so that bound gets none there."""
    floored = maximum(x, low)
    return differentiated_as(clip(x, low, high), lambda: where(floored > high, high, floored))


@builtin(0, lambda x: 1, slope_from_output=lambda y: 1, backward_reads="nothing")
def identity(x: Real) -> Number:
    """x, unchanged."""
    return x


@builtin(3, lambda x: x > 0, slope_from_output=lambda y: y > 0, backward_reads="output")
def relu(x: Real) -> Number:
    """max(x, 0), never -0. The slope at 0 is 0."""
    return 0 if x <= 0 else x


@builtin(5, lambda x: 0 if x == 0 else copysign(1, x))
def abs(x: Real) -> Number:
    """|x|. The slope at 0 is 0."""
    return builtins.abs(x)


@builtin(7, lambda x, ceiling: (x > 0) & (x <= ceiling))
def clipped_relu(x: Real, ceiling: Number = 6.0) -> Number:
    """min(ceiling, max(x, 0)). The slope is 1 on (0, ceiling]; see also relu6."""
    return _clamped(x, 0, ceiling)


def _leaky_slope(x: Real, negative_slope: Real) -> Number:
    return 1 if x > 0 else negative_slope


@builtin(8, _leaky_slope, slope_from_output=_leaky_slope, output_needs_positive_parameters=True)
def leaky_relu(x: Real, negative_slope: Number = 0.01) -> Number:
    """x if x > 0, else negative_slope · x. The slope at 0 is negative_slope; see also prelu."""
    return times(negative_slope, x) if x <= 0 else x


@builtin(
    10,
    lambda x, low, high: _above(x, low) & (x <= high),
    check=lambda *bounds: _check_order("low", "high", *bounds),
    valid=lambda low, high: [low <= high],
)
def clamp(x: Real, low: Number = -1.0, high: Number = 1.0) -> Number:
    """max(low, min(high, x)). The bounds may be infinite. The slope is 1 on (low, high]; see also hardtanh."""
    return _clamped(x, low, high)


@builtin(34, lambda x, alpha, beta: beta, slope_from_output=lambda y, alpha, beta: beta, backward_reads="nothing")
def linear(x: Real, alpha: Number = 0.0, beta: Number = 1.0) -> Number:
    """α + βx."""
    return fma(beta, special_case(beta == 0, 0, x), alpha)


def _hardsigmoid(x: Real) -> Real:
    return clip((x + 3) * Fraction(1, 6), 0, 1)


@builtin(41, lambda x: Fraction(1, 6) if builtins.abs(x) < 3 else 0, aliases=["hard_sigmoid"])
def hardsigmoid(x: Real) -> Number:
    """clamp((x + 3) / 6, 0, 1). The slope at ±3 is 0."""
    return _hardsigmoid(x)


def _hardswish_slope(x: Real) -> Number:
    if x <= -3:
        return 0
    if x >= 3:
        return 1
    return fma(x, Fraction(1, 3), 0.5)


@builtin(42, _hardswish_slope, aliases=["hard_swish"])
def hardswish(x: Real) -> Number:
    """x · hardsigmoid(x). The slope is 0 at -3 and 1 at 3."""
    return maximum(x, -3) * _hardsigmoid(x)


@builtin(
    43,
    lambda x, low, high: _above(x, low) & _above(-x, -high),
    check=lambda *bounds: _check_order("min_val", "max_val", *bounds),
    valid=lambda low, high: [low <= high],
)
def hardtanh(x: Real, min_val: Number = -1.0, max_val: Number = 1.0) -> Number:
    """max(min_val, min(max_val, x)). Unlike clamp's, the slope is 0 at both bounds."""
    return clip(x, min_val, max_val)


@builtin(44, lambda x: (x > 0) & (x < 6))
def relu6(x: Real) -> Number:
    """min(6, max(x, 0)). Unlike clipped_relu's, the slope is 0 at both 0 and 6."""
    return clip(x, 0, 6)


def _shrink_slope(x: Real, lambd: Real) -> Number:
    return builtins.abs(x) > lambd


@builtin(49, _shrink_slope)
def softshrink(x: Real, lambd: Number = 0.5) -> Number:
    """x ∓ λ outside [-λ, λ], else 0. The slope at ±λ is 0."""
    if x > lambd:
        return x - lambd
    if x < -lambd:
        return x + lambd
    return 0


@builtin(50, _shrink_slope)
def hardshrink(x: Real, lambd: Number = 0.5) -> Number:
    """x outside [-λ, λ], else 0. The slope at ±λ is 0."""
    return 0 if builtins.abs(x) <= lambd else x


@builtin(51, lambda x, threshold, value: x > threshold)
def threshold(x: Real, threshold: Number = 0.0, value: Number = 0.0) -> Number:
    """x if x > threshold, else value. The slope at the threshold is 0."""
    return x if x > threshold else value
