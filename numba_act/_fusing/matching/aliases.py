"""Which nodes may share memory, and so who may write to a value. Children may, and a few operators."""

from collections.abc import Collection

from torch.fx import Node

from ..reading.operators import CASTS, MAKE_A_NEW_TENSOR, name_of
from .roles import is_holdable, is_query
from .site import Site

_MAY_HAND_ON = CASTS | {"contiguous", "detach"}
# These update an argument, such as a running mean, though their names do not say so.
_WRITERS = frozenset(
    """batch_norm native_batch_norm batch_norm_update_stats instance_norm embedding embedding_bag
    fused_moving_avg_obs_fake_quant""".split()
)


def _makes_a_new_tensor(node: Node) -> bool:
    """A child with weights does. One without, such as Identity or Dropout, may hand its input on."""
    if node.op == "call_module":
        return node.meta["has_weights"]
    name = name_of(node)
    return name in MAKE_A_NEW_TENSOR or (is_holdable(node) and name not in _MAY_HAND_ON)


def _sources(start: Node) -> set[Node]:
    """The node, and those before it whose memory it may share."""
    found = set()
    waiting = [start]
    while waiting:
        node = waiting.pop()
        if node in found or is_query(node):
            continue
        found.add(node)
        if not _makes_a_new_tensor(node):
            waiting += node.all_input_nodes
    return found


def _may_write(node: Node) -> bool:
    """To its arguments. Any child may, or a hook that it gets later."""
    return node.op == "call_module" or name_of(node) in _WRITERS


def may_disturb(node: Node, values: Collection[Node]) -> bool:
    """Whether an operator on these values could give another result after the node has run than before."""
    if node.op == "call_function" and not name_of(node):
        return True  # it may set one of PyTorch's modes
    if not _may_write(node):
        return False
    shared = set().union(*map(_sources, values))
    if any(each.op == "get_attr" and each.target.startswith(f"{node.target}.") for each in shared):
        return True  # a child may write to its own tensors too
    return any(shared & _sources(argument) for argument in node.all_input_nodes)


def needs_separate_arguments(site: Site) -> bool:
    """One argument may be written to between the site's operators, which is harmless unless it is also another."""
    first = min(site.inner)
    writers = [node for node in site.root.graph.nodes if first < node < site.root and _may_write(node)]
    for writer in writers:
        if _reach_an_argument(writer.all_input_nodes) and _reach_an_argument(site.read_before(writer)):
            return True
    return False


def _reach_an_argument(values: Collection[Node]) -> bool:
    return any(source.op == "placeholder" for value in values for source in _sources(value))


def is_private(value: Node, readers: Collection[Node]) -> bool:
    """Nobody can write to it later: the method made it, and neither returns it nor gives it to a child.

    The `readers` are known to do no more than read it.
    """
    waiting = list(_sources(value))
    if any(node.op in ("placeholder", "get_attr") for node in waiting):
        return False
    seen = set(readers)
    while waiting:
        for user in waiting.pop().users:
            if user.op in ("output", "call_module"):
                return False
            if user not in seen and not is_query(user) and not _makes_a_new_tensor(user):
                seen.add(user)
                waiting.append(user)
    return True
