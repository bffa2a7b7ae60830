"""log and pow. Both rest on log(1 + f) = 2 atanh(s), with s = f / (2 + f)."""

import math

from .._graph.accuracy import wanted
from .._graph.derivatives import with_slopes
from .._graph.primitives import absorbing
from .._graph.real import Number, Real, clip, copysign, fma, maximum, minimum, operation, where
from .arithmetic import cheapest, horner, huge, quotient, sqrt
from .coefficients import LN2, LOG, LOG_TO_TWO
from .exponential import clipped_decay, exp, headroom, plus_scaled, unbounded_exp, unscaled
from .logistic import sigmoid
from .powers import reciprocal
from .unbounded import Gain, Unbounded, binary_parts, bounded, is_extreme


def _log1p_near(f: Real, extra_bits: float) -> Real:
    """Written as f - s (f - s² P), which damps the roundings in s."""
    s = quotient(f, 2 + f, damped=True)
    square = s * s
    return fma(s, fma(square, horner(cheapest(LOG, extra_bits).p, square), -f), f)


def _log_parts(x: Real, extra_bits: float) -> tuple[Real, Real]:
    """e and log m, where x = 2^e m with m in [√½, √2). For a positive and finite x."""
    e, m = binary_parts(x)
    return e, _log1p_near(m - 1, extra_bits)


@with_slopes(x=reciprocal)
def log(x: Real) -> Real:
    if wanted().approximate_hardware:  # whose error is absolute, and so too large near 1
        return where(abs(x - 1) < 0.25, _log1p_near(x - 1, -1), operation("rough_log2", x) * LN2)
    e, rest = _log_parts(x, -1)
    special = where(x == 0, -math.inf, where(x > 0, math.inf, math.nan))
    return where((x > 0) & (x < math.inf), fma(e, LN2, rest), special)


def log_of_sum(high: Real, low: Number) -> Real:
    """log(high + low), keeping the part of `low` that the sum rounds away."""
    total = high + low
    lost = quotient((high - total) + low, total, damped=True)
    return log(total) + where(abs(lost) < 1, lost, 0)


def log1p(x: Real) -> Real:
    return log_of_sum(where(x > 1, x, 1), where(x > 1, 1, x))


def asinh(x: Real) -> Real:
    """log1p(|x| + x² / (1 + √(1 + x²))), in which nothing cancels; or log 2|x|, where x² would overflow."""
    a = abs(x)
    excess = quotient(a * a, 1 + sqrt(fma(a, a, 1)))
    return copysign(log1p(where(a > huge(), a, a + excess)) + where(a > huge(), LN2, 0), x)


def _atanh_excess(s: Real) -> Real:
    """atanh(s) / s - 1, for s in [0, 1/3]."""
    square = s * s
    return square * horner([c / 2 for c in cheapest(LOG_TO_TWO).p], square)


@with_slopes(a=lambda a, gain: -(sigmoid(-a) * gain), gain=lambda a, gain: log1p_exp_negative(a))
def log1p_exp_negative(a: Real, gain: Gain = 1) -> Real:
    """gain · log(1 + e^-a), for a ≥ 0."""
    if isinstance(gain, Unbounded):
        tail = unbounded_exp(-a) / (2 + bounded(unbounded_exp(-a)))
        return bounded(tail * (2 + 2 * _atanh_excess(bounded(tail))) * gain)
    e = clipped_decay(a, extra_bits=0 if wanted().tight else -1)
    s = quotient(e, plus_scaled(2, e))
    # A floor that is far too small to matter keeps the square clear of the subnormals.
    small = maximum(s, 2.0 ** (headroom() - 40)) * 2.0 ** -headroom() if headroom() else s
    return unscaled(fma(s, _atanh_excess(small), s) * (2 * gain), gain)


def finite_exponent(exponent: Number) -> Real:
    """One that saturates every base but 1 just as a larger would, and leaves the products in `power` finite."""
    limit = 2.0 ** (wanted().width.fraction_bits + 16)
    return clip(exponent, -limit, limit)


@with_slopes(
    base=lambda exponent, gain, **same: power(exponent=exponent - 1, gain=exponent * gain, **same),
    exponent=lambda **same: absorbing(log(same["base"]), power(**same)),
    gain=lambda gain, **same: power(**same),
)
def power(
    base: Real, exponent: Number, *, gain: Gain = 1, exponent_low: Real | None = None, shift: Real | None = None
) -> Real:
    """gain · (base / 2^shift)^(exponent + exponent_low), for base > 0, as 2^(exponent · e + exponent · log₂ m).

    The first product is the large one, and is carried exactly.
    """
    if wanted().approximate_hardware:
        log2 = minimum(operation("rough_log2", base), 2.0**64)
        return exp((log2 if shift is None else log2 - shift) * exponent, LN2, gain=gain)
    e, rest = _log_parts(base, 3)
    e = where(base == math.inf, 2.0**64, e if shift is None else e - shift)
    if is_extreme():  # 2**64 is not infinite enough for a tiny exponent
        exponent = where((base == math.inf) & (exponent != 0), copysign(1, exponent), exponent)
    small = rest * (exponent * (1 / LN2))
    if exponent_low is not None:
        small = fma(e, exponent_low, small)
    total = fma(exponent, e, small)
    return exp(total, LN2, gain=gain, low=fma(exponent, e, -total) + small)
