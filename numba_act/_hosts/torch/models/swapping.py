"""`swap`, and the modules that it makes."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar

import torch
from torch.compiler import is_dynamo_compiling

from ...._api import activation
from ...._dispatch.call import run
from ...._ops.prelu import prelu
from .. import autograd, internals
from ..modules import Activation, overwrite
from ..tensors import PLAIN
from .matches import Match, Settled, match_of
from .stand_ins import StandIn, StockDtypes, check_model, stand_in, suits_kernels

_IN_PROGRAMS = (*PLAIN, *internals.STAND_INS)


class Swapped(StandIn, Activation):
    """It reads its settings at each call, and leaves to the stock `forward` whatever our kernels do not take."""

    _match: ClassVar[Match]
    _remembered: ClassVar[Any]
    _dtypes: ClassVar[StockDtypes]
    inplace = False

    @classmethod
    def _members(cls, stock: Any) -> dict[str, Any]:
        match: Any = match_of(stock)
        return {"_match": match, "_remembered": staticmethod(lru_cache(match.settled)), "_dtypes": StockDtypes()}

    def forward(self, input: Any = None, x: Any = None) -> Any:  # the stock classes use both names
        x = x if input is None else input
        if is_dynamo_compiling() or internals.is_traced():
            y = self._in_a_program(x)
        elif suits_kernels(x):
            try:
                y = self._at_once(x)
            except (TypeError, ValueError):  # a call refuses before it writes
                y = None
        else:
            y = None
        return self._stock.forward(self, x) if y is None else y

    def _at_once(self, x: Any) -> Any:
        """The result, or None if the stock `forward` is to give it."""
        op, params, parameters, inplace = settled = self._remembered(*map(self.__dict__.get, self._match.settings))
        is_recorded = x.requires_grad and torch.is_grad_enabled()
        if inplace and (is_recorded or internals.is_transformed()):
            return self._recorded_in_place(x, settled)
        given = x
        if internals.is_autocasting() and not inplace:
            dtype = self._dtypes.of((x, *self._parameters.values()), self._stock_dtype)
            x = x if x.dtype is dtype else x.to(dtype)
        if is_recorded and self._match.frees_input and x is given:
            x = x.clone()
        if parameters is not None:
            return run(activation.FORWARD, op, (x,), parameters, "default", -1, x if inplace else None)
        return self._prelu(x) if op is prelu else op(x, **params)

    def _recorded_in_place(self, x: Any, settled: Settled) -> Any:
        if x.is_leaf or internals.is_view(x) or internals.is_transformed():
            return None
        op, _, parameters, _ = settled
        reads = op._definition.backward_reads
        if self._match.in_place_keeps_output:
            reads = "output"
            if parameters:
                op._check_from_output(parameters)
        return autograd.apply_in_place(x, op, parameters, "default", reads)[0]

    def _stock_dtype(self, x: Any, *_: Any) -> Any:
        return self._stock.forward(self, x.new_zeros((0, *x.shape[1:]) if x.ndim else ())).dtype

    def _prelu(self, x: Any) -> Any:
        weight = self.weight
        if not suits_kernels(weight, _IN_PROGRAMS) or weight.ndim > 1:
            return None
        if internals.is_autocasting():
            weight = weight.to(x.dtype)
        if weight.numel() == 1:
            return prelu(x, weight.reshape(()))
        return prelu(x, weight.view([-1] + [1] * (x.ndim - 2))) if x.ndim > 1 else None

    def _in_a_program(self, x: Any) -> Any:
        """Dynamo reads this, so it remembers nothing."""
        if not suits_kernels(x, _IN_PROGRAMS) or x.is_nested or x.layout is not torch.strided:
            return None
        if internals.is_autocasting() or torch.onnx.is_in_onnx_export() or (settled := self._settled()) is None:
            return None
        op, params, _, inplace = settled
        if inplace:
            return overwrite(x, op, **params)
        if self._match.frees_input and autograd.is_recorded(x):
            x = x.clone()
        return self._prelu(x) if op is prelu else op(x, **params)

    def _settled(self) -> Settled | None:
        """None for settings that the op refuses, such as a softmax with no `dim`."""
        try:
            return self._match.settled(*[getattr(self, name, None) for name in self._match.settings])
        except (TypeError, ValueError):
            return None

    @property
    def op(self) -> Any:
        return settled.op if (settled := self._settled()) else self._match.op

    @property
    def params(self) -> dict[str, Any]:  # type: ignore[override]
        return settled.params if (settled := self._settled()) else {}

    def _get_name(self) -> str:
        return "Activation"


class StoredPReLU(torch.nn.Module):
    """What the release 0.1.0 made of torch.nn.PReLU. It becomes today's stand-in as it loads."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__class__ = stand_in(Swapped, torch.nn.PReLU)


def _can_swap(module: Any) -> bool:
    if (match := match_of(type(module))) and "forward" not in vars(module):  # a patched one may compute anything
        with suppress(TypeError, ValueError):
            return bool(match.settled(*[getattr(module, name, None) for name in match.settings]))
    return False


def swap(model: Any) -> int:
    """Make the activation modules of `model` run our kernels, in place, and return how many. A shared one counts once.

    Only exact classes of torch.nn, transformers and timm match. Parameters, `state_dict` keys, sharing, hooks,
    training mode and `inplace` are kept. `restore` undoes it.
    """
    check_model(model)
    changes = [(module, stand_in(Swapped, module.__class__)) for module in model.modules() if _can_swap(module)]
    for module, kind in changes:
        module.__class__ = kind
    return len(changes)
