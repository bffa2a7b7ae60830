"""`swap`, and the stand-ins that it makes."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from operator import itemgetter
from typing import Any

import torch
from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .._dispatch.call import run
from .._hosts.torch import autograd, internals
from .._hosts.torch.internals import is_autocasting, is_traced
from .._hosts.torch.modules import overwrite
from .._hosts.torch.tensors import PLAIN
from .._ops.prelu import prelu
from .checkpoints import as_fallback
from .matches import Match, Settled, match_of
from .operands import StockDtypes, suits_kernels
from .reading import inputs_of
from .stand_ins import StandIn, Way, check_model, install_all, is_changed, leave_alone, obstacle

_IN_PROGRAMS = (*PLAIN, *internals.STAND_INS)


class _Ways:
    """Those of one stock class. Each turns to the stock `forward` for tensors that our kernels do not take."""

    def __init__(self, match: Match, stock: Callable[..., Any]) -> None:
        self.match = match
        self.settings_in = itemgetter(*match.settings) if match.settings else lambda _: ()
        self.input_name = inputs_of(stock)[0]
        self.at_once = lru_cache(self._at_once_with)
        self._stock = stock
        self._fallback = as_fallback(stock)
        self._dtypes = StockDtypes()

    def _at_once_with(self, found: Any) -> Way:
        """The way for what `settings_in` has found, outside any compiler."""
        settings = (found,) if len(self.match.settings) == 1 else found
        op, params, parameters, inplace, signature = settled = self.match.settled(*settings)
        definition = op._definition
        frees_input = self.match.frees_input

        def at_once(module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
            given = x = args[0] if args else named[self.input_name]
            is_recorded = x.requires_grad and is_grad_enabled()
            try:
                if inplace and (is_recorded or internals.is_transformed()):
                    y = self._recorded_in_place(settled, x)
                else:
                    if is_autocasting() and not inplace:
                        x = self._in_the_stock_dtype(module, x)
                    if is_recorded and frees_input and x is given:
                        x = x.clone()
                    if parameters is not None:
                        return run(signature, definition, (x,), parameters, "default", -1, x if inplace else None)
                    y = _prelu(x, module.weight) if op is prelu else op(x, **params)
            except (TypeError, ValueError):  # a call refuses before it writes
                y = None
            return self._fallback(module, given) if y is None else y

        return at_once

    def _recorded_in_place(self, settled: Settled, x: Any) -> Any:
        if x.is_leaf or internals.is_view(x) or internals.is_transformed():
            return None
        op, _, parameters, _, signature = settled
        reads = op._definition.backward_reads
        if self.match.in_place_keeps_output:
            reads = "output"
            if parameters:
                op._definition.check_from_output(parameters)
        return autograd.apply_in_place(x, op._definition, parameters, "default", reads, signature)[0]

    def _in_the_stock_dtype(self, module: Module, x: Any) -> Any:
        def try_out(x: Any, *weights: Any) -> Any:
            return self._stock(module, x.new_zeros((0, *x.shape[1:]) if x.ndim else ())).dtype

        dtype = self._dtypes.of((x, module.weight) if self.match.op is prelu else (x,), try_out)
        return x if x.dtype is dtype else x.to(dtype)

    def in_a_program(self, settled: Settled, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Dynamo reads this, so it remembers nothing."""
        x = args[0] if args else named[self.input_name]
        op, params, parameters, inplace, signature = settled
        if inplace:
            return overwrite(x, op, signature, **params)
        if self.match.frees_input and autograd.is_recorded(x):
            x = x.clone()
        if parameters is not None:
            return run(signature, op._definition, (x,), parameters)
        y = _prelu(x, module.weight) if op is prelu else op(x, **params)
        return self._stock(module, x) if y is None else y


def _prelu(x: Any, weight: Any) -> Any:
    if not suits_kernels(weight, _IN_PROGRAMS) or weight.ndim > 1:
        return None
    if is_autocasting():
        weight = weight.to(x.dtype)
    if weight.numel() == 1:
        return prelu(x, weight.reshape(()))
    return prelu(x, weight.view([-1] + [1] * (x.ndim - 2))) if x.ndim > 1 else None


@cache
def _ways_of(stock_class: type, stock: Callable[..., Any]) -> _Ways | None:
    """None unless `stock` is the `forward` that a known class was written with. FSDP's subclasses inherit that."""
    home = getattr(stock, "__globals__", {}).get("__name__")
    for kind in stock_class.__mro__:
        if (match := match_of(kind)) and kind.__module__ == home:
            return _Ways(match, stock)
    return None


def _settled(match: Match, module: Module) -> Settled:
    return match.settled(*[getattr(module, name, None) for name in match.settings])


class Swapped(StandIn):
    """It reads its module's settings at each call."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        kind: Any = type(module)
        self._ways = _ways_of(kind, self.stock)

    def way_for(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Way | None:
        ways = self._ways
        if ways is None or len(args) + len(named) != 1:
            return None
        x = args[0] if args else named.get(ways.input_name)
        try:
            if not (is_dynamo_compiling() or is_traced()):
                return ways.at_once(ways.settings_in(module.__dict__)) if suits_kernels(x) else None
            return partial(ways.in_a_program, _settled(ways.match, module)) if _suits_a_program(x) else None
        except (KeyError, TypeError, ValueError):  # a setting is missing or refused, such as a softmax's `dim` of None
            return None


def _suits_a_program(x: Any) -> bool:
    if not suits_kernels(x, _IN_PROGRAMS) or x.is_nested or x.layout is not torch.strided:
        return False
    return not is_autocasting() and not torch.onnx.is_in_onnx_export()


def _obstacle(module: Module) -> str | None:
    kind: Any = type(module)
    match = match_of(kind)
    if match is None:
        return "it is of a subclass, which may compute anything"
    if _ways_of(kind, kind.forward) is None:
        return "its class's forward was patched"
    try:
        _settled(match, module)
    except (TypeError, ValueError) as refusal:
        return str(refusal)
    return obstacle(module, "forward")


def swap(model: Any) -> int:
    """Make the activation modules of `model` run our kernels, in place, and return how many. A shared one counts once.

    Only exact classes of torch.nn, transformers and timm match. Classes, parameters, `state_dict` keys, sharing, hooks,
    training mode and `inplace` are kept. `restore` undoes it.
    """
    check_model(model)
    stand_ins: list[StandIn] = []
    for name, module in model.named_modules():
        if is_changed(module) or not any(map(match_of, type(module).__mro__)):
            continue
        if reason := _obstacle(module):
            leave_alone("swap", name, module, reason)
        else:
            stand_ins.append(Swapped(module))
    install_all(stand_ins)
    return len(stand_ins)
