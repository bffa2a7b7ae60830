"""Whole numbers and remainders, for users' own activations."""

from .._graph.real import Real, copysign, fma, where


def rint(x: Real) -> Real:
    """The nearest whole number, and the even one at a tie."""
    magic = 2.0**x.width.fraction_bits
    return where(abs(x) < magic, copysign(abs(x) + magic - magic, x), x)


def floor(x: Real) -> Real:
    return rint(x) - (rint(x) > x)


def remainder(a: Real, b: Real) -> Real:
    """Python's a % b. Each step is exact, and takes away as many bits of the quotient as the width has."""
    for _ in range(2):
        whole = rint(a / b)
        a = where(whole == 0, a, fma(-whole, b, a))
    return where(a == 0, copysign(0, b), where(a * copysign(1, b) < 0, a + b, a))
