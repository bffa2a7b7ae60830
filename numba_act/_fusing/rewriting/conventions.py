"""Spellings for the formulas that `fuse` makes, where PyTorch's conventions are not those of a user's formula.

A comparison with NaN is simply false. A flat part gives its input the gradient 0 even if dy is infinite, as it is after
the square root of a ReLU. An arm of `where` that is not taken does just that, so flat parts are written as arms.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..._api.users.torch_spellings import TORCH
from ..._formulas.casts import cast
from ..._formulas.nan import spoiled
from ..._formulas.numpy_spellings import where
from ..._formulas.symbol import Spelling, Symbol, detach, expression_of
from ..kinks import CLAMP_PASSES_AT_BOUNDS


def _with_its_nan(x: Any) -> Any:
    """As a value that is NaN where x is, and that spoils nothing by a comparison."""
    if type(x) is not Symbol:
        return x
    expression = expression_of(x)
    return Symbol(replace(spoiled(expression), dtype=expression.dtype, spoilers=()))


def _comparison(compare: Callable[[Any, Any], Any]) -> Spelling:
    return lambda input, other: compare(_with_its_nan(input), _with_its_nan(other))


_less = _comparison(operator.lt)
_at_most = _comparison(operator.le)


def _stepped(name: str) -> Spelling:
    return lambda input, *args, **named: detach(TORCH[name](input, *args, **named))


def _sign(input: Symbol) -> Symbol:
    return detach(where(_less(0, input), 1.0, where(_less(input, 0), -1.0, 0.0)))


def _threshold(input: Symbol, threshold: float, value: float, inplace: bool = False) -> Symbol:
    return where(_at_most(input, threshold), value, input)


def _hardtanh(input: Symbol, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Symbol:
    return where(_at_most(input, min_val), min_val, where(_at_most(max_val, input), max_val, input))


def _clamp(input: Symbol, min: float | None = None, max: float | None = None) -> Symbol:
    is_beyond = _less if CLAMP_PASSES_AT_BOUNDS else _at_most
    if min is not None:
        input = where(is_beyond(input, min), min, input)
    if max is not None:
        input = where(is_beyond(max, input), max, input)
    return input


def _flat_up_to_minus_3(name: str) -> Spelling:
    return lambda input, inplace=False: where(_at_most(input, -3), 0.0, TORCH[name](input))


def _hardsigmoid(input: Symbol, inplace: bool = False) -> Symbol:
    return where(_at_most(3, input), 1.0, _flat_up_to_minus_3("hardsigmoid")(input))


def _shrinking(name: str) -> Spelling:
    return lambda input, lambd=0.5: where(_at_most(abs(input), lambd), 0.0, TORCH[name](input, lambd))


def _maximum(input: Symbol, other: Symbol, *_: object) -> Symbol:
    return where(_less(other, input), input, where(_less(input, other), other, TORCH["maximum"](input, other)))


def _minimum(input: Symbol, other: Symbol, *_: object) -> Symbol:
    return where(_less(input, other), input, where(_less(other, input), other, TORCH["minimum"](input, other)))


_BY_NAME: dict[str, Spelling] = {
    "less": _less,
    "less_equal": _at_most,
    "greater": _comparison(operator.gt),
    "greater_equal": _comparison(operator.ge),
    "eq": _comparison(operator.eq),
    "not_equal": _comparison(operator.ne),
    "sign": _sign,
    **{name: _stepped(name) for name in ("floor", "ceil", "trunc", "round")},
    "relu": lambda input, inplace=False: _threshold(input, 0.0, 0.0),
    "threshold": _threshold,
    "_threshold": _threshold,
    "relu6": lambda input, inplace=False: _hardtanh(input, 0.0, 6.0),
    "hardtanh": _hardtanh,
    "clamp": _clamp,
    "clamp_min": lambda input, min: _clamp(input, min, None),
    "clamp_max": lambda input, max: _clamp(input, None, max),
    "hardswish": _flat_up_to_minus_3("hardswish"),
    "hardsigmoid": _hardsigmoid,
    "hardshrink": _shrinking("hardshrink"),
    "softshrink": _shrinking("softshrink"),
    "maximum": _maximum,
    "max": _maximum,
    "minimum": _minimum,
    "min": _minimum,
}
_BY_SPELLING = {TORCH[name]: stock for name, stock in _BY_NAME.items()}  # which covers their aliases


def as_pytorch_has_it(spelling: Spelling) -> Spelling:
    return _BY_SPELLING.get(spelling, spelling)


_COMPARISONS = "less less_equal greater greater_equal eq not_equal".split()
_ROUNDING_THEIR_NUMBERS = {TORCH[name] for name in (*_COMPARISONS, "remainder", "hardshrink")}
_STEPS = {TORCH[name] for name in "floor ceil trunc round sign copysign threshold _threshold".split()}


def has_jumps(spelling: Spelling) -> bool:
    """So a rounding of an operand may change its result by far more than a rounding."""
    return spelling in _STEPS or spelling in _ROUNDING_THEIR_NUMBERS


def rounds_its_numbers(spelling: Spelling) -> bool:
    """To the dtype of its tensor, as it does a wider tensor that has no axes."""
    return spelling in _ROUNDING_THEIR_NUMBERS


def on_rounded_operands(spelling: Spelling, dtype: torch.dtype) -> Spelling:
    """As 16 bits hold them. In bfloat16, a mask of -10000 holds -9984, and PyTorch finds the two equal."""

    def rounded(x: Any) -> Any:
        return cast(x, dtype) if type(x) is Symbol else torch.tensor(x, dtype=dtype, device="cpu").item()

    def call(*operands: Any, **named: Any) -> Any:
        return spelling(*map(rounded, operands), **{name: rounded(x) for name, x in named.items()})

    return call


def with_a_rounded_result(spelling: Spelling, dtype: torch.dtype) -> Spelling:
    return lambda *operands, **named: cast(spelling(*operands, **named), dtype)
