"""Norms and softmax, as functions of a row. Built-in ops and users' formulas share them."""

import math

from .._graph.accuracy import wanted
from .._graph.arms import choice
from .._graph.folds import lost_or_zero
from .._graph.real import Number, Real, as_condition, as_real, fma, keep_nan, maximum, operation, where
from .._graph.reductions import exact_row_sum, labelled, row_length, row_max, row_sum
from .._graph.rules import differentiated_as
from .arithmetic import divide, quotient, split
from .coefficients import LN2
from .exponential import exp_negative, headroom
from .logarithm import log, log_of_sum
from .statistics import centred, inverse_root, mean, per_element, precisely, scaled_exp

_MASKED = -(2.0**-100)  # stands for a masked term, beside a largest one of 1. It is too small to change their sum
_VANISHING_EXPONENT = -128  # below it a power is 0, which an infinite correction would spoil
_LARGEST_SHIFT = 2.0**20  # whose rounding leaves every exponential below twice the largest true one


@labelled
def rms_normalised(x: Real, epsilon: Number) -> Real:
    return x * inverse_root(mean(x * x), epsilon)


@labelled
def standardised(x: Real, epsilon: Number) -> Real:
    """Multiplied out, its gradient's sums need only the centre, and so share a pass with the variance."""
    from_centre, offset, squares = centred(x)
    gain = inverse_root(per_element(squares, row_length()), epsilon)
    return differentiated_as((from_centre - offset) * gain, lambda: from_centre * gain - offset * gain)


def _sign(scale: Real) -> Real:
    return where(scale < 0, -1, 1)


def _top(x: Real, scale: Real | None, mask: Real | None) -> Real:
    """The element whose product with the scale is largest."""
    signed = x if scale is None else x * _sign(scale)
    top = row_max(signed if mask is None else where(mask, signed, -math.inf))
    return top if scale is None else top * _sign(scale)


def _shifted(x: Real, scale: Real | None, mask: Real | None) -> Real:
    shifted = x - _top(x, scale, mask)
    if scale is not None:
        shifted *= scale
    return shifted if mask is None else choice(mask, shifted, -math.inf)


def _times_less_top(x: Real, top: Real, factor: Real) -> Real:
    """(x - top) · factor, plus a little that the whole row shares, in one rounding. Each costs |result| ULP later."""
    shift = top * factor
    is_moderate = abs(shift) < _LARGEST_SHIFT
    return fma(x - where(is_moderate, 0, top), factor, where(is_moderate, -shift, 0))


def _rough_powers(x: Real, top: Real, scale: Real) -> Real:
    """e^((x - top) · scale), by a GPU's own 2^x, in half the steps of `scaled_exp` and within the same bound.

    It squares the power of half the exponent, which reaches down into the subnormals.
    """
    high, low = split(1 / (2 * LN2))
    rate = scale * high
    lost = fma(scale, high, -rate) + scale * low  # by the rate's rounding
    has_reciprocal = abs(rate) >= wanted().width.smallest_normal
    drift = where(has_reciprocal, quotient(lost, rate) * (2 * LN2), 0)  # of the power, for each unit of the exponent
    exponent = _times_less_top(x, top, rate)
    root = operation("rough_exp2", exponent)
    return root * root * fma(maximum(exponent, _VANISHING_EXPONENT), drift, 1)


@labelled
def softmax(x: Real, scale: Real | None = None, mask: Real | None = None) -> Real:
    """NaN, +inf or nothing but -inf spoils a row. The result needs only the terms, so they are computed once."""
    top = _top(x, scale, mask)
    is_rough = wanted().approximate_hardware and not wanted().absolute  # "fast" does not loosen float32's bound
    with precisely():
        one = 1 if is_rough else 2.0 ** headroom()
        if is_rough:
            term = _rough_powers(x, top, as_real(1) if scale is None else scale)
        else:
            term = scaled_exp(x - top if scale is None else _times_less_top(x, top, scale))
    if mask is not None:
        term = where(mask, term, _MASKED * one)
    if is_rough and not (scale is None and mask is None):
        total = row_sum(term)
    else:  # so that all layouts give the same bits
        total = Real.__add__(*exact_row_sum(term, 2 * one if is_rough or scale is not None else one))
    value = term * (1 / total)

    def plainly() -> Real:
        with precisely():
            power = exp_negative(_shifted(x, scale, mask))
        share = keep_nan(power * (1 / row_sum(power)), total)
        return share if mask is None else choice(mask, share, 0)

    return differentiated_as(value if mask is None else where(term < 0, 0, value), plainly)


@labelled
def log_softmax(x: Real, scale: Real | None = None, mask: Real | None = None) -> Real:
    shifted = _shifted(x, scale, mask)
    with precisely():
        back = 2.0 ** -headroom()
        high, low = exact_row_sum(scaled_exp(shifted), largest=1 / back)
        value = shifted - log_of_sum(high * back, low * back)
        result = differentiated_as(value, lambda: keep_nan(shifted - log(row_sum(exp_negative(shifted))), high))
    return result if mask is None else choice(mask, result, -math.inf)


def _total(term: Real) -> Real:
    high, low = exact_row_sum(term)
    return high + lost_or_zero(low)


def softmax_gradient(dy: Real, y: Real) -> Real:
    return y * (dy - _total(dy * y))


def log_softmax_gradient(dy: Real, y: Real) -> Real:
    with precisely():
        return dy - keep_nan(exp_negative(y), y) * _total(dy)


@labelled
def variance(x: Real, correction: Number) -> Real:
    """As in NumPy and PyTorch, a row with no more elements than the correction divides by 0."""
    freedom = row_length() - correction
    return divide(centred(x).squares, where(freedom > 0, freedom, 0))


def as_mask(x: Real | None) -> Real | None:
    return None if x is None else as_condition(x)
