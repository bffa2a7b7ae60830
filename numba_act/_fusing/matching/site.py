"""A site: a part of a graph that one op computes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch.fx import Node

from ..._api.operation import Operation
from ..reading.reader import Path

Parameters = dict[str, Node | float]


@dataclass(frozen=True, eq=False)
class Site:
    """An op gives the value of `root`, so the other `inner` nodes need not run. With no `op`, it is their formula."""

    root: Node
    inner: frozenset[Node]
    name: str  # for the report
    op: Operation | None = None
    data: tuple[Node, ...] = ()  # x, or a gate's two inputs
    parameters: Mapping[str, Node | float] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)  # the op's other arguments
    is_worth_recomputing: bool = False  # in the backward pass, so that the next layer need not keep its result
    is_up_first: bool = False  # a packed gate's parts are in the other order
    filters: tuple[Node, ...] = ()  # the taps of an anti-aliased op, for upsampling and then for decimating
    logarithms: tuple[str, ...] = ()  # the parameters that are the exponentials of their nodes

    @property
    def arrays(self) -> dict[str, Node]:
        """The parameters that are not numbers."""
        return {name: value for name, value in self.parameters.items() if isinstance(value, Node)}

    @cached_property
    def inputs(self) -> list[Node]:
        return inputs_of(self.inner)

    def read_before(self, node: Node) -> list[Node]:
        """The inputs that the stock operators have read by the time that this node runs."""
        earlier = {each for each in self.inner if each < node}
        return [x for x in self.inputs if not earlier.isdisjoint(x.users)]

    @property
    def owners(self) -> set[Path]:
        """The modules whose `forward` has a part in it, with those that call them."""
        found: set[Path] = set()
        for node in self.inner:
            path = node.meta["owner"]
            found.update(path[:length] for length in range(len(path) + 1))
        return found


def inputs_of(nodes: Collection[Node]) -> list[Node]:
    """In the order of their first use, so that equal sites list them alike."""
    used = [argument for node in sorted(nodes) for argument in node.all_input_nodes]
    return [argument for argument in dict.fromkeys(used) if argument not in nodes]


def ancestors(start: Node, stop_at: Collection[object] = ()) -> frozenset[Node]:
    """The node, and all that it is computed from."""
    found = set()
    waiting = [start]
    while waiting:
        node = waiting.pop()
        if node not in found and node not in stop_at:
            found.add(node)
            waiting += node.all_input_nodes
    return frozenset(found)
