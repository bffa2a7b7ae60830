"""exp, log, and the exponential linear units."""

import math

from .._api.registry import builtin
from .._graph.accuracy import MODERATE, Strain, is_moderate, strain_from
from .._graph.real import Number, Real, where
from .._graph.rules import differentiated_as, special_case
from .._math import exponential, logarithm
from .._math.arithmetic import quotient, unless_underflowing
from .._math.exponential import exp_above_line, exp_negative, expm1, expm1_negative
from .._math.powers import reciprocal
from .._math.unbounded import Gain, bounded, unbounded


def _left_slope(x: Real, gain: Gain) -> Real:
    """gain · e^x for x ≤ 0, and finite for other x."""
    never_positive = differentiated_as(-abs(x), lambda: x)  # at 0, |x| would give no slope
    return exp_negative(never_positive, gain)


@builtin(
    9,
    lambda x, alpha: 1 if x > 0 else _left_slope(x, unbounded(alpha)),
    slope_from_output=lambda y, alpha: 1 if y > 0 else y + alpha,
    output_needs_positive_parameters=True,
    strain=lambda alpha: strain_from(gain=alpha),
    ordinary=lambda alpha: [abs(alpha) <= MODERATE],
)
def elu(x: Real, alpha: Number = 1.0) -> Number:
    """x if x > 0, else α (e^x - 1). The slope at 0 is α; see also selu and celu."""
    return expm1_negative(x) * alpha if x <= 0 else x


@builtin(
    35,
    lambda x, alpha, gamma: gamma if x > 0 else _left_slope(x, unbounded(gamma) * alpha),
    slope_from_output=lambda y, alpha, gamma: gamma if y > 0 else y + gamma * alpha,
    output_needs_positive_parameters=True,
    strain=lambda alpha, gamma: strain_from(gain=gamma * alpha),
    ordinary=lambda alpha, gamma: [is_moderate(gamma * alpha) | ((alpha == 0) & (gamma == gamma))],
)
def selu(x: Real, alpha: Number = 1.6732632423543772, gamma: Number = 1.0507009873554805) -> Number:
    """γ · elu(x, α), with the defaults that make a network self-normalising. The slope at 0 is γα."""
    ceiling = special_case(gamma == 0, 1, math.inf)  # so that a γ of 0 gives 0 at infinity too
    below = bounded(unbounded(expm1_negative(x)) * (unbounded(gamma) * alpha))
    above = where(x > ceiling, ceiling, x) * gamma
    return below if x <= 0 else above


def _check_celu(alpha: float) -> None:
    if alpha == 0:
        raise ValueError("alpha is 0, but celu divides by it; use any other value, or relu")


def _celu_by_alpha(x: Real, alpha: Real) -> Number:
    """(1 - u) e^u - 1 with u = x / α, in a form that does not cancel near 0."""
    u = x / alpha
    near = -exponential.exp(u) * exp_above_line(-u, -u)
    far = exponential.exp(u, gain=unbounded(1 - u)) - 1
    return where(x > 0, 0, where(abs(u) < 1, near, far))


@builtin(
    45,
    lambda x, alpha: 1 if x > 0 else exponential.exp(quotient(x, alpha)),
    slope_from_output=lambda y, alpha: 1 if y > 0 else quotient(y + alpha, alpha),
    output_needs_positive_parameters=True,
    check=_check_celu,
    strain=lambda alpha: strain_from(inner=abs(alpha) > 1),
    valid=lambda alpha: [alpha != 0],
    ordinary=lambda alpha: [is_moderate(alpha)],
    extreme_slopes=[_celu_by_alpha],
    needs_extreme_slopes=Strain.INNER,  # the derived one's terms cancel, or overflow apart
)
def celu(x: Real, alpha: Number = 1.0) -> Number:
    """x if x > 0, else α (e^(x/α) - 1). The slope at 0 is 1."""
    u = quotient(x, alpha)
    return unless_underflowing(u, alpha, expm1(u, alpha), x) if x <= 0 else x


@builtin(54, exponential.exp, slope_from_output=lambda y: y)
def exp(x: Real) -> Number:
    """e^x."""
    return exponential.exp(x)


@builtin(55, lambda x: math.nan if x < 0 else reciprocal(x))
def log(x: Real) -> Number:
    """The natural logarithm, and NaN below 0. The slope at ±0 is +inf."""
    return logarithm.log(x)
