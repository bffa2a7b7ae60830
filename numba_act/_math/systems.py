"""Derivatives of every order, from differential equations.

If the slopes of a few functions are polynomials in those same functions, as tanh' = 1 - tanh² is, then so is each of
their derivatives. Like terms are gathered exactly, so a high order costs one evaluation of the functions, and a few
more multiplications.
"""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature

from .._graph.real import Real, as_real
from .._graph.rules import Rule
from .exponential import unscaled
from .polynomial import Exact, Polynomial, polynomial, unknowns

Members = Callable[..., Sequence[Real | None]]  # computes them from the arguments. None stands for 0
InMembers = Callable[..., Polynomial]  # a polynomial, written as a function of the members
MemberSlopes = Callable[..., Sequence[Polynomial | Exact]]  # likewise, the slope of each member by one argument


class System:
    """A few functions, its members, with their slopes by each argument. Any polynomial in them gets a custom rule.

        TANH = System(lambda x: [tanh(x)], lambda t: [1 - t * t])
        TANH.value(lambda t: t * t, x)  # tanh² x
        TANH.slope(lambda t: t * t, x)  # 2t - 2t³, at t = tanh x

    With `has_tail`, the first member comes scaled by the headroom, and is a factor of every term, just once.
    """

    def __init__(self, members: Members, *slopes: MemberSlopes, has_tail: bool = False) -> None:
        self._members = members
        self._has_tail = has_tail
        self._unknowns = unknowns(len(signature(slopes[0]).parameters))
        self._slopes = [by_argument(*self._unknowns) for by_argument in slopes]

    def value(self, function: InMembers, *arguments: Real) -> Real:
        return self._value(function(*self._unknowns), *arguments)

    def slope(self, function: InMembers, *arguments: Real, by: int = 0) -> Real:
        """By the argument with this index."""
        return self._slope(function(*self._unknowns), by, *arguments)

    def _value(self, function: Polynomial, *arguments: Real) -> Real:
        def primal(*numbers: Real) -> Real:
            result = as_real(function.at(self._members(*numbers)))
            return unscaled(result, result) if self._has_tail else result

        partials = [partial(self._slope, function, by) for by in range(len(arguments))]
        return Rule(str(function.terms), *partials).call(primal, *arguments)

    def _slope(self, function: Polynomial, by: int, *arguments: Real) -> Real:
        """The chain rule, in exact arithmetic."""
        slope = polynomial(0)
        for member, member_slope in enumerate(self._slopes[by]):
            slope += function.derivative(member) * member_slope
        return self._value(slope, *arguments)
