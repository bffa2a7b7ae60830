"""sin and cos."""

import math
from collections.abc import Sequence
from fractions import Fraction

from .._graph.accuracy import DOUBLE, SINGLE, wanted
from .._graph.real import Real, clip, fma, where
from .._graph.usual import ordinarily
from .arithmetic import cheapest, horner, split
from .coefficients import COS, PI, SIN, WIDE_SIN, Fit
from .large_angles import reduced_exactly
from .systems import System

_LARGE_ANGLE = {SINGLE: 2.0**20, DOUBLE: 2.0**48}  # beyond it, `_reduced` may miss the nearest quarter turn


def odd_series(ladder: Sequence[Fit], x: Real, extra_bits: float = 1) -> Real:
    """x + x³ P(x²)."""
    square = x * x
    return fma(x * square, horner(cheapest(ladder, extra_bits).p, square), x)


def _nearest_integer(x: Real, factor: float | Fraction) -> Real:
    """To x · factor."""
    rounder = wanted().width.rounder
    return fma(x, factor, rounder) - rounder


def _reduced(x: Real, step: Fraction, parts: int) -> tuple[Real, Real]:
    """r and n, where x = r + n · step. The step comes in parts, to keep r's digits."""
    n = _nearest_integer(x, 1 / step)
    r = x
    for _ in range(parts):
        part, _ = split(step)
        r = fma(n, -part, r)
        step -= Fraction(part)
    return r, n


def _is_small(angle: Real) -> Real:
    return ordinarily(abs(angle) <= _LARGE_ANGLE[angle.width])


def _quarter_turns(angle: Real) -> tuple[Real, Real]:
    """`reduced_exactly`. An angle that is not finite has no place in its turn, and counts as 0."""
    return reduced_exactly(where(abs(angle) < math.inf, angle, 0))


def _is_even(n: Real) -> Real:
    return 2 * _nearest_integer(n, 0.5) == n


def _wide_sine(r: Real) -> Real:
    """Of an angle within about a quarter turn."""
    extra_bits = 9 if wanted().absolute else 2  # a large factor, in a sum that cancels, would break an absolute bound
    return odd_series(WIDE_SIN, r, extra_bits)


def sine_up_to_sign(x: Real) -> Real:
    """±sin x, which is all that its square needs. It is finite even if x is not."""
    near, _ = _reduced(x, PI, parts=2)
    r, n = _quarter_turns(x)
    far = where(_is_even(n), r, PI / 2 - abs(r))
    return _wide_sine(where(_is_small(x), near, far))


def _doubled(x: Real) -> tuple[Real, Real]:
    """r and n, where 2x is r + n · π and some whole turns. A large x is reduced first, since 2x may overflow."""
    near_r, near_n = _reduced(2 * x, PI, parts=2)
    far_r, far_n = _quarter_turns(x)
    return where(_is_small(x), near_r, 2 * far_r), where(_is_small(x), near_n, far_n)


def doubled_sine(x: Real) -> Real:
    """sin 2x, which is never beyond ±1, and is finite even if x is not."""
    r, n = _doubled(x)
    sine = clip(_wide_sine(r), -1, 1)
    return where(_is_even(n), sine, -sine)


def _squared_sine(x: Real) -> Real:
    """sin²x, from the reduction that `doubled_sine` makes."""
    r, n = _doubled(x)
    series = (1, *cheapest(SIN, 1).p)
    at_half_the_angle = [coefficient / 2 / 4**power for power, coefficient in enumerate(series)]
    sine = r * horner(at_half_the_angle, r * r)
    return where(_is_even(n), sine * sine, fma(sine, -sine, 1))


WAVE = System(lambda x: [doubled_sine(x), _squared_sine(x)], lambda doubled, squared: [2 - 4 * squared, doubled])


def _turned_sine(r: Real, n: Real, quarter_turns: int) -> Real:
    """sin(r + (n + quarter_turns) · π/2), for a whole n and an r within an eighth of a turn."""
    quadrant = fma(_nearest_integer(n + quarter_turns, 0.25), -4, n + quarter_turns)  # from -2 to 2
    cosine = horner((1, *cheapest(COS, 1).p), r * r)
    size = clip(where(abs(quadrant) == 1, cosine, odd_series(SIN, r)), -1, 1)
    return where((quadrant == 0) | (quadrant == 1), size, -size)


def _sine(x: Real, quarter_turns: int) -> Real:
    """sin(x + quarter_turns · π/2)."""
    near = _turned_sine(*_reduced(x, PI / 2, parts=3), quarter_turns)
    far = where(abs(x) == math.inf, math.nan, _turned_sine(*reduced_exactly(x), quarter_turns))
    return where(ordinarily(~(abs(x) > _LARGE_ANGLE[x.width])), near, far)


def sin(x: Real) -> Real:
    return _sine(x, quarter_turns=0)


def cos(x: Real) -> Real:
    return _sine(x, quarter_turns=1)
