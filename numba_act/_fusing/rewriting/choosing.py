"""Choosing, for a site's inputs, between its op and its stock operators."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.fx import Graph

from ..._dispatch.memo import new_memo
from ..._hosts.torch.internals import is_autocasting, may_be_run_again
from ..._hosts.torch.tensors import PLAIN
from ..matching.aliases import is_private
from ..matching.site import Site
from ..operands import LEAST_ELEMENTS, has_kernels
from ..reading.operators import argument_named, name_of
from ..reading.values import is_plain
from .binding import Compute, tuned_binder
from .lone_norms import beats_pytorch
from .recipes import Change, Declined, Recipe, Tuned, recipe_for
from .stock import source_of
from .trial import order_of

_logger = logging.getLogger("numba_act")
_by_kinds = new_memo()  # each list holds one recipe, or None
_by_shapes = new_memo()  # each list holds one choice, or None


class Choice(NamedTuple):
    """A recipe, made ready for inputs of one shape."""

    compute: Compute
    operands: tuple[int, ...] | None  # None if they are all the inputs, in order
    preparations: tuple[tuple[int, Change], ...]
    finish: tuple[Change, ...]


def modes() -> tuple[object, ...]:
    """PyTorch's settings that a choice depends on."""
    autocast = is_autocasting() and tuple([_autocast_dtype(kind) for kind in ("cpu", "cuda")])
    return is_grad_enabled(), may_be_run_again(), torch.get_default_dtype(), autocast


def _autocast_dtype(device: str) -> object:
    return torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)


class Chooser:
    """It serves all the sites that are alike, as in each layer of a model."""

    def __init__(self, site: Site, graph: Graph, are_private: Sequence[bool]) -> None:
        self._name = site.name
        self._graph = graph
        self._are_private = are_private
        self._tuned = None
        if site.op:
            operands = [site.inputs.index(node) for node in (*site.data, *site.arrays.values(), *site.filters)]
            is_linear = site.op._signature.is_linear
            self._tuned = Tuned(tuned_binder(site), operands, len(site.data), bool(site.filters), is_linear)
        norms = [node for node in graph.nodes if name_of(node) in ("rms_norm", "layer_norm")]
        row_shapes = [argument_named(norm, "normalized_shape") for norm in norms]
        self._row_shapes = [tuple(shape) for shape in row_shapes if isinstance(shape, tuple | list)]

    def choice_for(self, inputs: Sequence[Any]) -> Choice | None:
        """None stands for the stock operators."""
        try:
            known = _by_shapes(self, modes(), *map(_layout_of, inputs))
            if not known:
                known.append(self._new_choice(inputs))
        except (RuntimeError, IndexError):  # a tensor has no strides, or the stock operators raise, as they will again
            return None
        return known[0]

    def _new_choice(self, inputs: Sequence[Any]) -> Choice | None:
        # The first pass of a reentrant checkpoint is to choose as the second will.
        will_learn = may_be_run_again() and not is_grad_enabled()
        learning = [_may_learn(x) and (will_learn or (x.requires_grad and is_grad_enabled())) for x in inputs]
        recipe = self._recipe_for(inputs, learning) if all(map(_is_usable, inputs)) else None
        if recipe is None or not self._suits(recipe, inputs[recipe.operands[0]], learns=any(learning)):
            return None
        try:
            compute = recipe.bind([inputs[k] for k in recipe.operands], [inputs[k] for k in recipe.numbers])
        except (TypeError, ValueError) as refusal:
            self._log(inputs, refusal)
            return None
        takes_all = recipe.operands == tuple(range(len(inputs)))
        preparations = tuple(each for each in recipe.preparations if not (will_learn and each[1] is Tensor.clone))
        return Choice(compute, None if takes_all else recipe.operands, preparations, recipe.finish)

    def _recipe_for(self, inputs: Sequence[Any], learning: Sequence[bool]) -> Recipe | None:
        known = _by_kinds(self, modes()[2:], *learning, *map(_kind_of, inputs))
        if not known:
            try:
                known.append(recipe_for(self._graph, self._tuned, inputs, learning, self._are_private))
            except Declined as reason:
                self._log(inputs, reason)
                known.append(None)
        return known[0]

    def _suits(self, recipe: Recipe, lead: Tensor, *, learns: bool) -> bool:
        """The stock operators may be the quicker on a small input. On the CPU, saving memory counts for more."""
        row_length = lead.shape[-1] if lead.ndim else 1
        for shape in self._row_shapes:
            row = lead.shape[lead.ndim - len(shape) :]
            row_length = math.prod(row)
            if any(type(stated) is int and stated != size for stated, size in zip(shape, row, strict=True)):
                return False  # the stock norm raises
        if lead.is_cpu and recipe.saves_memory:
            return True
        if recipe.is_short and lead.numel() < LEAST_ELEMENTS[lead.device.type]:
            return False
        return not recipe.lone_norm or beats_pytorch(recipe.lone_norm, lead, row_length, learns=learns)

    def _log(self, inputs: Sequence[Any], reason: Exception) -> None:
        tensors = ", ".join(f"{x.dtype} {tuple(x.shape)}" for x in inputs if isinstance(x, Tensor))
        _logger.info("a fused %s runs its stock code on %s: %s", self._name, tensors, reason)


_choosers: dict[object, Chooser] = {}


def chooser_for(site: Site, stock: Graph) -> Chooser:
    are_private = tuple(is_private(node, site.inner) for node in site.inputs)
    key = (site.name, source_of(stock), are_private)
    if key not in _choosers:
        _choosers[key] = Chooser(site, stock, are_private)
    return _choosers[key]


def _is_usable(x: object) -> bool:
    if not isinstance(x, Tensor):
        return is_plain(x)
    return type(x) in PLAIN and x.layout is torch.strided and not x.is_nested and x.numel() > 0 and has_kernels(x)


def _may_learn(x: object) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point()


def _layout_of(x: object) -> object:
    """All that a choice depends on. It holds no tensor, which a memo would keep alive."""
    if isinstance(x, Tensor):
        return type(x), x.dtype, x.device, x.shape, x.stride(), x.requires_grad
    return x if is_plain(x) else object


def _kind_of(x: object) -> object:
    """All that a recipe depends on. Lengths do not count, so new ones need no new trial."""
    if not isinstance(x, Tensor):
        return type(x), x
    return type(x), x.dtype, x.device, x.ndim, order_of(x), tuple(stride == 0 for stride in x.stride())
