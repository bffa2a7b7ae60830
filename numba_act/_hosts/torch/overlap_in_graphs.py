"""Refusing outs that overlap, while Dynamo reads a call and on each run of its graph.

Dynamo cannot read where a tensor lies. But it runs an `allow_in_graph` function on its stand-ins, and knows the size
of the result. So a question is answered with a tensor of one element for yes, and of none for no.
"""

from collections.abc import Sequence
from itertools import combinations

import torch

from . import internals
from .outs import NamedOuts, overlap, refuse_overlaps

_refuse_outside_the_graph = torch.compiler.disable(refuse_overlaps, reason="an out overlaps itself or another out")


@torch.compiler.allow_in_graph
def _any_overlap(*outs: torch.Tensor) -> torch.Tensor:
    with_itself = any(overlap(out) for out in outs)
    with_another = any(overlap(out, other) for out, other in combinations(outs, 2))
    return torch.empty(int(with_itself or with_another))


@torch.compiler.allow_in_graph
def _is_the_callers(out: torch.Tensor) -> torch.Tensor:
    return torch.empty(int(internals.is_unchanged_input(out)))


@torch.library.custom_op("numba_act::refuse_overlaps", mutates_args=())
def _refuse_on_each_run(outs: Sequence[torch.Tensor], names: str) -> None:
    refuse_overlaps(list(zip(names.split(), outs, strict=True)))


_refuse_on_each_run.register_fake(lambda outs, names: None)
torch.fx.node.has_side_effect(torch.ops.numba_act.refuse_overlaps.default)


def refuse_overlaps_in_graph(outs: NamedOuts) -> None:
    """A later caller's outs may lie elsewhere. Other tensors stay as traced, unless the compiler merges equal ones."""
    if _any_overlap(*[out for _, out in outs]).numel():
        _refuse_outside_the_graph(outs)
    if len(outs) > 1 and not torch.compiler.is_exporting():
        callers = {name: out for name, out in outs if _is_the_callers(out).numel()}
        if len(callers) > 1:
            _refuse_on_each_run(list(callers.values()), " ".join(callers))
