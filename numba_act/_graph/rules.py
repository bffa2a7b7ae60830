"""Custom derivative rules: how a function tells the chain rule its slopes, so that it is not differentiated inside.

The slope of a polynomial fit is a poor fit of the slope, and bit tricks have none. So such a function is one node,
whose operands are its primal (the value, as it is really computed) and then its arguments. The chain rule skips the
primal, and multiplies each argument's tangent by the rule's partial derivative.

A rule matters only while an argument is active, which means that it depends on a variable of a derivative that is being
taken. At other times the function gives its bare primal, so ordinary graphs pay nothing.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec

from .real import Number, Real, as_real, lift, where

Arguments = ParamSpec("Arguments")
Partial = Callable[..., "Number | None"]  # of all the arguments. None means that the result does not depend on this one


class Rule:
    """A function's partial derivatives, one for each argument.

    The node of a `permanent` rule is in every graph, active or not. That is for the functions that a user's formula
    calls: `outline` knows them by their names, which stored programs rely on. So never rename a permanent rule.
    """

    def __init__(self, name: str, *partials: Partial, permanent: bool = False, absorbs: bool = True) -> None:
        self.name = name
        self.partials = partials
        self.permanent = permanent
        self.absorbs = absorbs  # a slope of 0 beats an infinite tangent, and the reverse

    def __repr__(self) -> str:
        """This is part of a node's key. So rules that can share a primal and arguments need different names."""
        return self.name

    def node(self, primal: Real, *arguments: Real) -> Real:
        return Real("function", (primal, *arguments), primal.width, self)

    def call(self, function: Callable[..., Real], *numbers: Number) -> Real:
        """`function(*numbers)`, with this rule for its slopes."""
        arguments = lift(*numbers)
        primal = function(*map(passive, arguments))
        if self.permanent or any_active(*arguments):
            return self.node(primal, *arguments)
        return primal


def any_active(*values: object) -> bool:
    return any(isinstance(value, Real) and value.is_active for value in values)


def passive(value: Any) -> Any:
    """The same value, but not active. A primal is traced on such values, just as if no derivative were being taken."""
    if isinstance(value, Real) and value.is_active:
        return Real("passive", (value,), value.width)
    return value


def custom_derivative(**partials: Partial) -> Callable[[Callable[Arguments, Real]], Callable[Arguments, Real]]:
    """Give a function a rule, with a partial derivative for each argument that is named here.

    Each partial takes all of the function's arguments, by name. The others are options, or count as constants.
    """

    def decorate(function: Callable[Arguments, Real]) -> Callable[Arguments, Real]:
        signature = inspect.signature(function)

        @wraps(function)
        def with_rule(*args: Arguments.args, **keywords: Arguments.kwargs) -> Real:
            if not any_active(*args, *keywords.values()):
                return function(*args, **keywords)
            call = signature.bind(*args, **keywords)
            call.apply_defaults()
            return _call_by_name(function, partials, call.arguments)

        return with_rule

    return decorate


def _call_by_name(function: Callable[..., Real], partials: dict[str, Partial], given: dict[str, Any]) -> Real:
    """The node's arguments are those that have a partial, and that are no literals in this call."""
    names = [name for name in partials if isinstance(given[name], Real)]

    def partial_by(name: str, *arguments: Real) -> "Number | None":
        return partials[name](**given | dict(zip(names, arguments, strict=True)))

    rule = Rule(function.__name__, *(partial(partial_by, name) for name in names))
    primal = function(**{name: passive(value) for name, value in given.items()})
    return rule.node(primal, *(given[name] for name in names))


SAME_SLOPES = Rule("differentiated as", lambda model: 1)


def differentiated_as(primal: Real, model: Callable[[], Number]) -> Real:
    """`primal`, with the derivatives of `model()`, which is a plainer way to write the same function."""
    if not primal.is_active:
        return primal
    return SAME_SLOPES.node(primal, as_real(model(), like=primal))


def special_case(condition: Number, special: Number, general: Number) -> Real:
    """`where`, for a condition that singles out one value of a parameter, such as `beta == 0`.

    `special` does not show how the result changes with that parameter, so a derivative by it sees `general` alone.
    """
    if any_active(condition):
        general, _ = lift(general, special)
        return general
    return where(condition, special, general)
