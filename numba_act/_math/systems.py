"""Derivatives of every order, from differential equations.

If the slopes of a few functions are polynomials in those same functions, as tanh' = 1 - tanh² is, then so is each of
their derivatives. Like terms are gathered exactly, so a high order costs one evaluation of the functions, and a few
more multiplications.
"""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature

from .._graph.real import Real, lift
from .._graph.rules import Rule
from .exponential import unscaled
from .polynomial import Exact, Polynomial, polynomial, unknowns

Expression = Callable[..., Polynomial]  # of the members
Slopes = Callable[..., Sequence[Polynomial | Exact]]  # of the members; it gives the slope of each


class System:
    """`members` computes the functions from the arguments, and there is one of `slopes` for each argument.

    With `has_tail`, the first member comes scaled by the headroom, and is a factor of every term, just once.
    """

    def __init__(self, members: Callable[..., Sequence[Real | None]], *slopes: Slopes, has_tail: bool = False) -> None:
        self._members, self._slopes, self._has_tail = members, slopes, has_tail

    def value(self, expression: Expression, *arguments: Real) -> Real:
        return self._value(expression(*self._unknowns()), *arguments)

    def slope(self, expression: Expression, *arguments: Real, by: int = 0) -> Real:
        return self._slope(expression(*self._unknowns()), by, *arguments)

    def _unknowns(self) -> list[Polynomial]:
        return unknowns(len(signature(self._slopes[0]).parameters))

    def _slope(self, function: Polynomial, by: int, *arguments: Real) -> Real:
        terms = (function.by(k) * slope for k, slope in enumerate(self._slopes[by](*self._unknowns())))
        return self._value(sum(terms, polynomial(0)), *arguments)

    def _value(self, function: Polynomial, *arguments: Real) -> Real:
        def compute(*numbers: Real) -> Real:
            (result,) = lift(function.at(self._members(*numbers)))
            return unscaled(result, result) if self._has_tail else result

        slopes = [partial(self._slope, function, by) for by in range(len(arguments))]
        return Rule(str(function.terms), *slopes).call(compute, *arguments)
