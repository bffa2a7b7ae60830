"""Reciprocals and roots, whose derivatives of every order share one division."""

from .._graph.real import Real, clip, minimum, where
from .._graph.rules import custom_derivative
from .arithmetic import divide, huge, quotient, root_of_square_plus, sqrt
from .systems import System

_RECIPROCAL = System(lambda x: [divide(1, abs(x))], lambda r: [-r * r])  # r = 1 / x
_ROOT = System(lambda x: [2 * root_slope(x)], lambda r: [-(r**3) / 2])  # r = 1 / √x


def reciprocal(x: Real) -> Real:
    """1 / x, for x ≥ 0. It is +inf at -0 too."""
    return _RECIPROCAL.value(lambda r: r, x)


@custom_derivative(y=lambda y: _RECIPROCAL.slope(lambda r: r / 2, y))
def half_reciprocal(y: Real) -> Real:
    """1 / 2y, for y ≥ 0."""
    return divide(0.5, abs(y))


@custom_derivative(x=lambda x: _ROOT.slope(lambda r: r / 2, x))
def root_slope(x: Real) -> Real:
    """1 / 2√x."""
    return half_reciprocal(sqrt(x))


def _fade(x: Real) -> list[Real]:
    """r = 1 / (1 + |x|), and the slope of log r, which at 0 is that on the left."""
    r = quotient(1, 1 + minimum(abs(x), huge() ** 1.5))
    return [r, where(x > 0, -r, r)]


FADE = System(_fade, lambda r, rate: [r * rate, rate * rate])


def _hyperbola(x: Real, b: Real) -> list[Real]:
    """r = 1 / √(x² + b), c = x r, and b. Only a NaN keeps the first two from being finite."""
    largest = 2.0**x.width.bias
    r = divide(1, root_of_square_plus(abs(x), b))
    r = where(r > largest, largest, r)
    return [r, clip(x, -largest, largest) * r, b]


HYPERBOLA = System(
    _hyperbola,
    lambda r, c, b: [-c * r * r, (1 - c * c) * r, 0],  # by x
    lambda r, c, b: [-(r**3) / 2, -c * r * r / 2, 1],  # by b
)
