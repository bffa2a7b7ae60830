"""The tuned ops, as models write them in PyTorch. `fuse` prefers these to a formula of its own making.

A function's arguments are wildcards. `x`, `gate` and `up` are the op's inputs, and the others go to it as parameters,
under their names. Any operator may be written here as a method.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import sigmoid, sin, tanh
from torch.fx import Proxy
from torch.nn import functional

from ..._api.operation import Operation
from ..._api.registry import get
from ..._api.users.activation import activation
from ..._ops.gates import clamped_swiglu
from .terms import Term
from .wildcards import traced

# The constants of GELU's approximation by tanh.
_SCALE = math.sqrt(2 / math.pi)
_CUBIC = 0.044715

_relu2 = get("relu2")


class Pattern(NamedTuple):
    """One way to write an op."""

    op: Operation
    term: Term


class Packing(NamedTuple):
    """One way to take a gate's two inputs from one tensor, x."""

    parts: tuple[Term, Term]
    is_interleaved: bool


class Resampling(NamedTuple):
    """One way to write what an anti-aliased activation does before its op, and after it."""

    before: Term
    after: Term


def _pattern(op: str | Operation, function: Callable[..., Any]) -> Pattern:
    return Pattern(get(op) if isinstance(op, str) else op, traced(function))


@activation
def star_relu(x: Any, scale: Any = 1.0, shift: Any = 0.0) -> Any:
    return scale * _relu2(x) + shift


def _xielu(x: Proxy, alpha_p: Proxy, alpha_n: Proxy, beta: Proxy, epsilon: Proxy, lesser: Callable[..., Any]) -> Proxy:
    negative = (torch.expm1(lesser(x, epsilon)) - x) * alpha_n
    return torch.where(x > 0, alpha_p * x * x + beta * x, negative + beta * x)


def _snake(x: Proxy, alpha: Proxy, epsilon: Proxy) -> Proxy:
    return x + sin(alpha * x) ** 2 / (alpha + epsilon)


def _snake_beta(x: Proxy, alpha: Proxy, beta: Proxy, epsilon: Proxy) -> Proxy:
    return x + sin(alpha * x) ** 2 / (beta + epsilon)


@cache
def activations() -> list[Pattern]:
    """Where two match, the first is the quicker."""
    return [
        _pattern("relu", lambda x: x.relu()),
        _pattern("sigmoid", lambda x: x.sigmoid()),
        _pattern("silu", lambda x: x.silu()),
        _pattern("mish", lambda x: x.mish()),
        _pattern("gelu", lambda x: x.gelu()),
        _pattern("gelu_tanh", lambda x: x.gelu("tanh")),
        _pattern("gelu", lambda x: x / 2 * (1 + torch.erf(x / math.sqrt(2)))),
        _pattern("gelu_tanh", lambda x: x / 2 * (1 + tanh(_SCALE * (x + _CUBIC * x**3)))),
        _pattern("gelu_tanh", lambda x: x / 2 * (1 + tanh(_SCALE * x * (1 + _CUBIC * x**2)))),
        _pattern("faster_gelu", lambda x: x * sigmoid(1.702 * x)),
        _pattern("silu", lambda x, beta: x * sigmoid(beta * x)),
        _pattern("mish", lambda x: x * tanh(x.softplus())),
        _pattern("hardsigmoid", lambda x: (x + 3).relu6() / 6),
        _pattern("hardswish", lambda x: x * (x + 3).relu6() / 6),
        _pattern("relu2", lambda x: x.relu() ** 2),
        _pattern(star_relu, lambda x, scale, shift: scale * x.relu() ** 2 + shift),
        _pattern("xielu", partial(_xielu, lesser=torch.min)),
        _pattern("xielu", partial(_xielu, lesser=torch.minimum)),
        _pattern("snake", _snake),
        _pattern("snake_beta", _snake_beta),
    ]


def _clamped_swish_gate(gate: Proxy, up: Proxy, limit: Proxy, beta: Proxy, shift: Proxy) -> Proxy:
    gate = gate.clamp(max=limit)
    return gate * sigmoid(beta * gate) * (up.clamp(-limit, limit) + shift)


def _clamped_silu_gate(gate: Proxy, up: Proxy, limit: Proxy, shift: Proxy) -> Proxy:
    return gate.clamp(max=limit).silu() * (up.clamp(-limit, limit) + shift)


@cache
def whole_gates() -> list[Pattern]:
    """The gates that are more than an activation times `up`."""
    return [_pattern(clamped_swiglu, _clamped_swish_gate), _pattern(clamped_swiglu, _clamped_silu_gate)]


def _halves(x: Proxy) -> tuple[Proxy, Proxy]:
    first, second = x.chunk(2, -1)
    return first, second


@cache
def packings() -> list[Packing]:
    return [
        Packing(traced(_halves), is_interleaved=False),
        Packing(traced(lambda x: (x[..., ::2], x[..., 1::2])), is_interleaved=True),
        Packing(traced(lambda x: (x[..., 0::2], x[..., 1::2])), is_interleaved=True),
    ]


def _filters(taps: Proxy, channels: Proxy, dtype: Proxy, casts_taps: bool) -> Proxy:
    if casts_taps:
        taps = taps.to(dtype)
    return taps.expand(channels, -1, -1)


def _upsampled(x: Proxy, up_taps: Proxy, _channels: Proxy, _dtype: Proxy, casts_taps: bool) -> Proxy:
    """The padding and the crop, here and below, are BigVGAN's for filters of 12 taps."""
    filters = _filters(up_taps, _channels, _dtype, casts_taps)
    padded = x.pad((5, 5), "replicate")
    doubled = 2 * functional.conv_transpose1d(padded, filters, stride=2, groups=_channels)
    return doubled[..., 15:-15]


def _downsampled(x: Proxy, down_taps: Proxy, _channels: Proxy, _dtype: Proxy, casts_taps: bool) -> Proxy:
    filters = _filters(down_taps, _channels, _dtype, casts_taps)
    padded = x.pad((5, 6), "replicate")
    return functional.conv1d(padded, filters, stride=2, groups=_channels)


@cache
def resamplings() -> list[Resampling]:
    found = []
    for casts_taps in (False, True):
        before = traced(partial(_upsampled, casts_taps=casts_taps))
        after = traced(partial(_downsampled, casts_taps=casts_taps))
        found.append(Resampling(before, after))
    return found
