"""softmax and log_softmax, against extended-precision arithmetic."""

import numpy as np
import pytest
from exact import DTYPES, assert_within, normal, ulp
from hypothesis import example, given, settings
from hypothesis import strategies as st

import numba_act as na

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
LENGTHS = [1, 2, 7, 8, 33, 128, 1000, 1024, 3072, 4104, 32768, 50257, 131072]


def wide(array):
    if array.dtype == np.float64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("there is no wider type to judge float64 with")
    return array.astype(np.float64).astype(np.longdouble)


def allowed(size, exact, dtype, ulps):
    """16-bit results get float32's allowance, and half a ULP of their own."""
    if dtype.itemsize == 2:
        return ulps * ulp(size, np.float32) + 0.5 * ulp(exact, dtype)
    return ulps * ulp(size, dtype)


def check_forward(device, x, axis=-1, precision="default"):
    shifted = wide(x) - wide(x).max(axis, keepdims=True)
    total = np.exp(shifted).sum(axis, keepdims=True)
    y, log_y = np.exp(shifted) / total, shifted - np.log(total)
    got, log_got = (device.call(op, x, axis=axis, precision=precision) for op in (na.softmax, na.log_softmax))
    assert got.dtype == log_got.dtype == x.dtype
    assert_within(got, y, allowed(y, y, x.dtype, 8 + np.log2(x.shape[axis]) - shifted))
    assert_within(log_got, log_y, allowed(np.maximum(-log_y, 1), log_y, x.dtype, 8))
    return got, log_got


@each_dtype
@pytest.mark.parametrize("length", LENGTHS)
def test_rows_of_any_length(device, length, dtype):
    check_forward(device, normal((1 + 20000 // length, length), dtype, scale=8))


@each_dtype
@pytest.mark.parametrize("axis", [0, 1, -2, 2])
def test_any_axis(device, axis, dtype):
    check_forward(device, normal((70, 3, 45), dtype), axis)


@each_dtype
@pytest.mark.parametrize("channels", [2, 3, 21, 64, 150, 250, 256, 1000])
def test_over_the_channels_of_images(device, channels, dtype):
    check_forward(device, normal((3, channels, 5, 24), dtype, scale=8), 1)


@pytest.mark.parametrize("precision", ["high", "fast"])
@pytest.mark.parametrize("axis", [0, 1])
def test_other_precisions(device, precision, axis):
    check_forward(device, normal((200, 304), scale=30), axis, precision)


def test_equal_terms_do_not_drift(device):
    x = np.full((2, 1_000_000), -0.1, np.float32)
    x[:, 0] = 0
    check_forward(device, x)


ROWS = [((40, 1024), -1), ((3, 40001), -1), ((3, 32768), -1), ((5, 1), 1)]
COLUMNS = [((90, 50), 0), ((3, 256, 72), 1), ((3, 21, 72), 1), ((700, 16), 0)]


@each_dtype
@pytest.mark.parametrize(("shape", "axis"), ROWS + COLUMNS, ids=str)
def test_backward(device, shape, axis, dtype):
    y, log_y = check_forward(device, normal(shape, dtype), axis)
    dy = normal(shape, dtype, 1)
    g, p = wide(dy), wide(y)
    dx, size = p * (g - (g * p).sum(axis, keepdims=True)), p * (abs(g) + abs(g * p).sum(axis, keepdims=True))
    assert_within(device.call(na.softmax.backward, dy, y=y, axis=axis), dx, allowed(size, dx, dtype, 4))
    pull = np.exp(wide(log_y)) * g.sum(axis, keepdims=True)
    got = device.call(na.log_softmax.backward, dy, y=log_y, axis=axis)
    assert_within(got, g - pull, allowed(abs(g) + abs(pull), g - pull, dtype, 8))


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("shape", [(150, 20008), (3, 65536), (3, 151936)], ids=str)
def test_rows_that_several_blocks_share(device, shape, dtype):
    test_backward(device, shape, -1, dtype)


@each_dtype
@pytest.mark.parametrize("padding", [0, 5, 2045])
@pytest.mark.parametrize("axis", [0, 1])
def test_masked_and_spoilt_rows(device, dtype, padding, axis):
    inf, nan = np.inf, np.nan
    rows = np.array([[1, -inf, 1], [-inf, -inf, -inf], [0, nan, 0], [0, 1, inf], [-inf, 3, -inf]] * 8)
    x = np.pad(rows, ((0, 0), (0, padding)), constant_values=-inf).astype(dtype)
    expected = np.pad([[0.5, 0, 0.5], [0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 1, 0]] * 8, ((0, 0), (0, padding)))
    expected[~expected.any(1)] = nan
    if axis == 0:
        x, expected = x.T.copy(), expected.T
    np.testing.assert_array_equal(device.call(na.softmax, x, axis).astype(np.float64), expected)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(device.call(na.log_softmax, x, axis).astype(np.float64), np.log(expected), 2**-8)


@pytest.mark.parametrize(("gap", "expected"), [(18, -3.04599590e-8), (60, -1.75130215e-26)])
def test_log_softmax_keeps_digits_near_zero(device, gap, expected):
    np.testing.assert_allclose(device.call(na.log_softmax, np.float32([0, -gap, -gap]))[0], expected, rtol=1e-5)


def test_in_place_scalar_and_empty(device):
    x = normal((20, 100))
    array = device.put(x.copy())
    assert na.softmax(array, out=array) is array
    np.testing.assert_array_equal(na.to_host(array), device.call(na.softmax, x))
    assert device.call(na.softmax, np.array(3.0)) == 1
    assert device.call(na.log_softmax, np.empty((4, 0))).shape == (4, 0)


LAYOUTS = {
    "contiguous": lambda row: np.tile(row, (2, 1)),
    "two columns": lambda row: np.tile(row[:, None], 2).T,
    "nine columns": lambda row: np.tile(row[:, None], 9).T,
    "with gaps": lambda row: np.repeat(row, 2)[None, ::2],
    "reversed": lambda row: np.tile(row, (2, 1))[:, ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=6)
@given(length=st.integers(2**12, 2**21), levels=st.lists(st.floats(-12, 0, width=32), min_size=1, max_size=3))
@example(length=2**20 + 1, levels=[-0.1])
def test_long_rows_keep_their_bounds_in_each_layout(device, layout, length, levels):
    """Few distinct values are the worst case, as every rounding then goes the same way."""
    values = np.float32([0, *levels])
    which = np.append(0, 1 + np.arange(length - 1) % len(levels))
    total = (np.bincount(which) * np.exp(values.astype(np.float64))).sum()
    x = LAYOUTS[layout](values[which])
    row = x[-1].astype(np.float64)
    y, log_y = np.exp(row) / total, row - np.log(total)
    assert_within(device.call(na.softmax, x)[-1], y, (8 + np.log2(length) - row) * ulp(y, x.dtype))
    assert_within(device.call(na.log_softmax, x)[-1], log_y, 8 * ulp(np.maximum(-log_y, 1), x.dtype))


@pytest.mark.parametrize("columns", [2, 8])
def test_a_column_of_more_terms_than_float32_can_count(device, columns):
    length = 2**26 if columns == 2 else 2**25 + 2**23
    x = device.put(np.zeros((length, columns), np.float16))
    assert (na.to_host(na.log_softmax(x, axis=0, out=x)[-1:]) == np.float16(-np.log(length))).all()


@pytest.mark.parametrize("padding", [0, 40, 20000])
def test_an_infinite_sum_in_the_backward_pass(device, padding):
    dy, y = np.pad(np.float32([np.inf, 1, 1]), (0, padding)), np.full(3 + padding, 0.25, np.float32)
    expected = [np.nan, *[-np.inf] * (2 + padding)]
    np.testing.assert_array_equal(device.call(na.softmax.backward, dy, y=y), expected)
    np.testing.assert_array_equal(device.call(na.log_softmax.backward, dy, y=-y), expected)
