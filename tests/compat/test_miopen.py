"""MIOpen's descriptor: its modes and conventions, and not its defects."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import numba_act as na
from numba_act.compat.miopen import ActivationDescriptor, Mode, glu_backward, glu_forward

A, B, G = 0.75, 1.5, 2.5
X = np.float32([-9, -2, -0.25, 0, 0.25, A, 1, B, 3, 17])
DY = np.linspace(-2, 3, X.size, dtype=np.float32)

EXACT = {
    "PASTHRU": (lambda x: x, np.ones_like),
    "LOGISTIC": (expit, lambda x: expit(x) * expit(-x)),
    "TANH": (lambda x: B * np.tanh(A * x), lambda x: A * B / np.cosh(A * x) ** 2),
    "RELU": (lambda x: np.maximum(x, 0), lambda x: x > 0),
    "SOFTRELU": (lambda x: np.logaddexp(0, x), expit),
    "ABS": (np.abs, lambda x: np.where(x > 0, 1, -1)),
    "POWER": (lambda x: np.maximum(A + B * x, 0) ** G, lambda x: B * G * np.maximum(A + B * x, 0) ** (G - 1)),
    "CLIPPED_RELU": (lambda x: np.clip(x, 0, A), lambda x: (x > 0) & (x <= A)),
    "LEAKY_RELU": (lambda x: np.where(x > 0, x, A * x), lambda x: np.where(x > 0, 1, A)),
    "ELU": (lambda x: np.where(x > 0, x, A * np.expm1(x)), lambda x: np.where(x > 0, 1, A * np.exp(x))),
    "CLAMP": (lambda x: np.clip(x, A, B), lambda x: (x > A) & (x <= B)),
}


def slope(device, descriptor, x):
    return device.call(descriptor.backward, device.call(descriptor.forward, x), np.ones_like(x), x)


@pytest.mark.parametrize(("number", "name"), list(enumerate(EXACT)))
def test_each_mode_reads_its_numbers(device, number, name):
    descriptor, (value, derivative) = ActivationDescriptor(number, A, B, G), EXACT[name]
    assert descriptor.mode is Mode[name]
    y = device.call(descriptor.forward, X)
    assert_allclose(y, value(X.astype(float)), rtol=1e-6)
    assert_allclose(device.call(descriptor.backward, y, DY, X), DY * derivative(X.astype(float)), rtol=2e-6)


@pytest.mark.parametrize("mode", [8, np.int32(8), Mode.LEAKY_RELU, "LEAKY_RELU", "leaky_relu", "Leaky_ReLU"])
def test_a_mode_is_a_number_a_member_or_a_name(mode):
    descriptor = ActivationDescriptor(mode, alpha=0.5)
    assert descriptor == pickle.loads(pickle.dumps(descriptor)) == ActivationDescriptor(8, 0.5, 0, 0)


@pytest.mark.parametrize(("dtype", "small"), [(np.float16, True), (ml_dtypes.bfloat16, False), (np.float32, False)])
def test_epsilon_is_larger_for_float16(device, dtype, small):
    x = np.array([2**-21, 2**-14, 2**-13], dtype)  # below 1e-6, between the two, and above 1e-4
    power = ActivationDescriptor(Mode.POWER, 0, 1, 1)
    assert_array_equal(device.call(power.forward, x).astype(float), [0, 0 if small else 2**-14, 2**-13])
    assert_array_equal(slope(device, power, x).astype(float), [0, 0 if small else 1, 1])
    zero = np.zeros(1, dtype)
    assert slope(device, ActivationDescriptor(Mode.TANH, 2, -(2**-14)), zero)[0] == (0 if small else -(2**-13))
    assert slope(device, ActivationDescriptor(Mode.TANH, 2, 1e-6), zero)[0] == 0


@pytest.mark.parametrize(
    ("numbers", "x", "y"),
    [
        (("relu",), -np.inf, 0),
        (("clipped_relu", 6), np.nan, np.nan),
        (("clamp", -1, 1), np.nan, np.nan),
        (("elu", 1), -1e-8, -1e-8),
        (("softrelu",), -20, 2.0611536e-9),
    ],
)
def test_the_defects_are_gone(device, numbers, x, y):
    assert_allclose(device.call(ActivationDescriptor(*numbers).forward, np.float32([x])), [y], rtol=1e-6)


def test_abs_keeps_nan_and_slopes_down_at_both_zeros(device):
    assert_array_equal(slope(device, ActivationDescriptor("abs"), np.float32([0, -0.0, np.nan])), [-1, -1, np.nan])


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH", "RELU", "LEAKY_RELU", "ELU"])
def test_both_passes_run_in_place(device, name):
    descriptor, x = ActivationDescriptor(name, A, B), X[1:-1]
    data, gradient = device.put(x.copy()), device.put(np.ones_like(x))
    assert descriptor.forward(data, out=data) is data
    assert_allclose(na.to_host(descriptor.backward(data, gradient, None)), EXACT[name][1](x.astype(float)), rtol=1e-5)
    assert descriptor.backward(data, gradient, data, out=gradient) is gradient
    assert_allclose(na.to_host(gradient), EXACT[name][1](x.astype(float)), rtol=1e-5)


@pytest.mark.parametrize("dim", [{}, {"dim": 1}])
def test_glu_splits_the_first_axis_unless_told(device, dim):
    x, axis = np.random.default_rng(0).standard_normal((4, 6), np.float32), dim.get("dim", 0)
    a, b = np.split(x.astype(float), 2, axis)
    y, dx = device.put(np.zeros(a.shape, np.float32)), device.put(np.zeros_like(x))
    assert glu_forward(device.put(x), **dim, out=y) is y
    assert glu_backward(device.put(x), device.put(np.full(a.shape, 3, np.float32)), **dim, out=dx) is dx
    assert_allclose(na.to_host(y), a * expit(b), rtol=1e-6)
    assert_allclose(na.to_host(dx), 3 * np.concatenate([expit(b), a * expit(b) * expit(-b)], axis), rtol=2e-6)


def test_a_tensor_stays_a_tensor():
    torch = pytest.importorskip("torch")
    y = ActivationDescriptor("power", 0, 1, 1).forward(torch.tensor([2**-14, 1], dtype=torch.float16))
    assert (y.dtype, y.tolist()) == (torch.float16, [0, 1])


def test_a_dask_array_stays_lazy():
    da = pytest.importorskip("dask.array")
    x, descriptor = da.from_array(X, 3), ActivationDescriptor("abs")
    x = x[x < 1]
    assert_array_equal(descriptor.backward(descriptor.forward(x), 2.0, x).compute(), [-2, -2, -2, -2, 2, 2])


@pytest.mark.parametrize(
    ("numbers", "error", "message"),
    [
        ((11,), ValueError, "mode is 11; use 0 to 10"),
        ((36,), ValueError, "mode is 36"),
        (("sigmoid",), ValueError, "LOGISTIC"),
        ((1.0,), TypeError, "mode is 1.0"),
        ((True,), TypeError, "mode is True"),
        ((3, "1"), TypeError, "alpha is '1'"),
        ((3, 0, 0, np.nan), ValueError, "gamma is NaN"),
        ((10, 2, 1), ValueError, "alpha is 2 and beta is 1"),
    ],
)
def test_a_bad_descriptor_is_refused(numbers, error, message):
    with pytest.raises(error, match=message):
        ActivationDescriptor(*numbers)


@pytest.mark.parametrize(
    ("y", "dy", "x", "error", "message"),
    [
        (X[1:], DY, X, ValueError, r"y has shape \(9,\)"),
        (X.astype(float), DY, X, TypeError, "y has dtype float64"),
        (X, DY[1:], X, ValueError, r"dy has shape \(9,\)"),
        (X, DY, None, ValueError, "pass x instead"),
    ],
)
def test_a_refused_backward_writes_nothing(y, dy, x, error, message):
    out = np.full_like(X, 7)
    with pytest.raises(error, match=message):
        ActivationDescriptor("abs").backward(y, dy, x, out=out)
    assert (out == 7).all()
