"""Ops built on the logistic function σ."""

from .._api.registry import builtin
from .._graph.accuracy import LARGEST_GAIN, is_moderate, strain_from
from .._graph.real import Number, Real, as_real, copysign, minimum, where, worth_a_branch
from .._graph.rules import special_case
from .._math import logistic
from .._math import piece_tables as tables
from .._math.arithmetic import ratio, ratio_or_zero, times, unless_underflowing
from .._math.centres import with_plain_centre, with_step_table, with_table
from .._math.exponential import exp, expm1_negative
from .._math.logarithm import log1p_exp_negative
from .._math.unbounded import Gain, bounded, unbounded

_PLAIN_REACH = 40  # σ stays above 2^-60, so that a product with it is not a slow subnormal


def _sigmoid_slope(x: Real, u: Real, rate: int = 1, gain: Gain = 1) -> Real:
    """gain · σ'(rate · u), with u proportional to x."""
    whole = logistic.sigmoid_slope(u, rate, gain)
    return with_table(whole, x, tables.SIGMOID_SLOPE, u * rate, lambda bell: bell * bounded(gain))


@builtin(1, lambda x: _sigmoid_slope(x, x), slope_from_output=lambda y: y * (1 - y), aliases=["expit"])
def sigmoid(x: Real) -> Number:
    """σ(x) = 1 / (1 + e^-x)."""
    whole = with_plain_centre(lambda x, u: logistic.sigmoid(u), x, x, _PLAIN_REACH)
    return with_step_table(whole, x, tables.SIGMOID, x)


def _tanh_slope_from_output(y: Real, alpha: Real, beta: Real) -> Real:
    """(α / β) (β² - y²), in factors that do not cancel."""
    return bounded(unbounded(beta - y) * ratio_or_zero(alpha, beta) * (beta + y))


def _tanh_by_alpha(x: Real, alpha: Real, beta: Real) -> Real:
    return logistic.sigmoid_slope(times(alpha, x), rate=2, gain=4 * unbounded(beta) * x)


@builtin(
    2,
    lambda x, alpha, beta: _sigmoid_slope(x, alpha * x, rate=2, gain=4 * unbounded(alpha) * beta),
    slope_from_output=_tanh_slope_from_output,
    strain=lambda alpha, beta: strain_from(gain=4 * alpha * beta, inner=abs(beta) > 1),
    ordinary=lambda alpha, beta: [is_moderate(alpha), is_moderate(beta), abs(alpha * beta) <= LARGEST_GAIN / 4],
    extreme_slopes=[_tanh_by_alpha],
)
def tanh(x: Real, alpha: Number = 1.0, beta: Number = 1.0) -> Number:
    """β tanh(αx)."""
    u = x * alpha
    unit = with_table(logistic.tanh(u), x, tables.TANH, u, lambda size: copysign(size, u))
    result = unit * special_case(alpha == 0, 0, beta)
    return unless_underflowing(u, beta, result, x, alpha, beta)


def _check_softplus(beta: float) -> None:
    if beta == 0:
        raise ValueError("beta is 0, but softplus divides by it; use any other value")


def _softplus_by_beta(x: Real, beta: Real) -> Real:
    """-(log(1 + e^-a) + a σ(-a)) / β², with a = |βx|."""
    a = abs(beta * x)
    gain = ratio(unbounded(-1), beta) / beta
    return log1p_exp_negative(a, gain) + exp(-a, gain=gain * a / (1 + exp(-a)))


@builtin(
    4,
    lambda x, beta: logistic.sigmoid(beta * x),
    slope_from_output=lambda y, beta: 0 - expm1_negative(minimum(-beta * y, 0)),
    check=_check_softplus,
    valid=lambda beta: [beta != 0],
    ordinary=lambda beta: [is_moderate(beta)],
    extreme_slopes=[_softplus_by_beta],
)
def softplus(x: Real, beta: Number = 1.0) -> Number:
    """log(1 + e^(βx)) / β, a smooth relu."""
    u = x * beta
    return where(u <= 0, 0, x) + log1p_exp_negative(abs(u), ratio(unbounded(1), beta))


def _silu_slope(x: Real, beta: Real) -> Number:
    u = x * beta
    slope = with_step_table(logistic.times_sigmoid_slope(u), x, tables.SILU_SLOPE, u)
    return special_case(worth_a_branch(beta == 0), 0.5, slope)


def _silu_by_beta(x: Real, beta: Real) -> Real:
    return logistic.sigmoid_slope(times(beta, x), gain=unbounded(x) * x)


@builtin(
    39,
    _silu_slope,
    aliases=["swish"],
    ordinary=lambda beta: [is_moderate(beta) | (beta == 0)],
    extreme_slopes=[_silu_by_beta],
)
def silu(x: Real, beta: Number = 1.0) -> Number:
    """x σ(βx), also called swish. See also swiglu and silu_and_mul."""
    u = x * beta
    beta = as_real(beta, like=x)
    reach = where(is_moderate(beta), _PLAIN_REACH / abs(beta), 0)  # an array may hold any β
    whole = with_plain_centre(logistic.times_sigmoid, x, u, reach)
    general = with_step_table(whole, x, tables.SIGMOID, u, factor=x)
    return special_case(worth_a_branch(beta == 0), x * 0.5, general)


@builtin(40, logistic.mish_slope)
def mish(x: Real) -> Number:
    """x tanh(softplus(x))."""
    return logistic.mish(x)


@builtin(47, lambda x: logistic.sigmoid(-x), aliases=["log_sigmoid"])
def logsigmoid(x: Real) -> Number:
    """log σ(x), which is -softplus(-x)."""
    return where(x >= 0, 0, x) - log1p_exp_negative(abs(x))


@builtin(48, logistic.tanh_squared)
def tanhshrink(x: Real) -> Number:
    """x - tanh(x)."""
    return logistic.tanh_gap(x)
