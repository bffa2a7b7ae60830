"""The Snakes at angles of every size. α is a power of two, so the angle is exact, and no rounding excuses an error."""

import mpmath
import numba
import numpy as np
import pytest

import numba_act as na

ALPHA, BETA = 0.5, 2.0**-30  # so small a divisor that the sine still shows beside a large x


def large_numbers(dtype):
    rng = np.random.default_rng(0)
    info = np.finfo(dtype)
    exponents = np.concatenate([rng.uniform(17, 56, 150), rng.uniform(56, info.maxexp - 1, 50)])
    return np.array([*(rng.choice([-1, 1], 200) * 2**exponents), 1e9, info.max, 0.3], dtype)


def exact(function, x):
    return np.array([float(function(mpmath.mpf(number))) for number in x.tolist()])


def assert_within(ulps, got, expected, size):
    assert np.all(abs(got - expected) <= ulps * np.finfo(got.dtype).eps * np.maximum(abs(expected), size))


@pytest.mark.parametrize("as_array", [False, True], ids=["numbers", "arrays"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_value_and_every_slope(device, dtype, as_array):
    x = large_numbers(dtype)
    given = [np.full_like(x, number) if as_array else number for number in (ALPHA, BETA)]
    wave = exact(lambda x: mpmath.sin(ALPHA * x) ** 2 / BETA, x)
    swing = exact(lambda x: mpmath.sin(2 * ALPHA * x) / BETA, x)
    assert_within(4, device.call(na.snake_beta, x, *given, 0), x + wave, abs(x))
    slopes = device.call(na.snake_beta.backward, 1.0, x, *given, 0)
    assert_within(8, slopes[0] if as_array else slopes, 1 + ALPHA * swing, ALPHA / BETA / 16)
    if as_array:
        fits = abs(x) < np.finfo(dtype).max * BETA
        assert_within(32, slopes[1][fits], x[fits] * swing[fits], abs(x[fits]) / BETA / 16)
        assert_within(32, slopes[2], -wave / BETA, 1 / BETA**2 / 16)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_higher_derivative(device, dtype):
    x = large_numbers(dtype)
    assert_within(8, device.call(na.snake.derivative, x, 1, 0, order=2), exact(lambda x: 2 * mpmath.cos(2 * x), x), 1)


def test_in_compiled_code():
    slope = numba.njit(lambda x: na.snake.backward(np.float32(1), x))
    assert slope(np.float32(1e9)) == pytest.approx(1 + np.sin(2e9), abs=1e-6)


def test_between_the_filters(device):
    """The formula gets the same upsampled signal, and its sine is tested on its own."""
    x = np.full((1, 64), 2.0**52)
    dx = device.call(na.anti_aliased(na.snake).backward, np.ones_like(x), x)
    sine = na.anti_aliased(na.activation(lambda x: x + np.sin(x) ** 2 / (1 + 1e-9)))
    np.testing.assert_allclose(dx, device.call(sine.backward, np.ones_like(x), x), atol=1e-12)
