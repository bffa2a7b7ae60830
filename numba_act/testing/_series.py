"""Taylor series as a kind of number. A reference's slope, run on one, gives the derivatives of every order."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import zip_longest

from ._arithmetic import Arithmetic, Function, Numbers
from ._references import PI


def _on_values(compare: Function) -> Callable[[Series, Numbers], Numbers]:
    return lambda a, b: compare(a.terms[0], a.like(b).terms[0])


class Series:
    """The first `length` coefficients, as numbers of the kind `m`. Zeros at the end are left out."""

    __array_ufunc__ = None  # so that an array on the left hands the operator over

    def __init__(self, m: Arithmetic, terms: Sequence[Numbers], length: int) -> None:
        self.m = m
        self.terms = terms[:length]
        self.length = length

    def having(self, terms: Sequence[Numbers]) -> Series:
        return Series(self.m, terms, self.length)

    def like(self, other: Numbers) -> Series:
        return other if isinstance(other, Series) else self.having([self.m.number(other)])

    def derivative(self, order: int) -> Numbers:
        return self.terms[order] * math.factorial(order) if order < len(self.terms) else self.m.number(0)

    def __add__(self, other: Numbers) -> Series:
        return self.having([a + b for a, b in zip_longest(self.terms, self.like(other).terms, fillvalue=0)])

    def __mul__(self, other: Numbers) -> Series:
        a = self.terms
        b = self.like(other).terms
        count = min(self.length, len(a) + len(b) - 1)
        return self.having([sum(a[j] * b[k - j] for j in range(len(a)) if 0 <= k - j < len(b)) for k in range(count)])

    def __truediv__(self, other: Numbers) -> Series:
        b = self.like(other).terms
        quotient = list[Numbers]()
        for k in range(self.length if len(b) > 1 else len(self.terms)):
            known = sum(term * quotient[k - j] for j, term in enumerate(b[1 : k + 1], 1))
            quotient.append(self.m.divide((self.terms[k] if k < len(self.terms) else 0) - known, b[0]))
        return self.having(quotient)

    def __neg__(self) -> Series:
        return self.having([-term for term in self.terms])

    def __sub__(self, other: Numbers) -> Series:
        return self + -other

    def __rsub__(self, other: Numbers) -> Series:
        return -self + other

    def __rtruediv__(self, other: Numbers) -> Series:
        return self.like(other) / self

    def __abs__(self) -> Series:
        """At 0 it is x, as in the references' own tests for x < 0."""
        return self.having([abs(self.terms[0]), *(self.m.where(self < 0, -term, term) for term in self.terms[1:])])

    __radd__ = __add__
    __rmul__ = __mul__
    __lt__, __le__, __gt__, __ge__ = map(_on_values, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_on_values, (operator.eq, operator.ne))


class _OfSeries(Arithmetic):
    def times(self, a: Numbers, b: Numbers) -> Numbers:
        """A series that starts with 0 is not 0."""
        return a * b


def series_arithmetic(x: Series) -> Arithmetic:
    """The functions of x's kind of number, for series as long as x. Each is the integral of its slope."""
    m = x.m

    def function(value: Function, slope: Function) -> Function:
        def apply(inner: Numbers, *constants: Numbers) -> Series:
            inner = x.like(inner)
            start = value(inner.terms[0], *constants)
            if len(inner.terms) == 1:
                return inner.having([start])
            shorter = Series(m, inner.terms, inner.length - 1)
            rate = slope(shorter, *constants) * shorter.having([k * term for k, term in enumerate(inner.terms)][1:])
            return inner.having([start, *(term / k for k, term in enumerate(rate.terms, 1))])

        return apply

    def where(condition: Numbers, a: Numbers, b: Numbers) -> Series:
        pairs = zip_longest(x.like(a).terms, x.like(b).terms, fillvalue=0)
        return x.having([m.where(condition, *pair) for pair in pairs])

    def tanh_slope(z: Series) -> Series:
        small = of.exp(-2 * abs(z))  # 1 − tanh² would cancel
        return 4 * small / ((1 + small) * (1 + small))

    functions: dict[str, Function] = {
        "where": where,
        "divide": lambda a, b: x.like(a) / b,
        "sqrt": function(m.sqrt, lambda z: 0.5 / abs(of.sqrt(z))),
        "pow": function(m.pow, lambda z, exponent: of.pow(z, exponent - 1) * exponent),
        "exp": function(m.exp, lambda z: of.exp(z)),
        "expm1": function(m.expm1, lambda z: of.exp(z)),
        "log": function(m.log, lambda z: 1 / z),
        "log1p": function(m.log1p, lambda z: 1 / (1 + z)),
        "tanh": function(m.tanh, tanh_slope),
        "sin": function(m.sin, lambda z: of.cos(z)),
        "cos": function(m.cos, lambda z: -of.sin(z)),
        "erfc": function(m.erfc, lambda z: of.exp(-z * z) * (-2 / m.sqrt(m.number(PI)))),
    }
    of = _OfSeries(**vars(m) | functions)
    return of
