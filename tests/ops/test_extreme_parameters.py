"""No finite parameter costs an op its accuracy, and none moves another's kink."""

from math import inf

import mpmath
import numpy as np
import pytest
from exact import assert_within, ulp
from mpmath import exp, expm1, log1p, mpf, sqrt, tanh

import numba_act as na


def logistic(u):
    return 1 / (1 + exp(-u))


# Below 0 for the exponential linear units, and where the base is live for power.
VALUES = {
    "elu": lambda x, alpha: alpha * expm1(x),
    "selu": lambda x, alpha, gamma: gamma * alpha * expm1(x),
    "celu": lambda x, alpha: alpha * expm1(x / alpha),
    "tanh": lambda x, alpha, beta: beta * tanh(alpha * x),
    "softplus": lambda x, beta: log1p(exp(beta * x)) / beta,
    "silu": lambda x, beta: x * logistic(beta * x),
    "power": lambda x, alpha, beta, gamma, _: (alpha + beta * x) ** gamma,
    "squareplus": lambda x, b: b / (sqrt(x * x + b) - x) / 2,
}
SLOPES = {
    "elu": lambda x, alpha: alpha * exp(x),
    "selu": lambda x, alpha, gamma: gamma * alpha * exp(x),
    "tanh": lambda x, alpha, beta: alpha * beta / mpmath.cosh(alpha * x) ** 2,
    "power": lambda x, alpha, beta, gamma, _: beta * gamma * (alpha + beta * x) ** (gamma - 1),
    "squareplus": lambda x, b: VALUES["squareplus"](x, b) / sqrt(x * x + b),
}


def assert_exact(device, function, formula, dtype, x, parameters, ulps):
    x = np.array(x, dtype)
    with mpmath.workprec(200):
        exact = np.array([float(formula(mpf(float(v)), *map(mpf, parameters))) for v in x])
    assert_within(device.call(function, x, *parameters), exact, ulps * ulp(exact, dtype))


@pytest.mark.parametrize(
    ("name", "dtype", "x", "parameters"),
    [
        ("celu", "float32", [-1.2345678e-36, -1e-45, -3], [1e6]),
        ("celu", "float64", [-1e-300, -1e200], [1e200]),
        ("celu", "float64", [-1200 * 2.0**-1000], [-(2.0**-1000)]),
        ("tanh", "float32", [1.2345678e-36, -1e-44, 1e6], [1e-6, 1e6]),
        ("tanh", "float32", [1.2345678e-38, 3], [1 / 30, 30]),
        ("tanh", "float64", [1e-200, -1], [1e-200, 1e200]),
        ("power", "float32", [1e38, 3], [0, 16, 0.5, 1e-6]),
        ("power", "float32", [1e-45, 1.2345678e-40], [0, 1e-3, 0.5, 0]),
        ("power", "float64", [1e308, 1e-300], [1, 1e300, 0.25, 0]),
        ("power", "float64", [1e-300, 5e-324], [0, 1e-300, -0.25, 0]),
        ("selu", "float64", [-1e-300], [1e200, 1e200]),
        ("softplus", "float64", [0, -1e200, -(2.0**674)], [2.0**-664]),
        ("softplus", "float64", [0, -1e200], [1e-200]),
        ("silu", "float64", [1e300, -1e300, -(2.0**1010)], [2.0**-1000]),
        ("squareplus", "float64", [0, -1e154, -1e300], [1e308]),
        ("squareplus", "float64", [0, -1e-162], [5e-324]),
    ],
    ids=str,
)
def test_values(device, name, dtype, x, parameters):
    assert_exact(device, na.get(name), VALUES[name], dtype, x, parameters, 4)


@pytest.mark.parametrize(
    ("name", "dtype", "x", "parameters"),
    [
        ("selu", "float32", [-inf, -130, -125, -1], [1e6, 1e6]),
        ("selu", "float64", [-inf, -2000, -1000], [1e300, 1e300]),
        ("elu", "float64", [-inf, -1200, -1], [1e200]),
        ("tanh", "float32", [inf, 2.0**-14, 0], [2.0**20, 2.0**20]),
        ("tanh", "float64", [inf, 2.0**-890], [2.0**900, 1e300]),
        ("power", "float32", [1e38], [0, 16, 0.5, 1e-6]),
        ("power", "float32", [1e-44], [0, 1000.5, 2, 0]),
        ("power", "float64", [1e-300, 1e300], [0, 1e200, 0.5, 0]),
        ("squareplus", "float64", [-1e154, -1e300], [1e308]),
    ],
    ids=str,
)
def test_slopes(device, name, dtype, x, parameters):
    backward = na.get(name).backward
    assert_exact(device, lambda x, *rest: backward(1.0, x, *rest), SLOPES[name], dtype, x, parameters, 8)


def test_a_slope_from_the_output(device):
    slope = device.call(na.tanh.backward, 1.0, y=np.zeros(1), alpha=2.0**-900, beta=2.0**900)
    assert slope[0] == 1


@pytest.mark.parametrize(("dtype", "alpha"), [(np.float32, 1), (np.float64, 1), (np.float64, 2.0**600)])
def test_a_base_that_cancels_exactly_is_zero(device, dtype, alpha):
    x = np.array([-alpha / 2], dtype)
    assert (
        device.call(na.power, x, alpha, 2, 0.5, 0)[0]
        == device.call(na.power.backward, 1.0, x, alpha, 2, 0.5, 0)[0]
        == 0
    )


def test_an_infinite_gain_gives_the_limit(device):
    assert device.call(na.elu.backward, 1.0, np.float32([-1]), inf)[0] == inf
    assert device.call(na.power.backward, 1.0, np.float64([0.5, 2]), gamma=inf).tolist() == [0, inf]


@na.activation
def step(x, edge=0.0, below=0.0):
    return 1 if x > edge else below


@na.activation
def fixed_step(x, below=0.0):
    return 1 if x > 0.1 else below


@pytest.mark.parametrize("precision", ["default", "high"])
@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (na.threshold, lambda other: (0.1, other)),
        (step, lambda other: (0.1, other)),
        (fixed_step, lambda other: (other,)),
        (lambda x, *rest, **named: na.clamp.backward(1.0, x, *rest, **named), lambda other: (-other, 0.1)),
        (na.power, lambda other: (0, 3, other, 0.3)),
    ],
    ids=["threshold", "own", "literal", "clamp", "power"],
)
def test_one_parameter_leaves_the_kink_of_another_alone(device, function, parameters, precision):
    x = np.float32(0.1) + np.spacing(np.float32(0.1)) * np.arange(-3, 4, dtype=np.float32)
    usual, extreme = (device.call(function, x, *parameters(other), precision=precision) > 0.01 for other in (0, 1e-9))
    assert usual[0] != usual[-1]
    assert usual.tolist() == extreme.tolist()
