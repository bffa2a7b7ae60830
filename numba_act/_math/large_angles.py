"""Payne and Hanek's reduction of an angle of any size: only a few digits of 2/π decide where x lies in its turn."""

from functools import cache
from math import ldexp

from .._graph.accuracy import DOUBLE, Accuracy, wanting
from .._graph.real import Real, convert, fma, lift, where
from .coefficients import PI
from .rounding import rint

_BITS = 53  # of each digit
_WINDOW = 5  # digits, which keep r right for the float64 that is nearest to a multiple of π/2
_DIGITS = DOUBLE.bias // _BITS + _WINDOW
_LIMBS = (2.0**-45, 2.0**-90)  # multiples of each add up exactly, and the rest is too small for its roundings to count


def _arccotangent(n: int, one: int) -> int:
    """atan(1 / n) in fixed point, by its series."""
    total = 0
    power = one // n
    k = 0
    while power:
        total += (-1) ** k * (power // (2 * k + 1))
        power //= n * n
        k += 1
    return total


@cache
def _digits() -> list[int]:
    """Those of 2/π, with π from Machin's formula."""
    one = 1 << (_BITS * (_DIGITS + 1))
    pi = 16 * _arccotangent(5, one) - 4 * _arccotangent(239, one)
    return [(2 * one << (_BITS * place)) // pi % (1 << _BITS) for place in range(1, _DIGITS + 1)]


def _window(x: Real, largest_exponent: int) -> tuple[Real, list[Real]]:
    """x and the digits that matter, both shifted. The product of x with any earlier digit is whole turns."""

    def starting_at(first: int) -> list[float]:
        digits = _digits()[first : first + _WINDOW]
        return [ldexp(1, -_BITS * first), *(ldexp(digit, -_BITS * place) for place, digit in enumerate(digits, 1))]

    chosen = list(lift(*starting_at(0)))
    for first in range(1, _DIGITS):
        exponent = _BITS * first + DOUBLE.fraction_bits + 2
        if exponent <= largest_exponent:
            chosen = [where(abs(x) >= 2.0**exponent, *pair) for pair in zip(starting_at(first), chosen, strict=True)]
    return x * chosen[0], chosen[1:]


def _nearest_multiple(x: Real, step: float) -> Real:
    rounder = DOUBLE.rounder * step
    return x + rounder - rounder


def reduced_exactly(x: Real) -> tuple[Real, Real]:
    """r and a small whole n, where x is r + n · π/2 and some whole turns."""
    with wanting(Accuracy(DOUBLE, 53)):
        shifted, digits = _window(convert(x, DOUBLE), x.width.bias)
        sums = list(lift(0, 0, 0))
        for digit in digits:
            high = shifted * digit
            for quarter_turns in (high, fma(shifted, digit, -high)):
                rest = fma(rint(quarter_turns * 0.25), -4, quarter_turns)
                for k, step in enumerate(_LIMBS):
                    limb = _nearest_multiple(rest, step)
                    sums[k] += limb
                    rest -= limb
                sums[-1] += rest
        n = rint(sums[0])
        r = (sums[0] - n + sums[1] + sums[2]) * (PI / 2)
    return convert(r, x.width), convert(n, x.width)
