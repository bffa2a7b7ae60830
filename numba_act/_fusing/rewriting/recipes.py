"""Recipes: how an op takes a site's place for inputs of one kind, if it can do that and save something."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph
from torch.nn import Parameter

from ..matching.roles import may_cancel
from ..operands import FEW_OPERATORS, FLOATS
from ..reading.operators import name_of
from .binding import Binder, formula_binder
from .formulas import formula_of, operands_of
from .lone_norms import extra_passes
from .trial import Trial, extent_of, order_of, tried

Change = Callable[[Tensor], Tensor]

_NORMS = ("rms_norm", "layer_norm", "group_norm")


class Declined(Exception):
    """Its message says why the stock operators are to run."""


class Tuned(NamedTuple):
    """A site's op, if it matched a pattern. The numbers are positions among the site's inputs."""

    bind: Binder
    operands: list[int]  # the data, and then the other arrays
    data_count: int
    has_filters: bool
    is_linear: bool  # in its data, which autograd then keeps only for the sake of another gradient


@dataclass(frozen=True, slots=True)
class Recipe:
    bind: Binder
    operands: tuple[int, ...]  # the positions of the inputs that are the op's arrays
    numbers: tuple[int, ...]  # and of those that are its numbers
    preparations: tuple[tuple[int, Change], ...]  # each with the number of the operand that needs it
    finish: tuple[Change, ...]  # what the result needs
    is_short: bool  # the stock operators cost the host less
    saves_memory: bool
    lone_norm: str  # the name of PyTorch's own norm, if the op saves no pass over memory beside that


class _Draft:
    """A recipe in the making, with what it would cost."""

    def __init__(self, trial: Trial, inputs: Sequence[Any], arrays: Sequence[int]) -> None:
        self.trial = trial
        self.inputs = inputs
        self.arrays = arrays
        self.lead = inputs[arrays[0]]
        self.preparations: list[tuple[int, Change]] = []
        self.finish: list[Change] = []
        self.passes = 1
        self.bytes_kept = 0  # for each element, in large tensors that the stock operators do not keep
        self._casts: dict[int, torch.dtype] = {}  # by the operand's number

    def _is_large(self, x: Tensor) -> bool:
        return extent_of(x) >= extent_of(self.lead)

    def set_dtypes(self, data_count: int, result: torch.dtype) -> None:
        """The op's must hold the data and the result. A float32 parameter may stay beside 16-bit data."""
        common = reduce(torch.promote_types, [self.inputs[k].dtype for k in self.arrays[:data_count]], result)
        wide = torch.promote_types(common, torch.float32)
        if any(dtype is wide and may_cancel(node) for node, dtype in self.trial.dtypes.items()):
            common = wide  # a kernel for 16 bits would not have the digits that the model widened its data for
        computed = [dtype for node, dtype in self.trial.dtypes.items() if node.op != "placeholder"]
        if torch.float64 in computed and common is not torch.float64:
            raise Declined("it computes in float64, and its data is narrower")
        for number, k in enumerate(self.arrays):
            x = self.inputs[k]
            if x.dtype is not common and (number < data_count or x.dtype not in (wide, torch.bool)):
                dtype = common if number < data_count else wide
                self.preparations.append((number, partial(Tensor.to, dtype=dtype)))
                self._casts[number] = dtype
                self.passes += self._is_large(x)
        if common is not result:
            self.finish.append(partial(Tensor.to, dtype=result))
            self.passes += 1

    def set_layout(self) -> None:
        """The op's result has its lead's."""
        ours = order_of(self.lead)
        is_contiguous = list(self.trial.order) == sorted(self.trial.order)
        if self.trial.rank == self.lead.ndim:
            is_same = tuple(k for k in ours if k in self.trial.order) == self.trial.order
        else:
            is_same = is_contiguous and list(ours) == sorted(ours)
        if not is_same and not is_contiguous:
            raise Declined("its result has a layout that none of its inputs has")
        if not is_same:
            self.finish.append(Tensor.contiguous)
            self.passes += self.trial.passes > 1  # one operator that changes the layout has made a copy of its own

    def set_gradients(self, learning: Sequence[bool], are_private: Sequence[bool], *, is_linear: bool) -> None:
        """Our backward pass reads the op's inputs. Where the stock one does not, someone may overwrite them first."""
        keeps_lead = not is_linear or not self.trial.learning.isdisjoint(self.arrays[1:])
        for number, k in enumerate(self.arrays):
            x = self.inputs[k]
            if learning[k] and k not in self.trial.learning:  # its gradient is None, and not zeros
                self.preparations.append((number, Tensor.detach))
            if not self.trial.learning or (number == 0 and not keeps_lead):
                continue
            if number in self._casts:
                self.bytes_kept += self._casts[number].itemsize * self._is_large(x)
            elif k not in self.trial.kept and type(x) is not Parameter:
                self.bytes_kept += x.element_size() * self._is_large(x)
                if not are_private[k]:
                    self.preparations.append((number, Tensor.clone))


def recipe_for(
    graph: Graph, tuned: Tuned | None, inputs: Sequence[Any], learning: Sequence[bool], are_private: Sequence[bool]
) -> Recipe:
    """`learning` tells which inputs need a gradient. It raises Declined, or else what the stock operators raise."""
    trial = tried(graph, inputs, learning)
    result = trial.dtypes[graph.output_node().args[0]]
    if not trial.is_on_one_device:
        raise Declined("its tensors are on several devices")
    if result not in FLOATS or not {*FLOATS, torch.bool}.issuperset(trial.dtypes.values()):
        raise Declined("it computes with other numbers than floats")

    if tuned:
        _check_tuned(tuned, inputs, learning)
        arrays = tuned.operands
    else:
        arrays = [k for k in operands_of(graph) if isinstance(inputs[k], Tensor)]
        lead = _lead_among(arrays, inputs, trial, result)
        arrays = [lead, *[k for k in arrays if k != lead]]

    draft = _Draft(trial, inputs, arrays)
    draft.set_dtypes(tuned.data_count if tuned else 1, result)
    draft.set_layout()
    draft.set_gradients(learning, are_private, is_linear=tuned is not None and tuned.is_linear)
    norm = next((name for name in map(name_of, graph.nodes) if name in _NORMS), "")
    draft.passes += extra_passes(norm, draft.lead)
    lone_norm = norm if draft.passes >= trial.passes else ""
    if draft.passes >= trial.passes and not (norm == "group_norm" or (norm and draft.passes == 1)):
        raise Declined("the stock operators make no more passes over memory")
    if trial.learning and draft.bytes_kept > trial.bytes_kept:
        raise Declined("the stock operators keep less for the backward pass")

    if tuned:
        bind = tuned.bind
        numbers: list[int] = []
    else:
        numbers = [k for k in operands_of(graph) if type(inputs[k]) in (int, float)]
        try:
            bind = formula_binder(formula_of(graph, trial, inputs, arrays, numbers))
        except TypeError as refusal:
            raise Declined(str(refusal)) from None
    return Recipe(
        bind,
        tuple(arrays),
        tuple(numbers),
        tuple(draft.preparations),
        tuple(draft.finish),
        is_short=trial.operators <= FEW_OPERATORS,
        saves_memory=bool(trial.learning) and draft.bytes_kept < trial.bytes_kept,
        lone_norm=lone_norm,
    )


def _check_tuned(tuned: Tuned, inputs: Sequence[Any], learning: Sequence[bool]) -> None:
    operands = [inputs[k] for k in tuned.operands]
    if not all(isinstance(x, Tensor) and x.is_floating_point() for x in operands):
        raise Declined("its op takes only tensors of floats")
    if any(order_of(x) != order_of(operands[0]) for x in operands[1 : tuned.data_count]):
        raise Declined("its gate's factors differ in shape or in layout")
    if tuned.has_filters and (operands[0].ndim != 3 or any(learning[k] for k in tuned.operands[-2:])):
        raise Declined("its filters learn, or its input has no batch")


def _lead_among(arrays: Sequence[int], inputs: Sequence[Any], trial: Trial, result: torch.dtype) -> int:
    """The op loops over its lead, and gives the result that one's dtype and layout."""

    def merits(k: int) -> tuple[Any, ...]:
        x = inputs[k]
        return x.is_floating_point(), x.ndim, extent_of(x), x.dtype is result, order_of(x) == trial.order

    lead = max(arrays, key=merits)
    if not inputs[lead].is_floating_point():
        raise Declined("it computes with other numbers than floats")
    if torch.broadcast_shapes(*[inputs[k].shape for k in arrays]) != inputs[lead].shape:
        raise Declined("none of its inputs has the whole shape")
    return lead
