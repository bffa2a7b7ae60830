"""What runs in the place of a site: our op if that takes the tensors, and otherwise the stock operators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import torch

from .._api.calls import bound
from .._api.registry import get
from .._dispatch.call import run
from .._dispatch.signature import Signature
from .._dispatch.steps import step, then
from .._graph.real import Real
from .._hosts.torch import internals
from .._kernels.resampling import TAPS
from .checkpoints import as_fallback
from .formulas import Keeps
from .kinks import with_stock_gradients
from .operands import StockDtypes, suits_kernels
from .readers import chain_after
from .recomputing import recomputing
from .sites import Site

_exp = get("exp")


@step
def logarithms(signature: Signature, *names: str) -> Signature:
    """These inputs come as their logarithms. Derived gradients would guard each element against an infinite factor."""
    are_logarithms, backward = [name in names for name in signature.names], then(signature, "backward")

    def inputs(operands: Sequence[Real]) -> list[Real]:
        return [_exp(x) if is_log else x for x, is_log in zip(operands, are_logarithms, strict=True)]

    def trace(op_id: int, numbers: Sequence[Real], *operands: Real) -> Sequence[Real]:
        return signature.trace(op_id, numbers, *inputs(operands))

    def gradients(op_id: int, numbers: Sequence[Real], dy: Real, *operands: Real) -> Sequence[Real]:
        found = backward.trace(op_id, numbers, dy, *(xs := inputs(operands)))
        return [dx * x if is_log else dx for dx, x, is_log in zip(found, xs, are_logarithms, strict=True)]

    return replace(signature, trace=trace, gradients=gradients)


def suits_resampling(taps: Any) -> bool:
    """It never looks at the values, which would wait for the GPU. The kernel reads them."""
    return taps.numel() == TAPS and not taps.requires_grad


def _has_x_to_itself(site: Site, module: Any) -> bool:
    """A child with weights makes a new tensor. One without, such as Identity or Dropout, may hand its input on."""
    x = site.data[0]
    is_new = x.op == "call_module" and next(module.get_submodule(x.target).parameters(), None) is not None
    return is_new and set(x.users) <= site.inner


class Step:
    """It takes a scope that lasts until the module returns, or None, and then the site's inputs."""

    def __init__(self, site: Site, stock: Callable[..., Any], module: Any) -> None:
        self._stock, self._dtypes = as_fallback(stock), StockDtypes()
        self._data, self._operands = len(site.data), len(site.data) + len(site.arrays)
        self._keeps = Keeps.ALWAYS if _has_x_to_itself(site, module) else site.keeps
        self.readers = chain_after(site.root) if site.is_gate else ()  # they may keep the product
        named = site.parameters | dict.fromkeys(site.arrays, torch.empty(0))  # any array will choose the signature
        signature, self._op, _, self._numbers = bound(site.op._signature, site.op._definition, (), (), named)
        self._signature = with_stock_gradients(signature, self._op)
        if site.logarithms:
            self._signature = then(self._signature, "logarithms", site.logarithms)
        if site.filters:
            self._signature = then(self._signature, "given_taps")

    def run(self, scope: Any, *inputs: Any) -> Any:
        try:
            y = self._with_our_op(scope, inputs)
        except (TypeError, ValueError):  # such as shapes that PyTorch broadcasts and we do not
            y = None
        return self._stock(*inputs) if y is None else y

    def _with_our_op(self, scope: Any, inputs: tuple[Any, ...]) -> Any:
        """The result, or None if the stock operators are to give it."""
        x, is_mixed, learns = inputs[0], internals.is_autocasting(), False
        for tensor in inputs:
            if not suits_kernels(tensor):
                return None
            is_mixed, learns = is_mixed or tensor.dtype is not x.dtype, learns or tensor.requires_grad
        if self._data > 1 and (inputs[1].shape != x.shape or inputs[1].stride() != x.stride()):
            return None  # PyTorch would broadcast, or might give the product the other factor's layout
        operands, filters = inputs, inputs[self._operands :]
        if filters and (x.ndim != 3 or filters[0].requires_grad or filters[1].requires_grad):
            return None
        if is_mixed:
            dtype, casts = self._dtypes.of(inputs, self._dtypes_for)
            operands = tuple(map(torch.Tensor.to, operands, casts)) if casts else operands
        is_recorded = learns and torch.is_grad_enabled()
        if is_recorded and operands[0] is x and self._needs_a_copy(operands):
            operands = x.clone(), *operands[1:]
        y = run(self._signature, self._op, operands, self._numbers)
        if is_recorded and self.readers and scope is not None and scope.is_free:
            scope.enter(recomputing(y, self._compute, operands))
        y = y.contiguous() if filters else y  # as a convolution's result is
        return y.to(dtype) if is_mixed and y.dtype is not dtype else y

    def _compute(self, *operands: Any) -> Any:
        return run(self._signature, self._op, operands, self._numbers)

    def _dtypes_for(self, *inputs: Any) -> tuple[Any, list[Any] | None]:
        """The dtype that the stock operators give on a few elements, and those that the operands need, if others.

        That is one which holds the data and the result. A float32 parameter may stay beside 16-bit data.
        """
        data = [x.new_ones((*[1] * (x.ndim - 1), 2)[: x.ndim]) for x in inputs[: self._data]]
        if len(inputs) > self._operands:  # the filters' convolutions may know the number of channels
            data = [data[0].expand(-1, inputs[0].shape[1], -1)]
        arrays = [x.new_ones([1] * x.ndim) for x in inputs[self._data : self._operands]]
        arrays += inputs[self._operands :]
        result = self._stock(*data, *arrays).dtype
        common = reduce(torch.promote_types, [x.dtype for x in data], result)
        stays = torch.promote_types(common, torch.float32)
        needed = [common] * len(data) + [stays if x.dtype is stays else common for x in arrays]
        return result, None if needed == [x.dtype for x in data + arrays] else needed

    def _needs_a_copy(self, operands: tuple[Any, ...]) -> bool:
        """Our backward pass will read x, where the stock one would not."""
        if self._keeps is Keeps.IF_ALPHA_LEARNS:
            return len(operands) < 2 or not operands[1].requires_grad
        return self._keeps is Keeps.NEVER
