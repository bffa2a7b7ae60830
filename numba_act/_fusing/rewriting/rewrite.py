"""From a module's method to a function that computes the same with our ops."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, getitem
from typing import Any, NamedTuple

from torch.fx import Graph, Node
from torch.nn import Module

from ..._hosts.torch.internals import children_of, tensor_of
from ..._kernels.resampling import TAPS
from ..matching.sites import Site, sites_in
from ..reading.assumptions import Assumptions
from ..reading.reader import Path, Reader
from .consumers import Chain
from .replacement import Replacement

_FEW_OPERATORS = 5  # up to this many of PyTorch's operators cost the host less than one of ours


class Rewritten(NamedTuple):
    """What became of a method. It is right for as long as its assumptions hold."""

    assumptions: Assumptions
    function: Callable[..., Any] | None = None  # of the module, a `Scope` or None, and the method's inputs
    reason: str = ""  # why there is no function
    summary: str = ""  # the names of the ops
    consumers: tuple[Chain, ...] = ()  # of each product that the backward pass could compute again
    inlined: frozenset[Path] = frozenset()  # the modules whose work it does
    is_short: bool = False  # its ops stand for only a few of PyTorch's operators


def rewritten(module: Module, method_name: str) -> Rewritten:
    """The first reading inlines every child that it can, and the second only those with a part in a site."""
    reader = Reader()
    sites = _sites_read_by(reader, module, method_name)
    inlined: set[Path] = set()
    for site in sites:
        inlined |= site.owners
    if sites:
        reader = Reader(only=inlined)
        sites = _sites_read_by(reader, module, method_name)
    if not sites:
        return Rewritten(reader.assumptions, reason=reader.reason or "it has no chain of operators that an op computes")

    replacements = [Replacement(site, _stock_operators(site), module) for site in sites]
    operator_count = sum(len(site.inner) for site in sites)
    op_names = dict.fromkeys(site.op.name for site in reversed(sites))
    return Rewritten(
        reader.assumptions,
        _function_with(replacements, sites, reader.graph),
        summary=", ".join(op_names),
        consumers=tuple(each.consumers for each in replacements if each.consumers),
        inlined=frozenset(inlined),
        is_short=operator_count <= _FEW_OPERATORS,
    )


def _sites_read_by(reader: Reader, module: Module, method_name: str) -> list[Site]:
    graph = reader.read(module, method_name)
    return [] if graph is None else sites_in(graph, partial(_has_suitable_filters, module))


def _has_suitable_filters(module: Module, site: Site) -> bool:
    """Each call checks again. Neither looks at the values, which would wait for the GPU; the kernel reads them."""
    for node in site.filters:
        if node.op != "get_attr":
            return False
        taps = attrgetter(node.target)(module)
        if taps.numel() != TAPS or taps.requires_grad:
            return False
    return True


def _stock_operators(site: Site) -> Callable[..., Any]:
    """The nodes that a site's op replaces, as a function of its inputs."""
    graph = Graph()
    copies = {node: graph.placeholder(f"input_{k}") for k, node in enumerate(site.inputs)}
    for node in sorted(site.inner):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[site.root])
    return _compiled(graph)


def _function_with(replacements: list[Replacement], sites: list[Site], graph: Graph) -> Callable[..., Any]:
    """It changes the graph, after which the sites no longer describe it."""
    with graph.inserting_before():
        scope = graph.placeholder("scope")
    with graph.inserting_before(scope):
        module = graph.placeholder("module")
    unneeded: set[Node] = set()
    for site, replacement in zip(sites, replacements, strict=True):
        unneeded |= site.inner - {site.root}
        _turn_into(site.root, "call_function", replacement.run, (scope, *site.inputs))
        site.root.kwargs = {}
    for node in sorted(unneeded, reverse=True):
        graph.erase_node(node)
    _fetch_members_directly(graph, module)
    return _compiled(graph)


def _fetch_members_directly(graph: Graph, module: Node) -> None:
    """Asking a module for a child or a parameter as an attribute takes longer than a small kernel."""
    for node in list(graph.nodes):
        if node.op == "call_module":
            with graph.inserting_before(node):
                child = _descendant(graph, module, node.target.split("."))
            _turn_into(node, "call_method", "__call__", (child, *node.args))
        elif node.op == "get_attr":
            *path, name = node.target.split(".")
            with graph.inserting_before(node):
                owner = _descendant(graph, module, path)
            _turn_into(node, "call_function", tensor_of, (owner, name))


def _descendant(graph: Graph, module: Node, path: list[str]) -> Node:
    for name in path:
        children = graph.call_function(children_of, (module,))
        module = graph.call_function(getitem, (children, name))
    return module


def _turn_into(node: Node, kind: str, target: object, args: tuple[Any, ...]) -> None:
    """The node changes in place, because a site may hold it as an input."""
    node.op = kind
    node.target = target
    node.args = args


def _compiled(graph: Graph) -> Callable[..., Any]:
    code = graph.python_code("self")
    namespace = dict(code.globals)
    exec(compile(code.src, "<numba_act fused module>", "exec"), namespace)
    return partial(namespace["forward"], None)  # it reads nothing from a `self`
