"""softmax and log_softmax, as formulas over a row."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._api.operation import Operation
from .._dispatch.loops.loop import ArrayFunctions, ArrayRule
from .._dispatch.loops.rows import Rows
from .._dispatch.operands import X
from .._dispatch.signature import Signature, Trace
from .._dispatch.steps import root
from .._graph.accuracy import wanted
from .._graph.real import Real, convert, keep_nan, where
from .._graph.reductions import lost_or_zero, row_max, row_sum
from .._math.exponential import exp_factors, exp_negative, headroom
from .._math.logarithm import log_of_sum
from .piecewise import identity


def _scaled_exp(x: Real) -> Real:
    """2^headroom e^x for x ≤ 0, and exactly 0 for a masked entry.

    It keeps NaN, which is what spoils a whole row that has NaN, +inf or nothing but -inf.
    """
    end = -(wanted().width.bias + headroom()) * math.log(2)  # 2^n has an exponent field of zero there
    series, scale = exp_factors(where(x < end, end, x), shift=headroom(), damped=True)  # the bound grows with |x|
    return series * scale


def _total(term: Real) -> Real:
    high, low = row_sum(term)
    return high + lost_or_zero(low)


def _softmax(x: Real) -> Real:
    term = _scaled_exp(x - row_max(x))
    high, low = row_sum(term, largest=2.0 ** headroom())
    return term * (1 / (high + low))


def _log_softmax(x: Real) -> Real:
    shifted = x - row_max(x)
    high, low = row_sum(_scaled_exp(shifted), largest=2.0 ** headroom())
    back = 2.0 ** -headroom()
    return shifted - log_of_sum(high * back, low * back)


def _softmax_backward(dy: Real, y: Real) -> Real:
    return y * (dy - _total(dy * y))


def _log_softmax_backward(dy: Real, y: Real) -> Real:
    return dy - keep_nan(exp_negative(y), y) * _total(dy)


# The derivatives that have no kernel, on whole arrays. tx is x's tangent, and ddx is the gradient that dx is given.


def _softmax_tangent(array: ArrayFunctions, tx: Any, y: Any) -> Any:
    return y * (tx - array.sum(tx * y))


def _softmax_backward_tangent(array: ArrayFunctions, tdy: Any, ty: Any, dy: Any, y: Any) -> Any:
    return y * (tdy - array.sum(tdy * y + dy * ty)) + ty * (dy - array.sum(dy * y))


def _softmax_backward_gradients(array: ArrayFunctions, ddx: Any, dy: Any, y: Any) -> tuple[Any, Any]:
    of_dy = y * (ddx - array.sum(ddx * y))
    of_y = ddx * (dy - array.sum(dy * y)) - dy * array.sum(ddx * y)
    return of_dy, of_y


def _log_softmax_tangent(array: ArrayFunctions, tx: Any, y: Any) -> Any:
    return tx - array.sum(tx * array.exp(y))


def _log_softmax_backward_tangent(array: ArrayFunctions, tdy: Any, ty: Any, dy: Any, y: Any) -> Any:
    return tdy - array.exp(y) * (array.sum(tdy) + ty * array.sum(dy))


def _log_softmax_backward_gradients(array: ArrayFunctions, ddx: Any, dy: Any, y: Any) -> tuple[Any, Any]:
    of_dy = ddx - array.sum(ddx * array.exp(y))
    of_y = -ddx * array.exp(y) * array.sum(dy)
    return of_dy, of_y


def _in_working_width(function: Callable[..., Real]) -> Trace:
    def trace(_: int, __: Sequence[Real], *operands: Real) -> list[Real]:
        working = [convert(operand, wanted().width) for operand in operands]
        return [convert(function(*working), operands[0].width)]

    return trace


def _row_op(name: str, doc: str, value: Callable[..., Real], gradient: Callable[..., Real], loop: Rows) -> Operation:
    """The signature has the whole formula, and its backward pass works from the output."""
    signature = Signature(
        name,
        (X,),
        (X,),
        _in_working_width(value),
        gradients_from_output=_in_working_width(gradient),
        takes_op=False,
        loop=loop,
    )
    return Operation(name, doc, identity._definition, root(signature), takes_axis=True)


softmax = _row_op(
    "softmax",
    "e^x over its sum along an axis. -inf gives 0; a row with NaN, +inf or only -inf gives NaN.",
    _softmax,
    _softmax_backward,
    Rows(ArrayRule(_softmax_tangent), ArrayRule(_softmax_backward_tangent, _softmax_backward_gradients)),
)
log_softmax = _row_op(
    "log_softmax",
    "The logarithm of softmax, which keeps its digits near zero.",
    _log_softmax,
    _log_softmax_backward,
    Rows(ArrayRule(_log_softmax_tangent), ArrayRule(_log_softmax_backward_tangent, _log_softmax_backward_gradients)),
)
