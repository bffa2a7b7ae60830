"""The chain rule, for ops that state no slope of their own."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from hashlib import sha256

from .primitives import PRIMITIVES
from .real import Number, Real, lift, walk, where

Partial = Callable[..., Number]

_STEEP = ("exp", "expm1", "sinh", "cosh", "pow", "power")
_ONCE_PLAIN = {"max": 0, "min": 0, "retaken": 1}  # each rule, and the operand that stood in its place


class _Rule:
    """The partial derivatives of a function, by its leading arguments."""

    def __init__(self, name: str, partials: tuple[Partial, ...] = (), identity: str = "") -> None:
        self.name, self.partials, self.identity = name, partials, identity or name

    def __repr__(self) -> str:  # part of a node's key, so it tells apart what has another slope, and holds no address
        return self.identity


def differentiable(
    function: Callable[..., Real], *partials: Partial, name: str, identity: str = ""
) -> Callable[..., Real]:
    """`function`, whose insides the chain rule skips in favour of `partials`."""
    rule = _Rule(name, partials, identity)

    @wraps(function)
    def apply(*numbers: Number) -> Real:
        arguments = lift(*numbers)
        result = function(*arguments)
        return Real("function", (result, *arguments), result.width, rule)

    return apply


def _arguments(node: Real) -> tuple[Real, ...]:
    return node.operands[PRIMITIVES[node.kind].passive :]


def outline(roots: Sequence[Real]) -> str:
    """A digest that leaves out the insides of functions, and so survives any tuning of them."""
    keys: dict[bytes, bytes] = {}
    for node in walk(roots):
        stated = node.kind == "function"
        label = repr((node.kind, getattr(node.detail, "identity", node.detail))).encode()
        keys[node.key] = sha256(label + b"".join(keys[operand.key] for operand in node.operands[stated:])).digest()
    return sha256(b"".join(keys[root.key] for root in roots)).hexdigest()[:16]


def as_released(roots: Sequence[Real]) -> list[Real]:
    """The same graph with the keys that the release 0.1.0 gave it: it knew rules by name, and had fewer of them."""
    rebuilt: dict[bytes, Real] = {}
    for node in walk(roots):
        operands, rule = tuple(rebuilt[operand.key] for operand in node.operands), node.detail
        if isinstance(rule, _Rule) and rule.identity in _ONCE_PLAIN:
            rebuilt[node.key] = operands[_ONCE_PLAIN[rule.identity]]
        else:
            rebuilt[node.key] = Real(
                node.kind, operands, node.width, _Rule(rule.name) if isinstance(rule, _Rule) else rule
            )
    return [rebuilt[root.key] for root in roots]


def _steps(result: Real, x: Real) -> list[Real]:
    """The nodes that the slope flows through, on its way from x to the result."""
    nodes, needed, varying = list(walk([result])), {result.key}, {x.key}
    for node in reversed(nodes):
        if node.key in needed:
            needed.update(argument.key for argument in _arguments(node))
    for node in nodes:
        if any(argument.key in varying for argument in _arguments(node)):
            varying.add(node.key)
    return [node for node in nodes if node.key in needed and node.key in varying and node.key != x.key]


def _chained(steps: Sequence[Real], x: Real, seed: Number) -> Real:
    """`seed` times the slope of the last step."""
    slope = lift(seed, x)[0]
    slopes = {x.key: slope}
    for node in steps:
        rule = PRIMITIVES[node.kind].slope
        assert rule, f"{node.kind} must lie inside a function that states its slope"
        slope = slopes[node.key] = rule(node, [slopes.get(argument.key) for argument in _arguments(node)])
    return slope


def _may_overflow_early(steps: Sequence[Real], x: Real) -> bool:
    """Whether a step whose slope can outgrow its value is followed by one that can bring that slope back in range."""
    varying, steep = {x.key, *(node.key for node in steps)}, set()
    for node in steps:
        after_steep = any(argument.key in steep for argument in _arguments(node))
        if after_steep and node.kind in ("mul", "div", "function"):
            return True
        is_pole = node.kind == "div" and node.operands[1].key in varying
        if after_steep or is_pole or (node.kind == "function" and node.detail.identity in _STEEP):
            steep.add(node.key)
    return False


def derive(function: Callable[..., Real], at: Real, *parameters: Real) -> Real:
    """The slope of `function` by its first argument."""
    x = Real("function", (at,), at.width, _Rule("variable"))  # unlike any other use of the same value
    result = function(x, *parameters)
    steps = _steps(result, x)
    slope = _chained(steps, x, 1 if steps or result.key == x.key else 0)
    if not _may_overflow_early(steps, x):
        return slope
    # As in x / (1 + e^-2x). Such a slope is taken again, scaled down. Elsewhere a seed of 0 avoids slow subnormals.
    is_finite, scale = abs(slope) < math.inf, 2.0**x.width.headroom
    again = _chained(steps, x, where(is_finite, *lift(0, 1 / scale, x)[:2])) * scale
    return Real("function", (where(is_finite, slope, again), slope), x.width, _Rule("retaken"))
