"""The normal distribution's tail, Φ(-a) for a ≥ 0, from which gelu and erf follow without cancellation.

Φ(-a) = e^(-a²/2) / (√(2π) a + h(a)). The rational h falls off like 1 / a, so its roundings fade along the tail.
"""

import math
from fractions import Fraction

from .._graph.accuracy import DOUBLE, SINGLE, wanted
from .._graph.real import Number, Real, copysign, fma, keep_nan, minimum, operation, where
from .._graph.rules import custom_derivative
from .arithmetic import cheapest, horner, quotient, split
from .coefficients import ERF, ERF_FAR_TAIL, ERF_TAIL, LN2, MILLS, ROUGH_TAIL, SQRT2, SQRT_2PI
from .exponential import Rate, decay, exp_factors, unscaled, vanishing
from .systems import System

_HALF = Fraction(1, 2)


def _bell(a: Real, rate: Rate, extra_bits: float, gain: Number = 1) -> Real:
    """gain · 2^headroom e^(-rate · a²), with the square carried exactly."""
    square = a * a
    return decay(square, rate, low=fma(a, a, -square), gain=gain, extra_bits=extra_bits)


def _mills(a: Real, extra_bits: float) -> tuple[Number, Real, Real]:
    """q, a q and a denominator, where Φ(-a) e^(a²/2) is q over the denominator. Leading terms are rounded once."""
    fit = cheapest(MILLS, extra_bits)
    rest = horner(fit.q[1:], a)
    q = fma(a, rest, 1)
    if wanted().tight and wanted().width is DOUBLE:
        # No sweep can vouch for float64, so a second division buys a margin: it confines the roundings to h - h(0).
        at_zero = Fraction(fit.p[0])
        pairs = zip((*fit.p[1:], 0), fit.q[1:], strict=True)
        drop = [Fraction(of_p) - at_zero * Fraction(of_q) for of_p, of_q in pairs]  # (h - h(0)) q / a
        high, low = split(SQRT_2PI)
        small_terms = fma(a, horner(drop, a) / q + low, fit.p[0])
        return 1, a, fma(a, high, small_terms)
    weighted = fma(a * a, rest, a)
    if wanted().tight:
        return q, weighted, fma(weighted, SQRT_2PI, a * horner(fit.p[1:], a)) + fit.p[0]
    return q, weighted, fma(weighted, SQRT_2PI, horner(fit.p, a))


def _within_reach(x: Real, rate: Rate) -> Real:
    """|x|, but no larger than where e^(-rate · x²) vanishes."""
    return minimum(abs(x), math.sqrt(vanishing() / rate))


def weighted_tail(x: Real) -> Real:
    """|x| Φ(-|x|)."""
    if wanted().absolute:  # the fit is of Φ(-a)'s fourth root, and reaches 0 at its end
        fit = cheapest(ROUGH_TAIL, -1)
        a = minimum(abs(x), fit.interval[1])
        root = (fit.interval[1] - a) * horner(fit.p, a)
        square = root * root
        return a * square * square
    a = _within_reach(x, _HALF)
    extra_bits = 2 if wanted().tight else -1
    _, weighted, denominator = _mills(a, extra_bits)
    return unscaled(quotient(_bell(a, _HALF, extra_bits, gain=weighted), denominator), sign=1)


def _density(x: Real) -> list[Real]:
    """e^(-x²/2), scaled by the headroom, and x."""
    a = _within_reach(x, _HALF)
    return [_bell(a, _HALF, extra_bits=0), copysign(a, x)]


_DENSITY = System(_density, lambda bell, x: [-x * bell, 1], has_tail=True)


@custom_derivative(x=lambda x: _DENSITY.value(lambda bell, x: bell * (2 - x * x) * (1 / SQRT_2PI), x))
def times_normal_slope(x: Real) -> Real:
    """The slope of x Φ(x). It is w below zero and 1 - w above, with w = Φ(-|x|) - |x| φ(x)."""
    a = _within_reach(x, _HALF)
    q, _, denominator = _mills(a, extra_bits=-2.5 if wanted().absolute else 1)
    bell = _bell(a, _HALF, extra_bits=-1 if wanted().absolute else 0)
    w = unscaled(bell * fma(a, -1 / SQRT_2PI, quotient(q, denominator)), sign=-1)
    return where(x < 0, w, 1 - w)


def ndtr(x: Real) -> Real:
    """Φ(x)."""
    a = _within_reach(x, _HALF)
    q, _, denominator = _mills(a, extra_bits=2)
    tail = unscaled(quotient(_bell(a, _HALF, extra_bits=2, gain=q), denominator), sign=1)
    return where(x < 0, tail, 1 - tail)


def density(x: Real) -> Real:
    """φ(x)."""
    return keep_nan(_DENSITY.value(lambda bell, x: bell * (1 / SQRT_2PI), x), x)


def erfc(x: Real) -> Real:
    a = _within_reach(x, rate=1)
    q, _, denominator = _mills(a * SQRT2, extra_bits=1)
    tail = unscaled(quotient(_bell(a, rate=1, extra_bits=0, gain=2 * q), denominator), sign=1)
    return where(x < 0, 2 - tail, tail)


def erf(x: Real) -> Real:
    """Beyond 1 the tail needs few digits of its own, so it skips what `erfc` does to keep them."""
    fit = cheapest((*ERF_TAIL, *ERF_FAR_TAIL), 1)
    in_base_two = [-Fraction(coefficient) / LN2 for coefficient in fit.p]
    exponent = horner(in_base_two, minimum(abs(x), fit.interval[1]))  # log₂ erfc |x|
    if wanted().cuda and wanted().width is SINGLE:
        far = 1 - operation("rough_exp2", exponent)
    else:
        series, scale = exp_factors(exponent, LN2, damped=True)
        far = fma(-series, scale, 1)
    near = x * horner(cheapest(ERF, 1).p, x * x)
    return where(abs(x) >= 1, copysign(far, x), near)  # NaN takes the second
