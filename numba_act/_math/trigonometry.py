"""sin, cos and atan, for users' own activations."""

from collections.abc import Sequence
from fractions import Fraction

from .._scalar.accuracy import wanted
from .._scalar.real import Real, clip, copysign, fma, where
from .arithmetic import cheapest, divide, horner, split
from .coefficients import ATAN, PI, SIN, Fit


def _odd_series(ladder: Sequence[Fit], x: Real) -> Real:
    square = x * x
    return fma(x * square, horner(cheapest(ladder, 1).p, square), x)


def _nearest_integer(x: Real, factor: Fraction, offset: float = 0) -> Real:
    magic = 1.5 * 2 ** wanted().width.fraction_bits
    return (fma(x, factor, offset) + magic if offset else fma(x, factor, magic)) - magic


def _sine(x: Real, phase: float) -> Real:
    """sin(x + phase · π) = ±sin r, where r = x - (n - phase) π. π comes in three parts, to keep r's digits."""
    n = _nearest_integer(x, 1 / PI, phase)
    r, rest = x, PI
    for _ in range(3):
        part, _ = split(rest)
        r, rest = fma(phase - n, part, r), rest - Fraction(part)
    sine = clip(_odd_series(SIN, r), -1, 1) + (x - x)  # infinity has no sine
    return where(n == 2 * _nearest_integer(n, Fraction(1, 2)), sine, -sine)


def sin(x: Real) -> Real:
    return _sine(x, 0)


def cos(x: Real) -> Real:
    return _sine(x, 0.5)


def atan(x: Real) -> Real:
    a = abs(x)
    angle = _odd_series(ATAN, where(a > 1, divide(1, a), a))
    return copysign(where(a > 1, PI / 2 - angle, angle), x)
