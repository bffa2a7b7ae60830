"""`swap`, and the stand-in that it gives a module."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .._dispatch.call import run
from .._hosts.torch import autograd, internals
from .._hosts.torch.internals import is_autocasting, is_traced, is_transformed
from .._hosts.torch.modules import overwrite
from .._hosts.torch.tensors import PLAIN
from .._ops.prelu import prelu
from .changing import check_model, install_all, leave_alone, obstacle_to_stand_in
from .checkpoints import as_fallback
from .known_classes import ConfiguredOp, KnownClass, known_class
from .operands import StockDtypes, suits_kernels
from .stand_ins import Implementation, StandIn, input_names_of, is_changed

_TENSORS_IN_PROGRAMS = (*PLAIN, *internals.STAND_INS)


def swap(model: Module) -> int:
    """Make the activation modules of `model` run our kernels, in place, and return how many. A shared one counts once.

    Only exact classes of torch.nn, transformers and timm match. Classes, parameters, `state_dict` keys, sharing, hooks,
    training mode and `inplace` are kept. `restore` undoes it.
    """
    check_model(model)
    stand_ins: list[StandIn] = []
    for name, module in model.named_modules():
        is_activation = any(map(known_class, type(module).__mro__))
        if not is_activation or is_changed(module):
            continue
        if reason := _obstacle(module):
            leave_alone("swap", name, module, reason)
        else:
            stand_ins.append(Swapped(module))
    install_all(stand_ins)
    return len(stand_ins)


def _obstacle(module: Module) -> str | None:
    module_class: Any = type(module)
    known = known_class(module_class)
    if known is None:
        return "it is of a subclass, which may compute anything"
    if _implementations_of(module_class, module_class.forward) is None:
        return "its class's forward was patched"
    try:
        known.op_for(module)
    except (TypeError, ValueError) as refusal:
        return str(refusal)
    return obstacle_to_stand_in(module, "forward")


class Swapped(StandIn):
    """It reads its module's settings at each call."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        module_class: Any = type(module)
        self._implementations = _implementations_of(module_class, self.stock)

    def choose(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Implementation | None:
        ours = self._implementations
        if ours is None or len(args) + len(named) != 1:
            return None
        x = args[0] if args else named.get(ours.input_name)
        try:
            if is_dynamo_compiling() or is_traced():
                return partial(ours.in_a_program, ours.known.op_for(module)) if _suits_a_program(x) else None
            return ours.eager(ours.settings_in(module.__dict__)) if suits_kernels(x) else None
        except (KeyError, TypeError, ValueError):  # a setting is missing or refused, such as a softmax's `dim` of None
            return None


class _Implementations:
    """Those of one known class: an eager one for each choice of settings, and one for a compiler to trace."""

    def __init__(self, known: KnownClass, stock: Callable[..., Tensor]) -> None:
        self.known = known
        self.stock = stock
        self.input_name = input_names_of(stock)[0]
        self.settings_in = itemgetter(*known.settings) if known.settings else lambda _: ()
        self.eager = lru_cache(self._new_eager)

    def _new_eager(self, settings: Any) -> Implementation:
        if len(self.known.settings) == 1:  # then `itemgetter` has given the value, and no tuple
            settings = (settings,)
        configured = self.known.op_with(*settings)
        eager = _Eager(self.known, configured, self.stock)
        return eager.in_place if configured.inplace else eager.out_of_place

    def in_a_program(
        self, configured: ConfiguredOp, module: Module, args: tuple[Any, ...], named: dict[str, Any]
    ) -> Tensor:
        """Dynamo reads this, so it remembers nothing."""
        x = args[0] if args else named[self.input_name]
        op, keywords, numbers, inplace, signature = configured
        if inplace:
            return overwrite(x, op, signature, **keywords)
        if self.known.frees_input and autograd.is_recorded(x):
            x = x.clone()
        if op._is_elementwise:
            return run(signature, op._definition, (x,), numbers)
        y = _prelu(x, module.weight) if op is prelu else op(x, **keywords)
        return self.stock(module, x) if y is None else y


@cache
def _implementations_of(stock_class: type, stock: Callable[..., Tensor]) -> _Implementations | None:
    """None unless `stock` is the `forward` that a known class was written with. FSDP's subclasses inherit that."""
    home = getattr(stock, "__globals__", {}).get("__name__")
    for base in stock_class.__mro__:
        known = known_class(base)
        if known and base.__module__ == home:
            return _Implementations(known, stock)
    return None


class _Eager:
    """A known class with one choice of settings, outside any compiler.

    It turns to the stock `forward` for tensors that the op refuses. An op refuses before it writes.
    """

    def __init__(self, known: KnownClass, configured: ConfiguredOp, stock: Callable[..., Tensor]) -> None:
        self._op = configured.op
        self._definition = configured.op._definition
        self._signature = configured.signature
        self._numbers = configured.numbers
        self._keywords = configured.keywords
        self._frees_input = known.frees_input
        self._in_place_keeps_output = known.in_place_keeps_output
        self._input_name = input_names_of(stock)[0]
        self._stock = stock
        self._fallback = as_fallback(stock)
        self._dtypes = StockDtypes()

    def out_of_place(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Tensor:
        given = args[0] if args else named[self._input_name]
        try:
            x = self._in_the_stock_dtype(module, given) if is_autocasting() else given
            if self._frees_input and x is given and x.requires_grad and is_grad_enabled():
                x = x.clone()
            if self._op._is_elementwise:
                return run(self._signature, self._definition, (x,), self._numbers)
            y = _prelu(x, module.weight) if self._op is prelu else self._op(x, **self._keywords)
        except (TypeError, ValueError):
            y = None
        return self._fallback(module, given) if y is None else y

    def in_place(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Tensor:
        x = args[0] if args else named[self._input_name]
        try:
            if is_transformed():
                y = None
            elif x.requires_grad and is_grad_enabled():
                y = self._recorded_in_place(x)
            else:
                y = run(self._signature, self._definition, (x,), self._numbers, out=x)
        except (TypeError, ValueError):
            y = None
        return self._fallback(module, x) if y is None else y

    def _recorded_in_place(self, x: Tensor) -> Tensor | None:
        if x.is_leaf or internals.is_view(x):  # PyTorch has rules of its own for writing to these
            return None
        reads = self._definition.backward_reads
        if self._in_place_keeps_output:
            reads = "output"
            if self._numbers:
                self._definition.check_from_output(self._numbers)
        return autograd.apply_in_place(x, self._definition, self._numbers, "default", reads, self._signature)[0]

    def _in_the_stock_dtype(self, module: Module, x: Tensor) -> Tensor:
        def try_out(x: Tensor, *_: Tensor) -> torch.dtype:
            empty_batch = x.new_zeros((0, *x.shape[1:]) if x.ndim else ())
            return self._stock(module, empty_batch).dtype

        tensors = (x, module.weight) if self._op is prelu else (x,)
        dtype = self._dtypes.of(tensors, try_out)
        return x if x.dtype is dtype else x.to(dtype)


def _prelu(x: Tensor, weight: Tensor) -> Tensor | None:
    """PyTorch's has one weight, or one for each index along axis 1. Anything else gives None."""
    if not suits_kernels(weight, _TENSORS_IN_PROGRAMS) or weight.ndim > 1:
        return None
    if is_autocasting():
        weight = weight.to(x.dtype)
    if weight.numel() == 1:
        return prelu(x, weight.reshape(()))
    if x.ndim < 2:
        return None
    return prelu(x, weight.view([-1] + [1] * (x.ndim - 2)))


def _suits_a_program(x: Any) -> bool:
    if not suits_kernels(x, _TENSORS_IN_PROGRAMS) or x.is_nested or x.layout is not torch.strided:
        return False
    return not is_autocasting() and not torch.onnx.is_in_onnx_export()
