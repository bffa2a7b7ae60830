"""sin, cos, tan and % in formulas are right for numbers of every size."""

import math

import mpmath
import numba
import numpy as np
import pytest
from exact import assert_within, ulp
from test_inverse_functions import anywhere, each_width, exactly

import numba_act as na

# The numbers of each width that come nearest to a multiple of π/2.
HARDEST = {"float32": math.ldexp(16367173, 72), "float64": math.ldexp(6381956970095103, 797)}


@na.activation
def waves(x):
    return np.sin(x), np.cos(x), np.tan(x)


@na.activation
def remainder(a, b):
    return a % b


def angles(dtype):
    sizes = 2 ** np.random.default_rng(0).uniform(10, 60, 1000)
    near_zeros = np.rint(sizes) * (math.pi / 2)
    return np.concatenate([anywhere(dtype, 2000), sizes, near_zeros, [HARDEST[dtype], np.finfo(dtype).max]]).astype(
        dtype
    )


@pytest.mark.parametrize(("dtype", "precision"), [("float32", "default"), ("float32", "high"), ("float64", "default")])
def test_waves_keep_their_digits(device, dtype, precision):
    x = angles(dtype)
    results = device.call(waves, x, precision=precision)
    for got, exact, ulps in zip(results, (mpmath.sin, mpmath.cos, mpmath.tan), (3, 3, 6), strict=True):
        expected = exactly(exact, x)
        assert_within(got, expected, (0.51 if precision == "high" else ulps) * ulp(expected, dtype))


@each_width
def test_so_do_their_slopes(device, dtype):
    x = angles(dtype)
    expected = exactly(mpmath.cos, x)
    assert_within(device.call(waves.backward, (np.ones_like(x), None, None), x), expected, 3 * ulp(expected, dtype))


@each_width
def test_an_infinite_angle_gives_nan(device, dtype):
    assert np.isnan(device.call(waves, np.array([np.inf, -np.inf, np.nan], dtype))).all()


def test_a_compiled_loop_gives_the_bits_of_the_array_call():
    @numba.njit
    def tangents(x):
        y = np.empty_like(x)
        for i in range(len(x)):
            y[i] = waves(x[i])[2]
        return y

    x = angles("float32")
    np.testing.assert_array_equal(tangents(x), waves(x)[2])


@each_width
def test_remainders_are_exact(device, dtype):
    info = np.finfo(dtype)
    ends = np.array([0, 3 * info.smallest_subnormal, info.smallest_normal, 3, info.max, np.inf, np.nan])
    pairs = np.meshgrid([*ends, *-ends], [*ends, *-ends])
    a, b = (np.concatenate([anywhere(dtype, 5000, seed), pairs[seed].ravel()]).astype(dtype) for seed in (0, 1))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(device.call(remainder, a, b), a % b)


def test_a_fourier_series_is_within_the_limit_on_size():
    def series(x):
        return sum(np.sin(k * x) / k for k in range(1, 17))

    x = np.array([0.3, 2.0**70])
    np.testing.assert_allclose(na.activation(series)(x), series(x), atol=1e-14)
