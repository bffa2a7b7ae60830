"""`fuse`, and the modules that it makes."""

from contextlib import ExitStack
from functools import wraps
from typing import Any

import torch
from torch.compiler import is_compiling

from ..internals import is_watched
from .reading import Facts, inputs_of
from .rewriting import Rewritten, rewritten
from .stand_ins import MEMO, StandIn, check_model, stand_in

_MOST_REWRITINGS = 4  # of one module. If its settings keep changing, the stock method is the quicker
# With a smaller input the time is the host's, and a few of PyTorch's operators cost it less than one of ours.
LEAST_ELEMENTS = {"cpu": 2**15, "cuda": 2**21}
_OWN_WAYS = ("__deepcopy__", "__reduce__", "__reduce_ex__", "__init_subclass__")


def _method_of(kind: type) -> str:
    """transformers has several kernels for a layer of experts, and they call this method for the gate."""
    return "_apply_gate" if hasattr(kind, "_apply_gate") else "forward"


def _rewritten(module: Any) -> Rewritten:
    try:
        return rewritten(module, _method_of(type(module)))
    except (TypeError, ValueError):  # it has a parameter that the op refuses
        return Rewritten(Facts())


def _in_force(module: Any) -> Rewritten | None:
    known = module.__dict__.get(MEMO, ())
    for each in known:
        if each.facts.hold(module):
            return each
    if len(known) >= _MOST_REWRITINGS:
        return None
    module.__dict__[MEMO] = *known, (new := _rewritten(module))
    return new


class Fused(StandIn):
    """Under a compiler it runs the stock method, since that can be fused with its neighbours and our ops cannot."""

    @classmethod
    def _members(cls, stock: Any) -> dict[str, Any]:
        name = _method_of(stock)
        names = inputs_of(getattr(stock, name))

        @wraps(getattr(stock, name))
        def method(self: Any, *args: Any, **named: Any) -> Any:
            if not (is_compiling() or is_watched() or _is_too_small(self, args)):
                inputs = (*args, *map(named.get, names[len(args) :])) if named else args
                found = len(args) + len(named) == len(names) and _are_tensors(inputs) and _in_force(self)
                if found and found.function:
                    return _call(found, self, inputs)
            return getattr(stock, name)(self, *args, **named)

        return {name: method}

    def _get_name(self) -> str:
        return f"Fused{type(self).__name__}"


def _is_too_small(module: Any, args: tuple[Any, ...]) -> bool:
    """It asks as little as it can: after a matrix product, all that it touches has left the cache."""
    known = module.__dict__.get(MEMO)
    if not (known and known[-1].is_short and args and type(x := args[0]) is torch.Tensor):
        return False
    if x.is_cpu:  # where a training step is slow enough to hide the cost, and gains memory
        return x.numel() < LEAST_ELEMENTS["cpu"] and not torch.is_grad_enabled()
    return x.numel() < LEAST_ELEMENTS["cuda"]


def _are_tensors(inputs: tuple[Any, ...]) -> bool:
    for x in inputs:  # noqa: SIM110  (a generator is slower)
        if not isinstance(x, torch.Tensor):
            return False
    return True


def _call(found: Any, module: Any, inputs: tuple[Any, ...]) -> Any:
    if not (found.recomputes and torch.is_grad_enabled()):
        return found.function(module, None, *inputs)
    with ExitStack() as scope:
        return found.function(module, scope, *inputs)


def _can_stand_in(module: Any) -> bool:
    """Not if it is patched, if it is a layer of experts that has no gate, or if its class would notice a subclass."""
    method = _method_of(type(module))
    if isinstance(module, StandIn) or method in vars(module):
        return False
    if method != "forward" and not getattr(module, "has_gate", True):
        return False
    return not any(name in vars(kind) for kind in type(module).__mro__[:-1] for name in _OWN_WAYS)


def fuse(model: Any) -> dict[str, str]:
    """Make `model` faster or smaller, in place, and return each changed module's name with the op that it now runs.

    It changes gated MLPs, Snakes, anti-aliased activations, and activations that take PyTorch several operators. It
    knows them by what they compute, and leaves alone all that it cannot prove. Parameters, `state_dict` keys, sharing,
    hooks and training mode are kept. `restore` undoes it.
    """
    check_model(model)
    changes, absorbed = {}, set()
    for name, module in model.named_modules():
        if id(module) in absorbed or not (isinstance(module, Fused) or _can_stand_in(module)):
            continue
        found = _rewritten(module)
        absorbed |= {id(module.get_submodule(".".join(path))) for path in found.absorbed}
        if found.function and not isinstance(module, Fused):
            changes[name] = module, stand_in(Fused, module.__class__), found
    for module, kind, found in changes.values():  # only now, so that a failure above leaves the model whole
        module.__class__, module.__dict__[MEMO] = kind, (found,)
    return {name: found.summary for name, (_, _, found) in changes.items()}
