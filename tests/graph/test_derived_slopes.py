"""Derived slopes, against mpmath and exact mathematics."""

import math
import random
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from exact import assert_within

import numba_act as na

# Steps that keep moderate numbers moderate. `m` is `math` or mpmath.
UNARY = [
    *(f"m.{name}({{}})" for name in ("tanh", "erf", "erfc", "sin", "cos", "atan", "asinh")),
    *(f"ops.{name}({{}})" for name in ("sigmoid", "silu", "gelu")),
    *(f"m.{name}(m.atan({{}}))" for name in ("exp", "expm1", "sinh", "cosh")),
    *(f"m.{name}(0.5 + abs({{}}))" for name in ("log", "log1p", "sqrt")),
    *("-({})", "({}) ** 2", "(1 + abs({})) ** -1.5", "({}) % 0.75", "m.floor({})"),
]
BINARY = [
    *("({}) + ({})", "({}) - ({})", "({}) * ({})", "({}) / (1 + ({}) ** 2)", "(1 + abs({})) ** m.sin({})"),
    *("max({}, {})", "min({}, {})", "m.hypot({}, {})", "({}) if x > 0.3 else ({})"),
]
EXACT_OPS = SimpleNamespace(
    sigmoid=mpmath.sigmoid, silu=lambda x: x * mpmath.sigmoid(x), gelu=lambda x: x * mpmath.ncdf(x)
)


def random_formula(rng, depth):
    if depth == 0:
        return rng.choice(["x", f"{rng.uniform(-2, 2):.2f} * x + {rng.uniform(-1, 1):.2f}"])
    step = rng.choice(rng.choice([UNARY, BINARY]))
    return step.format(*(random_formula(rng, depth - 1) for _ in range(step.count("{}"))))


@pytest.mark.parametrize("seed", range(8))
def test_random_formulas(device, seed):
    rng = random.Random(seed)
    text = " + ".join(f"({random_formula(rng, 3)})" for _ in range(3))
    op = na.activation(eval(f"lambda x: {text}", {"m": math, "ops": na}))
    exact = eval(f"lambda x: {text}", {"m": mpmath, "ops": EXACT_OPS})
    x = np.array([rng.uniform(-3, 3) for _ in range(20)])
    with mpmath.workdps(30):
        slopes = np.array([float(mpmath.diff(exact, v)) for v in x])
    np.testing.assert_allclose(device.call(op.backward, 1.0, x), slopes, rtol=1e-11, atol=1e-11, err_msg=text)


TIES = {
    "softplus": (lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))), 0.5),
    "elu": (lambda x: max(0, x) + min(0, math.expm1(x)), 1),
    "both sides vary": (lambda x: max(x, 3 * x) + 10 * min([x, 5 * x]), 32),
    "generator": (lambda x: max(k * x for k in (1, 3)), 2),
    "numpy": (lambda x: np.maximum(0, x) + 10 * np.minimum(x, 0) + 100 * np.max([x, 0]) + np.amin((0, 2 * x)), 56.5),
    "abs": (lambda x: abs(x) + np.abs(x) + math.fabs(x) + math.hypot(x, 0), 0),
    "clip": (lambda x: np.clip(x, 0, 1) + 10 * np.clip(x, -1, 0) + 100 * np.clip(x, min=0), 111),
    "max beside its own if": (lambda x: max(x, 0) + 10 * (0 if x < 0 else x), 10.5),
}


@pytest.mark.parametrize("case", TIES)
def test_ties_at_zero(device, case):
    function, slope = TIES[case]
    assert device.call(na.activation(function).backward, 1.0, np.float32([0]))[0] == slope


@pytest.mark.parametrize(
    ("formula", "dtype", "x"),
    [
        (lambda x, m: x / (1 + m.exp(-1.702 * x)), np.float32, [-52, -51, -100]),
        (lambda x, m: 1 - 2 / (m.exp(2 * x) + 1), np.float32, [44.2]),
        (lambda x, m: 1 - 2 / (m.exp(2 * x) + 1), np.float64, [354.8]),
        (lambda x, m: m.log(1 + m.exp(100 * x)), np.float32, [0.86, 0.887]),
        (lambda x, m: m.sinh(4 * x) / m.cosh(4 * x) + x, np.float32, [-22.3, 22.3]),
        (lambda x, m: 1 / (1 + x**-2), np.float32, [1e-13]),
        (lambda x, m: 1e30 * (x / (1 + m.exp(2 * x))), np.float32, [44.2]),
        (lambda x, m: m.log(1 / (1 + m.exp(2 * x)) + m.exp(-1.5 * x)), np.float32, [44.2]),
        (lambda x, m: m.log(1 / (1 + m.exp(2 * x))), np.float64, [354.7]),
    ],
)
def test_a_step_whose_slope_overflows_does_not_spoil_the_whole(device, formula, dtype, x):
    x = np.array(x, dtype)
    with mpmath.workdps(400):
        exact = np.array([float(mpmath.diff(lambda v: formula(v, mpmath), float(v))) for v in x])
    slopes = device.call(na.activation(lambda x: formula(x, math)).backward, 1.0, x)
    assert_within(slopes, exact, 1e-5 * abs(exact) + np.finfo(dtype).smallest_subnormal)


def test_ops_that_differ_in_their_slope_alone_stay_apart(device):
    def with_slope(slope):
        return na.activation(lambda x: x, slope=lambda x: slope)

    def around(op):
        return na.activation(lambda x: op(x))

    a, b, c, d = with_slope(1), with_slope(10), around(with_slope(100)), around(with_slope(1000))
    total = na.activation(lambda x: a(x) + b(x) + c(x) + d(x))
    assert device.call(total.backward, 1.0, np.float32([2]))[0] == 1111


@pytest.mark.parametrize("seed", range(8, 12))
def test_higher_orders_of_random_formulas(device, seed):
    rng = random.Random(seed)
    text = " + ".join(f"({random_formula(rng, 2)})" for _ in range(4))
    op = na.activation(eval(f"lambda x: {text}", {"m": math, "ops": na}))
    exact = eval(f"lambda x: {text}", {"m": mpmath, "ops": EXACT_OPS})
    x = np.array([rng.uniform(-3, 3) for _ in range(10)])
    with mpmath.workdps(30):
        expected = np.array([float(mpmath.diff(exact, v, 3)) for v in x])
    np.testing.assert_allclose(device.call(op.derivative, x, order=3), expected, rtol=1e-10, atol=1e-10, err_msg=text)


def test_every_function_has_a_fourth_derivative(device):
    steps = (
        [step.format("x") for step in UNARY] + [step.format("x", "(2 + x * x)") for step in BINARY] + ["7 % (x + 4)"]
    )
    text = " + ".join(f"({step})" for step in steps)
    op = na.activation(eval(f"lambda x: {text}", {"m": math, "ops": na}))
    x = np.array([-2.2, -0.4, 0.6, 1.7])
    with mpmath.workdps(30):
        expected = [float(mpmath.diff(eval(f"lambda x: {text}", {"m": mpmath, "ops": EXACT_OPS}), v, 4)) for v in x]
    np.testing.assert_allclose(device.call(op.derivative, x, order=4), expected, rtol=1e-11)


def test_higher_orders_where_a_formula_singles_out_zero(device):
    op = na.activation(lambda x, power=3.0: math.hypot(x, 2) + x**power + 2**x)
    assert device.call(op.derivative, np.zeros(1), order=2)[0] == pytest.approx(0.5 + math.log(2) ** 2)
    assert device.call(op.derivative, np.zeros(1), 1, order=2)[0] == pytest.approx(0.5 + math.log(2) ** 2)


def test_higher_orders_come_from_a_supplied_slope(device):
    op = na.activation(lambda x, k=2.0: round(x), slope=lambda x, k: math.sin(k * x))
    assert device.call(op.derivative, np.array([0.3]), order=4)[0] == pytest.approx(-8 * math.cos(0.6))
