"""Users' ops of several inputs and results: values, derived gradients, masks, and what is refused."""

import inspect
import pickle

import numpy as np
import pytest
from exact import assert_within, normal, ulp
from hypothesis import given
from hypothesis import strategies as st
from kinds_of_call import FLOATS, each_float
from own_ops import affine, assert_all_equal, exact_affine_gradients, exact_lstm, lstm_cell, masked, small_integers

import numba_act as na


def assert_close(results, exact, dtype):
    """Terms of about 1 cancel, so the error is taken at 1 or more."""
    for result, wanted in zip(results, exact, strict=True):
        assert result.dtype == dtype
        assert_within(result, wanted, ulp(np.maximum(abs(wanted), 1), dtype) * (0.52 if result.itemsize == 2 else 12))


@each_float
def test_a_recurrent_cell(device, dtype):
    dh, dc, *inputs = (normal((7, 75), dtype, seed, 1) for seed in range(7))
    results, gradients = exact_lstm(dh, dc, *inputs)
    assert_close(device.call(lstm_cell, *inputs), results, dtype)
    dy = tuple(map(device.put, (dh, dc)))
    assert_close(device.call(lstm_cell.backward, dy, *inputs), gradients, dtype)


def test_high_precision_rounds_once(device):
    inputs = [normal(500, seed=seed) for seed in range(5)]
    for result, exact in zip(
        device.call(lstm_cell, *inputs, precision="high"), exact_lstm(0, 0, *inputs)[0], strict=True
    ):
        assert_within(result, exact, 0.51 * ulp(np.maximum(abs(exact), 0.1), np.float32))


@pytest.mark.parametrize("present", [(1, 0), (0, 1), (0, 0)], ids=str)
def test_none_in_dy_stands_for_zeros(present):
    dh, *inputs = (normal(9, seed=seed, scale=1) for seed in range(6))
    dy = [dh if is_there else None for is_there in present]
    assert_close(lstm_cell.backward(dy, *inputs), exact_lstm(*(dh * k for k in present), *inputs)[1], np.float32)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 5), (700, 48), (12, 20000), (0, 4)], ids=str)
def test_sums_of_a_channel_a_token_and_a_scalar_in_one_call(device, shape, order):
    first, second, x, *others = small_integers(shape, shape, shape, shape[1], shape[1], (shape[0], 1), ())
    x, dy = np.asarray(x, order=order), (device.put(first), device.put(second))
    assert_all_equal(device.call(affine.backward, dy, x, *others), exact_affine_gradients(first, second, x, *others))


@st.composite
def laid_out(draw, shape, dtype, *, broadcasting):
    """Small integers that broadcast to a shape, in any order of axes, with gaps and reversed."""
    if broadcasting:
        shape = tuple(draw(st.sampled_from([1, size])) for size in shape[draw(st.integers(0, len(shape))) :])
    order, steps = draw(st.permutations(range(len(shape)))), [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    whole = np.random.default_rng(draw(st.integers(0, 9))).integers(-2, 3, [shape[k] * abs(steps[k]) for k in order])
    return np.asarray(whole, dtype).transpose(np.argsort(order))[(..., *(slice(None, None, step) for step in steps))]


@given(st.data(), st.sampled_from([(5,), (3, 17), (2, 9, 4), (40, 1, 33), (2, 1100)]))
def test_any_layout_and_any_broadcast(device, data, shape):
    x, first, second, *others = (data.draw(laid_out(shape, np.float32, broadcasting=k > 0)) for k in range(7))
    gain, shift, token, scalar = others
    assert_all_equal(device.call(affine, x, *others), [x * gain + shift, x * token + scalar * x * x])
    dy = device.put(first), device.put(second)
    assert_all_equal(device.call(affine.backward, dy, x, *others), exact_affine_gradients(first, second, x, *others))


@pytest.mark.parametrize("dtype", FLOATS[1::2], ids=str)
def test_float32_arrays_beside_16_bit_data_get_float32_sums(device, dtype):
    dy, x, token = small_integers((3000, 8), (3000, 8), (3000, 1), dtype=dtype)
    inputs = x, *small_integers(8, (3000, 8)), token, np.array(2, np.float32)
    assert_all_equal(
        device.call(affine.backward, (device.put(dy),) * 2, *inputs), exact_affine_gradients(dy, dy, *inputs)
    )


def test_a_result_in_place_is_written_after_every_sum_has_read_it(device):
    arrays = small_integers((300, 16), (300, 16), (300, 16), 16, (300, 16), (300, 1), ())
    expected, (first, second, *inputs) = exact_affine_gradients(*arrays), map(device.put, arrays)
    results = affine.backward((first, second), *inputs, out=(inputs[0], inputs[1], first, None, None))
    assert results[0] is inputs[0]
    assert_all_equal(map(na.to_host, results), expected)


def test_a_cell_may_overwrite_its_state(device):
    *gates, c = inputs = [normal(100, seed=seed, scale=1) for seed in range(5)]
    expected, state = exact_lstm(0, 0, *inputs)[0], device.put(c.copy())
    h, same = lstm_cell(*map(device.put, gates), state, out=(None, state))
    assert same is state
    assert_close(map(na.to_host, (h, state)), expected, np.float32)


def test_inputs_by_name_and_as_numbers():
    assert affine(2.0, token=3, shift=1.0, gain=4) == (9, 10)
    assert affine.backward((1, 1), np.float32([1, 2]), 2, 0, 3.0, scalar=0.5)[1:] == (3, 2, 3)
    assert str(inspect.signature(masked)) == "(x, keep, fill=0.0, *, out=None, precision='default')"
    assert str(inspect.signature(masked.backward)) == "(dy, x, keep, fill=0.0, *, out=None, precision='default')"


def test_one_input_with_two_results():
    halves = na.activation(lambda x: (max(x, 0), min(x, 0)))
    assert_all_equal(halves(np.array([-2.0, 3])), [np.array([0, 3.0]), np.array([-2.0, 0])])
    assert halves.backward((10, 1), [-2.0, 0, 3]).tolist() == [1, 5.5, 10]


def test_inputs_may_have_the_names_that_other_calls_use():
    assert na.activation(lambda x, y, bias, up: x - y + bias * up)(1, y=2, bias=3, up=4) == 11


@pytest.mark.parametrize("dtype", FLOATS[::3], ids=str)
def test_a_mask_reads_as_0_or_1_and_has_no_gradient(device, dtype):
    x, keep, fill = np.arange(32).reshape(2, 16).astype(dtype) % 5, np.arange(16) % 3 == 0, np.array(7, np.float32)
    x = x.astype(dtype)
    assert_all_equal([device.call(masked, x, keep, fill)], [np.where(keep, x * x, 7).astype(dtype)])
    dx, none, dfill = masked.backward(1, *map(device.put, (x, keep, fill)))
    assert none is None
    assert_all_equal(map(na.to_host, (dx, dfill)), [(2 * x * keep).astype(dtype), np.array(20, np.float32)])


def test_masks_as_parameters_lists_and_outs():
    scaled = na.activation(lambda x, keep=1.0: x * keep)
    dx, none = scaled.backward(2.0, [1.0, 1.0], keep=[True, False])
    assert (dx.tolist(), none) == ([2, 0], None)
    out = np.zeros(2)
    assert masked.backward(1.0, [3.0, 3.0], [False, True], out=(out, None)) == (out, None)
    assert out.tolist() == [0, 6]
    with pytest.raises(ValueError, match=r"out\[1\] is for keep, a mask, which has no gradient"):
        masked.backward(1.0, [3.0, 3.0], [False, True], out=(None, out))
    with pytest.raises(TypeError, match="alpha has dtype bool, but x has float32"):
        na.elu(np.float32([1]), np.array([True]))


@pytest.mark.parametrize("dtype", FLOATS[::3], ids=str)
def test_nan_reaches_each_result_that_is_made_from_it(device, dtype):
    larger = na.activation(lambda a, b, c: (a if a > b else b, 1 if c > 0 else 0))
    a, b, c = np.where(np.eye(3), np.nan, 1).astype(dtype)
    assert np.isnan(device.call(larger, a, b, c)).tolist() == [[True, True, False], [False, False, True]]
    assert np.isnan(device.call(larger.backward, (1, None), a, b, c)[0]).tolist() == [True, True, False]


def test_ops_of_several_inputs_inside_a_formula():
    @na.activation
    def outer(x, y):
        first, second = affine(x, y, 1, x, scalar=y)
        return first + second + affine.backward((x, None), x, y, 1, x)[0]  # xy + 1 + x² + yx² + xy

    assert outer(2.0, 3.0) == 29
    assert outer.backward(1.0, 2.0, 3.0) == (22, 8)


def test_helpers_may_be_defined_later():
    op = na.activation(lambda a, b: later(a, b))

    def later(a, b):
        return a + b, a * b

    assert op(2.0, 3.0) == (5, 6)


def test_pickling():
    assert pickle.loads(pickle.dumps(lstm_cell.backward)) is lstm_cell.backward
    local = na.activation(lambda a, b: (a + b, a * b))
    assert pickle.loads(pickle.dumps(na.packed(local))) is na.packed(local)


def test_the_limits():
    def function(inputs, results):
        names = ", ".join(f"x{k}" for k in range(inputs))
        return eval(f"lambda {names}: tuple(k * sum(({names},)) for k in range({results}))")

    largest = na.activation(function(16, 8))
    assert largest(*range(16)) == tuple(120 * k for k in range(8))
    assert largest.backward((1,) * 8, *[np.ones(3)] * 15, 0.0)[-1] == 3 * 28
    with pytest.raises(TypeError, match="takes 17 arguments; the most is 16"):
        na.activation(function(17, 1))
    with pytest.raises(TypeError, match="returns 9 results; the most is 8"):
        na.activation(function(2, 9))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: na.activation(lambda a, out: a), "cannot be named 'out'"),
        (lambda: na.activation(lambda a, b: (a, b) if a > 0 else a), "2 results on one path and 1 on another"),
        (lambda: na.activation(lambda a, b: (a, "b")), "expected a real number, but got 'b'"),
        (lambda: na.activation(lambda a, b: a, slope=lambda a, b: 1), "slope is for an elementwise op of one input"),
        (lambda: na.activation(lambda a, b=np.ones(3): a), "default of b is an array"),  # noqa: B008
        (lambda: na.gated(masked), "an elementwise op of one input"),
        (lambda: masked(1.0, True, bias=1.0), "takes no bias"),
        (lambda: masked(1.0), "masked got no keep"),
        (lambda: masked(1.0, True, x=1.0), "x both by position and by name"),
        (lambda: masked(1.0, True, 2.0, 3.0), "2 parameters by position, but it takes fill"),
    ],
)
def test_type_errors(make, message):
    with pytest.raises(TypeError, match=message):
        make()


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("dy", "gain", "error", "message"),
    [
        ((X, X), np.ones(2, np.float32), ValueError, r"gain has shape \(2,\); it must broadcast to \(2, 3\)"),
        ((X, X), np.ones((4, 2, 3), np.float32), ValueError, "gain has shape"),
        ((X, X), np.ones(3), TypeError, "gain has dtype float64"),
        ((None, X.T), X, ValueError, r"dy\[1\] has shape \(3, 2\)"),
        ((X, X, X), X, ValueError, "dy has 3 items; it must be a tuple of 2"),
        (X, X, ValueError, r"dy is an array \(ndarray\) of shape \(2, 3\); it must be a tuple of 2"),
    ],
)
def test_a_refused_call_names_the_argument_and_writes_nothing(dy, gain, error, message):
    out = np.zeros_like(X)
    with pytest.raises(error, match=message):
        affine.backward(dy, X, gain, X, X, out=(out, None, None, None))
    assert not out.any()


def test_the_outs_that_overlap_are_named():
    inputs, shared = small_integers((4, 6), 6, 6, (4, 1)), np.zeros(6, np.float32)
    with pytest.raises(ValueError, match=r"out\[1\] and out\[2\] overlap"):
        affine.backward((1, 1), *inputs, out=(None, shared, shared, None))
