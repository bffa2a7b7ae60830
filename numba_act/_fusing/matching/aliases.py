"""Which nodes may share memory, and so who may write to a value. The graph's own operators never do."""

from collections.abc import Collection

from torch.fx import Node

from ..reading.operators import CASTS, MAKE_A_NEW_TENSOR, name_of
from .roles import is_holdable, is_query

_MAY_HAND_ON = CASTS | {"contiguous", "detach"}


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


def may_disturb(node: Node, values: Collection[Node]) -> bool:
    """Whether an operator on these values could give another result after the node has run than before."""
    if node.op == "call_function" and not name_of(node):
        return True  # it may set one of PyTorch's modes
    if node.op != "call_module":
        return False
    # A child, or a hook that it gets later, may write to its arguments and to its own tensors.
    shared = set().union(*map(_sources, values))
    if any(each.op == "get_attr" and each.target.startswith(f"{node.target}.") for each in shared):
        return True
    return any(shared & _sources(argument) for argument in node.all_input_nodes)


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
