"""The normal distribution's tail, Φ(-a) for a ≥ 0, from which gelu and erf follow without cancellation.

Φ(-a) = e^(-a²/2) / (√(2π) a + h(a)). The rational h falls off like 1 / a, so its roundings fade along the tail.
"""

import math
from fractions import Fraction

from .._scalar.accuracy import wanted
from .._scalar.real import Real, copysign, fma, minimum, where
from .arithmetic import cheapest, horner, quotient
from .coefficients import ERF, MILLS, ROUGH_TAIL, SQRT2, SQRT_2PI
from .exponential import Rate, decay, unscaled, vanishing


def _bell(a: Real, rate: Rate, extra_bits: float) -> Real:
    """2^headroom e^(-rate · a²), with the square carried exactly."""
    square = a * a
    return decay(square, rate, low=fma(a, a, -square), extra_bits=extra_bits)


def _mills(a: Real, extra_bits: float) -> tuple[Real, Real, Real]:
    """Q, a Q and a denominator, where Φ(-a) e^(a²/2) is Q over the denominator."""
    fit = cheapest(MILLS, extra_bits)
    q = horner(fit.q, a)
    weighted = a * q
    return q, weighted, fma(weighted, SQRT_2PI, horner(fit.p, a))


def _within_reach(x: Real, rate: Rate) -> Real:
    return minimum(abs(x), math.sqrt(vanishing() / rate))


_HALF = Fraction(1, 2)


def weighted_tail(x: Real) -> Real:
    """|x| Φ(-|x|)."""
    if wanted().absolute:
        fit = cheapest(ROUGH_TAIL)
        a = minimum(abs(x), fit.interval[1])
        root = (fit.interval[1] - a) * horner(fit.p, a)
        square = root * root
        return a * square * square
    a, extra_bits = _within_reach(x, _HALF), 2 if wanted().tight else -1
    _, weighted, denominator = _mills(a, extra_bits)
    return unscaled(quotient(weighted * _bell(a, _HALF, extra_bits), denominator))


def weighted_tail_slope(x: Real) -> Real:
    """Φ(-|x|) - |x| φ(x)."""
    a = _within_reach(x, _HALF)
    q, _, denominator = _mills(a, -1.5 if wanted().absolute else 1)
    return unscaled(_bell(a, _HALF, -1 if wanted().absolute else 0) * fma(a, -1 / SQRT_2PI, quotient(q, denominator)))


def erfc(x: Real) -> Real:
    a = _within_reach(x, 1)
    q, _, denominator = _mills(a * SQRT2, 1)
    tail = unscaled(quotient(2 * q * _bell(a, 1, 0), denominator))
    return where(x < 0, 2 - tail, tail)


def erf(x: Real) -> Real:
    return where(abs(x) < 1, x * horner(cheapest(ERF, 1).p, x * x), copysign(1 - erfc(abs(x)), x))
