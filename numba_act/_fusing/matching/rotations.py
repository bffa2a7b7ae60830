"""The sites of a rotary embedding: x · cos + turned(x) · sin."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy

from ..._ops.rotary import rotary
from ..reading.operators import name_of
from .roles import is_cast, is_query, is_widening
from .site import Site, ancestors
from .terms import Term, Terms, terms_of
from .wildcards import matches, traced


def _turned_halves(x: Proxy, half: Any) -> Any:
    return torch.cat((-x[..., half:], x[..., :half]), -1)


def _turned_chunks(x: Proxy) -> Any:
    first, second = x.chunk(2, -1)
    return torch.cat((-second, first), -1)


def _turned_pairs(x: Proxy, start: int | None) -> Any:
    return torch.stack((-x[..., 1::2], x[..., start::2]), -1).flatten(-2)


_JOINING = ("cat", "stack")  # one of these ends every turn
_TURNS: list[tuple[Callable[[Proxy], Any], bool]] = [  # each with whether the pairs are neighbours
    (lambda x: _turned_halves(x, x.shape[-1] // 2), False),
    (lambda x: _turned_halves(x, x.size(-1) // 2), False),
    (_turned_chunks, False),
    (partial(_turned_pairs, start=None), True),
    (partial(_turned_pairs, start=0), True),
]


def _rotation(x: Proxy, _cos: Proxy, _sin: Proxy, turned: Callable[[Proxy], Any]) -> Any:
    return x * _cos + turned(x) * _sin


@cache
def _rotations() -> list[tuple[Term, bool]]:
    return [(traced(partial(_rotation, turned=turned)), is_interleaved) for turned, is_interleaved in _TURNS]


def rotations_in(graph: Graph) -> Iterator[Site]:
    if any(name_of(node) in _JOINING for node in graph.nodes):  # which is far quicker to see than a match
        widened = terms_of(graph, ignoring=is_widening)
        for root in graph.nodes:
            yield from _rotations_at(root, widened)


def _rotations_at(root: Node, widened: Terms) -> Iterator[Site]:
    """The op computes in float32 and rounds once. So it takes in a cast of x to float32, and one of the result."""
    total = root.args[0] if is_cast(root) else root
    settings = root.all_input_nodes[1:] if is_cast(root) else []
    for term, is_interleaved in _rotations():
        for bindings in matches(term, widened[total], {}):
            factors = {name: getattr(bindings[f"_{name}"], "node", None) for name in ("cos", "sin")}
            if None in factors.values():
                continue
            x = bindings["x"].node
            while is_widening(x):
                x = x.args[0]
            # A dtype that only this site asks for may as well be asked for within it.
            shared = [node for node in settings if len(node.users) > 1 or not is_query(node) or node.args[0] is not x]
            inner = ancestors(root, stop_at=[x, *factors.values(), *shared])
            yield Site(root, inner, "rotary", rotary, (x,), factors, options={"interleaved": is_interleaved})
