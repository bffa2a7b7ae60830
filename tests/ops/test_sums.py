"""bias= and prelu, whose gradients are sums."""

import numba
import numpy as np
import pytest
from exact import DTYPES, assert_within, normal, slope, ulp, value

import numba_act as na

SHAPES = [
    ((700, 96), (96,)),
    ((300, 1030), (1030,)),
    ((3, 5000), (5000,)),
    ((40000, 3), (3,)),
    ((5, 7, 48, 64), (7, 1, 1)),
    ((200, 7, 3), (7, 1)),
    ((4, 6, 10, 16), (4, 1, 10, 1)),
    ((4, 6, 10, 16), (6, 1, 16)),
    ((300001,), ()),
    ((33, 40), (33, 40)),
    ((), ()),
    ((0, 3), (3,)),
    ((3, 0), (0,)),
]


def summed_to(terms, shape):
    lead = terms.ndim - len(shape)
    axes = (*range(lead), *(lead + k for k, size in enumerate(shape) if size == 1))
    return terms.sum(axes).reshape(shape)


def assert_sum(got, terms, term_sizes, bits):
    exact = summed_to(terms, got.shape)
    assert_within(got, exact, 0.51 * ulp(exact, got.dtype) + summed_to(term_sizes, got.shape) * 2.0**-bits)


@pytest.mark.parametrize("op", na.activations(), ids=lambda op: op.name)
def test_every_op_takes_a_bias(device, op):
    x, b = normal((5, 40)), normal(40, seed=1)
    np.testing.assert_array_equal(device.call(op, x, bias=b), device.call(op, x + b))


@pytest.mark.parametrize(("shape", "bias_shape"), SHAPES, ids=str)
def test_the_bias_gradient_for_any_broadcast(device, shape, bias_shape):
    dy, x, b = np.asarray(normal(shape, seed=1)), np.asarray(normal(shape)), np.asarray(normal(bias_shape, seed=2))
    dx, db = device.call(na.silu.backward, dy, x, bias=b)
    np.testing.assert_array_equal(dx, device.call(na.silu.backward, dy, np.asarray(x + b)))
    assert (db.shape, db.dtype) == (b.shape, b.dtype)
    assert_sum(db, dy * slope("silu", x + b), np.abs(dy, dtype=np.float64), 22)


@pytest.mark.parametrize("wide_bias", [False, True])
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize(("shape", "bias_shape"), [SHAPES[0], SHAPES[4]], ids=str)
def test_sixteen_bit_data_is_rounded_once(device, shape, bias_shape, dtype, wide_bias):
    dy, x, b = normal(shape, dtype, 1), normal(shape, dtype), normal(bias_shape, np.float32 if wide_bias else dtype, 2)
    total = x.astype(np.float32) + b.astype(np.float32)
    y = value("gelu_tanh", total)
    assert_within(device.call(na.gelu_tanh, x, bias=b), y, 0.51 * ulp(y, dtype))
    dx, db = device.call(na.gelu_tanh.backward, dy, x, bias=b)
    assert (dx.dtype, db.dtype) == (dtype, b.dtype)
    dy = dy.astype(np.float64)
    assert_sum(db, dy * slope("gelu_tanh", total), np.abs(dy), 18)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_long_sum_does_not_stall(device, dtype):
    ones = np.ones((50000, 2), dtype)
    assert device.call(na.relu.backward, ones, ones, bias=ones[0])[1][0] == np.array(50000, dtype)


def test_from_y_a_bias_only_shapes_the_gradient(device):
    dy, y = normal((50, 24)), value("sigmoid", normal((50, 24), seed=1)).astype(np.float32)
    dx, db = device.call(na.sigmoid.backward, dy, y=y, bias=np.full(24, np.nan, np.float32))
    np.testing.assert_array_equal(dx, device.call(na.sigmoid.backward, dy, y=y))
    assert_sum(db, dy * y.astype(np.float64) * (1 - y.astype(np.float64)), np.abs(dy), 22)


def test_a_python_number_is_a_bias_of_the_datas_dtype(device):
    x = np.float16([1, 2, -5])
    np.testing.assert_array_equal(device.call(na.relu, x, bias=0.1), np.maximum(x + np.float16(0.1), 0))
    assert device.call(na.relu.backward, 2, x, bias=0.1)[1] == 4


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("shape", "weight_shape"), [SHAPES[0], SHAPES[4]], ids=str)
def test_prelu(device, shape, weight_shape, dtype):
    dy, x, w = normal(shape, dtype, 1), normal(shape, dtype), normal(weight_shape, dtype, 2)
    x.flat[0] = 0
    wide_dy, wide_x, wide_w = (array.astype(np.float64) for array in (dy, x, w))
    factor = np.where(wide_x > 0, 1, wide_w)
    np.testing.assert_array_equal(device.call(na.prelu, x, w), (wide_x * factor).astype(dtype))
    dx, dw = device.call(na.prelu.backward, dy, x, w)
    np.testing.assert_array_equal(dx, (wide_dy * factor).astype(dtype))
    terms = wide_dy * np.minimum(wide_x, 0)
    assert_sum(dw, terms, np.abs(terms), 50 if dtype == np.float64 else 22)


def test_prelu_keeps_nan(device):
    x, w = np.float32([[np.nan, -np.inf, np.inf]]), np.float32([1, 0, 1])
    np.testing.assert_array_equal(device.call(na.prelu, x, w), [[np.nan, 0, np.inf]])
    dx, dw = device.call(na.prelu.backward, 1.0, x, w)
    np.testing.assert_array_equal([dx[0], dw], [[np.nan, 0, 1], [np.nan, -np.inf, 0]])


@pytest.mark.parametrize(("shape", "bias_shape"), [((2000, 512), (512,)), ((40, 6, 5000), (6, 1))], ids=str)
def test_sums_have_the_same_bits_on_every_run_and_thread_count(device, shape, bias_shape):
    dy, x, b = normal(shape, np.float64, 1), normal(shape, np.float64), normal(bias_shape, np.float64, 2)
    threads, runs = numba.get_num_threads(), set()
    try:
        for count in (1, threads, threads):
            numba.set_num_threads(count)
            runs.add(device.call(na.silu.backward, dy, x, bias=b)[1].tobytes())
    finally:
        numba.set_num_threads(threads)
    assert len(runs) == 1
