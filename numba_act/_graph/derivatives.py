"""The chain rule, for ops that state no slope of their own."""

from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

from .real import Number, Real, copysign, lift, walk, where

Partial = Callable[..., Number]

_PARTIALS: dict[str, tuple[Partial, ...]] = {
    "add": (lambda a, b: 1, lambda a, b: 1),
    "sub": (lambda a, b: 1, lambda a, b: -1),
    "mul": (lambda a, b: b, lambda a, b: a),
    "fma": (lambda a, b, c: b, lambda a, b, c: a, lambda a, b, c: 1),
    "neg": (lambda a: -1,),
    "abs": (lambda a: where(a == 0, 0, copysign(1, a)),),
    "copysign": (lambda a, b: copysign(1, a) * copysign(1, b), lambda a, b: 0),
}


class _Rule:
    """The partial derivatives of a function, by its leading arguments."""

    def __init__(self, name: str, partials: tuple[Partial, ...]) -> None:
        self.name, self.partials = name, partials

    def __repr__(self) -> str:  # part of a node's key, so it must hold no address
        return self.name


def differentiable(function: Callable[..., Real], *partials: Partial, name: str) -> Callable[..., Real]:
    """`function`, whose insides the chain rule skips in favour of `partials`."""
    rule = _Rule(name, partials)

    @wraps(function)
    def apply(*numbers: Number) -> Real:
        arguments = lift(*numbers)
        result = function(*arguments)
        return Real("function", (result, *arguments), result.width, rule)

    return apply


def derive(function: Callable[..., Real], at: Real, *parameters: Real) -> Real:
    """The slope of `function` by its first argument."""
    x = Real("function", (at,), at.width, _Rule("variable", ()))  # unlike any other use of the same value
    result = function(x, *parameters)
    nodes = list(walk([result]))
    varying = {x.key}
    for node in nodes:
        if any(operand.key in varying for operand in _arguments(node)):
            varying.add(node.key)
    needed = {result.key}
    for node in reversed(nodes):
        if node.key in needed:
            needed.update(operand.key for operand in _arguments(node))

    slopes: dict[bytes, Any] = {x.key: lift(1, x)[0]}
    for node in nodes:
        if node.key in needed and node.key in varying and node.key not in slopes:
            slopes[node.key] = _slope(node, slopes)
    return lift(slopes.get(result.key, 0), x)[0]


def _arguments(node: Real) -> tuple[Real, ...]:
    """The operands that a slope flows through: not a select's condition, nor a function's insides."""
    return node.operands[1:] if node.kind in ("select", "function") else node.operands


def _slope(node: Real, slopes: dict[bytes, Real]) -> Real:
    arguments = _arguments(node)
    if node.kind == "select":
        return where(node.operands[0], *(slopes.get(arm.key, 0) for arm in arguments))
    if node.kind == "div":  # in this order, so that a large divisor's square does not overflow
        a, b = arguments
        by_a = [slopes[a.key] / b] if a.key in slopes else []
        return reduce(Real.__add__, by_a + ([_absorbing(slopes[b.key] / b, -node)] if b.key in slopes else []))
    is_function = node.kind == "function"
    partials = node.detail.partials if is_function else _PARTIALS[node.kind]
    if any(argument.key in slopes for argument in arguments[len(partials) :]):
        if not partials:
            raise TypeError(f"the slope of {node.detail} is a second derivative, which no op has; supply slope=")
        raise TypeError(f"a parameter of {node.detail} depends on x, and only its first argument may")
    times = _absorbing if is_function else Real.__mul__
    pairs = zip(arguments, partials, strict=False)
    return reduce(Real.__add__, [times(slopes[a.key], partial(*arguments)) for a, partial in pairs if a.key in slopes])


def _absorbing(inner: Real, outer: Number) -> Real:
    """Their product, where 0 beats infinity: √max(x, 0) is flat below 0, and so is tanh(e^x) once e^x overflows."""
    if inner.kind == "constant":
        return inner * outer
    return where((inner == 0) | (outer == 0), 0, inner * outer)
