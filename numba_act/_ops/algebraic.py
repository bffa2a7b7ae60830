"""Powers, roots and ratios."""

from .._api.registry import builtin
from .._graph.accuracy import LARGEST_GAIN, Strain, is_moderate, strain_from
from .._graph.real import Number, Real, clip, fma, maximum, where, worth_a_branch
from .._graph.rules import custom_derivative, special_case
from .._math import arithmetic, logarithm
from .._math.affine import Affine
from .._math.arithmetic import huge, quotient, ratio, root_of_square_plus
from .._math.coefficients import LN2
from .._math.powers import FADE, HYPERBOLA, half_reciprocal, root_slope
from .._math.unbounded import bounded, is_extreme, unbounded


def _base(x: Real, alpha: Number, beta: Number) -> Affine:
    """α + βx, where a β of 0 gives α even at an infinite x."""
    return Affine(alpha, beta, special_case(beta == 0, 0, x))


def _is_simple(gamma: Number) -> Real:
    return worth_a_branch((gamma == 1) | (gamma == 2))


def _power_by_base(factor: Number, x: Real, alpha: Real, beta: Real, gamma: Real, epsilon: Real) -> Number:
    """The slope by v, times a factor."""
    v = _base(x, alpha, beta)
    finite = logarithm.finite_exponent(gamma)
    gain = unbounded(factor) * (gamma if is_extreme() else finite)
    lowered = finite - 1
    lost = finite - (lowered + 1)
    general = logarithm.power(v.scaled, lowered, gain=gain, exponent_low=lost, shift=v.shift)
    simple = where(finite == 1, bounded(gain), v.times(gain))
    return where(v.exceeds(epsilon), special_case(_is_simple(finite), simple, general), 0)


def _power_slope(x: Real, alpha: Real, beta: Real, gamma: Real, epsilon: Real) -> Number:
    return _power_by_base(beta, x, alpha, beta, gamma, epsilon)


def _power_by_alpha(x: Real, alpha: Real, beta: Real, gamma: Real, epsilon: Real) -> Number:
    return _power_by_base(1, x, alpha, beta, gamma, epsilon)


def _power_by_beta(x: Real, alpha: Real, beta: Real, gamma: Real, epsilon: Real) -> Number:
    return _power_by_base(x, x, alpha, beta, gamma, epsilon)


def _power_by_gamma(x: Real, alpha: Real, beta: Real, gamma: Real, epsilon: Real) -> Number:
    v = _base(x, alpha, beta)
    log = fma(0 if v.shift is None else v.shift, -LN2, logarithm.log(v.scaled))
    slope = logarithm.power(v.scaled, logarithm.finite_exponent(gamma), gain=unbounded(log), shift=v.shift)
    return where(v.exceeds(epsilon), slope, 0)


def _power_strain(alpha: float, beta: float, gamma: float, epsilon: float) -> Strain:
    base_may_overflow = abs(beta) > 1 and gamma not in (1, 2)
    base_may_underflow = beta % 1 != 0 and alpha == 0 and epsilon <= 0
    return strain_from(gain=beta * gamma, inner=base_may_overflow or base_may_underflow)


def _power_is_ordinary(alpha: Real, beta: Real, gamma: Real, epsilon: Real) -> list[Real]:
    factors = [is_moderate(p) | (p == 0) for p in (alpha, beta, gamma)]
    return [*factors, abs(beta * gamma) <= LARGEST_GAIN, epsilon == epsilon]


@builtin(
    6,
    _power_slope,
    strain=_power_strain,
    ordinary=_power_is_ordinary,
    extreme_slopes=[_power_by_alpha, _power_by_beta, _power_by_gamma],
    needs_extreme_slopes=Strain.INNER,  # a power may leave the range at any parameters
)
def power(x: Real, alpha: Number = 0.0, beta: Number = 1.0, gamma: Number = 1.0, epsilon: Number = 1e-6) -> Number:
    """v^γ with v = α + βx, and 0, with slope 0, where v ≤ ε.

    This is MIOpen's power, so a negative base gives 0 whatever γ is. For x², use square.
    """
    v = _base(x, alpha, beta)
    gamma = logarithm.finite_exponent(gamma)
    simple = where(gamma == 1, v.rounded, v.rounded * v.rounded)
    general = logarithm.power(v.scaled, gamma, gain=unbounded(1), shift=v.shift)
    return where(v.exceeds(epsilon), special_case(_is_simple(gamma), simple, general), 0)


@builtin(32, lambda x: 2 * x)
def square(x: Real) -> Number:
    """x²."""
    return x * x


@builtin(33, root_slope, slope_from_output=half_reciprocal)
def sqrt(x: Real) -> Number:
    """√x, and NaN below 0. The slope at ±0 is +inf."""
    return arithmetic.sqrt(x)


@builtin(46, lambda x: FADE.value(lambda r, rate: r * r, x), aliases=["soft_sign"])
def softsign(x: Real) -> Number:
    """x / (1 + |x|)."""
    x = clip(x, -huge(), huge())
    return clip(quotient(x, 1 + abs(x)), -1, 1)


@builtin(52, lambda x: 2 * maximum(x, 0), aliases=["relu_squared", "squared_relu"])
def relu2(x: Real) -> Number:
    """max(x, 0)²."""
    return maximum(x, 0) * maximum(x, 0)


def _squareplus_parts(x: Real, b: Number) -> tuple[Real, Real]:
    """√(x² + b), and the value at |x|. The value at -|x| is b / 4 over that, with no cancellation."""
    a = abs(x)
    root = root_of_square_plus(a, b)
    return root, fma(root, 0.5, 0.5 * a)


@custom_derivative(
    x=lambda x, b: HYPERBOLA.value(lambda r, c, b: b * r**3 / 2, x, b),
    b=lambda x, b: HYPERBOLA.slope(lambda r, c, b: c / 2, x, b, by=1),
)
def _squareplus_slope(x: Real, b: Real) -> Real:
    root, mirrored = _squareplus_parts(x, b)
    value_below = ratio(unbounded(b) * 0.25, mirrored)
    below = where(b == 0, 0.5 * (x == 0), bounded(ratio(value_below, root)))
    return where(x < 0, below, 1 - below)


@builtin(
    53,
    _squareplus_slope,
    ordinary=lambda b: [is_moderate(b) | (b == 0)],
    extreme_slopes=[lambda x, b: 0.25 / root_of_square_plus(abs(x), b)],
)
@custom_derivative(x=_squareplus_slope, b=lambda x, b: HYPERBOLA.value(lambda r, c, b: r / 4, x, b))
def squareplus(x: Real, b: Number = 4.0) -> Real:
    """(x + √(x² + b)) / 2, a softplus that needs no exponential."""
    _, mirrored = _squareplus_parts(x, b)
    below = where(b == 0, 0, bounded(ratio(unbounded(b) * 0.25, mirrored)))
    return where(x < 0, below, mirrored)
