"""Products whose steps can neither overflow nor underflow, for a call with extreme parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

from .._graph.accuracy import Strain, wanted
from .._graph.real import Number, Real, clip, copysign, fma, lift, maximum, operation, where

ENDLESS = 2.0**20  # the exponent of an infinite factor, which 0 and a vanished tail outweigh, as in the limit


@dataclass(frozen=True)
class Unbounded:
    """significand · 2^exponent. The significand is near ±1, or is 0 or NaN."""

    significand: Real
    exponent: Number

    def __mul__(self, other: Gain) -> Unbounded:
        other = as_unbounded(other)
        return Unbounded(self.significand * other.significand, self.exponent + other.exponent)

    def __truediv__(self, other: Gain) -> Unbounded:
        other = as_unbounded(other)
        return Unbounded(self.significand / other.significand, self.exponent - other.exponent)

    def __rtruediv__(self, other: Gain) -> Unbounded:
        return as_unbounded(other) / self

    def __add__(self, other: Unbounded) -> Unbounded:
        exponents = [where(term.significand == 0, -ENDLESS, term.exponent) for term in (self, other)]
        top = maximum(*exponents)
        total = bounded(Unbounded(self.significand, exponents[0] - top))
        total += bounded(Unbounded(other.significand, exponents[1] - top))
        return Unbounded(*lift(1, top)) * total

    __rmul__ = __mul__


Gain: TypeAlias = "Number | Unbounded"


def is_extreme() -> bool:
    return wanted().strain is Strain.EXTREME


def binary_parts(x: Real) -> tuple[Real, Real]:
    """e and m, where x = 2^e m with m in [√½, √2). For a positive and finite x."""
    subnormal, lift_by = x < x.width.smallest_normal, x.width.fraction_bits + 1
    normal = where(subnormal, x * 2.0**lift_by, x)
    e = operation("exponent", normal)
    return where(subnormal, e - lift_by, e), operation("significand", normal)


def as_unbounded(number: Gain) -> Unbounded:
    if isinstance(number, Unbounded):
        return number
    (x,) = lift(number)
    exponent, significand = binary_parts(abs(x))
    return Unbounded(where(abs(x) > 0, copysign(significand, x), x), where(abs(x) == math.inf, ENDLESS, exponent))


def unbounded(number: Number) -> Gain:
    """The first factor of a product that `bounded` ends. Ordinary parameters need neither, and pay for neither."""
    return as_unbounded(number) if is_extreme() else number


def chosen(condition: Real, a: Gain, b: Gain) -> Unbounded:
    """`where`, for factors of such a product."""
    a, b = as_unbounded(a), as_unbounded(b)
    return Unbounded(where(condition, a.significand, b.significand), where(condition, a.exponent, b.exponent))


def bounded(number: Gain) -> Real:
    """Rounded once: the power of two comes in two halves, of which the first is exact."""
    if not isinstance(number, Unbounded):
        return lift(number)[0]
    width = wanted().width
    magic, limit = 1.5 * 2**width.fraction_bits + width.bias, 3 * width.bias // 2
    exponent = clip(number.exponent, -limit, limit)
    first = fma(exponent, 0.5, magic)
    second = exponent - (first - magic) + magic
    return number.significand * operation("low_bits_as_exponent", first) * operation("low_bits_as_exponent", second)
