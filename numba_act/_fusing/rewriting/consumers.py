"""The consumers of an op's result, which are the layers that it goes to, and whether they only read it.

The backward pass may compute the result again only if nothing has written to it. A write through `.data`, or by
someone's own kernel, leaves no trace, so we trust only the layers that are listed here.
"""

from enum import Enum, auto
from functools import cache
from types import FunctionType

from torch.fx import Node
from torch.nn import Module, ModuleDict, ParameterDict

from ..._hosts.torch.internals import children_of, has_hooks
from ..reading.uses import Uses, uses_of_argument
from ..stand_ins import is_patched

Route = tuple[list[str], ...]  # the paths of the children that a tensor goes through, in order


class _Use(Enum):
    """What a layer does with its input."""

    READS = auto()  # and returns a new tensor
    HANDS_ON = auto()  # it may return its input itself
    SHARES_OUT = auto()  # among its children, and returns a new tensor
    UNKNOWN = auto()


_USES = {  # by where a `forward` was written, so that no library need be imported
    ("torch.nn.modules.linear", "Linear.forward"): _Use.READS,
    ("torch.nn.modules.conv", "Conv1d.forward"): _Use.READS,
    ("torch.nn.modules.conv", "Conv2d.forward"): _Use.READS,
    ("torch.nn.modules.normalization", "LayerNorm.forward"): _Use.READS,
    ("torch.nn.modules.normalization", "RMSNorm.forward"): _Use.READS,
    ("transformers.pytorch_utils", "Conv1D.forward"): _Use.READS,
    ("torch.nn.modules.linear", "Identity.forward"): _Use.HANDS_ON,
    ("torch.nn.modules.dropout", "Dropout.forward"): _Use.HANDS_ON,
    ("peft.tuners.lora.layer", "Linear.forward"): _Use.SHARES_OUT,
}
_SAFE_ENDS = (_Use.READS, _Use.SHARES_OUT)
_CONTAINERS = (ModuleDict, ParameterDict)


def route_after(node: Node) -> Route:
    """The children that are called one after another, each as the only user of the result before it."""
    paths = []
    while len(node.users) == 1:
        (node,) = node.users
        if node.op != "call_module":
            break
        paths.append(node.target.split("."))
    return tuple(paths)


def only_read(module: Module, routes: tuple[Route, ...]) -> bool:
    """Whether each of these routes of a module's children takes a tensor to a layer that only reads it."""
    for route in routes:
        use = _Use.HANDS_ON
        for path in route:
            layer = module
            for name in path:
                layer = children_of(layer)[name]
            use = _use_by(layer)
            if use is not _Use.HANDS_ON:
                break
        if use not in _SAFE_ENDS:
            return False
    return True


def all_only_read(module: Module, uses: Uses) -> bool:
    """The same for a value that goes to these children, which may each share it out among their own."""
    if uses is None:
        return False
    children = children_of(module)
    for name, argument in uses:
        layer = children.get(name)
        if layer is None or has_hooks(layer) or is_patched(layer) or type(layer).__call__ is not Module.__call__:
            return False
        if _use_by(layer) not in _SAFE_ENDS and not all_only_read(
            layer, uses_of_argument(type(layer).forward, argument)
        ):
            return False
    return True


def _use_by(layer: Module) -> _Use:
    if has_hooks(layer) or is_patched(layer):
        return _Use.UNKNOWN
    layer_class = type(layer)
    use = _use_in(layer_class.forward, layer_class.__call__)
    if use is _Use.SHARES_OUT and not _are_children_known(layer):
        return _Use.UNKNOWN
    return use


def _are_children_known(layer: Module) -> bool:
    for child in children_of(layer).values():
        if type(child) in _CONTAINERS:
            if not _are_children_known(child):
                return False
        elif _use_by(child) is _Use.UNKNOWN:
            return False
    return True


@cache
def _use_in(forward: object, call: object) -> _Use:
    """A wrapper can take a function's name, but has its own code and globals."""
    if not isinstance(forward, FunctionType) or call is not Module.__call__:
        return _Use.UNKNOWN
    home = forward.__globals__.get("__name__", "")
    return _USES.get((home, forward.__code__.co_qualname), _Use.UNKNOWN)
