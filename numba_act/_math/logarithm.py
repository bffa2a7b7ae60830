"""log and pow. Both rest on log(1 + f) = 2 atanh(s), with s = f / (2 + f)."""

import math

from .._graph.accuracy import SINGLE, wanted
from .._graph.real import Number, Real, clip, copysign, fma, keep_nan, maximum, minimum, operation, where
from .._graph.rules import custom_derivative
from .._graph.tangents import absorbing
from .arithmetic import cheapest, divide, horner, huge, quotient, split, sqrt
from .coefficients import LN2, LOG, LOG_TO_TWO
from .exponential import clipped_decay, exp, headroom, plus_scaled, unbounded_exp, unscaled
from .logistic import sigmoid
from .powers import reciprocal
from .systems import System
from .unbounded import Gain, Unbounded, binary_parts, bounded, is_extreme

_NEAR_ONE = 0.25  # within this of 1, a GPU's own logarithm has too few digits, since its error is absolute
_SMALLEST_SQUARED = 2.0**-40  # a floor that is far too small to matter, and keeps a square clear of the subnormals
_ENDLESS_LOG = 2.0**64  # stands in for log₂ ∞, so that an exponent of 0 gives 1 and not NaN


def _log1p_near(f: Real, extra_bits: float) -> Real:
    """Written as f - s (f - s² P), which damps the roundings in s."""
    s = quotient(f, 2 + f, damped=True)
    square = s * s
    return fma(s, fma(square, horner(cheapest(LOG, extra_bits).p, square), -f), f)


def _log_parts(x: Real, extra_bits: float) -> tuple[Real, Real]:
    """e and log m, where x = 2^e m with m in [√½, √2). For a positive and finite x."""
    e, m = binary_parts(x)
    return e, _log1p_near(m - 1, extra_bits)


def _normal_log(x: Real) -> Real:
    """For a positive x that is normal and finite."""
    return fma(operation("exponent", x), LN2, _log1p_near(operation("significand", x) - 1, extra_bits=-1))


def _special_log(x: Real) -> Real:
    """For an x that is not positive, or not finite."""
    if wanted().cuda and x.width is SINGLE:
        return operation("rough_log2", x)
    return where(x == 0, -math.inf, where(x > 0, math.inf, math.nan))


@custom_derivative(x=reciprocal)
def log(x: Real) -> Real:
    if wanted().approximate_hardware:
        return where(abs(x - 1) < _NEAR_ONE, _log1p_near(x - 1, extra_bits=-1), operation("rough_log2", x) * LN2)
    e, log_m = _log_parts(x, extra_bits=-1)
    return where((x > 0) & (x < math.inf), fma(e, LN2, log_m), _special_log(x))


def log_of_sum(high: Real, low: Number) -> Real:
    """log(high + low), keeping the part of `low` that the sum rounds away."""
    total = high + low
    lost = quotient((high - total) + low, total, damped=True)
    return log(total) + where(abs(lost) < 1, lost, 0)


def offset_log_of_sum(offset: Real, high: Real, low: Real) -> Real:
    """offset + log(high + low), for a finite sum. Nothing is rounded before the offset cancels the large part."""
    total = high + low
    lost = quotient((high - total) + low, total, damped=True)
    e, log_m = _log_parts(total, extra_bits=-1)
    ln2_high, ln2_low = split(LN2)
    result = fma(e, ln2_high, offset) + fma(e, ln2_low, log_m + lost)
    return where(total == 0, -math.inf, result)


def log1p(x: Real) -> Real:
    """log(1 + x), keeping the part of x that the sum rounds away. That sum is never subnormal."""
    total = 1 + x
    lost = quotient(x - (total - 1), total, damped=True)
    logarithm = log(total) if wanted().approximate_hardware else _normal_log(total)
    return where((total > 0) & (total < math.inf), logarithm + lost, _special_log(total))


def asinh(x: Real) -> Real:
    """log1p(|x| + x² / (1 + √(1 + x²))), in which nothing cancels; or log 2|x|, where x² would overflow."""
    a = abs(x)
    excess = quotient(a * a, 1 + sqrt(fma(a, a, 1)))
    is_huge = a > huge()
    size = log1p(where(is_huge, a, a + excess)) + where(is_huge, LN2, 0)
    return copysign(size, x)


def atanh(x: Real) -> Real:
    a = abs(x)
    return copysign(0.5 * log1p(divide(2 * a, 1 - a)), x)


def logit(p: Real) -> Real:
    """±log1p(|2p - 1| / min(p, 1 - p)), which does not cancel near ½; or log p, where that quotient may overflow."""
    centred = fma(p, 2, -1)
    rarer = where(p > 0.5, 1 - p, p)
    excess = divide(abs(centred), rarer)
    is_tiny = rarer < 1 / huge()  # or negative, and then its log is NaN
    high = where(is_tiny, rarer, maximum(excess, 1))
    low = where(is_tiny, 0, minimum(excess, 1))
    return copysign(log_of_sum(high, low), centred)


# Each has its function's slope, and the distance from the centre. No two terms of a derivative differ in sign.
_ATANH = System(lambda x: [divide(1, fma(-x, x, 1)), x], lambda slope, x: [2 * x * slope**2, 1])
_LOGIT = System(
    lambda p: [divide(1, abs(p) * (1 - p)), fma(p, 2, -1)],
    lambda slope, centred: [centred * slope**2, 2],
)


def atanh_slope(x: Real) -> Real:
    return _ATANH.value(lambda slope, x: slope, x)


def logit_slope(p: Real) -> Real:
    return where((p >= 0) & (p <= 1), _LOGIT.value(lambda slope, centred: slope, p), math.nan)


def _atanh_excess(s: Real) -> Real:
    """atanh(s) / s - 1, for s in [0, 1/3]."""
    square = s * s
    return square * horner([c / 2 for c in cheapest(LOG_TO_TWO).p], square)


@custom_derivative(a=lambda a, gain: -(sigmoid(-a) * gain), gain=lambda a, gain: log1p_exp_negative(a))
def log1p_exp_negative(a: Real, gain: Gain = 1) -> Real:
    """gain · log(1 + e^-a), for a ≥ 0. It is 2 atanh(s), with s = e^-a / (2 + e^-a)."""
    if isinstance(gain, Unbounded):
        tail = unbounded_exp(-a)
        unbounded_s = tail / (2 + bounded(tail))
        return bounded(unbounded_s * (2 + 2 * _atanh_excess(bounded(unbounded_s))) * gain)
    e = clipped_decay(a, extra_bits=0 if wanted().tight else -1)
    s = quotient(e, plus_scaled(2, e))
    plain_s = maximum(s, _SMALLEST_SQUARED * 2.0 ** headroom()) * 2.0 ** -headroom() if headroom() else s
    return unscaled(fma(s, _atanh_excess(plain_s), s) * (2 * gain), gain)


def _difference(a: Real, b: Real) -> Real:
    """a - b, which is 0 for equal infinities too."""
    return where((a == b) & (abs(a) == math.inf), 0, a - b)


def logaddexp(a: Real, b: Real) -> Real:
    larger = maximum(a, b)
    smaller = minimum(a, b)
    gap = _difference(larger, smaller)
    tail = log1p_exp_negative(gap)
    if wanted().tight:  # the gap's absolute error is the tail's relative one
        lost = larger - (gap + smaller)
        tail = fma(tail, where(abs(lost) < 1, -lost, 0), tail)
    return keep_nan(larger + tail, a, b)


def logaddexp_slope(a: Real, b: Real) -> Real:
    """The slope by a."""
    return keep_nan(sigmoid(_difference(a, b)), a, b)


def finite_exponent(exponent: Number) -> Real:
    """One that saturates every base but 1 just as a larger would, and leaves the products in `power` finite."""
    limit = 2.0 ** (wanted().width.fraction_bits + 16)
    return clip(exponent, -limit, limit)


@custom_derivative(
    base=lambda exponent, gain, **others: power(exponent=exponent - 1, gain=exponent * gain, **others),
    exponent=lambda base, **others: absorbing(log(base), power(base, **others)),
    gain=lambda gain, **others: power(**others),
)
def power(
    base: Real, exponent: Number, *, gain: Gain = 1, exponent_low: Real | None = None, shift: Real | None = None
) -> Real:
    """gain · (base / 2^shift)^(exponent + exponent_low), for base > 0, as 2^(exponent · e + exponent · log₂ m).

    The first product is the large one, and is carried exactly.
    """
    if wanted().approximate_hardware:
        log2 = minimum(operation("rough_log2", base), _ENDLESS_LOG)
        if shift is not None:
            log2 -= shift
        return exp(log2 * exponent, LN2, gain=gain)

    e, log_m = _log_parts(base, extra_bits=3)
    if shift is not None:
        e -= shift
    e = where(base == math.inf, _ENDLESS_LOG, e)
    if is_extreme():  # that is not infinite enough for a tiny exponent
        exponent = where((base == math.inf) & (exponent != 0), copysign(1, exponent), exponent)
    small = log_m * (exponent * (1 / LN2))
    if exponent_low is not None:
        small = fma(e, exponent_low, small)
    total = fma(exponent, e, small)
    lost = fma(exponent, e, -total) + small
    return exp(total, LN2, gain=gain, low=lost)
