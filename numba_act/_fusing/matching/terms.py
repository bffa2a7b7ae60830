"""Expressions in a form that does not depend on how they were written.

`x * x / 2`, `0.5 * x.pow(2)` and `torch.square(x) * 0.5` are one term: the product of 0.5, x and x. The table of
spellings tells which operator a node calls, and with what. This file adds the algebra of sums and products.
"""

import enum
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ..._api.users import torch_spellings
from ..._formulas.symbol import Spelling
from ..reading.operators import arguments_of, spelling_of


class Kind(enum.Enum):
    """The kinds of term other than a plain call of an operator."""

    SUM = enum.auto()  # its first part is a number, and no other is
    PRODUCT = enum.auto()  # likewise
    OPAQUE = enum.auto()  # its one part is its node, so it is equal only to itself
    WILDCARD = enum.auto()  # in a pattern, it stands for data or for a parameter. Its one part is its name
    ANYTHING = enum.auto()  # a wildcard that stands for any value at all


NEUTRAL = {Kind.SUM: 0, Kind.PRODUCT: 1}


@dataclass(frozen=True)
class Term:
    kind: Kind | Spelling
    parts: tuple[Any, ...]  # terms and literals
    is_data: bool = False  # it depends on the module's input, and not only on its parameters
    node: Node | None = field(default=None, compare=False)  # one that has this value, if any has


Value = Term | float
Terms = Mapping[Node, Term]


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def _has_data(part: object) -> bool:
    if isinstance(part, tuple | list):
        return any(map(_has_data, part))
    return isinstance(part, Term) and part.is_data


def _term(kind: Kind | Spelling, *parts: object) -> Term:
    return Term(kind, parts, is_data=_has_data(parts))


def _flattened(kind: Kind, operands: tuple[Value, ...]) -> Value:
    """A sum or a product, with those inside it opened up, and with all its numbers made one."""
    parts: list[Any] = []
    for operand in operands:
        # What is made of parameters alone stays whole, so that it can be an op's parameter.
        if isinstance(operand, Term) and operand.kind is kind and operand.is_data:
            parts += operand.parts
        else:
            parts.append(operand)
    numbers = [part for part in parts if is_number(part)]
    others = [part for part in parts if not is_number(part)]
    number = sum(numbers) if kind is Kind.SUM else math.prod(numbers)
    if number == NEUTRAL[kind] and len(others) == 1:
        return others[0]
    return _term(kind, number, *others)


def _sum(*summands: Value) -> Value:
    return _flattened(Kind.SUM, summands)


def _product(*factors: Value) -> Value:
    return _flattened(Kind.PRODUCT, factors)


def _reciprocal(x: Any) -> Value:
    return 1 / x if is_number(x) and x != 0 else _term(torch_spellings.reciprocal, x)


def _power(x: Value, exponent: Value) -> Value:
    """Models write a square or a cube as a product just as often."""
    if exponent == 2:
        return _product(x, x)
    if exponent == 3:
        return _product(x, x, x)
    return _term(torch_spellings.power, x, exponent)


_ALGEBRA: dict[Spelling, Callable[..., Value]] = {
    torch_spellings.add: _sum,
    torch_spellings.subtract: lambda a, b: _sum(a, _product(-1, b)),
    torch_spellings.negative: lambda a: _product(-1, a),
    torch_spellings.multiply: _product,
    torch_spellings.divide: lambda a, b: _product(a, _reciprocal(b)),
    torch_spellings.reciprocal: _reciprocal,
    torch_spellings.power: _power,
    torch_spellings.square: lambda a: _product(a, a),
}


def _call_in(node: Node, terms: Mapping[Node, Term]) -> Value | None:
    """What a node computes from the terms of its arguments, or None if it is no call of a known operator."""
    spelling = spelling_of(node)
    if spelling is None:
        return None
    arguments = arguments_of(node, spelling)
    if arguments is None:
        return None
    positional = map_arg(arguments.positional, terms.get)
    keywords = map_arg(arguments.keywords, terms.get)
    if spelling in _ALGEBRA and not keywords:
        return _ALGEBRA[spelling](*positional)
    return _term(spelling, *positional, *keywords.items())


def terms_of(graph: Graph, given: Terms | None = None, ignoring: Callable[[Node], bool] | None = None) -> Terms:
    """The term of each node. Some may be `given`, as a pattern's wildcards are. An ignored cast has its input's."""
    terms: dict[Node, Term] = {}
    for node in graph.nodes:
        term: Value | None
        if ignoring and ignoring(node):
            term = terms[node.all_input_nodes[0]]
        else:
            term = given[node] if given and node in given else _call_in(node, terms)
        if not isinstance(term, Term):
            has_data = any(terms[argument].is_data for argument in node.all_input_nodes)
            term = Term(Kind.OPAQUE, (node,), is_data=has_data or node.op in ("placeholder", "call_module"))
        terms[node] = replace(term, node=node)
    return terms
