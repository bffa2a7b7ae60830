"""Finding sites: the parts of a graph that one of our ops computes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from torch.fx import Graph, Node

from ..._api.operation import Operation
from ..._api.packing import packed
from ..._api.users import torch_spellings
from ..._ops.anti_aliasing import anti_aliased
from ..._ops.gates import gated
from ..kinks import CLAMP_PASSES_AT_BOUNDS
from ..reading.operators import may_disturb, spelling_of
from ..reading.reader import Path
from . import patterns
from .patterns import KeepsInput, Pattern
from .terms import Term, terms_of
from .wildcards import DATA, matches

Terms = Mapping[Node, Term]
Parameters = dict[str, Node | float]


class Site(NamedTuple):
    """`op` gives the value of `root`, so the nodes between its inputs and that need not run."""

    root: Node
    op: Operation
    data: list[Node]  # x, or a gate's two inputs
    parameters: Parameters
    keeps_input: KeepsInput = KeepsInput.ALWAYS
    is_gate: bool = False
    filters: tuple[Node, ...] = ()  # the taps of an anti-aliased op, for upsampling and then for decimating
    logarithms: tuple[str, ...] = ()  # the parameters that are the exponentials of their nodes

    @property
    def arrays(self) -> dict[str, Node]:
        """The parameters that are not numbers."""
        return {name: value for name, value in self.parameters.items() if isinstance(value, Node)}

    @property
    def inputs(self) -> list[Node]:
        return [*self.data, *self.arrays.values(), *self.filters]

    @property
    def inner(self) -> set[Node]:
        """The nodes that the op replaces, the root among them."""
        return _ancestors(self.root, stop_at=set(self.inputs))

    @property
    def owners(self) -> set[Path]:
        """The modules whose `forward` has a part in it, with those that call them."""
        found: set[Path] = set()
        for node in self.inner:
            path = node.meta["owner"]
            found.update(path[:length] for length in range(len(path) + 1))
        return found


class _Match(NamedTuple):
    """An op that computes a term, with what it must be given."""

    op: Operation
    data: list[Term]
    parameters: Parameters
    keeps_input: KeepsInput


def sites_in(graph: Graph, is_suitable: Callable[[Site], bool]) -> list[Site]:
    """The largest that do not overlap, last first. One within a single child is left to be changed with that child."""
    terms = terms_of(graph)
    sites = []
    taken: set[Node] = set()
    for root in reversed(graph.nodes):
        if root in taken:
            continue
        for site in chain(_anti_aliased_at(root, terms), _gates_at(root, terms), _activations_at(root, terms)):
            if _can_replace(site) and is_suitable(site):
                taken |= site.inner
                if not _is_within_one_child(site):
                    sites.append(site)
                break
    return sites


def _matches_among(table: list[Pattern], term: Term) -> Iterator[_Match]:
    for pattern in table:
        for bindings in matches(pattern.term, term, {}):
            data = [bindings[name] for name in DATA if name in bindings]
            parameters = {}
            for name in pattern.op._definition.parameters:  # in the order in which the op takes its arrays
                if name in bindings:
                    value = bindings[name]
                    parameters[name] = value.node if isinstance(value, Term) else value
            yield _Match(pattern.op, data, parameters, pattern.keeps_input)


def _activations_at(root: Node, terms: Terms) -> Iterator[Site]:
    for op, (x,), parameters, keeps_input in _matches_among(patterns.activations(), terms[root]):
        yield Site(root, op, [x.node], parameters, keeps_input)


def _gates_at(root: Node, terms: Terms) -> Iterator[Site]:
    for op, (gate, up), parameters, keeps_input in _gate_matches(root, terms):
        if gate.node in _ancestors(up.node) or up.node in _ancestors(gate.node):
            continue  # such as squeeze and excitation, whose factors differ in shape
        for packing in patterns.packings():
            for bindings in matches(packing.gate_and_up, (gate, up), {}):
                packed_op = packed(op, interleaved=packing.is_interleaved)
                yield Site(root, packed_op, [bindings["x"].node], parameters, is_gate=True)
        if not _is_returned_or_added(root):
            yield Site(root, op, [gate.node, up.node], parameters, keeps_input, is_gate=True)


def _gate_matches(root: Node, terms: Terms) -> Iterator[_Match]:
    """A whole gate, or else a product of data and any activation, in either order."""
    for match in _matches_among(patterns.whole_gates(), terms[root]):
        # Where `clamp` stops a gradient at a number, it shares it with a bound that is a tensor, as no op does.
        if CLAMP_PASSES_AT_BOUNDS or not isinstance(match.parameters["limit"], Node):
            yield match
    has_two_factors = len(root.args) == len(root.all_input_nodes) == 2
    if spelling_of(root) is not torch_spellings.multiply or not has_two_factors:
        return
    left, right = (terms[factor] for factor in root.args)
    for activated, up in ((left, right), (right, left)):
        if up.is_data:
            for match in _matches_among(patterns.activations(), activated):
                yield match._replace(op=gated(match.op), data=[*match.data, up])


def _is_returned_or_added(product: Node) -> bool:
    """Such a product is likely to weight a whole result or a residual, by a factor of another shape."""
    return any(user.op == "output" or spelling_of(user) is torch_spellings.add for user in product.users)


def _anti_aliased_at(root: Node, terms: Terms) -> Iterator[Site]:
    """It works backwards from the root: the decimation, the activation, and the upsampling."""
    for resampling in patterns.resamplings():
        for after in matches(resampling.after, terms[root], {}):
            for op, (upsampled,), parameters, _ in _matches_among(patterns.activations(), after["x"]):
                for before in matches(resampling.before, upsampled, {}):
                    filters = (before["up_taps"].node, after["down_taps"].node)
                    site = Site(root, anti_aliased(op), [before["x"].node], parameters, filters=filters)
                    yield _with_exponentials(site, terms)
                    yield site


def _with_exponentials(site: Site, terms: Terms) -> Site:
    """The site with the `exp` of its log-scale parameters. That costs a tile next to nothing, and saves a launch."""
    exponents = {}
    for name, node in site.arrays.items():
        if terms[node].kind is torch_spellings.exp:
            exponents[name] = terms[node].parts[0].node
    return site._replace(parameters=site.parameters | exponents, logarithms=tuple(exponents))


def _can_replace(site: Site) -> bool:
    """It is several known operators, nothing else reads their results, and nothing may write its inputs meanwhile."""
    inner = site.inner
    if len(inner) < 2 or not all(map(spelling_of, inner)):
        return False
    for node in inner - {site.root}:
        if not inner.issuperset(node.users):
            return False
    first = min(inner)  # nodes compare by their order in the graph
    meanwhile = [node for node in site.root.graph.nodes if first < node < site.root and node not in inner]
    return not any(_interferes(node, site, inner) for node in meanwhile)


def _interferes(node: Node, site: Site, inner: set[Node]) -> bool:
    """The op runs in the root's place, and so after this node, where some of the stock operators ran before it."""
    if any(node in x.users for x in site.data):
        return True
    earlier = {each for each in inner if each < node}
    already_read = [x for x in site.inputs if not earlier.isdisjoint(x.users)]
    return may_disturb(node, already_read)


def _is_within_one_child(site: Site) -> bool:
    children = {node.meta["owner"][:1] for node in site.inner}  # the empty path is the module itself
    return len(children) == 1 and () not in children


def _ancestors(start: Node, stop_at: Collection[Node] = ()) -> set[Node]:
    """The node, and all that it is computed from."""
    found = set()
    waiting = [start]
    while waiting:
        node = waiting.pop()
        if node not in found and node not in stop_at:
            found.add(node)
            waiting += node.all_input_nodes
    return found
