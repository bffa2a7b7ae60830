"""What a node of a graph does, as far as PyTorch's conventions tell."""

import inspect
import sys
from types import BuiltinFunctionType, FunctionType
from typing import Any

from torch.fx import Node

_NATIVE_HOMES = "_operator builtins torch torch._C._fft torch._C._linalg torch._C._nn torch._C._special".split()
_PYTHON_HOMES = ("torch.functional", "torch.nn.functional")
_ALWAYS_NEW = frozenset(  # any other operator may return a view of an input, or the input itself
    "add addmm conv1d conv2d conv3d div layer_norm linear matmul mul sub truediv".split()
)


def is_from_pytorch(function: Any) -> bool:
    """A graph's code calls such a function by its name, so the name must lead to it, and not to one that it wraps."""
    home = getattr(function, "__module__", None) or ""
    if home.partition(".")[0] != "torch":
        return False
    if type(function) is FunctionType:
        return getattr(sys.modules.get(home), function.__name__, None) is function
    return type(function) is BuiltinFunctionType


def _is_operator(function: Any) -> bool:
    """A wrapper can take an operator's name, but has its own globals."""
    if type(function) is FunctionType:
        return function.__globals__.get("__name__") in _PYTHON_HOMES
    return type(function) is BuiltinFunctionType and function.__module__ in _NATIVE_HOMES


def name_of(node: Any) -> str:
    """Of the operator or the tensor's method that a node calls, if it calls one."""
    if node.op == "call_method":
        return node.target
    return node.target.__name__ if node.op == "call_function" and _is_operator(node.target) else ""


def works_in_place(node: Node) -> bool:
    name = name_of(node)
    named = node.kwargs
    if name and type(node.target) is FunctionType:
        named = inspect.signature(node.target).bind(*node.args, **node.kwargs).arguments
    is_marked = name.endswith("_") and name not in ("and_", "or_")
    return is_marked or bool(named.get("inplace")) or named.get("out") is not None


def _sharers(node: Node) -> set[Node]:
    """The node, and those before it whose memory it may have."""
    found, waiting = set(), [node]
    while waiting:
        node = waiting.pop()
        if node not in found and node.op != "call_module" and name_of(node) not in _ALWAYS_NEW:
            waiting += node.all_input_nodes
        found.add(node)
    return found


def may_disturb(node: Node, values: list[Node]) -> bool:
    """Whether an operator on these values could give another result after the node has run than before."""
    if node.op == "call_function" and not name_of(node):
        return True  # it may set one of PyTorch's modes
    if node.op != "call_module" or node.meta["is_transparent"]:
        return False
    return any(_sharers(x) & _sharers(value) for x in node.all_input_nodes for value in values)
