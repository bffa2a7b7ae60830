"""The exact value and slope of every op, sharing nothing with the kernels.

Each formula returns (value, slope) and runs on any `Arithmetic`. It is free of cancellation, so float64 is enough
to judge float32, and it gives the limits at ±inf. NaN inputs are dealt with once, by the contract.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, nan

from ._arithmetic import Arithmetic, Numbers

Pair = tuple[Numbers, Numbers]
Formula = Callable[..., Pair]

PI = "3.14159265358979323846264338327950288419716939937510"
ANY = (-inf, inf)
POSITIVE = (0.0, inf)
UNIT = (0.0, 1.0)


@dataclass(frozen=True)
class Reference:
    formula: Formula
    values: tuple[float, float] = ANY  # the simple bounds, at default parameters
    slopes: tuple[float, float] = ANY
    slope_crosses_zero: bool = False
    terms_cancel: bool = False  # so a ULP is at least that of x, or for a slope that of 1
    oscillates: bool = False  # with the angle αx
    slope_reads_x: bool = True
    never_negative_zero: bool = False

    @property
    def defaults(self) -> dict[str, float]:
        _, _, *parameters = inspect.signature(self.formula).parameters.values()
        return {parameter.name: parameter.default for parameter in parameters}


REFERENCES: dict[str, Reference] = {}


def reference(
    values: tuple[float, float] = ANY, slopes: tuple[float, float] = ANY, **traits: bool
) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        REFERENCES[formula.__name__.rstrip("_")] = Reference(formula, values, slopes, **traits)
        return formula

    return register


def _gated(m: Arithmetic, x: Numbers, gate: Numbers, gate_slope: Numbers) -> Pair:
    """x · gate(x), by the product rule."""
    return m.times(x, gate), gate + m.times(x, gate_slope)


@reference(slope_reads_x=False)
def identity(m: Arithmetic, x: Numbers) -> Pair:
    return x, m.number(1)


@reference(UNIT, (0, 0.25))
def sigmoid(m: Arithmetic, x: Numbers) -> Pair:
    small = m.exp(-abs(x))
    return m.where(x < 0, small, 1) / (1 + small), small / ((1 + small) * (1 + small))


@reference((-1, 1), UNIT)
def tanh(m: Arithmetic, x: Numbers, alpha: Numbers = 1, beta: Numbers = 1) -> Pair:
    z = m.inner(m.times(alpha, x))
    return beta * m.tanh(z), 4 * alpha * beta * sigmoid(m, 2 * z)[1]


@reference(POSITIVE, UNIT, never_negative_zero=True)
def relu(m: Arithmetic, x: Numbers) -> Pair:
    return m.maximum(x, 0), m.where(x > 0, 1, 0)


@reference(POSITIVE, UNIT)
def softplus(m: Arithmetic, x: Numbers, beta: Numbers = 1) -> Pair:
    z = m.inner(beta * x)
    return m.where(z < 0, 0, x) + m.log1p(m.exp(-abs(z))) / beta, sigmoid(m, z)[0]


@reference(POSITIVE, (-1, 1))
def abs_(m: Arithmetic, x: Numbers) -> Pair:
    return abs(x), m.where(x > 0, 1, m.where(x < 0, -1, 0))


@reference(POSITIVE, UNIT)
def power(
    m: Arithmetic, x: Numbers, alpha: Numbers = 0, beta: Numbers = 1, gamma: Numbers = 1, epsilon: Numbers = 1e-6
) -> Pair:
    base = m.inner(alpha + m.times(beta, x))
    live = (base > epsilon) & (base > 0)
    base = m.where(live, base, 1)
    return m.where(live, m.pow(base, gamma), 0), m.where(live, m.times(beta * gamma, m.pow(base, gamma - 1)), 0)


@reference((0, 6), UNIT)
def clipped_relu(m: Arithmetic, x: Numbers, ceiling: Numbers = 6) -> Pair:
    return m.minimum(m.maximum(x, 0), ceiling), m.where((x > 0) & (x <= ceiling), 1, 0)


@reference(ANY, UNIT)
def leaky_relu(m: Arithmetic, x: Numbers, negative_slope: Numbers = 0.01) -> Pair:
    return m.where(x > 0, x, m.times(negative_slope, x)), m.where(x > 0, 1, negative_slope)


@reference((-1, inf), UNIT)
def elu(m: Arithmetic, x: Numbers, alpha: Numbers = 1) -> Pair:
    return m.where(x > 0, x, alpha * m.expm1(x)), m.where(x > 0, 1, alpha * m.exp(x))


@reference((-1, 1), UNIT)
def clamp(m: Arithmetic, x: Numbers, low: Numbers = -1, high: Numbers = 1) -> Pair:
    return m.clip(x, low, high), m.where(((x > low) | (low == -inf)) & (x <= high), 1, 0)


@reference(POSITIVE)
def square(m: Arithmetic, x: Numbers) -> Pair:
    return x * x, 2 * x


@reference(POSITIVE, POSITIVE)
def sqrt(m: Arithmetic, x: Numbers) -> Pair:
    return m.sqrt(x), m.divide(0.5, abs(m.sqrt(x)))


@reference(slope_reads_x=False)
def linear(m: Arithmetic, x: Numbers, alpha: Numbers = 0, beta: Numbers = 1) -> Pair:
    return m.inner(alpha + m.times(beta, x)), beta


@reference(ANY, POSITIVE)
def selu(m: Arithmetic, x: Numbers, alpha: Numbers = 1.6732632423543772, gamma: Numbers = 1.0507009873554805) -> Pair:
    value, slope = elu(m, x, alpha)
    return m.times(gamma, value), gamma * slope


@reference(slope_crosses_zero=True)
def gelu(m: Arithmetic, x: Numbers) -> Pair:
    return _gated(m, x, m.erfc(-x / m.sqrt(m.number(2))) / 2, m.exp(-x * x / 2) / m.sqrt(2 * m.number(PI)))


@reference(slope_crosses_zero=True)
def gelu_tanh(m: Arithmetic, x: Numbers) -> Pair:
    scale = 2 * m.sqrt(2 / m.number(PI))
    cubic = m.number("0.044715")
    gate, gate_slope = sigmoid(m, scale * (x + cubic * x * x * x))
    return _gated(m, x, gate, m.times(scale * (1 + 3 * cubic * x * x), gate_slope))


@reference(slope_crosses_zero=True)
def faster_gelu(m: Arithmetic, x: Numbers) -> Pair:
    return silu(m, x, m.number("1.702"))


@reference(slope_crosses_zero=True)
def silu(m: Arithmetic, x: Numbers, beta: Numbers = 1) -> Pair:
    gate, gate_slope = sigmoid(m, m.inner(m.times(beta, x)))
    return _gated(m, x, gate, beta * gate_slope)


@reference(slope_crosses_zero=True)
def mish(m: Arithmetic, x: Numbers) -> Pair:
    soft, soft_slope = softplus(m, x)
    gate, gate_slope = tanh(m, soft, m.number(1))
    return _gated(m, x, gate, gate_slope * soft_slope)


@reference(UNIT, UNIT)
def hardsigmoid(m: Arithmetic, x: Numbers) -> Pair:
    return m.clip((x + 3) / 6, 0, 1), m.where(abs(x) < 3, m.number(1) / 6, 0)


@reference(slope_crosses_zero=True)
def hardswish(m: Arithmetic, x: Numbers) -> Pair:
    return _gated(m, x, *hardsigmoid(m, x))


@reference((-1, 1), UNIT)
def hardtanh(m: Arithmetic, x: Numbers, min_val: Numbers = -1, max_val: Numbers = 1) -> Pair:
    inside = ((x > min_val) | (min_val == -inf)) & ((x < max_val) | (max_val == inf))
    return m.clip(x, min_val, max_val), m.where(inside, 1, 0)


@reference((0, 6), UNIT)
def relu6(m: Arithmetic, x: Numbers) -> Pair:
    return m.clip(x, 0, 6), m.where((x > 0) & (x < 6), 1, 0)


@reference((-1, inf), UNIT)
def celu(m: Arithmetic, x: Numbers, alpha: Numbers = 1) -> Pair:
    z = m.inner(x / alpha)
    return m.where(x > 0, x, alpha * m.expm1(z)), m.where(x > 0, 1, m.exp(z))


@reference((-1, 1), UNIT)
def softsign(m: Arithmetic, x: Numbers) -> Pair:
    size = m.where(x > 0, x, -x)
    sign = abs_(m, x)[1]
    return m.where(m.isinf(x), sign, x / (1 + size)), 1 / ((1 + size) * (1 + size))


@reference((-inf, 0), UNIT)
def logsigmoid(m: Arithmetic, x: Numbers) -> Pair:
    value, slope = softplus(m, -x)
    return -value, slope


@reference(ANY, UNIT)
def tanhshrink(m: Arithmetic, x: Numbers) -> Pair:
    # Lambert: tanh x = x / (1 + rest), with rest = x² / (3 + x² / (5 + …)). Below 1/8, ten levels give 128 bits.
    rest = m.number(0)
    for odd in range(21, 1, -2):
        rest = x * x / (odd + rest)
    tangent = m.tanh(x)
    return m.where(abs(x) < 0.125, x * rest / (1 + rest), x - tangent), tangent * tangent


@reference(ANY, UNIT)
def softshrink(m: Arithmetic, x: Numbers, lambd: Numbers = 0.5) -> Pair:
    return m.where(x > lambd, x - lambd, m.where(x < -lambd, x + lambd, 0)), m.where(abs(x) > lambd, 1, 0)


@reference(ANY, UNIT)
def hardshrink(m: Arithmetic, x: Numbers, lambd: Numbers = 0.5) -> Pair:
    return m.where(abs(x) > lambd, x, 0), m.where(abs(x) > lambd, 1, 0)


@reference(POSITIVE, UNIT)
def threshold(m: Arithmetic, x: Numbers, threshold: Numbers = 0, value: Numbers = 0) -> Pair:
    return m.where(x > threshold, x, value), m.where(x > threshold, 1, 0)


@reference(POSITIVE, POSITIVE)
def relu2(m: Arithmetic, x: Numbers) -> Pair:
    return square(m, m.maximum(x, 0))


@reference(POSITIVE, UNIT)
def squareplus(m: Arithmetic, x: Numbers, b: Numbers = 4) -> Pair:
    root = m.sqrt(x * x + b)
    value = m.where(x < 0, m.divide(b, root - x), x + root) / 2
    below = m.divide(b, 2 * root * (root + abs(x)))
    return value, m.where(x < 0, below, 1 - below)


@reference(POSITIVE, POSITIVE)
def exp(m: Arithmetic, x: Numbers) -> Pair:
    value = m.exp(x)
    return value, value


@reference(ANY, POSITIVE)
def log(m: Arithmetic, x: Numbers) -> Pair:
    return m.log(x), m.where(x < 0, nan, m.divide(1, abs(x)))


def _snake(m: Arithmetic, x: Numbers, alpha: Numbers, divisor: Numbers) -> Pair:
    """At an infinite angle the slope has no limit, and its mean stands in."""
    angle = m.inner(m.times(alpha, x))
    angle = m.where(m.isinf(angle), 0, angle)
    sine = m.sin(angle)
    return x + sine * sine / divisor, 1 + 2 * sine * m.cos(angle) * alpha / divisor


@reference(ANY, (0, 2), terms_cancel=True, oscillates=True)
def snake(m: Arithmetic, x: Numbers, alpha: Numbers = 1, epsilon: Numbers = 1e-9) -> Pair:
    return _snake(m, x, alpha, m.where(alpha == 0, 1, alpha + epsilon))


@reference(ANY, (0, 2), terms_cancel=True, oscillates=True)
def snake_beta(m: Arithmetic, x: Numbers, alpha: Numbers = 1, beta: Numbers = 1, epsilon: Numbers = 1e-9) -> Pair:
    return _snake(m, x, alpha, beta + epsilon)


@reference(terms_cancel=True)
def xielu(
    m: Arithmetic,
    x: Numbers,
    alpha_p: Numbers = 0.8,
    alpha_n: Numbers = 0.8,
    beta: Numbers = 0.5,
    epsilon: Numbers = -1e-6,
) -> Pair:
    rise = m.times(alpha_p, x)
    bend = alpha_n * m.expm1(m.minimum(x, epsilon))
    value = m.where(x > 0, m.times(beta + rise, x), bend + m.times(beta - alpha_n, x))
    return value, beta + m.where(x > 0, 2 * rise, m.where(x < epsilon, bend, -alpha_n))
