"""Ops whose parameters are meant to be trained: the Snakes of audio models, and xIELU."""

from collections.abc import Callable

from .._api.registry import builtin
from .._graph.accuracy import MODERATE, is_moderate, strain_from, wanted
from .._graph.real import Number, Real, as_real, fma, lift, maximum, minimum, where
from .._graph.rules import differentiated_as
from .._math.arithmetic import huge, quotient, times
from .._math.exponential import exp_above_line, expm1_negative, negligible
from .._math.polynomial import Polynomial
from .._math.systems import System
from .._math.trigonometry import WAVE, doubled_sine, sine_up_to_sign
from .._math.unbounded import Unbounded, as_unbounded, bounded, chosen, is_extreme

_SMALLEST = MODERATE**-2  # a Snake has no tail to protect, so the usual kernel can take its epsilon
_LOWEST_EPSILON = -20  # of xielu, whose usual exponential reaches no further

# Polynomials in α and x, and their derivatives, at α = 0
_AT_NO_ALPHA = System(
    lambda x, alpha: [None, x],
    lambda alpha, x: [0, 1],  # by x
    lambda alpha, x: [1, 0],  # by α
)


def _over(a: Real, divisor: Number) -> Real:
    """By way of a reciprocal, which all that is divided shares."""
    return a * quotient(1, divisor)


def _doubled_sine(angle: Real) -> Real:
    """sin 2θ, which is the slope of sin²θ."""
    return WAVE.value(lambda doubled, _: doubled, angle)


def _squared_sine(angle: Real) -> Real:
    """For a parameter's slope, which is computed beside x's, and so starts from the same doubled angle."""
    return WAVE.value(lambda _, squared: squared, angle)


def _wave(x: Real, alpha: Number, divisor: Number) -> Real:
    """x + sin²(αx) / divisor."""
    sine = sine_up_to_sign(alpha * x)
    wave = fma(_over(sine, divisor), sine, x)
    return differentiated_as(wave, lambda: x + _over(_squared_sine(alpha * x), divisor))


def _wave_slope(x: Real, alpha: Number, divisor: Number) -> Real:
    """The doubled angle is reduced by itself, so that a large α / divisor finds digits at every zero of the sine."""
    return fma(_over(_doubled_sine(alpha * x), divisor), alpha, 1)


class _ExtremeWave:
    """x + sin²(αx) / (β + ε) and its slopes, as products whose steps can neither overflow nor underflow."""

    def __init__(self, x: Real, alpha: Number, beta: Number, epsilon: Number) -> None:
        self._x, self._alpha = lift(x, alpha)
        self._divisor = as_unbounded(beta) + as_unbounded(epsilon)
        angle = times(self._alpha, x)
        is_small = abs(angle) < 1 / huge()  # then the sine is the angle, which may have underflowed
        exact_angle = as_unbounded(alpha) * x
        self._sine = chosen(is_small, exact_angle, sine_up_to_sign(angle))
        self._doubled_sine = chosen(is_small, 2 * exact_angle, doubled_sine(angle))

    @classmethod
    def of_snake(cls, x: Real, alpha: Number, epsilon: Number) -> "_ExtremeWave":
        """Its β is α; or 1 where the divisor would be 0, as the sine is there."""
        return cls(x, alpha, where((alpha == 0) & (epsilon == 0), 1, alpha), epsilon)

    def value(self) -> Real:
        return bounded(as_unbounded(self._x) + self._sine * self._sine / self._divisor)

    def by_x(self) -> Real:
        return 1 + bounded(self._doubled_sine * self._alpha / self._divisor)

    def by_alpha(self) -> Unbounded:
        """Where it multiplies x."""
        return self._doubled_sine * self._x / self._divisor

    def by_divisor(self) -> Unbounded:
        share = self._sine / self._divisor
        return -1 * share * share


def _snake(wave: Callable[..., Real], series: Callable[..., Real], x: Real, alpha: Number, epsilon: Number) -> Real:
    """Where α and ε are both 0, so is the divisor, and the slopes come from a series in α."""
    is_flat = (alpha == 0) & (epsilon == 0)
    divisor = differentiated_as(where(is_flat, 1, alpha + epsilon), lambda: alpha + epsilon)
    result = wave(x, alpha, divisor)
    return differentiated_as(result, lambda: where(is_flat, series(_flat_snake, x, alpha), result))


def _flat_snake(alpha: Polynomial, x: Polynomial) -> Polynomial:
    """The Taylor series of x + sin²(αx) / α."""
    return x + alpha * x**2 - alpha**3 * x**4 / 3 + 2 * alpha**5 * x**6 / 45


def _snake_slope(x: Real, alpha: Real, epsilon: Real) -> Real:
    if is_extreme():
        return _ExtremeWave.of_snake(x, alpha, epsilon).by_x()
    return _snake(_wave_slope, _AT_NO_ALPHA.slope, x, alpha, epsilon)


def _snake_by_alpha(x: Real, alpha: Real, epsilon: Real) -> Real:
    wave = _ExtremeWave.of_snake(x, alpha, epsilon)
    return where((alpha == 0) & (epsilon == 0), x * x, bounded(wave.by_alpha() + wave.by_divisor()))


def _snake_by_epsilon(x: Real, alpha: Real, epsilon: Real) -> Real:
    return bounded(_ExtremeWave.of_snake(x, alpha, epsilon).by_divisor())


@builtin(
    56,
    _snake_slope,
    smallest_parameter=_SMALLEST,
    extreme_slopes=[_snake_by_alpha, _snake_by_epsilon],
    ordinary=lambda alpha, epsilon: [is_moderate(alpha + epsilon, 1 / _SMALLEST)],
)
def snake(x: Real, alpha: Number = 1.0, epsilon: Number = 1e-9) -> Number:
    """x + sin²(αx) / (α + ε), and x where α = 0. With an α for each channel: `snake(x, alpha[:, None])`."""
    if is_extreme():
        return _ExtremeWave.of_snake(x, alpha, epsilon).value()
    return _snake(_wave, _AT_NO_ALPHA.value, x, alpha, epsilon)


def _snake_beta_slope(x: Real, alpha: Real, beta: Real, epsilon: Real) -> Real:
    if is_extreme():
        return _ExtremeWave(x, alpha, beta, epsilon).by_x()
    return _wave_slope(x, alpha, beta + epsilon)


def _snake_beta_by_alpha(x: Real, alpha: Real, beta: Real, epsilon: Real) -> Real:
    return bounded(_ExtremeWave(x, alpha, beta, epsilon).by_alpha())


def _snake_beta_by_divisor(x: Real, alpha: Real, beta: Real, epsilon: Real) -> Real:
    """By β, and by ε."""
    return bounded(_ExtremeWave(x, alpha, beta, epsilon).by_divisor())


@builtin(
    57,
    _snake_beta_slope,
    smallest_parameter=_SMALLEST,
    extreme_slopes=[_snake_beta_by_alpha, _snake_beta_by_divisor, _snake_beta_by_divisor],
    ordinary=lambda alpha, beta, epsilon: [abs(alpha) <= 1 / _SMALLEST, is_moderate(beta + epsilon, 1 / _SMALLEST)],
)
def snake_beta(x: Real, alpha: Number = 1.0, beta: Number = 1.0, epsilon: Number = 1e-9) -> Number:
    """x + sin²(αx) / (β + ε). With log-scale parameters: `snake_beta(x, a.exp()[:, None], b.exp()[:, None])`."""
    if is_extreme():
        return _ExtremeWave(x, alpha, beta, epsilon).value()
    return _wave(x, alpha, beta + epsilon)


def _xielu_slope(x: Real, alpha_p: Number, alpha_n: Number, beta: Number, epsilon: Number) -> Number:
    if x > 0:
        return fma(times(alpha_p, x), 2, beta)
    return fma(alpha_n, where(x < epsilon, expm1_negative(x), -1), beta)


def _xielu_is_ordinary(alpha_p: Real, alpha_n: Real, beta: Real, epsilon: Real) -> list[Real]:
    return [abs(alpha_p) + abs(alpha_n) + abs(beta) <= MODERATE, epsilon == epsilon]


def _extreme_xielu(x: Real, alpha_p: Real, alpha_n: Real, beta: Real, epsilon: Real) -> Real:
    """The same terms, none of which can overflow or underflow on its own."""
    near = maximum(x, -negligible())
    bend = exp_above_line(minimum(near, epsilon), near)
    is_small = (abs(x) < 1 / huge()) & (x <= epsilon)
    left = chosen(is_small, as_unbounded(x) * x * 0.5, bend) * alpha_n + as_unbounded(beta) * near
    left += (as_unbounded(beta) + as_unbounded(-alpha_n)) * (x - near)
    right = (as_unbounded(alpha_p) * x + as_unbounded(beta)) * x
    return bounded(chosen(x > 0, right, left))


@builtin(
    58,
    _xielu_slope,
    strain=lambda alpha_p, alpha_n, beta, epsilon: strain_from(inner=epsilon < _LOWEST_EPSILON),
    ordinary=_xielu_is_ordinary,
)
def xielu(x: Real, alpha_p: Number = 0.8, alpha_n: Number = 0.8, beta: Number = 0.5, epsilon: Number = -1e-6) -> Number:
    """βx + α_p x² if x > 0, else βx + α_n (expm1(min(x, ε)) - x). The slope on [ε, 0] is β - α_n.

    The alphas are the factors themselves, so Apertus's are `xielu(x, softplus(p), 0.5 + softplus(n))`.
    """
    if wanted().strain:
        epsilon = maximum(epsilon, -negligible())
    if is_extreme():
        return _extreme_xielu(x, *lift(alpha_p, alpha_n, beta, epsilon))
    near = maximum(x, -negligible())  # beyond it the op is a line, whose two terms must not overflow apart
    curve = fma(alpha_n, exp_above_line(minimum(near, epsilon), near), beta * near)
    # The rest is a product: x (α_p x + β) on the right, and that line on the left.
    gain = where(x > 0, times(alpha_p, x) + beta, beta - alpha_n)
    run = where(x > 0, x, x - near)
    run = where(gain == 0, 0, run)  # even if it is infinite
    result = fma(gain, run, where(x > 0, 0, curve))

    def plainly() -> Real:  # with the slope's own expm1
        bend = where(x < epsilon, expm1_negative(x), expm1_negative(as_real(epsilon)))
        return beta * x + where(x > 0, alpha_p * x * x, alpha_n * (bend - x))

    return differentiated_as(result, plainly)
