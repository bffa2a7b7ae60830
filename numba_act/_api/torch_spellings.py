"""PyTorch's names for what a formula may do, so that an expression can be pasted from a model.

A name serves `torch.f(x)`, `F.f(x)` and `x.f()` alike, unless the method is listed. This needs no import of PyTorch.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .._dispatch.arrays.adapter import adapter_of
from .._graph.real import FUNCTIONS, TORCH_NAMES, Number, Real, as_condition, lift, unsupported, where
from .._math import python_names  # noqa: F401  (fills FUNCTIONS)
from .registry import get

_AS_IN_NUMPY = """exp exp2 expm1 log log2 log10 log1p sqrt tanh sinh cosh erf erfc sin cos tan atan arctan asinh arcsinh
    hypot floor ceil round remainder square absolute copysign sign isnan isinf isfinite minimum maximum clip negative
    logical_and logical_or logical_not multiply less less_equal greater greater_equal not_equal"""
_SHORT = {"abs": "absolute", "neg": "negative", "mul": "multiply", "clamp": "clip", "sgn": "sign", "eq": "equal"}
_SHORT |= {"ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_OPS = """sigmoid relu relu6 silu mish gelu elu celu selu leaky_relu hardtanh hardsigmoid hardswish hardshrink
    softshrink softsign tanhshrink log_sigmoid threshold"""


def plain_modes() -> AbstractContextManager[None]:
    """A formula may be traced anywhere, such as under `no_grad` or among fake tensors, and must read the same."""
    return adapter_of(getattr(sys.modules.get("torch"), "Tensor", object)).plain_modes()


def _op(name: str) -> Callable[..., Real]:
    """PyTorch's parameters have the op's names. It hands `inplace` over by name."""

    def call(input: Real, *args: Any, inplace: bool = False, **named: Any) -> Real:
        if inplace:
            raise unsupported("inplace=True")
        return get(name)(input, *args, **named)

    return call


def _softplus(input: Real, beta: Number = 1, threshold: Number = 20) -> Real:
    return where(input * beta > threshold, input, get("softplus")(input, beta))


def _of_two(name: str) -> Callable[..., Real]:
    def call(input: Number, other: Number | None = None, **reduction: Any) -> Real:
        if other is None or type(other) is int:  # an axis
            raise unsupported(f"{name} along an axis, which is not elementwise,")
        return FUNCTIONS[f"{name}imum"](input, other)

    return call


def _unchanged(input: Real, *_: Any, **__: Any) -> Real:
    """A formula has one width. A condition becomes 0 or 1."""
    return lift(input)[0]


def _to(input: Real, *args: Any, **named: Any) -> Real:
    if any("int" in str(kind) or "bool" in str(kind) for kind in (*args, *named.values()) if type(kind) is not Real):
        raise unsupported("a cast to integers or booleans")
    return _unchanged(input)


def _divide(input: Number, other: Number, *, rounding_mode: str | None = None) -> Real:
    if rounding_mode:
        raise unsupported("rounding_mode")
    return operator.truediv(*lift(input, other))


def _subtract(input: Number, other: Number, *, alpha: Number = 1) -> Real:
    return FUNCTIONS["subtract"](input, other * alpha)


def _logit(input: Real, eps: Number | None = None) -> Real:
    if eps is not None:
        input = where(input < eps, eps, where(input > 1 - eps, 1 - eps, input))
    return FUNCTIONS["logit"](input)


def _atan2(input: Number, other: Number) -> Real:
    return FUNCTIONS["atan2"](input, other)


def _full_like(input: Real, fill_value: Number, **_: Any) -> Real:
    return lift(fill_value, input)[0]


TORCH_NAMES.update({name: FUNCTIONS[name] for name in _AS_IN_NUMPY.split()})
TORCH_NAMES.update({short: FUNCTIONS[name] for short, name in _SHORT.items()})
TORCH_NAMES.update({name: _op(name) for name in _OPS.split()})
TORCH_NAMES.update({f"special_{name}": FUNCTIONS[name] for name in ("erf", "erfc", "exp2", "expm1", "log1p", "round")})
TORCH_NAMES.update(dict.fromkeys(("float", "double", "half", "bfloat16", "type_as", "clone", "contiguous"), _unchanged))
TORCH_NAMES.update(dict.fromkeys(("div", "divide", "true_divide"), _divide))
TORCH_NAMES.update(dict.fromkeys(("sub", "subtract"), _subtract))
TORCH_NAMES.update({name: FUNCTIONS[name] for name in ("asin", "arcsin", "acos", "arccos", "atanh", "arctanh")})
TORCH_NAMES.update(atan2=_atan2, arctan2=_atan2, logit=_logit, special_logit=_logit, special_ndtr=FUNCTIONS["ndtr"])
TORCH_NAMES["logaddexp"] = lambda input, other: FUNCTIONS["logaddexp"](input, other)
TORCH_NAMES["Tensor.where"] = lambda input, condition, other: where(condition, input, other)
TORCH_NAMES.update(
    special_expit=_op("sigmoid"),
    _threshold=_op("threshold"),
    prelu=lambda input, weight: get("leaky_relu")(input, weight),
    softplus=_softplus,
    pow=lambda input, exponent: FUNCTIONS["pow"](input, exponent),
    rsqrt=lambda input: 1 / FUNCTIONS["sqrt"](input),
    reciprocal=lambda input: 1 / input,
    add=lambda input, other, *, alpha=1: FUNCTIONS["add"](input, other * alpha),
    lerp=lambda input, end, weight: input + weight * (end - input),
    min=_of_two("min"),
    max=_of_two("max"),
    clamp_min=lambda input, min: FUNCTIONS["clip"](input, min, math.inf),
    clamp_max=lambda input, max: FUNCTIONS["clip"](input, -math.inf, max),
    where=lambda condition, input, other: where(condition, input, other),
    masked_fill=lambda input, mask, value: where(mask, value, input),
    zeros_like=lambda input, **_: _full_like(input, 0),
    ones_like=lambda input, **_: _full_like(input, 1),
    full_like=_full_like,
    bool=as_condition,
    to=_to,
    type=_to,
)
