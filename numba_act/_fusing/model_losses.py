"""The loss of a model of transformers, which its `forward` gets from the property `loss_function`."""

import inspect
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

from torch.compiler import is_compiling
from torch.nn import Module

from .._hosts.torch.internals import is_watched
from .helpers import FusedFunction, fused_function
from .stand_ins import Implementation, StandIn

OWN_LOSS = "_loss_function"  # the property gives this attribute, if a model has it
_USUAL_TYPE = "ForCausalLM"  # what the property takes a missing `loss_type` for, with a warning


class _ModelWithoutALoss:
    """All that the property asks a model for. Dynamo could not make a SimpleNamespace."""

    def __init__(self, loss_type: object) -> None:
        self.loss_type = loss_type


def _getter_of(model_class: type) -> Any:
    return getattr(getattr(model_class, "loss_function", None), "fget", None)


def _fused(loss: object) -> FusedFunction | None:
    return fused_function(loss, "cross_entropy") if type(loss) is FunctionType else None


def has_a_cross_entropy(module: Module) -> bool:
    """Every model has the property, but only one with a head uses it."""
    getter = _getter_of(type(module))
    if getattr(getter, "__module__", None) != "transformers.modeling_utils" or OWN_LOSS not in getter.__code__.co_names:
        return False
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    if code is None or "loss_function" not in code.co_names:
        return False
    try:
        return _fused(getter(_ModelWithoutALoss(getattr(module, "loss_type", None) or _USUAL_TYPE))) is not None
    except AttributeError:  # the property asks a model for more than it did
        return False


@cache
def _stock_loss_by(getter: Callable[[Any], Any]) -> Callable[..., Any]:
    """A method that calls what the property would give if the model had no loss of its own."""

    def loss_function(module: Module, /, *args: Any, **named: Any) -> Any:
        return getter(_ModelWithoutALoss(getattr(module, "loss_type", None)))(*args, **named)

    return loss_function


def _fused_loss(module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    loss = _getter_of(type(module))(_ModelWithoutALoss(getattr(module, "loss_type", None)))
    return (_fused(loss) or loss)(*args, **named)


class FusedLoss(StandIn):
    """Its method is the model's own loss, which the class does not have."""

    @staticmethod
    def method_name_for(stock_class: type) -> str:
        return OWN_LOSS

    def stock_for(self, stock_class: type) -> Callable[..., Any]:
        return _stock_loss_by(_getter_of(stock_class))

    def choose(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Implementation | None:
        return None if is_compiling() or is_watched() else _fused_loss
