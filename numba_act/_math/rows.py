"""softmax and log_softmax, forward and backward, as formulas over a row."""

import math

from .._graph.accuracy import wanted
from .._graph.real import Real, keep_nan, where
from .._graph.reductions import row_max, row_sum
from .exponential import exp_factors, exp_negative, headroom
from .logarithm import log_of_sum


def _scaled_exp(x: Real) -> Real:
    """2^headroom e^x for x ≤ 0, and exactly 0 for a masked entry.

    It keeps NaN, which is what spoils a whole row that has NaN, +inf or nothing but -inf.
    """
    end = -(wanted().width.bias + headroom()) * math.log(2)  # 2^n has an exponent field of zero there
    series, scale = exp_factors(where(x < end, end, x), shift=headroom(), damped=True)  # the bound grows with |x|
    return series * scale


def _total(term: Real) -> Real:
    high, low = row_sum(term)
    return high + low


def softmax(x: Real) -> Real:
    term = _scaled_exp(x - row_max(x))
    return term * (1 / _total(term))


def log_softmax(x: Real) -> Real:
    shifted = x - row_max(x)
    return shifted - log_of_sum(*(part * 2.0 ** -headroom() for part in row_sum(_scaled_exp(shifted))))


def softmax_backward(dy: Real, y: Real) -> Real:
    return y * (dy - _total(dy * y))


def log_softmax_backward(dy: Real, y: Real) -> Real:
    return dy - keep_nan(exp_negative(y), y) * _total(dy)
