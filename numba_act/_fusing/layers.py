"""A layer whose norms go straight to projections. Those then keep no input, since the backward pass computes it again.

The layer runs its stock code. All that changes is that its fused norms add their results to a scope.
"""

from typing import Any

from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling
from torch.nn import Module

from .._hosts.torch.internals import can_hook_saved_tensors, children_of, has_hooks, is_watched
from .operands import LEAST_ELEMENTS
from .reading.uses import uses_of_results
from .rewriting.consumers import all_only_read
from .rewriting.recomputing import Scope, layer_scope
from .stand_ins import Implementation, StandIn, is_patched


def children_that_are_only_read(layer: Module) -> list[Module]:
    """Those whose result nothing can write to."""
    children = children_of(layer)
    found = []
    for name, uses in uses_of_results(type(layer).forward).items():
        child = children.get(name)
        is_plain = child is not None and type(child).__call__ is Module.__call__
        if is_plain and not has_hooks(child) and not is_patched(child) and all_only_read(layer, uses):
            found.append(child)
    return found


def is_used_once_by(layer: Module, child: Module) -> bool:
    return sum(each is child for _, each in layer.named_modules(remove_duplicate=False)) == 1


def _with_a_scope(layer: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    scope = Scope(children_that_are_only_read(layer))
    token = layer_scope.set(scope)
    try:
        return type(layer).forward(layer, *args, **named)
    finally:
        layer_scope.reset(token)
        scope.close()


class RecomputingLayer(StandIn):
    def choose(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Implementation | None:
        if not is_grad_enabled() or is_compiling() or is_watched() or not can_hook_saved_tensors():
            return None
        x: Any = args[0] if args else next(iter(named.values()), None)
        is_large = isinstance(x, Tensor) and x.numel() >= LEAST_ELEMENTS["cpu" if x.is_cpu else "cuda"]
        return _with_a_scope if is_large else None
