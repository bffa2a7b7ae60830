"""What runs in the place of a site: our op if that takes the tensors, and otherwise the stock operators."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.nn import Module

from ..._api.calls import bound
from ..._dispatch.call import run
from ..._dispatch.steps import then
from ..._hosts.torch.internals import is_autocasting
from ..checkpoints import as_fallback
from ..kinks import with_stock_gradients
from ..matching.patterns import KeepsInput
from ..matching.sites import Site
from ..operands import StockDtypes, suits_kernels
from .consumers import chain_after
from .logarithms import with_logarithms
from .recomputing import Scope, recomputing

Tensors = tuple[Tensor, ...]


class _Dtypes(NamedTuple):
    result: torch.dtype  # that the stock operators give
    casts: list[torch.dtype] | None  # what our op needs each input to be, or None if they all are that


class Replacement:
    """Its inputs are the site's: the data, then the parameters that are arrays, and then any filters."""

    def __init__(self, site: Site, stock: Callable[..., Tensor], module: Module) -> None:
        self.consumers = chain_after(site.root) if site.is_gate else ()  # they may keep the product
        self._stock = as_fallback(stock)
        self._dtypes = StockDtypes()

        self._data_count = len(site.data)
        self._first_filter = len(site.data) + len(site.arrays)
        self._has_filters = bool(site.filters)

        # Our backward pass reads x. Where the stock one does not, someone may overwrite x before then.
        self._may_need_a_copy = site.keeps_input is not KeepsInput.ALWAYS and not _has_x_to_itself(site, module)
        self._alpha_position = None  # among the inputs, if the stock code keeps x while that one learns
        if site.keeps_input is KeepsInput.IF_ALPHA_LEARNS and "alpha" in site.arrays:
            self._alpha_position = len(site.data) + list(site.arrays).index("alpha")

        named = site.parameters | dict.fromkeys(site.arrays, torch.empty(0))  # any array will choose the signature
        signature, self._definition, _, self._numbers = bound(site.op._signature, site.op._definition, (), (), named)
        signature = with_stock_gradients(signature, self._definition)
        signature = with_logarithms(signature, site.logarithms)
        self._signature = then(signature, "given_taps") if site.filters else signature

    def run(self, scope: Scope | None, *inputs: Tensor) -> Tensor:
        """With a scope, the backward pass may compute a gate's product again instead of keeping it."""
        try:
            y = self._with_our_op(scope, inputs)
        except (TypeError, ValueError):  # such as shapes that PyTorch broadcasts and we do not
            y = None
        return self._stock(*inputs) if y is None else y

    def _with_our_op(self, scope: Scope | None, inputs: Tensors) -> Tensor | None:
        """The result, or None if the stock operators are to give it."""
        x = inputs[0]
        has_mixed_dtypes = is_autocasting()
        for tensor in inputs:
            if not suits_kernels(tensor):
                return None
            if tensor is not x and tensor.dtype is not x.dtype:
                has_mixed_dtypes = True
        if self._data_count > 1 and (inputs[1].shape != x.shape or inputs[1].stride() != x.stride()):
            return None  # PyTorch would broadcast, or might give the product the other factor's layout
        if self._has_filters and (x.ndim != 3 or inputs[-2].requires_grad or inputs[-1].requires_grad):
            return None

        if has_mixed_dtypes:
            result_dtype, casts = self._dtypes.of(inputs, self._try_out_dtypes)
            if casts:
                inputs = tuple(map(Tensor.to, inputs, casts))
        if self._may_need_a_copy and inputs[0] is x and is_grad_enabled() and self._only_ours_keeps_x(inputs):
            inputs = (x.clone(), *inputs[1:])

        y = run(self._signature, self._definition, inputs, self._numbers)

        if scope is not None and self.consumers and scope.is_free and y.requires_grad:
            scope.enter(recomputing(y, self._compute, inputs))
        if self._has_filters:
            y = y.contiguous()  # as a convolution's result is
        if has_mixed_dtypes and y.dtype is not result_dtype:
            y = y.to(result_dtype)
        return y

    def _compute(self, *inputs: Tensor) -> Tensor:
        return run(self._signature, self._definition, inputs, self._numbers)

    def _only_ours_keeps_x(self, inputs: Tensors) -> bool:
        if self._alpha_position is not None and inputs[self._alpha_position].requires_grad:
            return False
        for tensor in inputs:  # noqa: SIM110  (a generator is slower)
            if tensor.requires_grad:
                return True
        return False

    def _try_out_dtypes(self, *inputs: Tensor) -> _Dtypes:
        """Run the stock operators on a few elements.

        Our op then needs a dtype that holds the data and the result. A float32 parameter may stay beside 16-bit data.
        """
        data = [x.new_ones(_shape_of_a_pair(x)) for x in inputs[: self._data_count]]
        if self._has_filters:  # their convolutions may know the number of channels
            data = [data[0].expand(-1, inputs[0].shape[1], -1)]
        arrays = [x.new_ones([1] * x.ndim) for x in inputs[self._data_count : self._first_filter]]
        arrays += inputs[self._first_filter :]
        result = self._stock(*data, *arrays).dtype

        common = reduce(torch.promote_types, [x.dtype for x in data], result)
        wide = torch.promote_types(common, torch.float32)
        casts = [common] * len(data) + [wide if x.dtype is wide else common for x in arrays]
        return _Dtypes(result, None if casts == [x.dtype for x in inputs] else casts)


def _shape_of_a_pair(x: Tensor) -> list[int]:
    """With as many axes as x. A packed gate needs two elements along the last."""
    return [1] * (x.ndim - 1) + [2] if x.ndim else []


def _has_x_to_itself(site: Site, module: Module) -> bool:
    """A child with weights makes a new tensor. One without, such as Identity or Dropout, may hand its input on."""
    x = site.data[0]
    if x.op != "call_module":
        return False
    has_weights = next(module.get_submodule(x.target).parameters(), None) is not None
    return has_weights and site.inner.issuperset(x.users)
