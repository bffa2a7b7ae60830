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
        drop = [Fraction(p) - Fraction(fit.p[0]) * Fraction(c) for p, c in zip((*fit.p[1:], 0), fit.q[1:], strict=True)]
        high, low = split(SQRT_2PI)
        return 1, a, fma(a, high, fma(a, horner(drop, a) / q + low, fit.p[0]))
    weighted = fma(a * a, rest, a)
    if wanted().tight:
        return q, weighted, fma(weighted, SQRT_2PI, a * horner(fit.p[1:], a)) + fit.p[0]
    return q, weighted, fma(weighted, SQRT_2PI, horner(fit.p, a))


def _within_reach(x: Real, rate: Rate) -> Real:
    return minimum(abs(x), math.sqrt(vanishing() / rate))


def weighted_tail(x: Real) -> Real:
    """|x| Φ(-|x|)."""
    if wanted().absolute:
        fit = cheapest(ROUGH_TAIL, -1)
        a = minimum(abs(x), fit.interval[1])
        root = (fit.interval[1] - a) * horner(fit.p, a)
        square = root * root
        return a * square * square
    a, extra_bits = _within_reach(x, _HALF), 2 if wanted().tight else -1
    _, weighted, denominator = _mills(a, extra_bits)
    return unscaled(quotient(_bell(a, _HALF, extra_bits, weighted), denominator), 1)


def _density(x: Real) -> list[Real]:
    a = _within_reach(x, _HALF)
    return [_bell(a, _HALF, 0), copysign(a, x)]


_DENSITY = System(_density, lambda bell, x: [-x * bell, 1], has_tail=True)


@custom_derivative(x=lambda x: _DENSITY.value(lambda bell, x: bell * (2 - x * x) * (1 / SQRT_2PI), x))
def times_normal_slope(x: Real) -> Real:
    """The slope of x Φ(x). It is w below zero and 1 - w above, with w = Φ(-|x|) - |x| φ(x)."""
    a = _within_reach(x, _HALF)
    q, _, denominator = _mills(a, -2.5 if wanted().absolute else 1)
    bell = _bell(a, _HALF, -1 if wanted().absolute else 0)
    w = unscaled(bell * fma(a, -1 / SQRT_2PI, quotient(q, denominator)), -1)
    return where(x < 0, w, 1 - w)


def ndtr(x: Real) -> Real:
    """Φ(x)."""
    a = _within_reach(x, _HALF)
    q, _, denominator = _mills(a, 2)
    tail = unscaled(quotient(_bell(a, _HALF, 2, q), denominator), 1)
    return where(x < 0, tail, 1 - tail)


def density(x: Real) -> Real:
    return keep_nan(_DENSITY.value(lambda bell, x: bell * (1 / SQRT_2PI), x), x)


def erfc(x: Real) -> Real:
    a = _within_reach(x, 1)
    q, _, denominator = _mills(a * SQRT2, 1)
    tail = unscaled(quotient(_bell(a, 1, 0, 2 * q), denominator), 1)
    return where(x < 0, 2 - tail, tail)


def erf(x: Real) -> Real:
    """Beyond 1 the tail needs few digits of its own, so it skips what `erfc` does to keep them."""
    fit = cheapest((*ERF_TAIL, *ERF_FAR_TAIL), 1)
    exponent = horner([-Fraction(c) / LN2 for c in fit.p], minimum(abs(x), fit.interval[1]))
    if wanted().cuda and wanted().width is SINGLE:
        far = 1 - operation("rough_exp2", exponent)
    else:
        series, scale = exp_factors(exponent, LN2, damped=True)
        far = fma(-series, scale, 1)
    return where(abs(x) >= 1, copysign(far, x), x * horner(cheapest(ERF, 1).p, x * x))  # NaN takes the second
