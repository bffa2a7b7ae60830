"""σ, tanh, and the products of x with them."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from .._graph.accuracy import wanted
from .._graph.real import Number, Real, as_real, clip, copysign, fma, maximum, minimum, where
from .._graph.rules import custom_derivative
from .._graph.tangents import absorbing
from .arithmetic import cheapest, horner, quotient
from .coefficients import ROUGH_TANH, TANH_GAP
from .exponential import (
    Rate,
    clipped_decay,
    decay,
    exp_factors,
    expm1_near,
    headroom,
    negligible,
    overflowing,
    plus_scaled,
    unbounded_exp,
    unscaled,
    vanishing,
)
from .polynomial import Polynomial
from .systems import System
from .unbounded import Gain, Unbounded, bounded, is_extreme


class Curve(NamedTuple):
    """The argument of a σ: rate · (u + cubic · u³), with exact constants."""

    rate: Rate = 1
    cubic: Rate = 0

    def reaching(self, target: float) -> float:
        """The u at which the curve is `target`, by the hyperbolic solution of a cubic."""
        if not self.cubic:
            return target / self.rate
        spread = 2 / math.sqrt(3 * self.cubic)
        return spread * math.sinh(math.asinh(3 * target / self.rate / spread) / 3)

    def exponent(self, u: Real) -> tuple[Real, Rate, Real | None]:
        """The curve as rate · (high + low). A tail's relative error is the absolute error of this."""
        if not self.cubic:
            return u, self.rate, None
        offset = 1 / Fraction(self.cubic)  # the curve is rate · cubic · u (u² + offset)
        short = Fraction(round(offset * 1024), 1024) if wanted().tight else offset  # so that `short - inner` is exact
        inner = fma(u, u, short)
        inner_low = fma(u, u, short - inner) + (offset - short)
        high = u * inner
        low = fma(u, inner_low, fma(u, inner, -high))
        return high, self.rate * self.cubic, low

    def log_slope(self, u: Real) -> Real:
        """u times the curve's slope."""
        if not self.cubic:
            return u * self.rate
        return u * fma(u * u, 3 * self.rate * self.cubic, self.rate)

    def slope(self, u: Polynomial) -> Polynomial:
        """The curve's slope, for a `System`."""
        return self.rate * (1 + 3 * self.cubic * u * u)

    def system(self, extra_bits: int) -> System:
        """s = σ'(curve), t = tanh(curve / 2), and u. With the caller's `extra_bits`, they share its exponential."""

        def members(u: Real) -> list[Real]:
            end = self.reaching(vanishing())
            a = minimum(abs(u), end)
            high, rate, low = self.exponent(a)
            e = decay(high, rate, low=low, extra_bits=extra_bits)
            r = quotient(1, plus_scaled(1, e))
            tail = where(a < end, e, 0) if self.cubic else e  # the cubic's high powers would bring it back into range
            half = (high if low is None else high + low) * (Fraction(rate) / 2)
            tanh_of_half = _with_digits_near_zero(fma(e, -(2.0 ** -headroom()), 1) * r, half)
            return [tail * r * r, copysign(tanh_of_half, u), copysign(a, u)]

        def slopes(s: Polynomial, t: Polynomial, u: Polynomial) -> list[Polynomial | int]:
            return [-self.slope(u) * s * t, self.slope(u) * (1 - t * t) / 2, 1]

        return System(members, slopes, has_tail=True)


STRAIGHT = Curve()


def _with_digits_near_zero(tanh_of_a: Real, a: Real) -> Real:
    """That tanh comes from 1 - e^-2a, which cancels. Two terms of its series take over where they err less."""
    reach = 2.0 ** (-wanted().bits / 5)
    return where(a < reach, fma(a * a, a * Fraction(-1, 3), a), tanh_of_a)


def _spare_bits() -> int:
    """An absolute bound spares another bit where no parameter can magnify the error."""
    return -2 if wanted().absolute else -1


@custom_derivative(x=lambda x: sigmoid_slope(x))
def sigmoid(x: Real) -> Real:
    """1 / (1 + e^-x), with the denominator scaled down so that it cannot overflow before the result vanishes."""
    x = clip(x, -overflowing(), negligible())
    series, scale = exp_factors(x, rate=-1, shift=-headroom(), extra_bits=_spare_bits())
    denominator = fma(series, scale, 2.0 ** -headroom())
    return unscaled(quotient(1, denominator), sign=1)


@custom_derivative(
    x=lambda x, rate, gain: Curve(rate).system(extra_bits=-1).slope(lambda s, t, u: s, x) * gain,
    gain=lambda x, rate, gain: sigmoid_slope(x, rate),
)
def sigmoid_slope(x: Real, rate: Rate = 1, gain: Gain = 1) -> Real:
    """gain · σ'(rate · x), as e / (1 + e)² with e = e^-|rate · x|. σ (1 - σ) would cancel."""
    if isinstance(gain, Unbounded):
        tail = unbounded_exp(-abs(x), rate)
        return bounded(tail / fma(bounded(tail), 2 + bounded(tail), 1) * gain)
    e = clipped_decay(abs(x), rate)
    denominator = plus_scaled(1, e)
    peak = 2.0 ** headroom() / 4  # which roundings must not take it past
    scaled = minimum(quotient(e, denominator * denominator), peak)
    return unscaled(scaled * gain, sign=gain)


def _over_exp_plus(x: Real, u: Real, curve: Curve, addend: Callable[[Real, Real], Number], extra_bits: int) -> Real:
    """x / (f + addend), with f = e^-curve(u) in two factors. Both are scaled down, so that f cannot overflow.

    u is proportional to x, by a factor that is not tiny: an x that would overflow when scaled has saturated.
    """
    end = -curve.reaching(overflowing())
    high, rate, low = curve.exponent(maximum(u, end))
    series, scale = exp_factors(high, -rate, shift=-headroom(), low=low, extra_bits=extra_bits)
    denominator = fma(series, scale, addend(series, scale))
    scaled = quotient(where(u < end, 0, x), denominator)
    return where(u < curve.reaching(negligible()), unscaled(scaled, scaled), x)


@custom_derivative(
    x=lambda x, u, curve: times_sigmoid(as_real(1, like=u), u, curve),
    u=lambda x, u, curve: absorbing(x, curve.system(extra_bits=1).value(lambda s, t, u: curve.slope(u) * s, u)),
)
def times_sigmoid(x: Real, u: Real, curve: Curve = STRAIGHT) -> Real:
    """x σ(curve(u))."""
    if is_extreme() and curve is STRAIGHT:  # x may be huge where u is not
        tail = unbounded_exp(-abs(u))
        denominator = 1 + bounded(tail)
        return where(u < 0, bounded(tail * x / denominator), x / denominator)
    has_parameter = u.key != x.key
    extra_bits = -1 if has_parameter else _spare_bits()
    return _over_exp_plus(x, u, curve, lambda *_: 2.0 ** -headroom(), extra_bits)


def _times_sigmoid_bend(u: Real, curve: Curve) -> Real:
    """The second derivative of u σ(curve(u)), which is the first to have a tail on both sides."""

    def bend(s: Polynomial, t: Polynomial, u: Polynomial) -> Polynomial:
        slope = curve.slope(u)
        curvature = slope.derivative(unknown=2)  # by u
        return s * (2 * slope + u * (curvature - slope * slope * t))

    return curve.system(extra_bits=1).value(bend, u)


@custom_derivative(u=_times_sigmoid_bend)
def times_sigmoid_slope(u: Real, curve: Curve = STRAIGHT) -> Real:
    """The slope of x σ(curve(u)), for u proportional to x. It is w below zero and 1 - w above."""
    a = minimum(abs(u), curve.reaching(vanishing()))
    high, rate, low = curve.exponent(a)
    e = decay(high, rate, low=low, extra_bits=1)
    denominator = plus_scaled(1, e)
    numerator = e * (denominator - curve.log_slope(a))
    w = unscaled(quotient(numerator, denominator * denominator), sign=-1)
    return where(u < 0, w, 1 - w)


@custom_derivative(x=lambda x: sigmoid_slope(x, rate=2, gain=4))
def tanh(x: Real) -> Real:
    """m / (m + 1), with m = (e^2|x| - 1) / 2."""
    if wanted().absolute:
        fit = cheapest(ROUGH_TANH, -1)
        x = clip(x, -negligible(), negligible())
        rough = quotient(x * horner(fit.p, x * x), horner(fit.q, x * x))
        return clip(rough, -1, 1)  # the fit rises past 1 beyond its end
    m = expm1_near(minimum(abs(x), negligible() / 2), rate=2)
    return copysign(quotient(m, m + 1), x)


@custom_derivative(x=lambda x: Curve(2).system(extra_bits=-1).slope(lambda s, t, u: -4 * s, x))
def tanh_squared(x: Real) -> Real:
    if wanted().absolute:  # squaring would double the rough fit's error
        return 1 - sigmoid_slope(x, rate=2, gain=4)
    return tanh(x) * tanh(x)


def tanh_gap(x: Real) -> Real:
    """x - tanh x: a series below 1, and (|x| - 1) + 2σ(-2|x|) above, so that nothing cancels."""
    if wanted().absolute:
        return x - tanh(x)
    a = abs(x)
    square = x * x
    near = x * horner(cheapest(TANH_GAP, 0).p, square) * square
    series, scale = exp_factors(minimum(a, negligible() / 2), rate=2, extra_bits=0)
    far = (a - 1) + quotient(2, fma(series, scale, 1))
    return where(a < 1, near, copysign(far, x))


def mish(x: Real) -> Real:
    """1 / tanh(softplus(x)) is f + ½ + ¼ / (f + ½), with f = e^-x."""
    half = 2.0 ** (-headroom() - 1)

    def addend(series: Real, scale: Real) -> Real:
        first = 2.0**-8  # the scaled ¼ would be subnormal, so it comes in two factors
        second = half / first * half
        return fma(quotient(first, fma(series, scale, half)), second, half)

    u = where(x > negligible(), negligible(), x)  # beyond it, the unused quotient would be a slow subnormal
    return _over_exp_plus(x, u, STRAIGHT, addend, _spare_bits())


def _mish_members(x: Real) -> list[Real]:
    """w = g', σ, g = tanh(softplus(x)), and x. With e^x = p / q and p + q = d, 1 - g is 2q² / (d² + q²)."""
    near = clip(x, -vanishing(), vanishing() / 2)
    is_left = x < 0
    e = decay(abs(near), extra_bits=0)
    d = plus_scaled(1, e)
    small = d - 1  # e^-|x| where it matters, and never so small that its powers are slow subnormals
    p = where(is_left, small, 1)
    q = where(is_left, 1, small)
    squares = fma(d, d, q * q)
    r = quotient(1, d * squares)
    over_squares = d * r
    # w has the factor 4e^-|x| on the left, and 4e^-2|x| on the right. Either way it is scaled by the headroom once.
    second_e = where(is_left, 2.0 ** headroom(), where(near < x, 0, e))
    tail = e * (second_e * 2.0 ** (2 - headroom()))
    w = tail * d * over_squares * over_squares
    s = p * squares * r
    g = fma(q * q, -2 * over_squares, 1)
    return [w, s, g, near]


_MISH = System(
    _mish_members,
    lambda w, s, g, x: [w * (1 - s - 2 * g * s), s - s * s, s - s * g * g, 1],
    has_tail=True,
)


@custom_derivative(x=lambda x: _MISH.value(lambda w, s, g, x: w * (2 + x * (1 - s - 2 * g * s)), x))
def mish_slope(x: Real) -> Real:
    """(n + 4x e (1 + e) / (n + 2)) / (n + 2), with e = e^x and n = e (e + 2)."""
    near = clip(x, -vanishing(), negligible())
    e = decay(-near, extra_bits=0)
    # The tight form rounds once. Its 2**-100 is lost in that, and keeps the factor from being a slow subnormal.
    n = fma(e, plus_scaled(2.0**-100, e), e + e) if wanted().tight else e * plus_scaled(2, e)
    denominator = plus_scaled(2, n)
    bend = quotient(4 * near * plus_scaled(1, e), denominator)
    slope = unscaled(quotient(fma(e, bend, n), denominator), sign=-1)
    rounds_to_one = x > 0.6 * negligible()  # since it differs from 1 by about 4x e^-2x
    return where(rounds_to_one, 1, slope)
