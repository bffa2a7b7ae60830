"""Finding the parts of a graph that one of our ops computes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from torch.fx import Node

from .._api.packing import packed
from .._ops.anti_aliasing import anti_aliased
from .._ops.gates import gated
from . import formulas
from .formulas import Keeps
from .operators import may_disturb, name_of
from .reading import Path
from .terms import SPELLINGS, Term, matches


class Site(NamedTuple):
    """`op` gives the value of `root`, so the nodes between its arguments and that need not run."""

    root: Node
    op: Any
    data: list[Node]
    parameters: dict[str, Any]  # numbers and nodes
    keeps: Keeps = Keeps.ALWAYS
    is_gate: bool = False
    filters: tuple[Node, ...] = ()  # the taps of an anti-aliased op, for upsampling and then for decimating
    logarithms: tuple[str, ...] = ()  # the parameters that are the exponentials of their nodes

    @property
    def arrays(self) -> dict[str, Node]:
        return {name: value for name, value in self.parameters.items() if isinstance(value, Node)}

    @property
    def inputs(self) -> list[Node]:
        return [*self.data, *self.arrays.values(), *self.filters]

    @property
    def inner(self) -> set[Node]:
        return _ancestors(self.root, stops=set(self.inputs))

    @property
    def owners(self) -> set[Path]:
        """The modules whose `forward` has a part in it, with those that call them."""
        return {node.meta["owner"][:k] for node in self.inner for k in range(len(node.meta["owner"]) + 1)}


def _ancestors(node: Node, stops: Any = ()) -> set[Node]:
    """With the node itself."""
    found, waiting = set(), [node]
    while waiting:
        if (node := waiting.pop()) not in found and node not in stops:
            found.add(node)
            waiting += node.all_input_nodes
    return found


def _fits(table: list[formulas.Formula], term: Term) -> Iterator[tuple[formulas.Formula, list[Term], dict[str, Any]]]:
    """Each formula that the term is, with its data and its parameters."""
    for formula in table:
        for found in matches(formula.pattern, term, {}):
            data = [found[name] for name in formulas.DATA if name in found]
            names = [name for name in formula.op._definition.parameters if name in found]  # in the op's order
            yield formula, data, {name: getattr(found[name], "node", found[name]) for name in names}


def _with_exponentials(site: Site, terms: Mapping[Node, Term]) -> Site:
    """The site with the `exp` of its log-scale parameters. That costs a tile next to nothing, and saves a launch."""
    exponents = {name: terms[node].parts[0].node for name, node in site.arrays.items() if terms[node].kind == "exp"}
    return site._replace(parameters=site.parameters | exponents, logarithms=tuple(exponents))


def _anti_aliased(root: Node, terms: Mapping[Node, Term]) -> Iterator[Site]:
    for upsampling, downsampling in formulas.resamplings():
        for after in matches(downsampling, terms[root], {}):
            for formula, (doubled,), parameters in _fits(formulas.activations(), after["x"]):
                for before in matches(upsampling, doubled, {}):
                    filters = before["up_taps"].node, after["down_taps"].node
                    site = Site(root, anti_aliased(formula.op), [before["x"].node], parameters, filters=filters)
                    yield from (_with_exponentials(site, terms), site)


def _gates(root: Node, terms: Mapping[Node, Term]) -> Iterator[Site]:
    found: list[Any] = [
        (formula.op, *data, parameters, formula.keeps)
        for formula, data, parameters in _fits(formulas.whole_gates(), terms[root])
    ]
    if name_of(root) == "mul" and len(root.args) == len(root.all_input_nodes) == 2:
        factors = [terms[factor] for factor in root.args]
        for activated, up in (factors, factors[::-1]):
            fits = _fits(formulas.activations(), activated)
            found += [(gated(fit.op), *data, up, parameters, fit.keeps) for fit, data, parameters in fits if up.is_data]
    for op, gate, up, parameters, keeps in found:
        if gate.node in _ancestors(up.node) or up.node in _ancestors(gate.node):
            continue  # such as squeeze and excitation, whose factors differ in shape
        for packing, interleaved in formulas.packings():
            for whole in matches(packing, (gate, up), {}):
                yield Site(root, packed(op, interleaved=interleaved), [whole["x"].node], parameters, is_gate=True)
        if all(user.op != "output" and name_of(user) != "add" for user in root.users):  # nor a weighted residual
            yield Site(root, op, [gate.node, up.node], parameters, keeps, is_gate=True)


def _activations(root: Node, terms: Mapping[Node, Term]) -> Iterator[Site]:
    for formula, (x,), parameters in _fits(formulas.activations(), terms[root]):
        yield Site(root, formula.op, [x.node], parameters, formula.keeps)


def _can_replace(site: Site) -> bool:
    """It is several known operators, nothing else reads their results, and nothing may write its data meanwhile."""
    inner = site.inner
    if len(inner) < 2 or any(name_of(node) not in SPELLINGS for node in inner):
        return False
    if any(user not in inner for node in inner - {site.root} for user in node.users):
        return False
    first = min(inner)
    meanwhile = [node for node in site.root.graph.nodes if first < node < site.root and node not in inner]
    for node in meanwhile:
        read_before = [x for x in site.inputs if any(user in inner and user < node for user in x.users)]
        if any(node in x.users for x in site.data) or may_disturb(node, read_before):
            return False
    return True


def sites_in(terms: Mapping[Node, Term], suits: Callable[[Site], bool]) -> list[Site]:
    """The largest that do not overlap, but for those that lie within one child, which can be changed by itself."""
    sites, taken = [], set()
    for root in reversed(list(terms)):
        found = (site for find in (_anti_aliased, _gates, _activations) for site in find(root, terms))
        if root not in taken and (site := next((s for s in found if _can_replace(s) and suits(s)), None)):
            taken |= site.inner
            holders = {node.meta["owner"][:1] for node in site.inner}
            if () in holders or len(holders) > 1:
                sites.append(site)
    return sites
