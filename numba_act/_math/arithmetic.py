"""Polynomials, division and square roots, at the cost that the wanted accuracy justifies."""

from collections.abc import Sequence
from fractions import Fraction

from .._graph.accuracy import SINGLE, wanted
from .._graph.real import Number, Real, as_real, fma, lift, maximum, minimum, operation, rounded, where
from .._graph.rules import custom_derivative, special_case
from .coefficients import Fit
from .unbounded import Gain, Unbounded, bounded, is_extreme, unbounded


def cheapest(ladder: Sequence[Fit], extra_bits: float = 0) -> Fit:
    """The first fit with the bits wanted, plus those that the caller's error budget adds or spares."""
    return next(fit for fit in ladder if fit.bits >= wanted().bits + extra_bits)


def horner(coefficients: Sequence[Number], x: Real) -> Real:
    """The polynomial with these coefficients, lowest power first."""
    result = as_real(coefficients[-1], like=x)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def split(constant: Fraction) -> tuple[float, float]:
    """The nearest number of the working width, and what is left."""
    high = rounded(constant, wanted().width)
    return high, float(constant - Fraction(high))


def times(parameter: Number, x: Real) -> Real:
    """parameter · x, where a parameter of 0 gives 0 even at an infinite x, as the limit does."""
    return special_case(parameter == 0, 0, x) * parameter


@custom_derivative(a=lambda b, **_: quotient(1, b), b=lambda a, b, **_: -quotient(a, b) * quotient(1, b))
def quotient(a: Number, b: Number, *, damped: bool = False) -> Real:
    """a / b, for a normal b whose reciprocal is normal too.

    A GPU's IEEE division branches to cope with all the rest, which keeps a thread's elements from overlapping.
    A quotient whose error is `damped` by what follows is not refined there.
    """
    accuracy = wanted()
    a, b = lift(a, b)
    if not (accuracy.cuda and accuracy.width is SINGLE):
        return a / b
    reciprocal = operation("rough_reciprocal", b)
    estimate = reciprocal * a
    if damped or not accuracy.tight:
        return estimate
    remainder = minimum(fma(-estimate, b, a), 2.0**127)  # an infinite a leaves NaN here, which this drops
    return fma(remainder, reciprocal, estimate)


def divide(a: Number, b: Number) -> Real:
    """a / b, for any a and b."""
    return operation("rough_div" if wanted().approximate_hardware else "div", a, b)


def ratio(a: Gain, b: Number) -> Gain:
    """`divide`, as a step of an unbounded product."""
    return a / b if isinstance(a, Unbounded) else divide(a, b)


def ratio_or_zero(a: Number, b: Real) -> Gain:
    """`ratio`, or 0 where b is."""
    if is_extreme():
        return ratio(unbounded(where(b == 0, 0, a)), where(b == 0, 1, b))
    return where(b == 0, 0, divide(a, b))


def unless_underflowing(inner: Real, gain: Number, result: Real, x: Real, *slope: Number) -> Real:
    """`result`, or x times the factors of its slope at 0 where `gain` would magnify an underflow of `inner`."""
    if not wanted().strain:
        return result
    line = unbounded(1)
    for factor in (*slope, x):
        line = line * factor
    limit = where(abs(as_real(gain)) > 1, inner.width.smallest_normal, 0)
    return where((abs(inner) < limit) & (x != 0), bounded(line), result)


def sqrt(x: Number) -> Real:
    return operation("rough_sqrt" if wanted().approximate_hardware else "sqrt", x)


def huge() -> float:
    """A number that swallows 1 and can still be squared."""
    return 2.0 ** (wanted().width.bias // 2 - 1)


def rescaling(too_small: Real, too_large: Real) -> tuple[Real, Real, Real]:
    """A power of two that brings a product of two numbers into range if each takes it; its reciprocal; its exponent."""
    exponent = wanted().width.bias * 3 // 5  # over half the range, since both numbers may be at its end

    def chosen(if_small: float, if_large: float, otherwise: float) -> Real:
        return where(too_small, if_small, where(too_large, if_large, otherwise))

    scale = chosen(2.0**exponent, 2.0**-exponent, 1)
    back = chosen(2.0**-exponent, 2.0**exponent, 1)
    return scale, back, chosen(exponent, -exponent, 0)


def scale_for_squaring(size: Real) -> tuple[Real, Real]:
    """A power of two that keeps the square of a number of this size in range, and its reciprocal."""
    scale, back, _ = rescaling(size < 1 / huge(), size > huge())
    return scale, back


def hypot(a: Real, b: Real) -> Real:
    scale, back = scale_for_squaring(maximum(abs(a), abs(b)))
    a *= scale
    b *= scale
    return sqrt(fma(a, a, b * b)) * back


def root_of_square_plus(a: Real, b: Number) -> Real:
    """√(a² + b), for a ≥ 0."""
    if not is_extreme():
        return where((a > huge()) | (b == 0), a, sqrt(fma(a, a, b)))
    size = maximum(a, sqrt(abs(as_real(b))))
    scale, back = scale_for_squaring(size)
    return sqrt(fma(a * scale, a * scale, b * scale * scale)) * back
