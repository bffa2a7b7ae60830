"""Functions of a row: its mean, variance, maximum and sum of exponentials. Each has derivatives of every order."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import NamedTuple

from .._graph.accuracy import Accuracy, accuracy_for, wanted, wanting
from .._graph.arms import detached
from .._graph.folds import State
from .._graph.real import Number, Real, as_real, keep_nan, maximum, operation, where
from .._graph.reductions import Reduction, labelled, row_length, row_max, row_sum
from .._graph.rules import differentiated_as
from .arithmetic import quotient
from .coefficients import LN2
from .exponential import exp_factors, exp_negative, headroom
from .logarithm import log_of_sum, offset_log_of_sum

_FLOAT32_BITS = 24


def precisely() -> AbstractContextManager[None]:
    """A row's statistics are as accurate for 16-bit data as for float32, and "fast" does not loosen them."""
    accuracy = wanted()
    if accuracy.bits >= _FLOAT32_BITS:
        return wanting(accuracy)
    return wanting(accuracy_for("float32", "default", cuda=accuracy.cuda))


def _later(accuracy: Accuracy, function: Callable[..., State], *arguments: object) -> State:
    """A reduction is written out when a call is planned, long after its formula was traced."""
    with wanting(accuracy):
        return function(*arguments)


def per_element(total: Real, count: Real) -> Real:
    with precisely():
        return quotient(total, count)


@labelled
def mean(x: Real) -> Real:
    return per_element(row_sum(x), row_length())


@labelled
def largest(x: Real) -> Real:
    """It is NaN if any element is. Equal maxima share the gradient evenly."""
    top = row_max(x)
    is_top = x == top
    with_nan = keep_nan(top, row_sum(where(x == x, 0, x)))
    return differentiated_as(with_nan, lambda: row_sum(where(is_top, x, 0)) / row_sum(as_real(is_top, like=x)))


def largest_finite() -> float:
    width = wanted().width
    return (2 - 2.0**-width.fraction_bits) * 2.0**width.bias


# The mean and the variance


def _moments_of(values: Real, count: Real, *, refined: bool, of_pieces: State = ()) -> State:
    """A centre, the mean's offset from it, and the sum of the squares about the mean.

    A centre that is `refined` is the float nearest to the mean, even if the spread is far less than its last bit. No
    element is then nearer, so the last subtraction loses at most one bit. Each value may be a piece's centre.
    """
    offsets, squares, weights = of_pieces or (None, None, 1)

    def about(centre: Real) -> Real:
        return values - centre if offsets is None else (values - centre) + offsets

    centre = per_element(row_sum(values * weights), count)
    if refined:
        centre += per_element(row_sum(about(centre) * weights), count)
    deviation = about(centre)
    offset = per_element(row_sum(deviation * weights), count)
    square = deviation * deviation * weights
    about_mean = row_sum(square if squares is None else square + squares) - count * offset * offset
    return centre, offset, where(about_mean < 0, 0, about_mean)


@cache
def _moments(accuracy: Accuracy) -> Reduction:
    has_spare_bits = not (accuracy.tight or accuracy.absolute)  # the data is much coarser than the arithmetic

    def combined(parts: State, lengths: Real) -> State:
        centres, offsets, squares = parts
        return _moments_of(centres, row_length(), refined=True, of_pieces=(offsets, squares, lengths))

    whole = partial(_moments_of, refined=not has_spare_bits)
    return Reduction(
        f"moments {accuracy}", 3, partial(_later, accuracy, combined), None, partial(_later, accuracy, whole)
    )


class Centred(NamedTuple):
    from_centre: Real  # an element's distance from a number near the row's mean
    offset: Real  # the mean's distance from that number
    squares: Real  # the sum of those of the deviations from the mean


def centred(x: Real) -> Centred:
    """They keep their digits, however large the mean is beside the spread."""
    centre, offset, squares = _moments(wanted()).of(x)  # constants, to the chain rule
    moving_offset = differentiated_as(offset, lambda: mean(x - centre))

    def squares_about_mean() -> Real:
        """As written, it needs no sum of the deviations for its slope, which would be 0 but take a pass."""
        deviation = (x - centre) - offset
        drift = moving_offset - offset
        return row_sum(deviation * deviation) - row_length() * drift * drift

    return Centred(x - centre, moving_offset, differentiated_as(squares, squares_about_mean))


# Sums of exponentials


def scaled_exp(x: Real) -> Real:
    """2^headroom e^x for x ≤ 0, and exactly 0 for -inf. It keeps NaN."""
    end = -(wanted().width.bias + headroom()) * math.log(2)  # 2^n has an exponent field of zero there
    series, scale = exp_factors(where(x < end, end, x), shift=headroom(), damped=True)  # the bound grows with |x|
    return series * scale


def _sum_of_exponentials(x: Real) -> Real:
    """Σ e^x for x ≤ 0."""
    if wanted().approximate_hardware:  # the difference of two 16-bit numbers is exact, which leaves room for its error
        return row_sum(operation("rough_exp2", x * (1 / LN2)))
    with precisely():
        return row_sum(scaled_exp(x)) * 2.0 ** -headroom()


def _exponentials_of(x: Real, _: Real) -> State:
    """A finite shift, and Σ e^(x - shift)."""
    shift = maximum(row_max(x), -largest_finite())
    return shift, _sum_of_exponentials(x - shift)


def _shifted_to(shift: Real, own_shift: Real, total: Number) -> Real:
    """The same sum of exponentials, relative to a larger shift."""
    with precisely():
        return total * exp_negative(own_shift - shift)


def _combined_exponentials(parts: State, _: Real) -> State:
    shifts, totals = parts
    shift = row_max(shifts)
    return shift, row_sum(_shifted_to(shift, shifts, totals))


@cache
def _exponentials(accuracy: Accuracy) -> Reduction:
    combined = partial(_later, accuracy, _combined_exponentials)
    return Reduction(f"exponentials {accuracy}", 2, combined, None, partial(_later, accuracy, _exponentials_of))


class Exponentials(NamedTuple):
    """Σ e^x = e^shift (high + low). To the chain rule, these are constants."""

    shift: Real
    high: Real
    low: Real

    def logarithm(self, x: Real, offset: Real) -> Real:
        """offset + log(high + low), with the derivatives that it has as a function of x and the offset."""
        with precisely():
            value = offset_log_of_sum(offset, self.high, self.low)

        def plainly() -> Real:
            total = differentiated_as(self.high + self.low, lambda: row_sum(exp_negative(x - self.shift)))
            return offset + log_of_sum(total, 0)

        return differentiated_as(value, plainly)


def exponentials(x: Real) -> Exponentials:
    """A row with +inf or NaN gives NaN."""
    shift, total = _exponentials(wanted()).of(x)
    return Exponentials(shift, total, as_real(0, like=x))


def exponentials_beside(one: Real, others: Real) -> Exponentials:
    """Of one number and a row. Apart from that number's term, a small sum of the others keeps its digits."""
    one = detached(one)
    shift_of_others, total_of_others = _exponentials(wanted()).of(others)
    shift = maximum(one, shift_of_others)
    term = keep_nan(_shifted_to(shift, one, 1), one - shift)
    rest = _shifted_to(shift, shift_of_others, total_of_others)
    return Exponentials(shift, where(rest < term, term, rest), where(rest < term, rest, term))


@labelled
def logsumexp(x: Real) -> Real:
    ceiling = largest_finite()
    is_infinite = x > ceiling
    finite = where(is_infinite, ceiling, x)
    parts = exponentials(finite)
    result = parts.logarithm(finite, parts.shift)
    return result + row_sum(where(is_infinite, math.inf, as_real(0, like=x)))


def inverse_root(spread: Real, epsilon: Number) -> Real:
    """1 / √(spread + ε). It is NaN where the squares have left the range, since 0 or ∞ would be silently wrong."""
    total = spread + epsilon
    width = wanted().width
    is_in_range = (total >= width.smallest_normal * 2.0**width.fraction_bits) & (total < math.inf)
    with precisely():
        return where(is_in_range, quotient(1, operation("sqrt", total)), math.nan)
