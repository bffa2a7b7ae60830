"""The sites of group norms, and the names of chains that are norms."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch.fx import Node, Proxy

from ..._ops.norms import group_norm
from ..reading.operators import argument_named, name_of
from . import patterns
from .roles import is_cast, is_query
from .site import Site, ancestors
from .terms import Term, Terms
from .tuned import matches_among
from .wildcards import matches, traced

_SMOOTH = ("silu", "gelu", "gelu_tanh", "faster_gelu", "mish", "sigmoid")  # so their gradients need no conventions


def group_norms_at(root: Node, terms: Terms) -> Iterator[Site]:
    """With the activation after it, if there is one."""
    if name_of(root) == "group_norm":
        yield from _group_norm(root, root, None)
    for op, (x,), parameters in matches_among(patterns.activations(), terms[root]):
        is_plain = all(value == op._definition.defaults[name] for name, value in parameters.items())
        if name_of(x.node) == "group_norm" and op.name in _SMOOTH and is_plain:
            yield from _group_norm(root, x.node, op.name)


def _group_norm(root: Node, norm: Node, activation: str | None) -> Iterator[Site]:
    x, groups, weight, bias, epsilon = map(
        partial(argument_named, norm), ("input", "num_groups", "weight", "bias", "eps")
    )
    arrays = {name: node for name, node in (("weight", weight), ("bias", bias)) if node is not None}
    if type(groups) is int and type(epsilon) in (int, float):
        name = f"group_norm({activation})" if activation else "group_norm"
        options = {"groups": groups, "epsilon": epsilon, "activation": activation}
        inner = ancestors(root, stop_at=[x, *arrays.values()])
        yield Site(root, inner, name, group_norm, (x,), arrays, options=options, is_worth_recomputing=True)


_INVERSE_ROOTS: list[Callable[[Proxy], Any]] = [torch.rsqrt, lambda x: x**-0.5, lambda x: 1 / x.sqrt()]


def _rms_norm(x: Proxy, weight: Proxy, epsilon: Proxy, _axes: Proxy, inverse_root: Callable[[Proxy], Any]) -> Any:
    return x * inverse_root((x * x).mean(_axes, True) + epsilon) * weight


def _layer_norm(
    x: Proxy, weight: Proxy, bias: Proxy, epsilon: Proxy, _axes: Proxy, inverse_root: Callable[[Proxy], Any]
) -> Any:
    return _rms_norm(x - x.mean(_axes, True), weight, epsilon, _axes, inverse_root) + bias


@cache
def _norms() -> list[tuple[str, Term]]:
    norms: dict[str, Callable[..., Any]] = {"layer_norm": _layer_norm, "rms_norm": _rms_norm}
    return [(name, traced(partial(norm, inverse_root=root))) for name, norm in norms.items() for root in _INVERSE_ROOTS]


def name_of_chain(root: Node, on_data: frozenset[Node], uncast: Terms) -> str:
    """What the report calls it. A norm keeps its own formula, which rounds where the stock code does."""
    operators = {node for node in on_data if not is_cast(node) and not is_query(node)}
    if [name_of(node) for node in operators] in (["layer_norm"], ["rms_norm"]):
        return name_of(operators.pop())
    for name, term in _norms():
        for bindings in matches(term, uncast[root], {}):
            if operators <= ancestors(root, stop_at=[bindings["x"].node]):
                return name
    return "formula"
