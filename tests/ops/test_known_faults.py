"""Inputs that have broken other activation libraries. The right answers come from mpmath."""

from math import inf, nan

import ml_dtypes
import numpy as np
import pytest

import numba_act as na


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        (na.gelu, [inf, -inf], [inf, 0]),
        (na.relu, [nan], [nan]),
        (na.sigmoid, [5e29, -5e29], [1, 0]),
        (na.softplus, [95], [95]),
        (na.gelu, [-5.5, -6], [-1.0444259e-7, -5.9195258e-9]),
        (na.elu, [-1e-8], [-1e-8]),
        (na.selu, [17, 20, 89, -1e8], [17.861917, 21.014020, 93.512388, -1.7580993]),
    ],
)
def test_values(device, op, x, expected):
    np.testing.assert_allclose(device.call(op, np.float32(x)), expected, rtol=5e-7)


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        (na.sigmoid, np.float32([17]), [4.1399375e-8]),
        (na.sigmoid, np.float64([37]), [8.533047625744065e-17]),
        (na.elu, np.float32([100]), [1]),
        (na.hardswish, np.float32([-3, 3]), [0, 1]),
    ],
)
def test_slopes(device, op, x, expected):
    np.testing.assert_allclose(device.call(op.backward, 1.0, x), expected, rtol=8 * np.finfo(x.dtype).eps)


def test_relu_never_gives_negative_zero(device):
    assert device.call(na.relu, np.float32([-0.0, -1])).view(np.uint32).tolist() == [0, 0]


def test_gelu_tanh_in_bfloat16_does_not_divide_infinities(device):
    assert device.call(na.gelu_tanh, np.array([10.5], ml_dtypes.bfloat16))[0] == 10.5


def test_a_gate_keeps_a_small_slope(device):
    gradient = device.call(na.glu.backward, np.float32([1]), np.float32([1, 17]))
    np.testing.assert_allclose(gradient[1], 4.1399375e-8, rtol=1e-6)


def test_power_remembers_dy(device):
    assert device.call(na.power.backward, dy=3, x=np.float32([2]), gamma=2)[0] == 12


def test_the_vector_body_and_the_tail_agree(device):
    nans = np.full(65, nan, np.float32)
    for result in (device.call(na.elu.backward, -nans, nans), device.call(na.sigmoid, np.full(10, 0.2, np.float32))):
        assert len(set(result.view(np.uint32))) == 1


def test_a_zero_parameter_has_a_limit_at_infinity(device):
    assert device.call(na.leaky_relu, np.float32([-inf]), 0)[0] == 0
    assert device.call(na.linear, np.float32([inf]), 2, 0)[0] == 2


def test_a_parameter_beyond_float32_is_not_lost(device):
    np.testing.assert_allclose(device.call(na.linear, np.float32([1e30]), 0, 1e-60), [1e-30], rtol=2e-7)
    np.testing.assert_allclose(device.call(na.tanh, np.float32([1e-30]), 1e-20, 1e50), [1], rtol=2e-7)
