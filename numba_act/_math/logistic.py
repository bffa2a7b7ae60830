"""σ, tanh, and the products of x with them."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from .._graph.accuracy import wanted
from .._graph.real import Number, Real, clip, copysign, fma, lift, maximum, minimum, where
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
        """The u at which the curve is `target`."""
        if not self.cubic:
            return target / self.rate
        spread = 2 / math.sqrt(3 * self.cubic)
        return spread * math.sinh(math.asinh(3 * target / self.rate / spread) / 3)

    def exponent(self, u: Real) -> tuple[Real, Rate, Real | None]:
        """The curve as rate · (high + low). A tail's relative error is the absolute error of this."""
        if not self.cubic:
            return u, self.rate, None
        offset = 1 / Fraction(self.cubic)
        short = Fraction(round(offset * 1024), 1024) if wanted().tight else offset  # so that `short - inner` is exact
        inner = fma(u, u, short)
        inner_low = fma(u, u, short - inner) + (offset - short)
        high = u * inner
        return high, self.rate * self.cubic, fma(u, inner_low, fma(u, inner, -high))

    def log_slope(self, u: Real) -> Real:
        """u times the curve's slope."""
        return u * (fma(u * u, 3 * self.rate * self.cubic, self.rate) if self.cubic else self.rate)

    def slope(self, u: Polynomial) -> Polynomial:
        return self.rate * (1 + 3 * self.cubic * u * u)

    def system(self, extra_bits: int) -> System:
        """s = σ'(curve), t = tanh(curve / 2), and u. With the caller's `extra_bits`, they share its exponential."""

        def members(u: Real) -> list[Real]:
            end = self.reaching(vanishing())
            a = minimum(abs(u), end)
            high, rate, low = self.exponent(a)
            e = decay(high, rate, low=low, extra_bits=extra_bits)
            r = quotient(1, plus_scaled(1, e))
            s = where(a < end, e, 0) if self.cubic else e  # whose high powers would bring it back into range
            return [s * r * r, copysign(fma(e, -(2.0 ** -headroom()), 1) * r, u), copysign(a, u)]

        return System(
            members, lambda s, t, u: [-self.slope(u) * s * t, self.slope(u) * (1 - t * t) / 2, 1], has_tail=True
        )


STRAIGHT = Curve()


def _spare_bits() -> int:
    """An absolute bound spares another bit where no parameter can magnify the error."""
    return -2 if wanted().absolute else -1


@custom_derivative(x=lambda x: sigmoid_slope(x))
def sigmoid(x: Real) -> Real:
    """1 / (1 + e^-x), with the denominator scaled down so that it cannot overflow before the result vanishes."""
    factors = exp_factors(clip(x, -overflowing(), negligible()), -1, shift=-headroom(), extra_bits=_spare_bits())
    return unscaled(quotient(1, fma(*factors, 2.0 ** -headroom())), 1)


@custom_derivative(
    x=lambda x, rate, gain: Curve(rate).system(-1).slope(lambda s, t, u: s, x) * gain,
    gain=lambda x, rate, gain: sigmoid_slope(x, rate),
)
def sigmoid_slope(x: Real, rate: Rate = 1, gain: Gain = 1) -> Real:
    """gain · σ'(rate · x), as e / (1 + e)² with e = e^-|rate · x|. σ (1 - σ) would cancel."""
    if isinstance(gain, Unbounded):
        tail = unbounded_exp(-abs(x), rate)
        return bounded(tail / fma(bounded(tail), 2 + bounded(tail), 1) * gain)
    e = clipped_decay(abs(x), rate)
    denominator = plus_scaled(1, e)
    return unscaled(minimum(quotient(e, denominator * denominator), 2.0 ** (headroom() - 2)) * gain, gain)


def _over_exp_plus(x: Real, u: Real, curve: Curve, addend: Callable[[Real, Real], Number], extra_bits: int) -> Real:
    """x / (f + addend), with f = e^-curve(u) in two factors. Both are scaled down, so that f cannot overflow.

    u is proportional to x, by a factor that is not tiny: an x that would overflow when scaled has saturated.
    """
    end = -curve.reaching(overflowing())
    high, rate, low = curve.exponent(maximum(u, end))
    factors = exp_factors(high, -rate, shift=-headroom(), low=low, extra_bits=extra_bits)
    scaled = quotient(where(u < end, 0, x), fma(*factors, addend(*factors)))
    return where(u < curve.reaching(negligible()), unscaled(scaled, scaled), x)


@custom_derivative(
    x=lambda x, u, curve: times_sigmoid(lift(1, u)[0], u, curve),
    u=lambda x, u, curve: absorbing(x, curve.system(1).value(lambda s, t, u: curve.slope(u) * s, u)),
)
def times_sigmoid(x: Real, u: Real, curve: Curve = STRAIGHT) -> Real:
    """x σ(curve(u))."""
    if is_extreme() and curve is STRAIGHT:  # x may be huge where u is not
        tail = unbounded_exp(-abs(u))
        denominator = 1 + bounded(tail)
        return where(u < 0, bounded(tail * x / denominator), x / denominator)
    return _over_exp_plus(x, u, curve, lambda *_: 2.0 ** -headroom(), _spare_bits() if u.key == x.key else -1)


def _times_sigmoid_bend(u: Real, curve: Curve) -> Real:
    """The second derivative of u σ(curve(u)), which is the first to have a tail on both sides."""

    def bend(s: Polynomial, t: Polynomial, u: Polynomial) -> Polynomial:
        slope = curve.slope(u)
        return s * (2 * slope + u * (slope.by(2) - slope * slope * t))

    return curve.system(1).value(bend, u)


@custom_derivative(u=_times_sigmoid_bend)
def times_sigmoid_slope(u: Real, curve: Curve = STRAIGHT) -> Real:
    """The slope of x σ(curve(u)), for u proportional to x. It is w below zero and 1 - w above."""
    a = minimum(abs(u), curve.reaching(vanishing()))
    high, rate, low = curve.exponent(a)
    e = decay(high, rate, low=low, extra_bits=1)
    denominator = plus_scaled(1, e)
    w = unscaled(quotient(e * (denominator - curve.log_slope(a)), denominator * denominator), -1)
    return where(u < 0, w, 1 - w)


@custom_derivative(x=lambda x: sigmoid_slope(x, 2, 4))
def tanh(x: Real) -> Real:
    """m / (m + 1), with m = (e^2|x| - 1) / 2."""
    if wanted().absolute:
        fit, x = cheapest(ROUGH_TANH, -1), clip(x, -negligible(), negligible())  # the fit rises past 1 beyond its end
        return clip(quotient(x * horner(fit.p, x * x), horner(fit.q, x * x)), -1, 1)
    m = expm1_near(minimum(abs(x), negligible() / 2), 2)
    return copysign(quotient(m, m + 1), x)


@custom_derivative(x=lambda x: Curve(2).system(-1).slope(lambda s, t, u: -4 * s, x))
def tanh_squared(x: Real) -> Real:
    if wanted().absolute:  # squaring would double the rough fit's error
        return 1 - sigmoid_slope(x, 2, 4)
    return tanh(x) * tanh(x)


def tanh_gap(x: Real) -> Real:
    """x - tanh x: a series below 1, and (|x| - 1) + 2σ(-2|x|) above, so that nothing cancels."""
    if wanted().absolute:
        return x - tanh(x)
    a, square = abs(x), x * x
    near = x * horner(cheapest(TANH_GAP, 0).p, square) * square
    far = (a - 1) + quotient(2, fma(*exp_factors(minimum(a, negligible() / 2), 2, extra_bits=0), 1))
    return where(a < 1, near, copysign(far, x))


def mish(x: Real) -> Real:
    """1 / tanh(softplus(x)) is f + ½ + ¼ / (f + ½), with f = e^-x."""
    half = 2.0 ** (-headroom() - 1)

    def addend(series: Real, scale: Real) -> Real:  # the scaled ¼ would be subnormal, so it comes in two factors
        return fma(quotient(2.0**-8, fma(series, scale, half)), 2.0**8 * half * half, half)

    u = where(x > negligible(), negligible(), x)  # beyond it, the unused quotient would be a slow subnormal
    return _over_exp_plus(x, u, STRAIGHT, addend, _spare_bits())


def _mish_members(x: Real) -> list[Real]:
    """w = g', σ, g = tanh(softplus(x)), and x. With e^x = p / q and p + q = d, 1 - g is 2q² / (d² + q²)."""
    near = clip(x, -vanishing(), vanishing() / 2)
    e, is_left = decay(abs(near), extra_bits=0), x < 0
    d = plus_scaled(1, e)
    small = d - 1  # e^-|x| where it matters, and never so small that its powers are slow subnormals
    p, q = where(is_left, small, 1), where(is_left, 1, small)
    squares = fma(d, d, q * q)
    r = quotient(1, d * squares)
    over_squares = d * r
    tail = e * (where(is_left, 2.0 ** headroom(), where(near < x, 0, e)) * 2.0 ** (2 - headroom()))
    return [tail * d * over_squares * over_squares, p * squares * r, fma(q * q, -2 * over_squares, 1), near]


_MISH = System(_mish_members, lambda w, s, g, x: [w * (1 - s - 2 * g * s), s - s * s, s - s * g * g, 1], has_tail=True)


@custom_derivative(x=lambda x: _MISH.value(lambda w, s, g, x: w * (2 + x * (1 - s - 2 * g * s)), x))
def mish_slope(x: Real) -> Real:
    """(n + 4x e (1 + e) / (n + 2)) / (n + 2), with e = e^x and n = e (e + 2)."""
    near = clip(x, -vanishing(), negligible())
    e = decay(-near, extra_bits=0)
    # The tight form rounds once. Its 2**-100 is lost in that, and keeps the factor from being a slow subnormal.
    n = fma(e, plus_scaled(2.0**-100, e), e + e) if wanted().tight else e * plus_scaled(2, e)
    denominator = plus_scaled(2, n)
    bend = quotient(4 * near * plus_scaled(1, e), denominator)
    return where(x > 0.6 * negligible(), 1, unscaled(quotient(fma(e, bend, n), denominator), -1))
