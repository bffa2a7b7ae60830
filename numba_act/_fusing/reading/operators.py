"""What a node of a graph does, as far as PyTorch's conventions tell."""

import inspect
import sys
from collections.abc import Mapping
from functools import cache
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

from torch.fx import Node

from ..._api.users import torch_spellings
from ..._formulas.symbol import Spelling
from ..._hosts.torch.internals import NATIVE_OPERATOR_HOMES

# The modules that define operators, in C and in Python.
_NATIVE_HOMES = ("_operator", "builtins", *NATIVE_OPERATOR_HOMES)
_PYTHON_HOMES = ("torch.functional", "torch.nn.functional")
# Any other operator may return a view of an input, or the input itself.
_MAKE_A_NEW_TENSOR = frozenset("add addmm conv1d conv2d conv3d div layer_norm linear matmul mul sub truediv".split())

_parameters_of = cache(inspect.signature)


class Arguments(NamedTuple):
    """Those of a call, in one form however the call was written."""

    positional: tuple[Any, ...]  # all that can be given by position, with defaults for those that were left out
    keywords: dict[str, Any]  # those that can only be given by name, unless they have their default values


def is_from_pytorch(function: object) -> bool:
    """A graph's code calls such a function by its name, so the name must lead to it, and not to one that it wraps."""
    home = getattr(function, "__module__", None) or ""
    if home.partition(".")[0] != "torch":
        return False
    if type(function) is FunctionType:
        return getattr(sys.modules.get(home), function.__name__, None) is function
    return type(function) is BuiltinFunctionType


def _is_operator(function: object) -> bool:
    """A wrapper can take an operator's name, but has its own globals."""
    if type(function) is FunctionType:
        return function.__globals__.get("__name__") in _PYTHON_HOMES
    return type(function) is BuiltinFunctionType and function.__module__ in _NATIVE_HOMES


def name_of(node: Node) -> str:
    """The name of the operator or the tensor's method that a node calls, or "" if it calls neither."""
    if node.op == "call_method":
        return node.target
    if node.op == "call_function" and _is_operator(node.target):
        return node.target.__name__
    return ""


def spelling_of(node: Node) -> Spelling | None:
    """The node's entry in the table of PyTorch's spellings, unless two calls alike may give different results."""
    spelling = torch_spellings.look_up(name_of(node), is_method=node.op == "call_method")
    return None if spelling in torch_spellings.RANDOM else spelling


def _as_given(node: Node) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    """A node's arguments. An operator written in Python can tell their names, so then they all come by name."""
    if type(node.target) is FunctionType and _is_operator(node.target):
        return (), _parameters_of(node.target).bind(*node.args, **node.kwargs).arguments
    return node.args, node.kwargs


def arguments_of(node: Node, spelling: Spelling) -> Arguments | None:
    """A node's arguments, in the order of its spelling's parameters. It is None if they do not fit those."""
    signature = _parameters_of(spelling)
    args, named = _as_given(node)
    try:
        bound = signature.bind(*args, **named)
    except TypeError:
        return None
    bound.apply_defaults()
    keywords = {}
    for name, value in bound.kwargs.items():
        if name not in signature.parameters or value != signature.parameters[name].default:
            keywords[name] = value
    return Arguments(bound.args, keywords)


def works_in_place(node: Node) -> bool:
    name = name_of(node)
    if name.endswith("_") and name not in ("and_", "or_"):  # those two are Python's `&` and `|`
        return True
    _, named = _as_given(node)
    return bool(named.get("inplace")) or named.get("out") is not None


def _aliases(start: Node) -> set[Node]:
    """The node, and those before it whose memory it may share."""
    found = set()
    waiting = [start]
    while waiting:
        node = waiting.pop()
        if node in found:
            continue
        found.add(node)
        if node.op != "call_module" and name_of(node) not in _MAKE_A_NEW_TENSOR:
            waiting += node.all_input_nodes
    return found


def may_disturb(node: Node, values: list[Node]) -> bool:
    """Whether an operator on these values could give another result after the node has run than before."""
    if node.op == "call_function" and not name_of(node):
        return True  # it may set one of PyTorch's modes
    if node.op != "call_module" or node.meta["is_transparent"]:
        return False
    # A child that could not be read may write to its arguments.
    return any(_aliases(argument) & _aliases(value) for argument in node.all_input_nodes for value in values)
