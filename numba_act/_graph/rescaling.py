"""A second try for a derivative that is finite, but overflows on the way.

Take x / (1 + e^-2x) far to the left, where e^-2x is just finite. The tangent of that term is twice as large, and
overflows, though the division would have brought it back. Tangents are linear in their seed, so the cure is to start
from a tiny seed, and to scale the result back up. That would lose small derivatives, so it is only the fallback.
"""

import math
from collections.abc import Callable

from .primitives import differentiable_operands
from .real import Real, as_real, walk, where
from .rules import Rule

_STEEP_FUNCTIONS = ("exp", "expm1", "sinh", "cosh", "pow", "power")  # the names of their rules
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


def rescaled_where_not_finite(first_try: Real, from_seed: Callable[[Real], Real], order: int) -> Real:
    """`first_try` where it is finite. Elsewhere it is `from_seed`, the same derivative from a seed other than 1."""
    is_finite = abs(first_try) < math.inf
    scale = 2.0 ** (first_try.width.headroom // order)
    tiny = as_real(1 / scale, like=first_try)
    seed = where(is_finite, 0, tiny)  # a second try that is not needed must not meet slow subnormals
    second_try = from_seed(seed) * scale**order
    return _RESCALED.node(where(is_finite, first_try, second_try), first_try)
