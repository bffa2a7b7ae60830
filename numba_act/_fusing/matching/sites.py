"""Finding the sites of a graph: the longest chains, each with a tuned op if one computes all of it."""

from collections.abc import Callable, Iterator

from torch.fx import Graph, Node

from ..reading.operators import name_of, spelling_of
from .aliases import may_disturb
from .chains import chain_at
from .losses import losses_at, widen_logits_last
from .norms import group_norms_at, name_of_chain
from .roles import Roles, ask_before_casts, is_cast
from .rotations import rotations_in
from .site import Site
from .terms import terms_of
from .tuned import activations_at, anti_aliased_at, gates_at


def sites_in(graph: Graph, is_suitable: Callable[[Site], bool]) -> list[Site]:
    """They do not overlap, and the last is first. One within a single child is left to be changed with that child."""
    ask_before_casts(graph)
    widen_logits_last(graph)
    finder = _Finder(graph)
    sites = []
    taken: set[Node] = set()
    for root in reversed(graph.nodes):
        if root in taken or not spelling_of(root):
            continue
        site = next(filter(is_suitable, finder.candidates_at(root)), None)
        if site:
            taken |= site.inner
            if not _is_within_one_child(site):
                sites.append(site)
    return sites


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._roles = Roles(graph)
        self._terms = terms_of(graph)
        self._uncast = terms_of(graph, ignoring=is_cast)
        self._rotations = list(filter(_can_replace, rotations_in(graph)))

    def candidates_at(self, root: Node) -> Iterator[Site]:
        """The best is first."""
        yield from (site for site in self._rotations if site.root is root)
        yield from filter(_can_replace, losses_at(root))
        chain = chain_at(root, self._roles, leaving={site.root for site in self._rotations})
        on_data = chain & self._roles.data
        for find in (anti_aliased_at, group_norms_at, gates_at, activations_at):
            for site in find(root, self._terms):
                is_worth_an_op = len(site.inner - self._roles.reduced) > 1 or name_of(root) == "group_norm"
                if on_data <= site.inner and is_worth_an_op and _can_replace(site):
                    yield site
        if chain:
            yield Site(root, chain, name_of_chain(root, on_data, self._uncast), is_worth_recomputing=True)


def _can_replace(site: Site) -> bool:
    """Its operators are known, nothing else reads their results, and nothing may write its inputs meanwhile."""
    inner = site.inner
    if not all(map(spelling_of, inner)):
        return False
    for node in inner - {site.root}:
        if not inner.issuperset(node.users):
            return False
    first = min(inner)  # nodes compare by their order in the graph
    meanwhile = [node for node in site.root.graph.nodes if first < node < site.root and node not in inner]
    return not any(_interferes(node, site) for node in meanwhile)


def _interferes(node: Node, site: Site) -> bool:
    """The op runs in the root's place, and so after this node, where some of the stock operators ran before it."""
    return may_disturb(node, site.read_before(node))


def _is_within_one_child(site: Site) -> bool:
    children = {node.meta["owner"][:1] for node in site.inner}  # the empty path is the module itself
    return len(children) == 1 and () not in children
