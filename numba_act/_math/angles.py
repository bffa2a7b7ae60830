"""asin, acos, atan and atan2."""

import math

from .._graph.real import Real, copysign, fma, keep_nan, maximum, where
from .._graph.rules import custom_derivative
from .arithmetic import divide, scale_for_squaring, sqrt
from .coefficients import ASIN, ATAN, PI
from .systems import System
from .trigonometry import odd_series


def _small_arcsine(a: Real) -> Real:
    """asin a, up to ½. Beyond that it is acos(a) / 2, which is the arcsine of √((1 - a) / 2)."""
    return odd_series(ASIN, where(a > 0.5, sqrt(fma(a, -0.5, 0.5)), a))


def asin(x: Real) -> Real:
    angle = _small_arcsine(abs(x))
    return copysign(where(abs(x) > 0.5, fma(angle, -2, PI / 2), angle), x)


def acos(x: Real) -> Real:
    angle = _small_arcsine(abs(x))
    near_an_end = where(x > 0, 2 * angle, fma(angle, -2, PI))
    return where(abs(x) > 0.5, near_an_end, PI / 2 - copysign(angle, x))


# r = 1 / √(1 - x²), and x. The terms of each derivative have one sign, so none cancels.
_ARCSINE = System(lambda x: [divide(1, sqrt(fma(-x, x, 1))), x], lambda r, x: [x * r**3, 1])


def asin_slope(x: Real) -> Real:
    return _ARCSINE.value(lambda r, x: r, x)


def atan(x: Real) -> Real:
    a = abs(x)
    angle = odd_series(ATAN, where(a > 1, divide(1, a), a))
    return copysign(where(a > 1, PI / 2 - angle, angle), x)


def atan2(y: Real, x: Real) -> Real:
    """The angle from the nearest axis, reflected into its octant."""
    is_steep = abs(y) > abs(x)
    shorter = where(is_steep, abs(x), abs(y))
    longer = where(is_steep, abs(y), abs(x))
    tangent = where(shorter == longer, longer > 0, divide(shorter, longer))  # two zeros, or two infinities
    angle = odd_series(ATAN, tangent)
    angle = where(is_steep, PI / 2 - angle, angle)
    angle = where(copysign(1, x) < 0, PI - angle, angle)
    return keep_nan(copysign(angle, y), y, x)


def _rescaled(y: Real, x: Real) -> tuple[Real, Real, Real]:
    """Both, times a power of two that keeps their squares in range; and that power."""
    scale, _ = scale_for_squaring(maximum(abs(y), abs(x)))
    return y * scale, x * scale, scale


def _has_no_direction(squares: Real) -> Real:
    """At the origin and at infinity, where every derivative of the angle counts as 0."""
    return (squares == 0) | (squares == math.inf)


def _polar(y: Real, x: Real) -> list[Real]:
    """The reciprocal of the radius, and the angle's sine and cosine."""
    y, x, scale = _rescaled(y, x)
    squares = fma(x, x, y * y)
    r = divide(1, sqrt(squares))
    largest = 2.0**x.width.bias  # stands in for an infinity, which would make NaN of a derivative that is 0
    reciprocal = where(r * scale > largest, largest, r * scale)
    return [where(_has_no_direction(squares), 0, member) for member in (reciprocal, y * r, x * r)]


_POLAR = System(
    _polar,
    lambda r, sine, cosine: [-sine * r * r, cosine * cosine * r, -sine * cosine * r],
    lambda r, sine, cosine: [-cosine * r * r, -sine * cosine * r, sine * sine * r],
)


@custom_derivative(
    y=lambda y, x: _POLAR.slope(lambda r, sine, cosine: cosine * r, y, x, by=0),
    x=lambda y, x: _POLAR.slope(lambda r, sine, cosine: cosine * r, y, x, by=1),
)
def atan2_slope(y: Real, x: Real) -> Real:
    """The slope by y, which is x / (x² + y²)."""
    y, x, scale = _rescaled(y, x)
    squares = fma(x, x, y * y)
    return where(_has_no_direction(squares), 0, divide(x, squares) * scale)
