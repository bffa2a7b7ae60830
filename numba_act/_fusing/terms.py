"""Expressions in a form that does not depend on their spelling, and matching them against patterns.

`x * x / 2`, `0.5 * x.pow(2)` and `torch.square(x) * 0.5` are one term: the product of 0.5, x and x.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

from torch.fx import Node
from torch.fx.node import map_arg

from .operators import name_of

_NEUTRAL = {"sum": 0, "product": 1}
_ROUNDING = 1e-8  # models write constants such as √(2/π) to eight digits or more

Bindings = dict[str, Any]


@dataclass(frozen=True)
class Term:
    kind: str
    parts: tuple[Any, ...]  # terms and literals. A sum or a product has its one number first
    is_data: bool = False  # it depends on the module's input, and not only on its parameters
    node: Any = field(default=None, compare=False)  # one that has this value


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _term(kind: str, *parts: Any) -> Term:
    return Term(kind, parts, any(isinstance(part, Term) and part.is_data for part in parts))


def _joined(kind: str, *operands: Any) -> Any:
    """What is made of parameters alone stays whole, so that it can be an op's parameter."""
    parts = [p for x in operands for p in (x.parts if isinstance(x, Term) and x.kind == kind and x.is_data else [x])]
    number = (sum if kind == "sum" else math.prod)(filter(_is_number, parts))
    others = [part for part in parts if not _is_number(part)]
    return others[0] if number == _NEUTRAL[kind] and len(others) == 1 else _term(kind, number, *others)


def _times(*factors: Any) -> Any:
    return _joined("product", *factors)


def _reciprocal(x: Any) -> Any:
    return 1 / x if _is_number(x) and x else _term("reciprocal", x)


def _power(x: Any, exponent: Any) -> Any:
    return _times(*[x] * int(exponent)) if exponent in (2, 3) else _term("power", x, exponent)


def _function(kind: str, *defaults: tuple[str, Any]) -> Callable[..., Term]:
    """Of a tensor, and then of arguments that may come by position or by name, or be left out."""

    def term(x: Any, *args: Any, **named: Any) -> Term:
        rest = [named.pop(name, default) for name, default in defaults[len(args) :]]
        return _term(kind, x, *args, *rest, *named.items())

    return term


_CONVOLUTION = ("weight", None), ("bias", None), ("stride", 1), ("padding", 0)
SPELLINGS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: _joined("sum", a, b),
    "sub": lambda a, b: _joined("sum", a, _times(-1, b)),
    "neg": lambda a: _times(-1, a),
    "mul": lambda a, b: _times(a, b),
    **dict.fromkeys(["div", "truediv"], lambda a, b: _times(a, _reciprocal(b))),
    "reciprocal": _reciprocal,
    "pow": _power,
    "square": lambda a: _power(a, 2),
    **dict.fromkeys(["clamp", "clip"], _function("clamp", ("min", None), ("max", None))),
    **dict.fromkeys(["min", "minimum"], _function("min")),
    **{name: _function(name) for name in "abs erf exp expm1 gt sigmoid sin tanh where".split()},
    **{name: _function(name, ("inplace", False)) for name in "mish relu relu6 silu".split()},
    "gelu": _function("gelu", ("approximate", "none")),
    "softplus": _function("softplus", ("beta", 1), ("threshold", 20)),
    **{name: _function(name) for name in "expand getattr getitem size to".split()},
    "chunk": _function("chunk", ("chunks", None), ("dim", 0)),
    "pad": _function("pad", ("pad", None), ("mode", "constant")),
    "conv1d": _function("conv1d", *_CONVOLUTION, ("dilation", 1), ("groups", 1)),
    "conv_transpose1d": _function("conv_transpose1d", *_CONVOLUTION, ("output_padding", 0), ("groups", 1)),
}


def terms_of(graph: Any, wildcard: Callable[[Node], Term] | None = None) -> dict[Node, Term]:
    """The term of each node. One whose operator is not known here is equal only to itself."""
    terms: dict[Node, Term] = {}
    for node in graph.nodes:
        is_data = node.op in ("placeholder", "call_module") or any(terms[x].is_data for x in node.all_input_nodes)
        try:
            term = SPELLINGS[name_of(node)](*map_arg(node.args, terms.get), **map_arg(node.kwargs, terms.get))
        except (KeyError, TypeError):
            term = wildcard(node) if wildcard and node.op == "placeholder" else None
        terms[node] = replace(term if isinstance(term, Term) else Term("other", (node,), is_data), node=node)
    return terms


def matches(pattern: Any, term: Any, found: Bindings) -> Iterator[Bindings]:
    """Each way to give the pattern's wildcards values, beyond those `found`, that makes it this term."""
    if isinstance(pattern, tuple | list):
        if isinstance(term, tuple | list):
            yield from _match_each(pattern, term, found)
    elif not isinstance(pattern, Term):
        if _is_same(pattern, term):
            yield found
    elif pattern.kind in ("wildcard", "anything"):
        name = pattern.parts[0]
        if (pattern.kind == "anything" or _can_stand_for(pattern, term)) and found.get(name, term) == term:
            yield {name: term} | found
    elif pattern.kind in _NEUTRAL:
        yield from _match_in_any_order(pattern, term, found)
    elif isinstance(term, Term) and term.kind == pattern.kind:
        yield from _match_each(pattern.parts, term.parts, found)


def _is_same(literal: Any, term: Any) -> bool:
    return (
        math.isclose(literal, term, rel_tol=_ROUNDING) if _is_number(literal) and _is_number(term) else literal == term
    )


def _can_stand_for(wildcard: Term, term: Any) -> bool:
    if isinstance(term, Term):
        return term.node is not None and term.is_data == wildcard.is_data
    return _is_number(term) and not wildcard.is_data


def _match_each(patterns: Sequence[Any], terms: Sequence[Any], found: Bindings) -> Iterator[Bindings]:
    if not patterns and not terms:
        yield found
    elif len(patterns) == len(terms):
        for more in matches(patterns[0], terms[0], found):
            yield from _match_each(patterns[1:], terms[1:], more)


def _match_in_any_order(pattern: Term, term: Any, found: Bindings) -> Iterator[Bindings]:
    """A wildcard may take what is left of the number. So `x * sigmoid(beta * x)` matches `x * sigmoid(x)`."""
    kind, (wanted, *patterns) = pattern.kind, pattern.parts
    if isinstance(term, Term):
        number, *parts = term.parts if term.kind == kind else (_NEUTRAL[kind], term)
    else:
        number, parts = term, []
    if not _is_number(number) or len(parts) > len(patterns):
        return
    if len(parts) < len(patterns):
        parts.append(number - wanted if kind == "sum" else number / wanted)
    elif not _is_same(wanted, number):
        return
    for order in permutations(parts):
        yield from _match_each(patterns, order, found)
