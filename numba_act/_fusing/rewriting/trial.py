"""A trial: one run of a site's stock operators on real inputs, to see what an op must do in their place.

PyTorch's rules for dtypes, autocast, layouts and saved tensors differ by device and release, so none is written here.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.fx import Graph, Interpreter, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import Module

from ..._dispatch.arrays.layout import memory_order


class Trial(NamedTuple):
    dtypes: dict[Node, torch.dtype]  # of each node that gave a tensor
    scalars: frozenset[Node]  # those whose tensor has no axes
    operators: int  # how many gave a new tensor or a view
    passes: int  # how many made a new tensor, and read or wrote a large one
    is_on_one_device: bool
    order: tuple[int, ...]  # the result's, as `order_of` gives it
    rank: int  # the result's
    learning: frozenset[int]  # the positions of the inputs that get a gradient
    kept: frozenset[int]  # of those that autograd keeps
    bytes_kept: int  # for each element, in other large tensors than the inputs and the result


def order_of(x: Tensor) -> tuple[int, ...]:
    """The axes that are longer than 1, from outermost to innermost."""
    return tuple(k for k in memory_order(x.shape, x.stride()) if x.shape[k] > 1)


def extent_of(x: object) -> int:
    """How many long axes it has. Of tensors that broadcast together, those with the most are the large ones."""
    return len(order_of(x)) if isinstance(x, Tensor) else -1


def _memory_of(x: Tensor) -> StorageWeakRef:
    """Unlike an address, it is not used again once the tensor is freed."""
    return StorageWeakRef(x.untyped_storage())


class _Watcher(Interpreter):
    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        super().__init__(Module(), graph=graph)
        self.extent = max(map(extent_of, inputs))
        self.dtypes: dict[Node, torch.dtype] = {}
        self.scalars: set[Node] = set()
        self.devices: set[torch.device] = set()
        self.operators = 0
        self.passes = 0
        self.saved: dict[StorageWeakRef, int] = {}  # with the bytes for each element, if the tensor is large

    def run_node(self, node: Node) -> Any:
        operands = [self.env[each] for each in node.all_input_nodes if each in self.dtypes]
        value = super().run_node(node)
        if isinstance(value, Tensor) and node.op != "output":
            self.dtypes[node] = value.dtype
            if value.ndim == 0:
                self.scalars.add(node)
            self.devices.add(value.device)
            self.operators += bool(operands) and value is not operands[0]
            if operands and _memory_of(value) not in map(_memory_of, operands):
                self.passes += max(map(extent_of, (value, *operands))) >= self.extent
        return value

    def note_saved(self, tensor: Tensor) -> None:
        self.saved[_memory_of(tensor)] = tensor.element_size() if extent_of(tensor) >= self.extent else 0


def tried(graph: Graph, inputs: Sequence[Any], learning: Sequence[bool]) -> Trial:
    """Nothing is kept for a backward pass, so it takes no more memory than the stock operators take in inference."""
    leaves = [
        x.detach().requires_grad_() if learns else x.detach() if isinstance(x, Tensor) else x
        for x, learns in zip(inputs, learning, strict=True)
    ]
    watcher = _Watcher(graph, leaves)
    with ExitStack() as modes:
        if any(learning):
            modes.enter_context(torch.enable_grad())
            modes.enter_context(saved_tensors_hooks(watcher.note_saved, lambda _: None))
        result = watcher.run(*leaves)

    if not isinstance(result, Tensor):
        raise TypeError("the stock operators give no tensor")
    memories = {k: _memory_of(x) for k, x in enumerate(leaves) if isinstance(x, Tensor)}
    not_between = {*memories.values(), _memory_of(result)}
    reached = _leaves_behind(result)
    return Trial(
        watcher.dtypes,
        frozenset(watcher.scalars),
        watcher.operators,
        watcher.passes,
        is_on_one_device=len(watcher.devices) == 1,
        order=order_of(result),
        rank=result.ndim,
        learning=frozenset(k for k, x in enumerate(leaves) if id(x) in reached),
        kept=frozenset(k for k, memory in memories.items() if memory in watcher.saved),
        bytes_kept=sum(size for memory, size in watcher.saved.items() if memory not in not_between),
    )


def _leaves_behind(result: Tensor) -> set[int]:
    """The IDs of the tensors that a backward pass from the result would give a gradient."""
    seen = set()
    waiting = [result.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
