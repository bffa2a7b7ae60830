"""From a module's method to a function that computes the same with our ops."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import torch

from .._hosts.torch.internals import children_of, tensor_of
from .facts import Facts
from .readers import Chain
from .reading import Path, Reading
from .sites import Site, sites_in
from .steps import Step, suits_resampling
from .terms import terms_of

_FEW_OPERATORS = 5


class Rewritten(NamedTuple):
    """It is right for as long as its facts hold. Its function takes the module, a scope and the method's inputs."""

    facts: Facts
    function: Callable[..., Any] | None = None  # None if there is nothing to change
    summary: str = ""
    readers: tuple[Chain, ...] = ()  # for each product that the backward pass could compute again
    absorbed: frozenset[Path] = frozenset()  # the modules whose work it does
    is_short: bool = False  # its sites stand for only a few of PyTorch's operators
    reason: str = ""  # why there is no function


def _has_suitable_filters(module: Any, site: Site) -> bool:
    """Each call checks again."""
    if any(node.op != "get_attr" for node in site.filters):
        return False
    return all(suits_resampling(attrgetter(node.target)(module)) for node in site.filters)


def _read(module: Any, method: str, only: frozenset[Path] | None = None) -> tuple[Reading, list[Site]]:
    graph = (reading := Reading(only)).read(module, method)
    return reading, [] if graph is None else sites_in(terms_of(graph), partial(_has_suitable_filters, module))


def _function(graph: Any) -> Callable[..., Any]:
    code = graph.python_code("self")
    exec(compile(code.src, "<numba_act fused module>", "exec"), scope := dict(code.globals))
    return partial(scope["forward"], None)  # it reads nothing from a `self`


def _find_members_directly(graph: Any, module: Any) -> None:
    """Asking a module for a child or a parameter as an attribute takes longer than a small kernel."""
    for node in [node for node in graph.nodes if node.op in ("call_module", "get_attr")]:
        owner, path = module, node.target.split(".")
        with graph.inserting_before(node):
            for name in path if node.op == "call_module" else path[:-1]:
                owner = graph.call_function(getitem, (graph.call_function(children_of, (owner,)), name))
        if node.op == "call_module":
            node.op, node.target, node.args = "call_method", "__call__", (owner, *node.args)
        else:
            node.op, node.target, node.args = "call_function", tensor_of, (owner, path[-1])


def _stock_operators(site: Site) -> Callable[..., Any]:
    graph = torch.fx.Graph()
    copies = {node: graph.placeholder(f"input_{k}") for k, node in enumerate(site.inputs)}
    for node in sorted(site.inner):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[site.root])
    return _function(graph)


def rewritten(module: Any, method: str) -> Rewritten:
    """The first reading looks into every child that it can, and the second only into those with a part in a site."""
    reading, sites = _read(module, method)
    absorbed = frozenset(path for site in sites for path in site.owners)
    if sites:
        reading, sites = _read(module, method, absorbed)
    if not sites:
        reason = reading.reason or "it has no chain of operators that an op computes"
        return Rewritten(reading.facts, reason=reason)
    graph, steps = reading.graph, [Step(site, _stock_operators(site), module) for site in sites]
    is_short = sum(len(site.inner) for site in sites) <= _FEW_OPERATORS
    with graph.inserting_before():
        scope = graph.placeholder("scope")
    with graph.inserting_before(scope):
        owner = graph.placeholder("module")
    for site, step, inner in reversed([(site, step, site.inner) for site, step in zip(sites, steps, strict=True)]):
        root = site.root  # it changes in place, because it may be another site's input
        root.op, root.target, root.args, root.kwargs = "call_function", step.run, (scope, *site.inputs), {}
        for node in sorted(inner - {root}, reverse=True):
            graph.erase_node(node)
    _find_members_directly(graph, owner)
    summary = ", ".join(dict.fromkeys(site.op.name for site in reversed(sites)))
    readers = tuple(step.readers for step in steps if step.readers)
    return Rewritten(reading.facts, _function(graph), summary, readers, absorbed, is_short)
