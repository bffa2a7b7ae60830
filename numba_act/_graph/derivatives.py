"""The chain rule, for ops that state no slope of their own."""

from collections.abc import Callable, Sequence
from functools import wraps
from hashlib import sha256

from .primitives import PRIMITIVES
from .real import Number, Real, lift, walk

Partial = Callable[..., Number]


class _Rule:
    """The partial derivatives of a function, by its leading arguments."""

    def __init__(self, name: str, partials: tuple[Partial, ...], identity: str = "") -> None:
        self.name, self.partials, self.identity = name, partials, identity or name

    def __repr__(self) -> str:  # part of a node's key, so it must hold no address
        return self.name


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


def derive(function: Callable[..., Real], at: Real, *parameters: Real) -> Real:
    """The slope of `function` by its first argument."""
    x = Real("function", (at,), at.width, _Rule("variable", ()))  # unlike any other use of the same value
    result = function(x, *parameters)
    nodes, needed = list(walk([result])), {result.key}
    for node in reversed(nodes):
        if node.key in needed:
            needed.update(argument.key for argument in _arguments(node))

    slopes = {x.key: lift(1, x)[0]}
    for node in nodes:
        inner, rule = [slopes.get(argument.key) for argument in _arguments(node)], PRIMITIVES[node.kind].slope
        if node.key in needed and any(slope is not None for slope in inner):
            assert rule, f"{node.kind} must lie inside a function that states its slope"
            slopes[node.key] = rule(node, inner)
    return lift(slopes.get(result.key, 0), x)[0]
