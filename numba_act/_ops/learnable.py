"""Ops whose parameters are meant to be trained: the Snakes of audio models, and xIELU."""

from collections.abc import Callable
from functools import partial

from .._api.activation import builtin
from .._graph.accuracy import MODERATE
from .._graph.derivatives import sloping_like
from .._graph.real import Number, Real, fma, lift, maximum, minimum, where
from .._math.arithmetic import quotient, times
from .._math.exponential import exp_above_line, expm1_negative, negligible
from .._math.polynomial import Polynomial
from .._math.systems import System
from .._math.trigonometry import WAVE, sine_up_to_sign
from .._math.unbounded import is_extreme

_SMALLEST = MODERATE**-2  # a Snake has no tail to protect, so the usual kernel can take its epsilon
_AT_NO_ALPHA = System(lambda x, alpha: [None, x], lambda alpha, x: [0, 1], lambda alpha, x: [1, 0])


def _over(a: Real, divisor: Number) -> Real:
    """By way of a reciprocal, which all that is divided shares. An extreme divisor's would overflow."""
    return a / divisor if is_extreme() else a * quotient(1, divisor)


def _wave(x: Real, alpha: Number, divisor: Number) -> Real:
    """x + sin²(αx) / divisor."""
    sine = sine_up_to_sign(alpha * x)
    wave = fma(_over(sine, divisor), sine, x)
    # A parameter's slope is computed beside x's, so it starts from the same doubled angle.
    return sloping_like(wave, lambda: x + _over(WAVE.value(lambda _, haversine: haversine, 2 * (alpha * x)), divisor))


def _wave_slope(x: Real, alpha: Number, divisor: Number) -> Real:
    """The doubled angle is reduced by itself, so that a large α / divisor finds digits at every zero of the sine."""
    return fma(_over(WAVE.value(lambda sine, _: sine, 2 * (alpha * x)), divisor), alpha, 1)


def _snake(wave: Callable[..., Real], series: Callable[..., Real], x: Real, alpha: Number, epsilon: Number) -> Real:
    """Where α and ε are both 0, so is the divisor, and the slopes come from a series in α."""
    is_flat = (alpha == 0) & (epsilon == 0)
    result = wave(x, alpha, sloping_like(where(is_flat, 1, alpha + epsilon), lambda: alpha + epsilon))
    return sloping_like(result, lambda: where(is_flat, series(_flat_snake, x, alpha), result))


def _flat_snake(alpha: Polynomial, x: Polynomial) -> Polynomial:
    return x + alpha * x**2 - alpha**3 * x**4 / 3 + 2 * alpha**5 * x**6 / 45


@builtin(56, partial(_snake, _wave_slope, _AT_NO_ALPHA.slope), smallest_parameter=_SMALLEST)
def snake(x: Real, alpha: Number = 1.0, epsilon: Number = 1e-9) -> Number:
    """x + sin²(αx) / (α + ε), and x where α = 0. With an α for each channel: `snake(x, alpha[:, None])`."""
    return _snake(_wave, _AT_NO_ALPHA.value, x, alpha, epsilon)


@builtin(57, lambda x, alpha, beta, epsilon: _wave_slope(x, alpha, beta + epsilon), smallest_parameter=_SMALLEST)
def snake_beta(x: Real, alpha: Number = 1.0, beta: Number = 1.0, epsilon: Number = 1e-9) -> Number:
    """x + sin²(αx) / (β + ε). With log-scale parameters: `snake_beta(x, a.exp()[:, None], b.exp()[:, None])`."""
    return _wave(x, alpha, beta + epsilon)


def _xielu_slope(x: Real, alpha_p: Number, alpha_n: Number, beta: Number, epsilon: Number) -> Number:
    return fma(times(alpha_p, x), 2, beta) if x > 0 else fma(alpha_n, where(x < epsilon, expm1_negative(x), -1), beta)


@builtin(58, _xielu_slope)
def xielu(x: Real, alpha_p: Number = 0.8, alpha_n: Number = 0.8, beta: Number = 0.5, epsilon: Number = -1e-6) -> Number:
    """βx + α_p x² if x > 0, else βx + α_n (expm1(min(x, ε)) - x). The slope on [ε, 0] is β - α_n.

    The alphas are the factors themselves, so Apertus's are `xielu(x, softplus(p), 0.5 + softplus(n))`.
    """
    near = maximum(x, -negligible())  # beyond it the op is a line, whose two terms must not overflow apart
    curve = fma(alpha_n, exp_above_line(minimum(near, epsilon), near), beta * near)
    gain, run = where(x > 0, times(alpha_p, x) + beta, beta - alpha_n), where(x > 0, x, x - near)

    def plainly() -> Real:  # with the slope's own expm1
        bend = where(x < epsilon, expm1_negative(x), expm1_negative(*lift(epsilon)))
        return beta * x + where(x > 0, alpha_p * x * x, alpha_n * (bend - x))

    return sloping_like(fma(gain, where(gain == 0, 0, run), where(x > 0, 0, curve)), plainly)
