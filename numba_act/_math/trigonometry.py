"""sin, cos and atan, for users' own activations."""

import math
from collections.abc import Sequence
from fractions import Fraction

from .._graph.accuracy import wanted
from .._graph.real import Real, clip, copysign, fma, where
from .arithmetic import cheapest, divide, horner, split
from .coefficients import ATAN, COS, PI, SIN, Fit


def _odd_series(ladder: Sequence[Fit], x: Real) -> Real:
    square = x * x
    return fma(x * square, horner(cheapest(ladder, 1).p, square), x)


def _nearest_integer(x: Real, factor: float | Fraction) -> Real:
    magic = 1.5 * 2 ** wanted().width.fraction_bits
    return fma(x, factor, magic) - magic


def _sine(x: Real, quarter_turns: int) -> Real:
    """sin(x + quarter_turns · π/2), from r = x - n π/2. That constant comes in three parts, to keep r's digits."""
    n = _nearest_integer(x, 2 / PI)
    r, rest = x, PI / 2
    for _ in range(3):
        part, _ = split(rest)
        r, rest = fma(n, -part, r), rest - Fraction(part)
    quadrant = fma(_nearest_integer(n + quarter_turns, 0.25), -4, n + quarter_turns)  # from -2 to 2
    cosine = horner((1, *cheapest(COS, 1).p), r * r)
    size = clip(where(abs(quadrant) == 1, cosine, _odd_series(SIN, r)), -1, 1)
    return where(abs(x) == math.inf, math.nan, where((quadrant == 0) | (quadrant == 1), size, -size))


def sin(x: Real) -> Real:
    return _sine(x, 0)


def cos(x: Real) -> Real:
    return _sine(x, 1)


def atan(x: Real) -> Real:
    a = abs(x)
    angle = _odd_series(ATAN, where(a > 1, divide(1, a), a))
    return copysign(where(a > 1, PI / 2 - angle, angle), x)
