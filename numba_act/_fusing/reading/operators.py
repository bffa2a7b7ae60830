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

CASTS = frozenset("to type type_as float double half bfloat16".split())
VIEWS = frozenset("view reshape contiguous unsqueeze squeeze transpose permute flatten expand".split())
TENSOR_METHODS = CASTS | VIEWS
MAKE_A_NEW_TENSOR = frozenset(
    "add addmm cat conv1d conv2d conv3d div group_norm linear matmul mul pad sub truediv".split()
)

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


def argument_named(node: Node, name: str) -> Any:
    """What a call of a known operator gives for this parameter of its spelling, or None if there is none."""
    signature = _parameters_of(spelling_of(node))
    args, named = _as_given(node)
    bound = signature.bind(*args, **named)
    bound.apply_defaults()
    return bound.arguments.get(name)


def works_in_place(node: Node) -> bool:
    name = name_of(node)
    if name.endswith("_") and name not in ("and_", "or_"):  # those two are Python's `&` and `|`
        return True
    _, named = _as_given(node)
    return bool(named.get("inplace")) or named.get("out") is not None


def gives_a_tensor(node: Node) -> bool:
    """Or a number. In any case it is not None, True or False."""
    if node.op in ("placeholder", "get_attr"):
        return True
    if name_of(node) == "getitem":  # no list or dict takes an index like `[:, None]`
        index = node.args[1]
        return type(index) is tuple and any(type(part) is slice or part is ... for part in index)
    if node.op == "call_method":
        return name_of(node) in TENSOR_METHODS and gives_a_tensor(node.args[0])
    return name_of(node) in MAKE_A_NEW_TENSOR
