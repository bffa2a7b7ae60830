"""softmax and log_softmax, as formulas over a row."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._api.operation import Backward, Operation
from .._dispatch.call import run
from .._dispatch.checks import check_axis
from .._dispatch.signature import Signature, Trace, X
from .._dispatch.steps import root, then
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
    high, low = row_sum(term := _scaled_exp(x - row_max(x)), 2.0 ** headroom())
    return term * (1 / (high + low))


def _log_softmax(x: Real) -> Real:
    shifted = x - row_max(x)
    parts = row_sum(_scaled_exp(shifted), 2.0 ** headroom())
    return shifted - log_of_sum(*(part * 2.0 ** -headroom() for part in parts))


def _softmax_backward(dy: Real, y: Real) -> Real:
    return y * (dy - _total(dy * y))


def _log_softmax_backward(dy: Real, y: Real) -> Real:
    return dy - keep_nan(exp_negative(y), y) * _total(dy)


def _in_working_width(function: Callable[..., Real]) -> Trace:
    def trace(_: int, __: Sequence[Real], *operands: Real) -> list[Real]:
        return [convert(function(*(convert(operand, wanted().width) for operand in operands)), operands[0].width)]

    return trace


class Softmax(Operation):
    def __init__(self, name: str, doc: str, value: Callable[..., Real], gradient: Callable[..., Real]) -> None:
        super().__init__(name, doc, {})
        traces = _in_working_width(value), None, _in_working_width(gradient)
        self._signature = root(Signature(name, (X,), (X,), *traces, takes_op=False, along_rows=True))
        self._backward_signature = then(self._signature, "from_output")
        self.backward = SoftmaxBackward(self)

    def __call__(self, x: Any, axis: int = -1, *, out: Any = None, precision: str = "default") -> Any:
        return run(self._signature, identity, (x,), (), precision, check_axis(axis), out)

    def _add_example(self, backward_takes: str = "y=y") -> None:
        super()._add_example(backward_takes)


class SoftmaxBackward(Backward):
    def __call__(
        self, dy: Any, x: None = None, axis: int = -1, *, y: Any = None, out: Any = None, precision: str = "default"
    ) -> Any:
        """The gradient of x, from the output y."""
        if x is not None or y is None:
            raise ValueError(f"{self.name} works from the output alone; pass y={self._forward.name}(x), and no x")
        return run(self._forward._backward_signature, identity, (dy, y), (), precision, check_axis(axis), out)


softmax = Softmax(
    "softmax",
    "e^x over its sum along an axis. -inf gives 0; a row with NaN, +inf or only -inf gives NaN.",
    _softmax,
    _softmax_backward,
)
log_softmax = Softmax(
    "log_softmax", "The logarithm of softmax, which keeps its digits near zero.", _log_softmax, _log_softmax_backward
)
