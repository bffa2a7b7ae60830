"""Parameters that are arrays: in each form, with their gradients in the order of the signature."""

import numpy as np
import pytest
from exact import assert_within, normal, slope, ulp, value
from kinds_of_call import FLOATS, assert_same_bits, each_float
from own_ops import summed_to

import numba_act as na

SHAPE = (6, 5, 40)


def assert_sum(got, terms, like):
    """Each term has an error of its own, and the sum is rounded to the array's dtype."""
    exact = summed_to(terms, like)
    allowed = summed_to(16 * ulp(abs(terms) + 0.1, np.promote_types(like.dtype, np.float32)), like)
    assert got.dtype == like.dtype
    assert_within(got, exact, allowed + ulp(exact, like.dtype))


@each_float
def test_a_parameter_for_each_channel(device, dtype):
    dy, x, beta = normal(SHAPE, dtype, 1), normal(SHAPE, dtype), np.array([[0], [0.5], [1], [-2], [4]], dtype)
    wide, wide_dy = x.astype(np.float64), dy.astype(np.float64)
    u = wide * beta.astype(np.float64)
    y, (dx, dbeta) = device.call(na.silu, x, beta=beta), device.call(na.silu.backward, dy, x, beta=beta)
    assert_sum(y, wide * value("sigmoid", u), x)
    assert_sum(dx, wide_dy * slope("silu", u), x)
    assert_sum(dbeta, wide_dy * wide * wide * slope("sigmoid", u), beta)


def test_an_array_gives_the_bits_of_the_same_number(device):
    dy, x = normal(99, seed=1), normal(99)
    given = {"alpha": np.array(0.5, np.float32), "beta": np.full(99, 3, np.float32)}
    assert_same_bits(device.call(na.tanh, x, **given), device.call(na.tanh, x, 0.5, 3))
    assert_same_bits(device.call(na.tanh.backward, dy, x, **given)[0], device.call(na.tanh.backward, dy, x, 0.5, 3))


def test_gradients_come_for_x_then_bias_then_each_array_in_the_signatures_order(device):
    dy, x = normal(SHAPE, FLOATS[3], 1), normal(SHAPE, FLOATS[3])
    bias, alpha, beta = normal(40, seed=2), np.array(0.5, np.float32), normal((6, 1, 1), FLOATS[3], 3)
    gradients = device.call(na.tanh.backward, dy, x, beta=beta, bias=bias, alpha=alpha)
    dy, z, b = (each.astype(np.float64) for each in (dy, x.astype(np.float32) + bias, beta))
    inner = dy * b * slope("tanh", z / 2)
    terms = inner / 2, inner / 2, inner * z, dy * value("tanh", z / 2)
    for got, term, like in zip(gradients, terms, (x, bias, alpha, beta), strict=True):
        assert_sum(got, term, like)


def test_a_number_beside_an_array_gets_no_gradient():
    dx, dbeta = na.linear.backward(2.0, [1.0, 2.0], 5, [3.0])
    assert (dx.tolist(), dbeta.tolist()) == ([6, 6], [6])
    assert na.linear.backward(2.0, [1.0, 2.0], np.float32(5), np.float64(3)).tolist() == [6, 6]


def test_gates_take_arrays(device):
    dy, gate, up, beta = (normal(shape, np.float64, seed) for seed, shape in enumerate([(9, 8)] * 3 + [8]))
    u = gate * beta
    terms = dy * up * slope("silu", u), dy * gate * value("sigmoid", u), dy * up * gate**2 * slope("sigmoid", u)
    apart = device.call(na.swiglu.backward, dy, gate, up, beta)
    dx, dbeta = device.call(na.silu_and_mul.backward, dy, np.hstack([gate, up]), beta=beta)
    for gradients in (apart, (*np.split(dx, 2, 1), dbeta)):
        for got, term, like in zip(gradients, terms, (gate, up, beta), strict=True):
            np.testing.assert_allclose(got, summed_to(term, like), rtol=1e-13, atol=1e-14, strict=True)


def test_an_inner_ops_parameters_may_depend_on_anything():
    op = na.activation(lambda x, k=1.0: na.linear(x, alpha=k * k, beta=x * k))  # k² + kx²
    assert op(3.0, np.array(2.0)) == 22
    assert op.backward(1.0, 3.0, np.array(2.0)) == (12, 13)


def test_only_numbers_are_checked():
    assert na.clamp([-9.0, 0.0], np.array(-7.0), -5).tolist() == [-7, -5]  # the default low is above this high
    with pytest.raises(ValueError, match="high is NaN"):
        na.clamp([0.0], np.array(-7.0), np.nan)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, out: na.elu(x, np.ones(2), out=out), ValueError, r"alpha has shape \(2,\); it must broadcast to"),
        (lambda x, out: na.elu(x, np.ones((2, 3)), out=out), ValueError, "alpha has shape"),
        (lambda x, out: na.selu(x, gamma=np.ones(3, np.float32), out=out), TypeError, "gamma has dtype float32"),
        (lambda x, out: na.elu(x, np.ones(3, complex), out=out), TypeError, "alpha has dtype complex"),
        (lambda x, out: na.elu.backward(x, x, x, out=out), ValueError, "it must be a tuple of 2"),
        (lambda x, out: na.elu.backward(x, y=x, alpha=x, out=(out, None)), ValueError, "pass x, not y"),
    ],
)
def test_a_refused_call_names_the_parameter_and_writes_nothing(call, error, message):
    out = np.zeros(3)
    with pytest.raises(error, match=message):
        call(np.ones(3), out)
    assert not out.any()
