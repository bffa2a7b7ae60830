"""anti_aliased, against its formula written out as two matrices in float64."""

import math
import pickle
from unittest import mock

import numba
import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from raw_memory import NAN_BYTE, Arena, download, upload
from scipy.sparse import coo_array

import numba_act as na
from numba_act._dispatch.arrays.layout import HOST
from numba_act._dispatch.plan import backend_for
from numba_act.testing._arithmetic import FLOAT64
from numba_act.testing._references import REFERENCES

TAPS = np.kaiser(12, 0.1102 * (2.285 * 6 * math.pi - 0.75)) * np.sinc((np.arange(12) - 5.5) / 2)
TAPS /= TAPS.sum()

snake = na.anti_aliased(na.snake_beta)


def filters(length):
    """u = up @ x, and y = down @ op(u). Taps that are clamped to one index add up."""
    t, k = np.mgrid[-3 : length + 3, :12].reshape(2, -1)
    n = 2 * t + k - 5
    has_n, has_t = (n >= 0) & (n < 2 * length), (t >= 0) & (t < length)
    up = coo_array((2 * TAPS[k[has_n]], (n[has_n], t[has_n].clip(0, length - 1))), (2 * length, length))
    down = coo_array((TAPS[k[has_t]], (t[has_t], n[has_t].clip(0, 2 * length - 1))), (length, 2 * length))
    return up.tocsr(), down.tocsr()


def along_rows(matrix, x):
    return (matrix @ x.reshape(-1, x.shape[-1]).T).T.reshape(*x.shape[:-1], -1)


def summed_to(like, terms):
    axes = [k for k in range(-terms.ndim, 0) if k < -like.ndim or like.shape[k] == 1]
    return terms.sum(tuple(axes)).reshape(like.shape)


def exact(function, dy, x, *parameters):
    """y and the gradients. `function` gives the op's value, and its slopes by x and by each parameter."""
    dy, x, *parameters = (np.asarray(each, np.float64) for each in (np.broadcast_to(dy, x.shape), x, *parameters))
    up, down = filters(x.shape[-1])
    value, slope, *others = function(along_rows(up, x), *parameters)
    dv = along_rows(down.T, dy)
    sums = [summed_to(parameter, dv * by_it) for parameter, by_it in zip(parameters, others, strict=True)]
    return along_rows(down, value), along_rows(up.T, dv * slope), *sums


def exact_snake(u, alpha, beta):
    square, double, divisor = np.sin(alpha * u) ** 2, np.sin(2 * alpha * u), beta + 1e-9
    return u + square / divisor, 1 + alpha * double / divisor, u * double / divisor, -square / divisor**2


def operands(shape, dtype=np.float32, per=None):
    """dy, x, alpha and beta."""
    random, per = np.random.default_rng(0), (*shape[-2:-1], 1) if per is None else per
    return *random.standard_normal((2, *shape)).astype(dtype), *random.uniform(0.5, 2, (2, *per))[:, ...].astype(dtype)


def both_passes(device, op, dy, x, *parameters, **keywords):
    gradients = device.call(op.backward, dy, x, *parameters, **keywords)
    return device.call(op, x, *parameters, **keywords), *(gradients if type(gradients) is tuple else [gradients])


def assert_near(results, expected, terms=1, noise=None):
    """Each result is rounded once, after errors of the arithmetic that grow with the terms of a sum."""
    for k, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        error = noise or {8: 5e-14, 4: 1e-5, 2: 1e-4}[results[0].itemsize]
        rounding, error = float(finfo(result.dtype).eps) / 2, error * math.sqrt(terms if k > 1 else 1)
        np.testing.assert_allclose(result.astype(np.float64), wanted, rtol=rounding, atol=error, strict=True)


def test_the_taps_are_bigvgans():
    np.testing.assert_allclose(TAPS[:6], [0.00203, 0.00939, -0.02554, -0.05766, 0.12857, 0.44321], atol=5e-6)


def test_every_length_around_the_ends_of_vectors_and_tiles(device):
    backend = type(backend_for(HOST if device.name == "cpu" else 0, None))
    with mock.patch.object(backend, "resampled_tile", autospec=True, side_effect=backend.resampled_tile) as asked:
        both_passes(device, snake, *operands((2, 47)))
    (tile,) = {backend.resampled_tile(*call.args) for call in asked.mock_calls}
    for length in [*range(1, 15), *range(25, 35), *range(tile - 7, tile + 8), 2 * tile, 3 * tile + 2]:
        given = operands((2, length))
        assert_near(both_passes(device, snake, *given), exact(exact_snake, *given), length)


@pytest.mark.parametrize(
    ("dtype", "of_parameters"), [(np.float64, np.float64), (np.float16, np.float16), (bfloat16, np.float32)]
)
def test_dtypes(device, dtype, of_parameters):
    given = *operands((2, 3, 1100), dtype)[:2], *operands((3, 1), of_parameters)[2:]
    results = both_passes(device, snake, *given)
    assert [result.dtype for result in results] == [dtype, dtype, of_parameters, of_parameters]
    assert_near(results, exact(exact_snake, *given), 2200)


def test_fast_precision(device):
    given = operands((3, 300))
    assert_near(both_passes(device, snake, *given, precision="fast"), exact(exact_snake, *given), 300, noise=5e-4)


def test_high_precision_filters_in_float64_too(device):
    given = operands((3, 300))
    assert_near(both_passes(device, snake, *given, precision="high")[:2], exact(exact_snake, *given)[:2], noise=5e-9)


@pytest.mark.parametrize("per", [(), (2, 1, 1), (2, 3, 1)], ids=str)
@pytest.mark.parametrize("length", [1, 1100])
def test_a_parameter_may_vary_along_any_other_axes(device, per, length):
    given = list(map(np.asarray, operands((2, 3, length), per=per)))
    assert_near(both_passes(device, snake, *given), exact(exact_snake, *given), 6 * length)


@pytest.mark.parametrize(("name", "parameters"), [("silu", {"beta": 0.5}), ("leaky_relu", {"negative_slope": 1e-30})])
def test_other_ops_with_numbers_as_parameters(device, name, parameters):
    dy, x, *_ = operands((3, 70))
    expected = exact(lambda u: REFERENCES[name].formula(FLOAT64, u, **parameters), dy, x)
    assert_near(both_passes(device, na.anti_aliased(name), dy, x, **parameters), expected)


@na.activation
def scaled_square(x, keep=1.0, gain=1.0):
    return gain * x * x if keep else x


def test_a_users_op_with_a_mask(device):
    (dy, x, gain, _), keep, op = operands((3, 70)), np.array([[True], [False], [True]]), na.anti_aliased(scaled_square)
    y, dx, no_gradient, dgain = both_passes(device, op, dy, x, keep, gain)
    assert no_gradient is None

    def formula(u, gain):
        return np.where(keep, gain * u * u, u), np.where(keep, 2 * gain * u, 1), keep * u * u

    assert_near((y, dx, dgain), exact(formula, dy, x, gain), 70)


def test_a_users_op_with_a_slope_of_its_own_survives_a_pickle(device):
    straight_through = na.activation(slope=lambda x: 1.0)(lambda x: 3 * x)
    (dy, x, *_), op = operands((3, 70)), pickle.loads(pickle.dumps(na.anti_aliased(straight_through)))
    assert_near(both_passes(device, op, dy, x), exact(lambda u: (3 * u, 1), dy, x))


@pytest.mark.parametrize("layout", [{"padding": 3, "shift": 4}, {"order": (0, 2, 1), "steps": (2, -1, -1)}], ids=str)
def test_any_layout_gives_the_same_bits_and_touches_nothing_else(device, layout):
    dy, x, alpha, beta = operands((2, 3, 1030))
    expected, arena = both_passes(device, snake, dy, x, alpha, beta), Arena()
    places = {name: arena.place(x.shape, x.dtype, **layout) for name in ("dy", "x", "y", "dx")}
    before = arena.filled({name: places[name] for name in ("dy", "x")}, {"dy": dy, "x": x})
    raw, parameters = upload(device, before), [upload(device, each) for each in (alpha, beta)]
    views = {name: place.over(raw) for name, place in places.items()}
    assert snake(views["x"], *parameters, out=views["y"]) is views["y"]
    _, *sums = snake.backward(views["dy"], views["x"], *parameters, out=(views["dx"], None, None))
    assert (places["y"].over(before).view(np.uint32) == NAN_BYTE * 0x01010101).all()
    places["y"].over(before)[...], places["dx"].over(before)[...] = expected[:2]
    np.testing.assert_array_equal(download(raw), before)
    np.testing.assert_allclose(list(map(download, sums)), expected[2:], rtol=1e-6)


def test_dy_broadcasts(device):
    dy, *given = operands((3, 40))
    dy = dy[:, :1].copy()
    assert_near(both_passes(device, snake, dy, *given), exact(exact_snake, dy, *given), 40)


@pytest.mark.parametrize("shift", [0, 1, -4])
def test_out_may_overlap_an_input(device, shift):
    dy, x, *parameters = operands((2100,), per=(1,))
    expected = both_passes(device, snake, dy, x, *parameters)
    memories, parameters = [device.put(np.pad(each, 4)) for each in (x, dy)], list(map(device.put, parameters))
    (y, dx), (old_x, old_dy) = ([memory[4 + at :][:2100] for memory in memories] for at in (shift, 0))
    snake.backward(old_dy, old_x, *parameters, out=(dx, None, None))
    snake(old_x, *parameters, out=y)
    np.testing.assert_array_equal([na.to_host(y), na.to_host(dx)], expected[:2])


@pytest.mark.parametrize("shape", [(3, 0), (0, 3, 5)])
def test_no_samples(device, shape):
    y, dx, *sums = both_passes(device, snake, *operands(shape))
    assert y.shape == dx.shape == shape
    np.testing.assert_array_equal(sums, np.zeros((2, 3, 1)))


def test_integers_and_a_scalar():
    assert na.anti_aliased("square")(3) == pytest.approx(9, rel=1e-14)
    np.testing.assert_allclose(na.anti_aliased("square")([3] * 4), [9] * 4, rtol=1e-14)


@pytest.mark.parametrize("place", [0, 20, 39])
def test_nan_reaches_only_as_far_as_the_filters(device, place):
    dy, x, *parameters = operands((1, 40))
    x[0, place] = np.nan
    for result in both_passes(device, snake, dy, x, *parameters)[:2]:
        np.testing.assert_array_equal(np.isnan(result[0]), abs(np.arange(40) - place) <= 5)


def test_a_samples_bits_do_not_depend_on_its_place_in_a_tile(device):
    dy, x, *parameters = operands((1, 2100))
    whole = both_passes(device, snake, dy, x, *parameters)
    later = both_passes(device, snake, dy[:, 333:].copy(), x[:, 333:].copy(), *parameters)
    np.testing.assert_array_equal(np.array(later[:2])[..., 6:], np.array(whole[:2])[..., 339:])


def test_bits_do_not_depend_on_the_number_of_threads():
    given, most = operands((2, 5, 30000)), numba.get_num_threads()
    expected = snake.backward(*given)
    try:
        numba.set_num_threads(1)
        np.testing.assert_equal(snake.backward(*given), expected)
    finally:
        numba.set_num_threads(most)


def test_dask_joins_the_blocks_of_a_row():
    da = pytest.importorskip("dask.array")
    dy, x, *parameters = operands((2, 4, 90))
    lazy = da.from_array(x, (1, 3, 20))
    results = da.compute(snake(lazy, *parameters), *snake.backward(dy, lazy, *parameters))
    assert_near(results, exact(exact_snake, dy, x, *parameters), 180)


def test_it_is_one_object_that_pickles():
    assert na.anti_aliased("snake_beta") is snake
    assert pickle.loads(pickle.dumps((snake, snake.backward))) == (snake, snake.backward)


X = np.ones((3, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda out: snake(X, X[0], out=out), ValueError, r"alpha has shape \(3,\), which varies .* alpha\[:, None\]"),
        (lambda out: snake.backward(X, X, beta=X, out=(out, None)), ValueError, "beta has shape .* which varies"),
        (lambda out: snake(X, bias=X, out=out), TypeError, "takes no bias"),
        (lambda out: snake(X[:2], out=out), ValueError, "out has shape"),
        (lambda _: na.anti_aliased(na.swiglu), TypeError, "an elementwise op of one input"),
        (lambda _: na.anti_aliased(snake), TypeError, "an elementwise op of one input"),
        (lambda _: na.activation(lambda x: snake(x))(X), TypeError, "filters an array"),
        (lambda _: numba.njit(lambda x: snake(x))(1.0), numba.TypingError, "filters an array"),
    ],
)
def test_refusals(call, error, message):
    out = np.zeros_like(X)
    with pytest.raises(error, match=message):
        call(out)
    assert not out.any()
