"""From an op and the arrays of a site to the fields of a call, so that later calls like it need not work them out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..._api.calls import bound
from ..._api.operation import Operation
from ..._api.sorting import SortingOperation
from ..._definitions.definition import Definition
from ..._dispatch.arrays.layout import Axes
from ..._dispatch.call import run
from ..._dispatch.signature import Signature
from ..._dispatch.steps import step, then
from ..kinks import with_stock_gradients
from ..matching.site import Site
from .logarithms import with_logarithms

Compute = Callable[..., Tensor]  # of an op's arrays
Binder = Callable[[Sequence[Tensor], Sequence[float]], Compute]  # given such arrays and any numbers. It checks shapes


def _computing(signature: Signature, definition: Definition, numbers: tuple[float, ...], axis: Axes = -1) -> Compute:
    def compute(*arrays: Tensor) -> Tensor:
        return run(signature, definition, arrays, numbers, "default", axis)

    return compute


def _sorted_by(op: SortingOperation, /, *args: Any, **named: Any) -> Compute:
    signature, definition, _, numbers, axis = op._sort(*args, **named)
    return _computing(signature, definition, numbers, axis)


def formula_binder(op: Operation) -> Binder:
    def bind(arrays: Sequence[Tensor], numbers: Sequence[float]) -> Compute:
        if isinstance(op, SortingOperation):
            return _sorted_by(op, *arrays, *numbers)
        signature, definition, _, values = bound(op._signature, op._definition, (), numbers, {})
        return _computing(signature, definition, values)

    return bind


@step
def up_first(gate: Signature) -> Signature:
    """A packed gate's parts are in the other order."""
    packed, *others = gate.inputs
    return replace(gate, inputs=(replace(packed, parts=packed.parts[::-1]), *others))


def tuned_binder(site: Site) -> Binder:
    """The arrays are the site's data, then its parameters that are arrays, and then any filters."""
    op: Any = site.op
    if isinstance(op, SortingOperation):
        names = list(site.arrays)
        options = site.options
        return lambda arrays, _: _sorted_by(op, arrays[0], **dict(zip(names, arrays[1:], strict=True)), **options)

    named = {**site.parameters, **dict.fromkeys(site.arrays, torch.empty(0))}  # any array will choose the signature
    signature, definition, _, numbers = bound(op._signature, op._definition, (), (), named)
    if site.is_up_first:
        signature = then(signature, "up_first")
    signature = with_stock_gradients(signature, definition)
    signature = with_logarithms(signature, site.logarithms)
    if site.filters:
        signature = then(signature, "given_taps")
    compute = _computing(signature, definition, numbers)
    return lambda *_: compute
