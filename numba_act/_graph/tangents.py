"""Each primitive's step of the chain rule: from a node and its operands' tangents to the node's own tangent.

A tangent is None for an operand that does not depend on the variable. At least one of a node's is not.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from .real import Number, Real, as_real, convert, copysign, lift, operation, where
from .rules import Rule

Tangents = Sequence[Real | None]
TangentRule = Callable[[Real, Tangents], Real | None]

_PRODUCT = Rule("absorbing", lambda a, b: b, lambda a, b: a)  # so higher orders see a plain product, even at 0
_SIGN = Rule("sign")  # it has no arguments, and so no derivative
_UNDEFINED = Rule("undefined", permanent=True)  # marks the tangent of NaN, so that every higher order is NaN too


def absorbing(tangent: Real, factor: Number) -> Real:
    """Their product, where 0 beats infinity: √max(x, 0) is flat below 0, and so is tanh(e^x) once e^x overflows."""
    if tangent.kind == "constant":
        return tangent * factor
    product = where((tangent == 0) | (factor == 0), 0, tangent * factor)
    return _PRODUCT.node(product, *lift(tangent, factor))


def zero_or_product(adjoint: Real, slope: Real) -> Real:
    """Their product, or 0 where the adjoint is, whatever the slope."""
    if slope.kind == "constant":
        return adjoint * slope
    return _PRODUCT.node(where(adjoint == 0, 0, adjoint * slope), adjoint, slope)


def _total(terms: Sequence[Real]) -> Real | None:
    return reduce(Real.__add__, terms) if terms else None


def _only(tangents: Tangents) -> Real:
    (tangent,) = tangents
    assert tangent is not None
    return tangent


def _in_width_of(node: Real, tangent: Real) -> Real:
    """A constant stays one, so that a product with 1 can still be left out."""
    if tangent.kind == "constant":
        return as_real(tangent.detail, like=node)
    return convert(tangent, node.width)


def from_partials(*partials: Callable[..., Number]) -> TangentRule:
    """The usual rule: the sum of each tangent times its partial derivative, which is a function of the operands."""

    def rule(node: Real, tangents: Tangents) -> Real | None:
        pairs = zip(tangents, partials, strict=True)
        return _total([tangent * partial(*node.operands) for tangent, partial in pairs if tangent is not None])

    return rule


def sign(x: Real) -> Real:
    """The derivative of |x|."""
    return _SIGN.node(where(x == 0, 0, copysign(1, x)))


def of_quotient(node: Real, tangents: Tangents) -> Real | None:
    """a'/b - (b'/b) (a/b), which has no b² to overflow. It divides in the same way as the node."""
    _, divisor = node.operands
    of_dividend, of_divisor = tangents
    terms = []
    if of_dividend is not None:
        terms.append(operation(node.kind, of_dividend, divisor))
    if of_divisor is not None:
        terms.append(absorbing(operation(node.kind, of_divisor, divisor), -node))
    return _total(terms)


def of_root(node: Real, tangents: Tangents) -> Real:
    """Adding 0 gives √-0 the slope of √0."""
    return absorbing(_only(tangents), 0.5 / (node + 0))


def of_conversion(node: Real, tangents: Tangents) -> Real:
    return _in_width_of(node, _only(tangents))


def of_select(node: Real, tangents: Tangents) -> Real:
    condition, *arms = node.operands
    return _of_chosen_arm(condition, arms, tangents)


def of_minimum(node: Real, tangents: Tangents) -> Real:
    """The limit takes the slope at a tie."""
    x, limit = node.operands
    return _of_chosen_arm(x < limit, node.operands, tangents)


def of_maximum(node: Real, tangents: Tangents) -> Real:
    """The limit takes the slope at a tie."""
    x, limit = node.operands
    return _of_chosen_arm(x > limit, node.operands, tangents)


def _of_chosen_arm(condition: Real, arms: Sequence[Real], tangents: Tangents) -> Real:
    if_true, if_false = (
        _of_constant_arm(arm) if tangent is None else tangent for arm, tangent in zip(arms, tangents, strict=True)
    )
    return where(condition, if_true, if_false)


def _of_constant_arm(arm: Real) -> Real:
    """0, unless the arm is NaN: where a function is undefined, so is its slope."""
    zero = as_real(0, like=arm)
    is_nan = arm.kind == "constant" and math.isnan(arm.detail)
    if is_nan or arm.detail is _UNDEFINED:
        return _UNDEFINED.node(as_real(math.nan, like=arm), zero)
    return zero


def of_function(node: Real, tangents: Tangents) -> Real | None:
    """By its custom rule."""
    rule: Rule = node.detail
    _, *arguments = node.operands
    terms = []
    for tangent, partial in zip(tangents, rule.partials, strict=True):
        if tangent is None:
            continue
        factor = partial(*arguments)
        if factor is None:
            continue
        tangent = _in_width_of(node, tangent)
        # Such a factor cannot make 0 · ∞. Users' functions, whose rules are permanent, all turn a tangent of -0 into 0.
        is_harmless = not isinstance(factor, Real) and factor != 0 and not rule.permanent
        terms.append(tangent * factor if is_harmless or not rule.absorbs else absorbing(tangent, factor))
    return _total(terms)
