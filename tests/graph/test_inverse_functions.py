"""asin, acos, atan2, atanh, logit, logaddexp, expit and ndtr, in formulas."""

import itertools
import math

import ml_dtypes
import mpmath
import numpy as np
import pytest
from exact import assert_within, ulp

import numba_act as na

special = pytest.importorskip("scipy.special")

EXACT = {
    "asin": mpmath.asin,
    "acos": mpmath.acos,
    "atanh": mpmath.atanh,
    "logit": lambda p: mpmath.log(p / (1 - p)),
    "expit": mpmath.sigmoid,
    "ndtr": lambda x: mpmath.ncdf(max(-50, min(x, 50))),
}
FUNCTIONS = {name: getattr(np if name[0] == "a" else special, name) for name in EXACT}


@na.activation
def of_one(x):
    return tuple(function(x) for function in FUNCTIONS.values())


@na.activation
def of_two(a, b):
    return np.arctan2(a, b), np.logaddexp(a, b)


each_width = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_accuracy = pytest.mark.parametrize(
    ("dtype", "precision", "ulps"),
    [
        ("float32", "default", 5),
        ("float32", "high", 0.51),
        ("float32", "fast", 1024),
        ("float64", "default", 5),
        ("bfloat16", "default", 0.51),
        ("float16", "default", 0.51),
    ],
)


def anywhere(dtype, count, seed=0):
    """Numbers of every size that the dtype has."""
    info, rng = ml_dtypes.finfo(dtype), np.random.default_rng(seed)
    return rng.choice([-1, 1], count) * 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, count)


def points(dtype):
    rng = np.random.default_rng(0)
    small = 2 ** rng.uniform(-ml_dtypes.finfo(dtype).nmant - 1, -1, 60)
    edges = [1 - small, small - 1, 0.5 + small / 2, 0.5 - small / 2]
    return np.concatenate([rng.uniform(-1, 1, 400), rng.uniform(-40, 10, 200), anywhere(dtype, 200), *edges])


def exactly(function, *columns):
    with mpmath.workdps(50):
        rows = zip(*(map(mpmath.mpf, column.astype(float)) for column in columns), strict=True)
        return np.array([float(function(*row)) for row in rows])


def in_domain(name, x):
    return (x > 0) & (x < 1) if name == "logit" else np.abs(x) < (1 if name[0] == "a" else math.inf)


@each_accuracy
def test_functions_of_one_number_keep_their_digits(device, dtype, precision, ulps):
    x = points(dtype).astype(dtype)
    for (name, exact), got in zip(EXACT.items(), device.call(of_one, x, precision=precision), strict=True):
        inside = in_domain(name, x)
        expected = exactly(exact, x[inside])
        size = np.maximum(np.abs(expected), precision == "fast")
        assert_within(got[inside], expected, ulps * ulp(size, dtype))


def exact_logaddexp(a, b):
    return max(a, b) + mpmath.log1p(mpmath.exp(-min(abs(a - b), 1000)))


@each_accuracy
def test_functions_of_two_numbers_keep_their_digits(device, dtype, precision, ulps):
    rng = np.random.default_rng(0)
    a = np.concatenate([rng.normal(0, 3, 300), anywhere(dtype, 300), np.exp(rng.uniform(-40, 0, 200))]).astype(dtype)
    b = np.concatenate([rng.normal(0, 3, 300), anywhere(dtype, 300, 1), rng.uniform(-40, 0, 200)]).astype(dtype)
    angle, total = device.call(of_two, a, b, precision=precision)
    floor = float(precision == "fast")
    expected = exactly(mpmath.atan2, a, b)
    assert_within(angle, expected, ulps * ulp(np.maximum(np.abs(expected), floor), dtype))
    expected = exactly(exact_logaddexp, a, b)
    larger = np.abs(np.maximum(a, b).astype(float))  # a negative one may cancel the rest
    assert_within(total, expected, ulps * ulp(np.maximum(np.abs(expected), np.maximum(larger, floor)), dtype))


def assert_same_special_values(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-6)
    np.testing.assert_array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))


@each_width
def test_zeros_infinities_and_numbers_outside_the_domain(device, dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, 0.5, 1, 1 + info.eps, 2, info.max, np.inf, np.nan], dtype)
    x = np.concatenate([sizes, -sizes])
    a, b = np.array(list(itertools.product(x, x))).T
    with np.errstate(all="ignore"):
        for function, got in zip(FUNCTIONS.values(), device.call(of_one, x), strict=True):
            assert_same_special_values(got, function(x))
        for function, got in zip((np.arctan2, np.logaddexp), device.call(of_two, a, b), strict=True):
            assert_same_special_values(got, function(a, b))


SLOPES = {
    "asin": lambda x: 1 / mpmath.sqrt(1 - x * x),
    "acos": lambda x: -1 / mpmath.sqrt(1 - x * x),
    "atanh": lambda x: 1 / (1 - x * x),
    "logit": lambda p: 1 / (p * (1 - p)),
    "ndtr": mpmath.npdf,
}


@pytest.mark.parametrize("name", SLOPES)
def test_derivatives_do_not_cancel(device, name):
    function = FUNCTIONS[name]
    op = na.activation(lambda x: function(x))
    x = np.float32([1e-9, 1e-3, 0.3, 0.5 + 2**-20, 0.9, 1 - 2**-20, -1e-9, -0.999, -13, 12])
    x = x[in_domain(name, x)]
    for order in (1, 4):
        expected = exactly(lambda v, n=order - 1: mpmath.diff(SLOPES[name], v, n), x)
        got = device.call(op.derivative, x, order=order)
        assert_within(got, expected, 8 * order * ulp(expected, np.float32))


@each_width
def test_slopes_of_an_angle_have_no_square_that_overflows(device, dtype):
    y = anywhere(dtype, 400).astype(dtype)
    x = np.concatenate([anywhere(dtype, 200, 1), y[200:] * 0.7]).astype(dtype)
    by_y, by_x = device.call(of_two.backward, (np.ones_like(y), None), y, x)
    for got, exact in ((by_y, lambda y, x: x / (x * x + y * y)), (by_x, lambda y, x: -y / (x * x + y * y))):
        expected = exactly(exact, y, x)
        fits = np.abs(expected) < np.finfo(dtype).max
        assert_within(got[fits], expected[fits], 4 * ulp(expected[fits], dtype))
        assert np.isinf(got[~fits]).all()


def test_slopes_at_the_origin_and_at_infinity(device):
    a, b, ones = np.float32([0, np.inf, -np.inf, 1]), np.float32([0, 1, -np.inf, 1]), np.ones(4, np.float32)
    np.testing.assert_array_equal(device.call(of_two.backward, (ones, None), a, b), [[0, 0, 0, 0.5], [0, 0, 0, -0.5]])
    shares = device.call(of_two.backward, (None, ones), a, b)
    np.testing.assert_allclose(shares, [[0.5, 1, 0.5, 0.5], [0.5, 0, 0.5, 0.5]], rtol=2e-7)


def test_higher_derivatives_by_both_numbers(device):
    op = na.activation(lambda t: math.atan2(2 * t - 1, t + 0.5) + np.logaddexp(3 * t, t))
    t = np.float64([-2, 0, 0.3, 0.5, 4])
    expected = exactly(
        lambda v: mpmath.diff(lambda t: mpmath.atan2(2 * t - 1, t + 0.5) + mpmath.log(1 + mpmath.exp(2 * t)), v, 3), t
    )
    np.testing.assert_allclose(device.call(op.derivative, t, order=3), expected, rtol=1e-13)


def test_pytorchs_spellings():
    torch = pytest.importorskip("torch")

    def formula(x, y):
        angles = torch.asin(x) + 2 * x.arccos() + 3 * torch.atan2(x, other=y) + 4 * y.arctan2(x) + 5 * x.atanh()
        odds = torch.logit(x) + 2 * x.logit(0.2) + 3 * torch.special.logit(y, eps=1e-3)
        return angles + odds + torch.special.ndtr(y) + torch.logaddexp(x, y)

    x = torch.linspace(0.05, 0.95, 16, dtype=torch.float64, requires_grad=True)
    y = torch.linspace(-2, 2, 16, dtype=torch.float64, requires_grad=True)
    ours, theirs = na.activation(formula)(x, y), formula(x, y)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), (x, y)), torch.autograd.grad(theirs.sum(), (x, y)))
