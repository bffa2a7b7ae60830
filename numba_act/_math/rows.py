"""softmax and log_softmax, forward and backward, as formulas over a row."""

from .._scalar.folds import row_max, row_sum
from .._scalar.real import Real, keep_nan
from .exponential import exp_negative
from .logarithm import log_of_sum


def _exp(x: Real) -> Real:
    """Keeping NaN is what spoils a whole row that has NaN, +inf or nothing but -inf."""
    return keep_nan(exp_negative(x), x)


def _total(term: Real) -> Real:
    high, low = row_sum(term)
    return high + low


def softmax(x: Real) -> Real:
    term = _exp(x - row_max(x))
    return term * (1 / _total(term))


def log_softmax(x: Real) -> Real:
    shifted = x - row_max(x)
    return shifted - log_of_sum(*row_sum(_exp(shifted)))


def softmax_backward(dy: Real, y: Real) -> Real:
    return y * (dy - _total(dy * y))


def log_softmax_backward(dy: Real, y: Real) -> Real:
    return dy - _exp(y) * _total(dy)
