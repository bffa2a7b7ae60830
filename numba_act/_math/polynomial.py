"""Exact polynomials in several unknowns, which are multiplied out while a formula is traced."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from itertools import pairwise, product, zip_longest

from .._graph.real import Number, Real, as_real, fma

Exact = int | Fraction
Powers = tuple[int, ...]  # of each unknown in turn, with no zeros at the end


class Polynomial:
    """A sum of terms, each an exact coefficient times powers of the unknowns. Like terms are gathered."""

    def __init__(self, terms: Iterable[tuple[Sequence[int], Exact]]) -> None:
        totals: dict[Powers, Exact] = defaultdict(int)
        for powers, coefficient in terms:
            totals[_without_trailing_zeros(powers)] += coefficient
        self.terms = [(powers, coefficient) for powers, coefficient in totals.items() if coefficient]

    def __add__(self, other: Polynomial | Exact) -> Polynomial:
        return Polynomial(self.terms + polynomial(other).terms)

    def __mul__(self, other: Polynomial | Exact) -> Polynomial:
        terms = []
        for (powers, coefficient), (other_powers, other_coefficient) in product(self.terms, polynomial(other).terms):
            added = [a + b for a, b in zip_longest(powers, other_powers, fillvalue=0)]
            terms.append((added, coefficient * other_coefficient))
        return Polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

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

    def derivative(self, unknown: int) -> Polynomial:
        """By the unknown with this index."""
        terms = []
        for powers, coefficient in self.terms:
            if unknown < len(powers) and powers[unknown]:
                lowered = list(powers)
                lowered[unknown] -= 1
                terms.append((lowered, coefficient * powers[unknown]))
        return Polynomial(terms)

    def at(self, values: Sequence[Real | None]) -> Number:
        """Its value, by Horner's rule, with the first unknown outermost. None stands for 0."""
        if not values:
            return sum(coefficient for _, coefficient in self.terms)
        x, *others = values
        if x is None or not self.terms:
            return self._factor_of(0).at(others)

        powers = sorted({_first_power(powers) for powers, _ in self.terms}, reverse=True)
        result = self._factor_of(powers[0]).at(others)
        for higher, lower in pairwise(powers):
            addend = self._factor_of(lower).at(others)
            if higher - lower == 1:
                result = fma(as_real(result, like=x), x, addend)
            else:
                result = fma(_times_power(result, x, higher - lower - 2), x * x, addend)
        return _times_power(result, x, powers[-1])

    def _factor_of(self, power: int) -> Polynomial:
        """What this power of the first unknown is multiplied by, as a polynomial in the others."""
        return Polynomial(
            (powers[1:], coefficient) for powers, coefficient in self.terms if _first_power(powers) == power
        )


def _first_power(powers: Powers) -> int:
    return powers[0] if powers else 0


def _without_trailing_zeros(powers: Sequence[int]) -> Powers:
    length = len(powers)
    while length and not powers[length - 1]:
        length -= 1
    return tuple(powers[:length])


def _times_power(number: Number, x: Real, power: int) -> Real:
    """A factor at a time, so that no power overflows or underflows before the product does."""
    return reduce(Real.__mul__, [x] * power, as_real(number, like=x))


def polynomial(number: Polynomial | Exact) -> Polynomial:
    return number if isinstance(number, Polynomial) else Polynomial([((), number)])


def unknowns(count: int) -> list[Polynomial]:
    """Each of so many unknowns, as a polynomial."""
    powers_of_each = [[0] * index + [1] for index in range(count)]
    return [Polynomial([(powers, 1)]) for powers in powers_of_each]
