"""A second try for a derivative that is finite, but overflows on the way.

Take x / (1 + e^-2x) far to the left, where e^-2x is just finite. The tangent of that term is twice as large, and
overflows, though the division would have brought it back. Tangents are linear in their seed, so the cure is to start
from a tiny seed, and to scale the result back up. That would lose small tangents, so it serves only for the steps that
have overflowed.
"""

import math
from collections.abc import Callable

from .accuracy import TRUTH
from .primitives import differentiable_operands
from .real import Real, as_real, rebuilt, walk, where
from .rules import Rule
from .usual import ordinarily

_STEEP_FUNCTIONS = ("exp", "expm1", "sinh", "cosh", "pow", "power")  # the names of their rules
_PRODUCTS = ("mul", "div", "rough_div")
_MAY_SHRINK = ("mul", "div", "function")  # the kinds of node that can bring a huge tangent back into range

# Higher orders differentiate only the first try. The name is in the outlines of formulas that call a backward pass.
_RESCALED = Rule("retaken", lambda first_try: 1, permanent=True)


def may_overflow_midway(result: Real, variable: Real) -> bool:
    """Whether a node whose tangent can outgrow its value is followed by one that can bring that tangent back."""
    varying = {variable.key}
    maybe_huge: set[bytes] = set()
    for node in walk([result], {variable.key}, differentiable_operands):
        operand_keys = [operand.key for operand in differentiable_operands(node)]
        if varying.isdisjoint(operand_keys):
            continue
        varying.add(node.key)
        follows_huge = not maybe_huge.isdisjoint(operand_keys)
        if follows_huge and node.kind in _MAY_SHRINK:
            return True
        has_pole = node.kind == "div" and node.operands[1].key in varying
        is_steep = node.kind == "function" and node.detail.name in _STEEP_FUNCTIONS
        if follows_huge or has_pole or is_steep:
            maybe_huge.add(node.key)
    return False


def _is_finite(x: Real) -> Real:
    return abs(x) < math.inf


def _powers_of(seed: Real, derivative: Real) -> dict[bytes, int]:
    """For each node, the power of the seed that it is proportional to."""
    powers = {seed.key: 1}
    for node in walk([derivative], powers):
        of_operands = [powers[operand.key] for operand in node.operands]
        if node.width is TRUTH:
            powers[node.key] = 0
        elif node.kind == "mul":
            powers[node.key] = sum(of_operands)
        elif node.kind == "function":  # its value is its first operand
            powers[node.key] = of_operands[0]
        else:
            powers[node.key] = max(of_operands, default=0)
    return powers


def rescaled_where_not_finite(first_try: Real, from_seed: Callable[[Real], Real], order: int) -> Real:
    """`first_try` where it is finite. Elsewhere, each step that overflows is taken from `from_seed`, scaled back up.

    That is the same derivative from a seed other than 1.
    """
    scale = 2.0 ** (first_try.width.headroom // order)
    tiny = as_real(1 / scale, like=first_try)
    seed = where(_is_finite(first_try), 0, tiny)  # a second try that is not needed must not meet slow subnormals
    scaled = from_seed(seed)
    powers = _powers_of(seed, scaled)

    def at_full_size(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if node.key == seed.key:
            return as_real(1, like=seed)
        power = powers.get(node.key)
        if not power or not (node.kind in _PRODUCTS or node.key == scaled.key):
            return None
        step = Real(node.kind, operands, node.width, node.detail)
        return where(_is_finite(step), step, node * scale**power)

    (second_try,) = rebuilt([scaled], at_full_size)
    return _RESCALED.node(where(ordinarily(_is_finite(first_try)), first_try, second_try), first_try)
