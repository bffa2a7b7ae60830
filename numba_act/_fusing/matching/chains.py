"""Chains: as many of the operators before a node as one formula can hold."""

import math
from collections.abc import Collection

from torch.fx import Node

from ..._api.calls import MOST_ARGUMENTS
from ..reading.operators import name_of
from .aliases import may_disturb
from .roles import Roles, axes_of, drops_axes, is_cast, is_holdable, is_query, is_reduction
from .site import inputs_of

_MOST_OPERATORS = 64  # a longer chain is cut, which keeps the time to compile each part short
_MOST_REDUCTIONS = 4  # a norm may hold two
# A kernel repeats for each element what the stock code does once for each parameter. Only these are worth the launch.
_CHEAP = frozenset("add sub subtract mul multiply neg negative".split())


def chain_at(root: Node, roles: Roles, leaving: Collection[Node]) -> frozenset[Node]:
    """The nodes of the longest chain that ends at the root, if it has two operators on data or is a norm; or none.

    It stops at the nodes that it is `leaving` to other ops.
    """
    if root not in roles.data or not is_holdable(root):
        return frozenset()
    if is_reduction(root) and root.all_input_nodes[0] in roles.reduced:
        return frozenset()
    chain = _grown(root, roles, leaving, most_inputs=math.inf)
    if len(inputs_of(chain)) > MOST_ARGUMENTS:  # they may first grow in number and then shrink, so this comes second
        chain = _grown(root, roles, leaving, most_inputs=MOST_ARGUMENTS)
    chain = _without_other_rows(root, chain, roles)
    operators = [node for node in chain if node in roles.data]
    if all(map(is_cast, operators)):
        return frozenset()
    return frozenset(chain if len(operators) > 1 or name_of(root) in ("layer_norm", "rms_norm") else ())


def _grown(root: Node, roles: Roles, leaving: Collection[Node], most_inputs: float) -> set[Node]:
    chain = {root}
    for node in reversed(root.graph.nodes):
        may_join = node < root and node not in leaving and _may_join(node, chain, roles)
        if may_join and len(inputs_of(chain | {node})) <= most_inputs:
            chain.add(node)
    return chain


def _may_join(node: Node, chain: set[Node], roles: Roles) -> bool:
    if not node.users or not chain.issuperset(node.users):  # a formula here has one result
        return False
    if node in roles.settings:
        return is_query(node) and node.args[1:] in (("dtype",), ("device",)) and not _must_run_early(node, chain, roles)
    if not is_holdable(node) or len(chain) >= _MOST_OPERATORS:
        return False
    if node not in roles.data and name_of(node) not in _CHEAP and not is_cast(node):
        return False
    if is_reduction(node) and not _may_reduce(node, chain, roles):
        return False
    return not _must_run_early(node, chain, roles)


def _may_reduce(node: Node, chain: set[Node], roles: Roles) -> bool:
    """All the reductions of a formula run along the same axes, of its whole input."""
    others = [each for each in chain if is_reduction(each)]
    if drops_axes(node) or node.all_input_nodes[0] in roles.reduced or len(others) >= _MOST_REDUCTIONS:
        return False
    return all(axes_of(other) == axes_of(node) for other in others)


def _must_run_early(node: Node, chain: set[Node], roles: Roles) -> bool:
    """The op runs in the root's place. Until then its inputs must not change, nor hold more memory than the node."""
    root = max(chain)
    inputs = node.all_input_nodes
    holds_more = len(roles.data.intersection(inputs)) > 1
    meanwhile = node.next
    while meanwhile is not root:
        if meanwhile not in chain and (
            may_disturb(meanwhile, inputs) or (holds_more and meanwhile.op == "call_module")
        ):
            return True
        meanwhile = meanwhile.next
    return False


def _without_other_rows(root: Node, chain: set[Node], roles: Roles) -> set[Node]:
    """Work on the small results of a reduction outside the chain stays outside too."""
    of_own_rows: set[Node] = set()
    for node in sorted(chain):
        if is_reduction(node) or not of_own_rows.isdisjoint(node.all_input_nodes):
            of_own_rows.add(node)
    kept: set[Node] = set()
    for node in sorted(chain, reverse=True):
        is_needed = node is root or kept.issuperset(node.users)
        if is_needed and (node not in roles.reduced or node in of_own_rows):
            kept.add(node)
    return kept
