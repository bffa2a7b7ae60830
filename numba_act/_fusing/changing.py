"""What `fuse` and `swap` both do to a model, and `restore`, which undoes it."""

import logging

from torch.nn import Module

from .._hosts.torch.internals import REPLICATE
from .stand_ins import StandIn, is_patched_within_hooks, stand_in_of

_COPYING_METHODS = ("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", REPLICATE)
_logger = logging.getLogger("numba_act")


def check_model(model: object) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")


def obstacle_to_stand_in(module: Module, method_name: str) -> str | None:
    """Why this method cannot be given a stand-in, if it cannot."""
    if is_patched_within_hooks(module, method_name):
        return f"its {method_name} was patched"
    for name in _COPYING_METHODS:
        method = getattr(type(module), name, None)
        home = getattr(method, "__module__", None)  # object's own methods name none
        if home and home.partition(".")[0] != "torch":
            return f"its class defines {name}, so a copy might use the original's parameters"
    return None


def leave_alone(change: str, name: str, module: Module, reason: str) -> None:
    _logger.info("%s left %s (%s) alone: %s", change, name or "the model", type(module).__name__, reason)


def install_all(stand_ins: list[StandIn]) -> None:
    """Call it when all are made, so that a failure before then leaves the model whole."""
    for stand_in in stand_ins:
        module = stand_in.module()
        if unused := stand_in_of(module):
            unused.remove_from(module)
        stand_in.install()


def restore(model: Module) -> int:
    """Undo `fuse` and `swap`, in place, and return how many modules that changed. A shared one counts once."""
    check_model(model)
    count = 0
    for module in model.modules():
        if stand_in := stand_in_of(module):
            stand_in.remove_from(module)
            count += 1
    return count
