"""Graphs as functions, and a site's stock operators as a graph of their own."""

from collections.abc import Callable
from types import MethodType
from typing import Any

from torch.fx import Graph

from ..matching.site import Site


def stock_graph(site: Site) -> Graph:
    """It takes the site's inputs. Its nodes are named by their places, so that equal sites give equal source."""
    graph = Graph()
    copies = {node: graph.placeholder(f"input_{k}") for k, node in enumerate(site.inputs)}
    for k, node in enumerate(sorted(site.inner)):
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].name = f"value_{k}"
    graph.output(copies[site.root])
    return graph


def source_of(graph: Graph) -> str:
    return graph.python_code("self").src


def compiled(graph: Graph) -> Callable[..., Any]:
    code = graph.python_code("self")
    namespace = dict(code.globals)
    exec(compile(code.src, "<numba_act fused module>", "exec"), namespace)
    return MethodType(namespace["forward"], compiled)  # it reads nothing from its `self`
