"""Exact polynomials in several unknowns, which are multiplied out while a formula is traced."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from itertools import pairwise, product, zip_longest

from .._graph.real import Number, Real, fma, lift

Exact = int | Fraction
Powers = tuple[int, ...]  # of each unknown in turn, with no zeros at the end


class Polynomial:
    def __init__(self, terms: Iterable[tuple[Sequence[int], Exact]]) -> None:
        totals: dict[Powers, Exact] = defaultdict(int)
        for powers, coefficient in terms:
            length = max((k + 1 for k, power in enumerate(powers) if power), default=0)
            totals[tuple(powers[:length])] += coefficient
        self.terms = [(powers, coefficient) for powers, coefficient in totals.items() if coefficient]

    def __add__(self, other: Polynomial | Exact) -> Polynomial:
        return Polynomial(self.terms + polynomial(other).terms)

    def __mul__(self, other: Polynomial | Exact) -> Polynomial:
        pairs = product(self.terms, polynomial(other).terms)
        return Polynomial(([i + j for i, j in zip_longest(p, q, fillvalue=0)], a * b) for (p, a), (q, b) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | Exact) -> Polynomial:
        return self + -other

    def __rsub__(self, other: Exact) -> Polynomial:
        return -self + other

    def __truediv__(self, divisor: int) -> Polynomial:
        return self * Fraction(1, divisor)

    def __pow__(self, power: int) -> Polynomial:
        return reduce(Polynomial.__mul__, [self] * power)

    def by(self, k: int) -> Polynomial:
        """The derivative by the kth unknown."""
        return Polynomial(((*p[:k], p[k] - 1, *p[k + 1 :]), c * p[k]) for p, c in self.terms if len(p) > k and p[k])

    def at(self, values: Sequence[Real | None]) -> Number:
        """By Horner's rule, with the first unknown outermost. None stands for 0."""
        if not values:
            return sum(coefficient for _, coefficient in self.terms)
        x, *others = values

        def coefficient(power: int) -> Number:
            return Polynomial((p[1:], c) for p, c in self.terms if sum(p[:1]) == power).at(others)

        if x is None or not self.terms:
            return coefficient(0)
        powers = sorted({sum(p[:1]) for p, _ in self.terms}, reverse=True)
        result = coefficient(powers[0])
        for high, low in pairwise(powers):
            factor, spare = (x, 0) if high - low == 1 else (x * x, high - low - 2)
            result = fma(_times_power(result, x, spare), factor, coefficient(low))
        return _times_power(result, x, powers[-1])


def _times_power(number: Number, x: Real, power: int) -> Real:
    """A factor at a time, so that no power overflows or underflows before the product does."""
    return reduce(Real.__mul__, [x] * power, lift(number, x)[0])


def polynomial(number: Polynomial | Exact) -> Polynomial:
    return number if isinstance(number, Polynomial) else Polynomial([((), number)])


def unknowns(count: int) -> list[Polynomial]:
    return [Polynomial([((0,) * k + (1,), 1)]) for k in range(count)]
