"""PyTorch's names for what a formula may do, so that an expression can be pasted from a model.

A name serves `torch.f(x)`, `F.f(x)` and `x.f()` alike, unless the method is listed. This needs no import of PyTorch.
`fuse` reads a model by the same table. So a spelling's parameters have PyTorch's names, order and defaults, and an
operator's aliases share one spelling.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from ..._formulas import row_spellings  # noqa: F401  (fills TORCH too)
from ..._formulas.numpy_spellings import nan_to_num, where
from ..._formulas.recorder import unsupported
from ..._formulas.symbol import METHODS, NUMPY, TORCH, Spelling, Symbol, detach, expression_of, overwrite
from ..registry import get

_OF_ONE = """exp exp2 expm1 log log2 log10 log1p sqrt tanh sinh cosh erf erfc sin cos tan atan arctan asinh arcsinh asin
    arcsin acos arccos atanh arctanh floor ceil trunc square absolute sign isnan isinf isfinite negative logical_not"""
_OF_TWO = """hypot remainder copysign minimum maximum logical_and logical_or logical_xor multiply less less_equal
    greater greater_equal not_equal atan2 arctan2 logaddexp"""
_SHORT = {"abs": "absolute", "neg": "negative", "mul": "multiply", "sgn": "sign", "eq": "eq", "ne": "not_equal"}
_SHORT |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_SPECIAL = "erf erfc exp2 expm1 log1p ndtr expit"
_OPS = """sigmoid relu relu6 silu mish elu celu selu leaky_relu hardtanh hardsigmoid hardswish hardshrink
    softshrink softsign tanhshrink log_sigmoid threshold"""


def _of_one(name: str) -> Spelling:
    return lambda input: NUMPY[name](input)


def _of_two(name: str) -> Spelling:
    return lambda input, other: NUMPY[name](input, other)


def _op(name: str) -> Spelling:
    """PyTorch's parameters have the op's names. It hands `inplace` over by name."""

    def call(input: Symbol, *args: Any, inplace: bool = False, **named: Any) -> Symbol:
        if "out" in named:
            raise unsupported("out=", "Use the value that the function returns")
        result = get(name)(input, *args, **named)
        return overwrite(input, result) if inplace else result

    return call


def _gelu(input: Symbol, approximate: str = "none") -> Symbol:
    return get("gelu")(input, approximate=approximate)


def _softplus(input: Symbol, beta: Any = 1, threshold: Any = 20) -> Symbol:
    return where(input * beta > threshold, input, get("softplus")(input, beta))


def _prelu(input: Symbol, weight: Any) -> Symbol:
    if type(weight) is Symbol and weight._expression.dtype:
        way_out = "Use `na.prelu(x, weight)`, and shape the weight so that it broadcasts, as in `weight[:, None, None]`"
        raise unsupported("PyTorch's prelu, whose weights run along axis 1,", way_out)
    return get("leaky_relu")(input, weight)


def _clamp(input: Symbol, min: Any = None, max: Any = None) -> Symbol:
    return NUMPY["clip"](input, min, max)


def _divide(input: Any, other: Any, *, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode:
        raise unsupported("rounding_mode", "Use floor of the quotient")
    return NUMPY["divide"](input, other)


def _scaled(other: Any, alpha: Any) -> Any:
    return other if type(alpha) is int and alpha == 1 else other * alpha


def _logit(input: Symbol, eps: Any = None) -> Symbol:
    if eps is not None:
        input = where(input < eps, eps, where(input > 1 - eps, 1 - eps, input))
    return NUMPY["logit"](input)


def _dropout(input: Symbol, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Symbol:
    if training and not (type(p) in (int, float) and p == 0):
        raise unsupported("dropout in training, which draws random numbers,", "Pass a mask in as an argument")
    return input


def _masked_fill(input: Symbol, mask: Any, value: Any) -> Symbol:
    return Symbol(replace(expression_of(where(mask, value, input)), dtype=input._expression.dtype))


TORCH.update({name: _of_one(name) for name in _OF_ONE.split()})
TORCH.update({name: _of_two(name) for name in _OF_TWO.split()}, eq=_of_two("equal"))
TORCH.update({short: TORCH[name] for short, name in _SHORT.items()})
TORCH.update({f"special_{name}": _of_one(name) for name in _SPECIAL.split()})
TORCH.update({name: _op(name) for name in _OPS.split()})
TORCH.update(dict.fromkeys(("div", "divide", "true_divide"), _divide))
TORCH.update(dict.fromkeys(("clamp", "clip"), _clamp))
TORCH.update(dict.fromkeys(("logit", "special_logit"), _logit))
TORCH.update(dict.fromkeys(("round", "special_round"), lambda input, decimals=0: NUMPY["round"](input, decimals)))
TORCH.update(
    add=lambda input, other, *, alpha=1: NUMPY["add"](input, _scaled(other, alpha)),
    sub=lambda input, other, *, alpha=1: NUMPY["subtract"](input, _scaled(other, alpha)),
    pow=lambda input, exponent: NUMPY["power"](input, exponent),
    rsqrt=lambda input: 1 / NUMPY["sqrt"](input),
    reciprocal=lambda input: 1 / input,
    addcmul=lambda input, tensor1, tensor2, *, value=1: input + _scaled(tensor1 * tensor2, value),
    dropout=_dropout,
    lerp=lambda input, end, weight: input + weight * (end - input),
    clamp_min=lambda input, min: _clamp(input, min, math.inf),
    clamp_max=lambda input, max: _clamp(input, -math.inf, max),
    where=lambda condition, input, other: where(condition, input, other),
    masked_fill=_masked_fill,
    nan_to_num=lambda input, nan=0.0, posinf=None, neginf=None: nan_to_num(input, nan, posinf, neginf),
    detach=lambda input: detach(input),
    special_expit=_op("sigmoid"),
    _threshold=_op("threshold"),
    gelu=_gelu,
    prelu=_prelu,
    softplus=_softplus,
)
TORCH["subtract"] = TORCH["sub"]
METHODS["where"] = lambda input, condition, other: where(condition, input, other)

# The spellings that `fuse` treats specially, such as the arithmetic that it reorders.
add = TORCH["add"]
subtract = TORCH["subtract"]
negative = TORCH["negative"]
multiply = TORCH["multiply"]
divide = TORCH["divide"]
reciprocal = TORCH["reciprocal"]
power = TORCH["pow"]
square = TORCH["square"]
exp = TORCH["exp"]
RANDOM = (_dropout,)


def _cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> None: ...


# No formula can hold these, but `fuse` looks for some around one. So only their parameters are declared.
_AROUND_FORMULAS: dict[str, Any] = {
    "getattr": lambda input, name: ...,
    "getitem": lambda input, index: ...,
    "size": lambda input, dim=None: ...,
    "floordiv": lambda input, other: ...,
    "cat": lambda tensors, dim=0: ...,
    "stack": lambda tensors, dim=0: ...,
    "flatten": lambda input, start_dim=0, end_dim=-1: ...,
    "group_norm": lambda input, num_groups, weight=None, bias=None, eps=1e-5: ...,
    "cross_entropy": _cross_entropy,
    "expand": lambda input, *sizes: ...,
    "chunk": lambda input, chunks, dim=0: ...,
    "pad": lambda input, pad, mode="constant", value=None: ...,
    "conv1d": lambda input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1: ...,
    "conv_transpose1d": (
        lambda input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1: ...
    ),
}

_METHODS_OF_NUMPY_TOO = ("sum", "mean", "var", "std", "max", "min")  # a tensor's takes the function's arguments


def is_for_formulas(spelling: Spelling) -> bool:
    return spelling not in _AROUND_FORMULAS.values()


def look_up(name: str, *, is_method: bool) -> Spelling | None:
    """The spelling of one of PyTorch's functions or methods, or of a function of Python's module `operator`."""
    if name in _AROUND_FORMULAS:
        return _AROUND_FORMULAS[name]
    if is_method and name in METHODS and name not in _METHODS_OF_NUMPY_TOO:
        return METHODS[name]
    if name == "truediv":  # of the operators that `fuse` reorders, only `/` has a name that PyTorch lacks
        return divide
    return TORCH.get(name)
