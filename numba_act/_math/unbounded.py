"""Products whose steps can neither overflow nor underflow, for a call with extreme parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

from .._graph.accuracy import Strain, wanted
from .._graph.real import Number, Real, as_real, clip, copysign, fma, maximum, operation, where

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
        own = where(self.significand == 0, -ENDLESS, self.exponent)
        others = where(other.significand == 0, -ENDLESS, other.exponent)
        larger = maximum(own, others)
        total = bounded(Unbounded(self.significand, own - larger))
        total += bounded(Unbounded(other.significand, others - larger))
        return Unbounded(as_real(1, like=larger), larger) * total

    __rmul__ = __mul__


Gain: TypeAlias = "Number | Unbounded"  # a factor of a result, taken in before that can overflow or underflow


def is_extreme() -> bool:
    return wanted().strain is Strain.EXTREME


def binary_parts(x: Real) -> tuple[Real, Real]:
    """e and m, where x = 2^e m with m in [√½, √2). For a positive and finite x."""
    is_subnormal = x < x.width.smallest_normal
    shift = x.width.fraction_bits + 1  # makes any subnormal normal
    normal = where(is_subnormal, x * 2.0**shift, x)
    e = operation("exponent", normal)
    return where(is_subnormal, e - shift, e), operation("significand", normal)


def as_unbounded(number: Gain) -> Unbounded:
    if isinstance(number, Unbounded):
        return number
    x = as_real(number)
    exponent, significand = binary_parts(abs(x))
    return Unbounded(
        significand=where(abs(x) > 0, copysign(significand, x), x),
        exponent=where(abs(x) == math.inf, ENDLESS, exponent),
    )


def unbounded(number: Number) -> Gain:
    """The first factor of a product that `bounded` ends. Ordinary parameters need neither, and pay for neither."""
    return as_unbounded(number) if is_extreme() else number


def chosen(condition: Real, a: Gain, b: Gain) -> Unbounded:
    """`where`, for factors of such a product."""
    a = as_unbounded(a)
    b = as_unbounded(b)
    return Unbounded(where(condition, a.significand, b.significand), where(condition, a.exponent, b.exponent))


def bounded(number: Gain) -> Real:
    """As an ordinary number, rounded once: the power of two comes in two halves, of which the first is exact."""
    if not isinstance(number, Unbounded):
        return as_real(number)
    width = wanted().width
    limit = 3 * width.bias // 2  # past every finite result, while each half is still a normal number
    exponent = clip(number.exponent, -limit, limit)
    offset = width.rounder + width.bias  # leaves an exponent field in the low bits
    first = fma(exponent, 0.5, offset)
    second = exponent - (first - offset) + offset
    return number.significand * operation("low_bits_as_exponent", first) * operation("low_bits_as_exponent", second)
