"""Runs somebody's kernel over a sweep of inputs and reports how far it strays."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import numba_act as na

from .._api.operation import checked_order
from .._messages import shown
from ._contract import DTYPES
from ._higher_orders import contract_for
from ._inputs import sample
from ._oracle import Oracle

FLOAT32_SAMPLES, FLOAT64_SAMPLES = 2**20, 2**13  # mpmath is a thousand times slower than NumPy


@dataclass(frozen=True)
class Report:
    """How a kernel did.

    Attributes:
        worst_ulp: The largest error, in ULP of the exact value. A NaN in place of a number makes it inf.
        worst_input: The input that causes it.
        wrong_specials: How many inputs broke a rule for special values: NaN, ±inf, a pole, an input outside the
            domain, or relu's +0. Those results do not count towards `worst_ulp`.
    """

    worst_ulp: float
    worst_input: float
    wrong_specials: int


def grade(
    function: Callable[..., Any], op: Any, dtype: DTypeLike, backward: bool = False, *, order: int | None = None
) -> Report:
    """Measure a NumPy-in, NumPy-out kernel against `op`'s exact value or derivative, at its default parameters.

    The kernel gets every value of a 16-bit type, about a million float32 values or about 8,000 float64 values. The
    samples are seeded, and cover the special values, the kinks, the subnormals and the tails.

    Args:
        function: Called as `function(x)`; returns an array of x's shape and dtype.
        op: A built-in elementwise op, or its name or ID.
        dtype: float16, bfloat16, float32 or float64.
        backward: Grade the slope. The call is then `function(dy, x)` with dy = 1, like `op.backward`, or
            `function(x)` if it has just one required positional parameter, which is not called `dy`.
        order: Grade the derivative of this order, from 0 to 6. The call is `function(x)`, unless `backward` is set
            too. From order 2 up, a ULP is taken at max(1, |exact|), or at |exact| in the tails, where |x| ≥ 8.

    Returns:
        A report with `worst_ulp`, `worst_input` and `wrong_specials`.
    """
    if not callable(function):
        raise TypeError(f"function must be a callable that takes NumPy arrays, got {type(function).__name__}")
    order = int(bool(backward)) if order is None else checked_order(order)
    if backward and not order:
        raise ValueError("order is 0, which is the value, but backward asks for a slope; leave one of them out")
    contract = contract_for(_name_of(op), order, _float_type(dtype))
    x = sample(contract.dtype, FLOAT64_SAMPLES if contract.dtype == np.float64 else FLOAT32_SAMPLES)
    dy = [np.ones_like(x)] if backward and _takes_dy(function) else []
    with np.errstate(all="ignore"):  # overflow is expected on these inputs, and the report says what came of it
        result = np.asarray(function(*dy, x.copy()))
    if result.shape != x.shape:
        raise ValueError(f"function must return an array of its input's shape {x.shape}, got shape {result.shape}")
    if result.dtype != x.dtype:
        raise TypeError(f"function must return its input's dtype {x.dtype}, got {result.dtype}; round it with astype")
    tally = Oracle(contract, x).tally(result)
    return Report(tally.worst_error, tally.worst_input, tally.wrong_specials)


def _name_of(op: Any) -> str:
    found = op if callable(op) else na.get(op)
    if found not in na.activations():
        raise ValueError(f"op must be one of numba_act.activations(), or its name or ID; {shown(op)} has no reference")
    return found.name


def _float_type(dtype: Any) -> np.dtype:
    for candidate in DTYPES:
        if dtype is not None and candidate == dtype:  # NumPy reads None as float64
            return candidate
    raise TypeError(f"dtype must be NumPy's float16, float32 or float64, or ml_dtypes' bfloat16; got {shown(dtype)}")


def _takes_dy(function: Callable[..., Any]) -> bool:
    if isinstance(function, np.ufunc):
        return function.nin != 1
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # compiled functions often have no signature
        return True
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    required = [each.name for each in positional if each.default is each.empty]
    return len(required) != 1 or required == ["dy"]  # in op.backward, x is optional because y can replace it
