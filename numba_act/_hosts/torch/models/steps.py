"""What runs in the place of a site: our op if that takes the tensors, and otherwise the stock operators."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...._api.activation import FORWARD, Activation
from ...._dispatch.call import Call, run
from ...._math.coefficients import LOW_PASS
from .. import internals
from .formulas import Keeps
from .recomputing import recomputing
from .sites import Site
from .stand_ins import StockDtypes, suits_kernels

# Below these many elements, the hooks cost more of the host's time than the memory is worth.
LEAST_RECOMPUTED = {"cpu": 2**16, "cuda": 2**22}

_verdicts = WeakIdKeyDictionary()  # on each filter, since reading its values would wait for the GPU


def is_standard(taps: Any) -> bool:
    """Whether a filter is the one in our kernels, to within its own rounding."""
    state = internals.version_of(taps), taps.data_ptr()
    if (verdict := _verdicts.get(taps)) is None or verdict[0] != state:
        rounding, values = max(torch.finfo(taps.dtype).eps, 1e-5), taps.flatten().tolist()
        near = (abs(value - tap) <= rounding * abs(tap) for value, tap in zip(values, LOW_PASS, strict=True))
        verdict = _verdicts[taps] = state, len(values) == taps.shape[-1] == len(LOW_PASS) and all(near)
    return verdict[1] and not taps.requires_grad


class Step:
    """It takes a scope that lasts until the module returns, or None, and then the site's inputs."""

    def __init__(self, site: Site, stock: Callable[..., Any]) -> None:
        self._stock, self._dtypes = stock, StockDtypes()
        self._data, self._operands = len(site.data), len(site.data) + len(site.arrays)
        is_private = site.data[0].op == "call_module" and set(site.data[0].users) <= site.inner
        self._keeps = Keeps.ALWAYS if is_private else site.keeps
        self.recomputes = site.is_gate and any(user.op == "call_module" for user in site.root.users)
        op, signature = (site.op, FORWARD) if isinstance(site.op, Activation) else (site.op._op, site.op._signature)
        named = site.parameters | dict.fromkeys(site.arrays, torch.empty(0))  # any array will choose the signature
        call = Call(*op._call(signature, (), (), named, "default", None))
        self._signature, self._op, self._numbers = call.signature, call.op, call.parameters

    def run(self, scope: Any, *inputs: Any) -> Any:
        x, is_mixed = inputs[0], internals.is_autocasting()
        for tensor in inputs:
            if not suits_kernels(tensor):
                return self._stock(*inputs)
            is_mixed = is_mixed or tensor.dtype is not x.dtype
        operands = inputs[: self._operands]
        if self._data > 1 and inputs[1].shape != x.shape:
            return self._stock(*inputs)
        if len(inputs) > self._operands and not (x.ndim == 3 and all(map(is_standard, inputs[self._operands :]))):
            return self._stock(*inputs)
        try:
            if is_mixed:
                dtype = self._dtypes.of(inputs, lambda: self._try_out(inputs))
                operands = self._cast(operands, dtype)
            if self._keeps is not Keeps.ALWAYS and operands[0] is x and self._needs_a_copy(operands):
                operands = x.clone(), *operands[1:]
            y = run(self._signature, self._op, operands, self._numbers)
        except (TypeError, ValueError):  # such as shapes that PyTorch broadcasts and we do not
            return self._stock(*inputs)
        if scope is not None and self.recomputes and _is_worth_recomputing(y):
            scope.enter_context(recomputing(y, self._compute, operands))
        return y.to(dtype) if is_mixed else y

    def _compute(self, *operands: Any) -> Any:
        return run(self._signature, self._op, operands, self._numbers)

    def _try_out(self, inputs: tuple[Any, ...]) -> Any:
        """The stock operators, on a few elements."""
        data = [x.new_ones((*[1] * (x.ndim - 1), 2)[: x.ndim]) for x in inputs[: self._data]]
        arrays = [x.new_ones([1] * x.ndim) for x in inputs[self._data : self._operands]]
        return self._stock(*data, *arrays, *inputs[self._operands :])

    def _cast(self, operands: tuple[Any, ...], result: Any) -> tuple[Any, ...]:
        """To one dtype that holds the data and the result. A float32 parameter may stay beside 16-bit data."""
        dtype = reduce(torch.promote_types, [x.dtype for x in operands[: self._data]], result)
        stays = torch.promote_types(dtype, torch.float32)
        return tuple([x if k >= self._data and x.dtype is stays else x.to(dtype) for k, x in enumerate(operands)])

    def _needs_a_copy(self, operands: tuple[Any, ...]) -> bool:
        """Our backward pass will read x, where the stock one would not."""
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in operands)):
            return False
        return self._keeps is Keeps.NEVER or len(operands) < 2 or not operands[1].requires_grad


def _is_worth_recomputing(y: Any) -> bool:
    least = LEAST_RECOMPUTED["cpu" if y.is_cpu else "cuda"]
    return y.requires_grad and y.numel() >= least and internals.can_hook_saved_tensors()
