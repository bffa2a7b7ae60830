"""e^x and its relatives.

All rest on e^(kx) = 2^n e^(kr), with n the integer nearest kx / ln 2, so |kr| ≤ ln 2 / 2. The rate k is an exact
constant that is folded into the reduction and the coefficients, so it costs neither an operation nor a rounding.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from .._graph.accuracy import SINGLE, wanted
from .._graph.real import Number, Real, as_real, clip, fma, maximum, minimum, operation, where
from .._graph.rules import custom_derivative
from .arithmetic import cheapest, horner, split
from .coefficients import EXP, EXP_GAP, EXPM1, EXPM1_SMALL, LN2, Fit
from .unbounded import ENDLESS, Gain, Unbounded, bounded, is_extreme

Rate = int | Fraction

_OVER_A_BINADE = 0.8  # a little more than ln 2


def headroom() -> int:
    """The power of two that tails are carried at."""
    return wanted().width.headroom if wanted().scales_tails else 0


def unscaled(x: Real, sign: Number) -> Real:
    """x / 2**headroom: the one step that may give a subnormal. Wherever it does, or gives 0, x has this `sign`."""
    return operation("unscale", x, sign) if headroom() else x


def negligible() -> float:
    """A t for which 1 + e^-t rounds to 1."""
    return 20 if wanted().width is SINGLE else 40


def _reach() -> float:
    """A t for which e^±t is far out of range, but comes back in when scaled by the headroom."""
    return 124 if wanted().width is SINGLE else 1040


def _near_overflow() -> float:
    """A t for which e^t is still finite, and swallows 1 even when it is scaled down by the headroom."""
    return 80 if wanted().width is SINGLE else 700


def vanishing() -> float:
    """A t for which e^-t gives 0, even times a sizeable parameter."""
    if headroom():
        return _reach()
    return wanted().width.bias * math.log(2)  # 2^n then has an exponent field of zero


def overflowing() -> float:
    """A t for which 1 / e^t gives 0."""
    return vanishing() if headroom() else vanishing() + _OVER_A_BINADE  # 2^n then has an exponent field of ones


def _reduce(x: Real, rate: Rate, shift: Number, low: Real | None, *, damped: bool = False) -> tuple[Real, Real, Real]:
    """r, n and 2^(n + shift), where x + low = r + n ln 2 / rate.

    ln 2's low part is left out where the result's error is `damped` as n grows.
    """
    width = wanted().width
    offset = _plus_shift(width.rounder + width.bias, shift)
    rounded = fma(x, rate / LN2, offset)  # its low bits are the exponent field of 2^(n + shift)
    n = rounded - offset
    step, step_low = split(LN2 / rate)
    r = fma(n, -step, x)
    if wanted().tight and not damped:
        if low is None:
            r = fma(n, -step_low, r)
        elif step_low:
            r += fma(n, -step_low, low)
        else:
            r += low
    return r, n, operation("low_bits_as_exponent", rounded)


def _plus_shift(constant: float, shift: Number) -> Number:
    """constant + shift. A shift is a literal or a `where` between two, and then the sum is folded into its arms."""
    if not isinstance(shift, Real):
        return constant + shift
    condition, if_true, if_false = shift.operands
    return where(condition, constant + if_true.detail, constant + if_false.detail)


def _at_rate(fit: Fit, rate: Rate) -> list[Fraction]:
    """The coefficients of rate · P(rate · r), where P is the fit."""
    return [Fraction(coefficient) * rate ** (power + 1) for power, coefficient in enumerate(fit.p)]


def _exp_series(r: Real, rate: Rate, gain: Number, extra_bits: float) -> Real:
    """gain · e^(rate · r), for a reduced r."""
    series = _at_rate(cheapest(EXP, extra_bits), rate)
    return fma(r * gain, horner(series, r), gain)  # a gain taken in here costs no rounding of its own


def exp_factors(
    x: Real,
    rate: Rate = 1,
    *,
    shift: Number = 0,
    low: Real | None = None,
    gain: Number = 1,
    extra_bits: float = -1,
    damped: bool = False,
) -> tuple[Real, Real]:
    """Two factors of gain · 2^shift e^(rate · (x + low)). The caller keeps that in range.

    `low` is what x lost in its own rounding. `extra_bits` goes to `cheapest`, and `damped` to `_reduce`.
    """
    if wanted().approximate_hardware:
        return operation("rough_exp2", fma(x, rate / LN2, shift)), as_real(gain, like=x)
    r, _, scale = _reduce(x, rate, shift, low, damped=damped)
    return _exp_series(r, rate, gain, extra_bits), scale


def unbounded_exp(x: Real, rate: Rate = 1, low: Real | None = None) -> Unbounded:
    """e^(rate · (x + low)), out to where no product of two parameters can bring it back into range."""
    reach = 3 * _reach() / rate
    is_in_reach = abs(x) < reach
    if low is not None:
        low = where(is_in_reach, low, 0)
    r, n, _ = _reduce(clip(x, -reach, reach), rate, 0, low)
    return Unbounded(_exp_series(r, rate, gain=1, extra_bits=0), where(is_in_reach, n, n * ENDLESS))


def decay(a: Real, rate: Rate = 1, *, low: Real | None = None, gain: Number = 1, extra_bits: float = -1) -> Real:
    """gain · 2^headroom e^(-rate · (a + low)), for 0 ≤ rate · a ≤ vanishing()."""
    series, scale = exp_factors(a, -rate, shift=headroom(), low=low, gain=gain, extra_bits=extra_bits)
    return series * scale


def clipped_decay(a: Real, rate: Rate = 1, *, extra_bits: float = -1) -> Real:
    """`decay`, for any a ≥ 0."""
    return decay(minimum(a, vanishing() / rate), rate, extra_bits=extra_bits)


def plus_scaled(constant: float, scaled: Real) -> Real:
    """constant + scaled / 2**headroom."""
    return fma(scaled, 2.0 ** -headroom(), constant)


@custom_derivative(x=lambda x, gain: exp_negative(x, gain), gain=lambda x, gain: exp_negative(x))
def exp_negative(x: Real, gain: Gain = 1) -> Real:
    """gain · e^x, for x ≤ 0."""
    if isinstance(gain, Unbounded) or wanted().large_gains:
        return exp(x, gain=gain)
    return unscaled(clipped_decay(-x) * gain, gain)


@custom_derivative(
    x=lambda x, rate, gain, low: exp(x, rate, gain=gain, low=low) * rate,
    gain=lambda x, rate, gain, low: exp(x, rate, low=low),
)
def exp(x: Real, rate: Rate = 1, *, gain: Gain = 1, low: Real | None = None) -> Real:
    """gain · e^(rate · (x + low)) for any x. It overflows and underflows only where that product does."""
    if isinstance(gain, Unbounded) or wanted().large_gains:
        return bounded(unbounded_exp(x, rate, low) * gain)
    room = wanted().width.headroom
    ceiling = _reach() / rate
    if low is not None:
        low = where(abs(x) < ceiling, low, 0)
    if not wanted().approximate_hardware:  # which saturates by itself
        x = clip(x, -vanishing() / rate, ceiling)
    negative = x < 0
    shift = where(negative, headroom(), -room)  # either way, towards 1
    series, scale = exp_factors(x, rate, shift=shift, low=low, extra_bits=0)
    scaled = series * gain * scale
    return where(negative, unscaled(scaled, gain), scaled * 2.0**room)


def _expm1_series(ladder: Sequence[Fit], r: Real, rate: Rate) -> Real:
    """(e^(rate · r) - 1) / rate, within the ladder's interval."""
    series = _at_rate(cheapest(ladder), rate)
    return fma(r * r, horner(series, r), r)


def _is_small(x: Real, rate: Rate = 1) -> Real:
    """Whether subtracting 1 from a GPU's own e^(rate · x) would leave too few digits."""
    return abs(x) < EXPM1_SMALL[0].interval[1] / rate


def expm1_near(x: Real, rate: Rate = 1) -> Real:
    """(e^(rate · x) - 1) / rate, for a rate of 1 or 2 and |rate · x| ≤ negligible()."""
    if wanted().approximate_hardware:
        large = fma(exp_factors(x, rate)[0], 1 / rate, -1 / rate)
        return where(_is_small(x, rate), _expm1_series(EXPM1_SMALL, x, rate), large)
    r, _, scale = _reduce(x, rate, 0, None, damped=True)
    whole_part = scale - 1 if rate == 1 else fma(scale, 1 / rate, -1 / rate)  # (2^n - 1) / rate
    return fma(scale, _expm1_series(EXPM1, r, rate), whole_part)


@custom_derivative(x=exp_negative)
def expm1_negative(x: Real) -> Real:
    """e^x - 1 for x ≤ 0, and anything at all for other x."""
    if not wanted().approximate_hardware:
        x = maximum(x, -negligible())
    return expm1_near(x)


def exp_above_line(x: Real, line: Real) -> Real:
    """e^x - 1 - line, for |x| ≤ negligible(). It keeps its digits where both are small, and the line is x."""
    r, _, scale = _reduce(x, 1, 0, None, damped=True)
    linear_terms = fma(scale, r, scale - 1 - line)
    return fma(scale * r, r * horner(cheapest(EXP_GAP).p, r), linear_terms)


@custom_derivative(x=lambda x, gain: exp(x) * gain, gain=lambda x, gain: expm1(x))
def expm1(x: Real, gain: Number = 1) -> Real:
    """gain · (e^x - 1), for any x. It overflows only where that product does."""
    if wanted().approximate_hardware:
        root, _ = exp_factors(x, Fraction(1, 2))
        return where(_is_small(x), _expm1_series(EXPM1_SMALL, x, 1) * gain, fma(root * gain, root, -gain))
    room = wanted().width.headroom
    is_far = x > _near_overflow()
    r, _, scale = _reduce(clip(x, -negligible(), _reach()), 1, where(is_far, -room, 0), None)
    near = fma(scale, _expm1_series(EXPM1, r, 1), scale - 1) * gain
    far = bounded(unbounded_exp(x) * gain) if is_extreme() else near * 2.0**room
    return where(is_far, far, near)
