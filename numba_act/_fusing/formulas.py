"""What `fuse` looks for: each op's formula as models write it in PyTorch.

The arguments are wildcards. `x`, `gate` and `up` stand for data, and one that starts with an underscore for anything.
The others stand for numbers or for tensors made of parameters, and go to the op under their names.
"""

import enum
import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import sigmoid, sin, tanh
from torch.fx.proxy import GraphAppendingTracer
from torch.nn import functional

from .._api.registry import get
from .._api.users.activation import activation
from .._ops.gates import clamped_swiglu
from .terms import Term, terms_of

DATA = ("x", "gate", "up")
_SCALE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_relu2 = get("relu2")


class Keeps(enum.Enum):
    """When the formula keeps x for its backward pass. At other times, its caller is free to overwrite x."""

    ALWAYS = enum.auto()
    NEVER = enum.auto()
    IF_ALPHA_LEARNS = enum.auto()


class Formula(NamedTuple):
    op: Any
    pattern: Term
    keeps: Keeps


def pattern_of(function: Callable[..., Any]) -> Any:
    tracer = GraphAppendingTracer(graph := torch.fx.Graph())
    names = [name for name, p in inspect.signature(function).parameters.items() if p.default is p.empty]
    result = function(*[tracer.create_proxy("placeholder", name, (), {}) for name in names])
    terms = terms_of(
        graph, lambda n: Term("anything" if n.target[0] == "_" else "wildcard", (n.target,), n.target in DATA)
    )
    return tuple(terms[each.node] for each in result) if isinstance(result, tuple | list) else terms[result.node]


def _formula(op: Any, function: Callable[..., Any], keeps: Keeps = Keeps.ALWAYS) -> Formula:
    return Formula(get(op) if isinstance(op, str) else op, pattern_of(function), keeps)


@activation
def star_relu(x: Any, scale: Any = 1.0, shift: Any = 0.0) -> Any:
    return scale * _relu2(x) + shift


def _xielu(x: Any, alpha_p: Any, alpha_n: Any, beta: Any, epsilon: Any) -> Any:
    negative = (torch.expm1(torch.min(x, epsilon)) - x) * alpha_n
    return torch.where(x > 0, alpha_p * x * x + beta * x, negative + beta * x)


@cache
def activations() -> list[Formula]:
    """Where two match, the first is the quicker."""
    return [
        _formula("relu", lambda x: x.relu(), Keeps.NEVER),
        _formula("sigmoid", lambda x: x.sigmoid(), Keeps.NEVER),
        _formula("silu", lambda x: x.silu()),
        _formula("mish", lambda x: x.mish()),
        _formula("gelu", lambda x: x.gelu()),
        _formula("gelu_tanh", lambda x: x.gelu("tanh")),
        _formula("gelu", lambda x: x / 2 * (1 + torch.erf(x / math.sqrt(2))), Keeps.NEVER),
        _formula("gelu_tanh", lambda x: x / 2 * (1 + tanh(_SCALE * (x + _CUBIC * x**3)))),
        _formula("gelu_tanh", lambda x: x / 2 * (1 + tanh(_SCALE * x * (1 + _CUBIC * x**2)))),
        _formula("faster_gelu", lambda x: x * sigmoid(1.702 * x)),
        _formula("silu", lambda x, beta: x * sigmoid(beta * x)),
        _formula("mish", lambda x: x * tanh(x.softplus())),
        _formula("hardsigmoid", lambda x: (x + 3).relu6() / 6, Keeps.NEVER),
        _formula("hardswish", lambda x: x * (x + 3).relu6() / 6),
        _formula("relu2", lambda x: x.relu() ** 2, Keeps.NEVER),
        _formula(star_relu, lambda x, scale, shift: scale * x.relu() ** 2 + shift, Keeps.NEVER),
        _formula("xielu", _xielu),
        _formula("snake", lambda x, alpha, epsilon: x + sin(alpha * x) ** 2 / (alpha + epsilon), Keeps.IF_ALPHA_LEARNS),
        _formula(
            "snake_beta",
            lambda x, alpha, beta, epsilon: x + sin(alpha * x) ** 2 / (beta + epsilon),
            Keeps.IF_ALPHA_LEARNS,
        ),
    ]


def _clamped(gate: Any, up: Any, limit: Any, beta: Any, shift: Any) -> Any:
    gate = gate.clamp(max=limit)
    return gate * sigmoid(beta * gate) * (up.clamp(-limit, limit) + shift)


@cache
def whole_gates() -> list[Formula]:
    """Those that are more than an activation times `up`."""
    return [
        _formula(clamped_swiglu, _clamped),
        _formula(
            clamped_swiglu,
            lambda gate, up, limit, shift: gate.clamp(max=limit).silu() * (up.clamp(-limit, limit) + shift),
        ),
    ]


def _halves(x: Any) -> tuple[Any, Any]:
    gate, up = x.chunk(2, -1)
    return gate, up


@cache
def packings() -> list[tuple[Any, bool]]:
    """How a gate's two inputs may come from one tensor, and whether that interleaves them."""
    return [
        (pattern_of(_halves), False),
        (pattern_of(lambda x: (x[..., ::2], x[..., 1::2])), True),
        (pattern_of(lambda x: (x[..., 0::2], x[..., 1::2])), True),
    ]


def _filters(taps: Any, channels: Any, dtype: Any, cast: bool) -> Any:
    return (taps.to(dtype) if cast else taps).expand(channels, -1, -1)


def _upsampled(x: Any, up_taps: Any, _channels: Any, _dtype: Any, cast: bool) -> Any:
    filters = _filters(up_taps, _channels, _dtype, cast)
    return (2 * functional.conv_transpose1d(x.pad((5, 5), "replicate"), filters, stride=2, groups=_channels))[
        ..., 15:-15
    ]


def _downsampled(x: Any, down_taps: Any, _channels: Any, _dtype: Any, cast: bool) -> Any:
    filters = _filters(down_taps, _channels, _dtype, cast)
    return functional.conv1d(x.pad((5, 6), "replicate"), filters, stride=2, groups=_channels)


@cache
def resamplings() -> list[tuple[Term, Term]]:
    """What an anti-aliased activation does before its op, and after it."""
    return [
        (pattern_of(partial(_upsampled, cast=cast)), pattern_of(partial(_downsampled, cast=cast)))
        for cast in (False, True)
    ]
