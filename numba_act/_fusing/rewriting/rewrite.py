"""From a module's method to a function that computes the same with our ops."""

from collections.abc import Callable, Sized
from functools import partial
from operator import attrgetter, getitem
from typing import Any, NamedTuple

from torch.fx import Graph, Node
from torch.nn import Module

from ..._hosts.torch.internals import children_of, tensor_of
from ..._kernels.resampling import TAPS
from ..matching.aliases import needs_separate_arguments
from ..matching.site import Site
from ..matching.sites import sites_in
from ..operands import FEW_OPERATORS
from ..reading.assumptions import Assumptions
from ..reading.forms import Form
from ..reading.operators import name_of
from ..reading.reader import Path, Reader
from .consumers import Route
from .losses import LossReplacement
from .replacement import Replacement
from .stock import compiled


class Rewritten(NamedTuple):
    """What became of a method, for one form of call. It is right for as long as its assumptions hold."""

    assumptions: Assumptions
    function: Callable[..., Any] | None = None  # of the module, a `Scope` or None, and all the call's arguments
    reason: str = ""  # why there is no function
    summary: str = ""  # the names of the ops
    consumers: tuple[Route, ...] = ()  # of each result that the backward pass could compute again
    ends_in_an_op: bool = False  # it returns the result of its one op, which is worth computing again
    inlined: frozenset[Path] = frozenset()  # the modules whose work it does
    is_short: bool = False  # each of its ops stands for only a few of PyTorch's operators
    only_adds: bool = False  # each of its ops is a sum of tensors
    needs_separate_arguments: bool = False  # it is wrong for a call in which two share memory


def rewritten(module: Module, method_name: str, form: Form) -> Rewritten:
    """The first reading inlines every child that it can, and the second only those with a part in a site."""
    reader = Reader()
    sites = _sites_in(reader.read(module, method_name, form), module)
    inlined: set[Path] = set()
    for site in sites:
        inlined |= site.owners
    if sites:
        reader = Reader(only=inlined)
        sites = _sites_in(reader.read(module, method_name, form), module)
    return _with_sites(reader, sites)._replace(inlined=frozenset(inlined if sites else ()))


def rewritten_function(function: Callable[..., Any], form: Form, op_name: str) -> Rewritten:
    """Of a plain function, in which only the sites of this op change. What it gives takes None for a module."""
    reader = Reader()
    graph = reader.read_function(function, form)
    return _with_sites(reader, [] if graph is None else sites_in(graph, lambda site: site.name == op_name))


def _sites_in(graph: Graph | None, module: Module) -> list[Site]:
    return [] if graph is None else sites_in(graph, partial(_has_suitable_filters, module))


def _with_sites(reader: Reader, sites: list[Site]) -> Rewritten:
    if not sites:
        return Rewritten(reader.assumptions, reason=reader.reason or "it has no chain of operators that an op computes")
    replacements: list[Any] = [
        LossReplacement(site) if site.name == "cross_entropy" else Replacement(site) for site in sites
    ]
    ends_in_an_op = len(sites) == 1 and sites[0].is_worth_recomputing and _is_only_returned(sites[0].root)
    if ends_in_an_op:
        replacements[0].joins_scope = True
    needs_separate = any(map(needs_separate_arguments, sites))  # before the graph changes
    only_adds = all(name_of(node) == "add" for site in sites for node in site.inner)
    return Rewritten(
        reader.assumptions,
        _function_with(replacements, sites, reader.graph),
        summary=", ".join(dict.fromkeys(site.name for site in reversed(sites))),
        consumers=tuple(each.consumers for each in replacements if each.consumers),
        ends_in_an_op=ends_in_an_op,
        is_short=all(len(site.inner) <= FEW_OPERATORS for site in sites),
        only_adds=only_adds,
        needs_separate_arguments=needs_separate,
    )


def _is_only_returned(node: Node) -> bool:
    return [user.op for user in node.users] == ["output"] and next(iter(node.users)).args[0] is node


def _has_suitable_filters(module: Module, site: Site) -> bool:
    """Each call checks again. Neither looks at the values, which would wait for the GPU; the kernel reads them."""
    for node in site.filters:
        if node.op != "get_attr":
            return False
        taps = attrgetter(node.target)(module)
        if taps.numel() != TAPS or taps.requires_grad:
            return False
    return True


def _function_with(replacements: list[Any], sites: list[Site], graph: Graph) -> Callable[..., Any]:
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
    _check_what_is_unpacked(graph)
    _fetch_members_directly(graph, module)
    return compiled(graph)


def _check_what_is_unpacked(graph: Graph) -> None:
    """A graph has `a, b = y` as `y[0]` and `y[1]`, which would pass over a third item in silence."""
    for node in list(graph.nodes):
        if "length" in node.meta:
            with graph.inserting_before(min(node.users, default=graph.output_node())):
                graph.call_function(_check_length, (node, node.meta["length"]))


def _check_length(items: Sized, expected: int) -> None:
    if len(items) != expected:
        problem = "too many" if len(items) > expected else "not enough"
        raise ValueError(f"{problem} values to unpack (expected {expected}, got {len(items)})")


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
