"""Whole numbers and remainders, for users' own activations."""

from .._graph.real import Real, copysign, fma, maximum, where
from .._graph.usual import ordinarily
from .unbounded import Unbounded, binary_parts, bounded


def rint(x: Real) -> Real:
    """The nearest whole number, and the even one at a tie."""
    all_whole = 2.0**x.width.fraction_bits  # from here on, so adding it rounds a smaller number
    return where(abs(x) < all_whole, copysign(abs(x) + all_whole - all_whole, x), x)


def floor(x: Real) -> Real:
    return rint(x) - (rint(x) > x)


def _less_nearest_multiple(a: Real, b: Real) -> Real:
    """It is exact, and takes away as many bits of the quotient as the width has."""
    whole = rint(a / b)
    return where(whole == 0, a, fma(-whole, b, a))


def _long_division(a: Real, b: Real) -> Real:
    """a, less a multiple of b that is near it, however large the quotient. Each divisor is b times a power of two."""
    bits = a.width.fraction_bits - 2  # of the quotient, that each round takes away
    binades = 2 * a.width.bias + a.width.fraction_bits  # between the largest number and the smallest
    exponent, _ = binary_parts(abs(a))
    _, significand = binary_parts(abs(b))
    divisor = bounded(Unbounded(significand, exponent - bits))
    for _ in range(binades // bits):
        a = _less_nearest_multiple(a, maximum(divisor, abs(b)))
        divisor *= 2.0**-bits
    return a


def remainder(a: Real, b: Real) -> Real:
    """Python's a % b, exactly."""
    needs_more_steps = abs(a / b) > 4.0 ** (a.width.fraction_bits - 1)
    a = where(ordinarily(~needs_more_steps), a, _long_division(a, b))
    for _ in range(2):
        a = _less_nearest_multiple(a, b)
    with_sign_of_b = where(a * copysign(1, b) < 0, a + b, a)
    return where(a == 0, copysign(0, b), with_sign_of_b)
