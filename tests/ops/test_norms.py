"""rms_norm, layer_norm and group_norm, against extended-precision arithmetic."""

import tracemalloc

import numpy as np
import pytest
from along_rows import (
    BFLOAT16,
    FLOAT32,
    assert_gradient,
    assert_meets,
    channels_last,
    in_dtypes,
    skip_on_the_cpu_unless,
)
from exact import normal, slope, value

import numba_act as na
from numba_act.testing import _row_references as exactly
from numba_act.testing._row_references import wide

LENGTHS = [1, 2, 7, 33, 128, 1000, 4096, 4104, 8192, 16384, 50257, 60000, 1 << 21]


def operands(shape, dtype, weights=None):
    weights = shape[-1:] if weights is None else weights
    return normal(shape, dtype), normal(weights, dtype, 1), normal(weights, dtype, 2)


def check_gradients(got, dy, x, weight, epsilon, axis, *, centres):
    dtype = x.dtype
    dy, x, weight = wide(dy), wide(x), wide(weight)
    if centres:
        scores, spread = exactly.standardised(x, epsilon, axis)
    else:
        spread = np.sqrt(np.mean(x * x, axis, keepdims=True) + epsilon)
        scores = x / spread
    pull = dy * weight
    dx = pull - scores * np.mean(pull * scores, axis, keepdims=True) - centres * pull.mean(axis, keepdims=True)
    size = abs(pull) + (1 + abs(scores)) * np.mean(abs(pull) * (1 + abs(scores)), axis, keepdims=True)
    expected = [(dx / spread, size / spread), (dy * scores, abs(dy) * (1 + abs(scores))), (dy, abs(dy))]
    assert len(got) == 2 + centres
    for gradient, (terms, sizes) in zip(got, expected, strict=False):
        assert_gradient(gradient, terms, sizes, dtype)


def check_rms_norm(device, x, weight, axis=-1, **settings):
    dy = normal(x.shape, x.dtype, 3)
    assert_meets(device.call(na.rms_norm, x, weight, axis=axis, **settings), exactly.rms_norm(x, weight, axis=axis))
    got = device.call(na.rms_norm.backward, dy, x, weight, axis=axis, **settings)
    check_gradients(got, dy, x, weight, 1e-6, axis, centres=False)


def check_layer_norm(device, x, weight, bias, axis=-1, **settings):
    dy = normal(x.shape, x.dtype, 3)
    y = device.call(na.layer_norm, x, weight, bias, axis=axis, **settings)
    assert_meets(y, exactly.layer_norm(x, weight, bias, axis=axis))
    got = device.call(na.layer_norm.backward, dy, x, weight, bias, axis=axis, **settings)
    check_gradients(got, dy, x, weight, 1e-5, axis, centres=True)


@in_dtypes(FLOAT32)
@pytest.mark.parametrize("length", LENGTHS)
def test_rows_of_any_length(device, dtype, length):
    skip_on_the_cpu_unless(device, length not in (33, 128, 60000))
    x, weight, bias = operands((2 + 60000 // length, length), dtype)
    check_rms_norm(device, x, weight)
    check_layer_norm(device, x, weight, bias)


@in_dtypes(BFLOAT16)
@pytest.mark.parametrize("shape", [(3001, 384), (3, 211, 2048), (2, 350, 776), (2, 150, 4096), (4001, 4096)], ids=str)
def test_many_rows_share_a_weights_gradient(device, dtype, shape):
    skip_on_the_cpu_unless(device, len(shape) == 2)
    x, weight, bias = operands(shape, dtype)
    check_rms_norm(device, x, weight)
    check_layer_norm(device, x, weight, bias)


@pytest.mark.parametrize(
    ("shape", "axis", "weights"),
    [
        ((3, 70, 200), -1, (3, 1, 200)),  # one for each sample
        ((3, 70, 200), -1, (70, 1)),
        ((3, 70, 200), (1, 2), (70, 200)),
        ((3, 70, 200), (0, -1), (70, 1)),
        ((3, 70, 48), 1, (70, 1)),
        ((9000, 48), 0, (48,)),
    ],
    ids=str,
)
def test_any_axes_and_any_weight_that_broadcasts(device, shape, axis, weights):
    x, weight, _ = operands(shape, FLOAT32, weights)
    check_rms_norm(device, x, weight, axis)


LAYOUTS = {
    "transposed": np.asfortranarray,
    "with gaps": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "padded": lambda x: np.pad(x, ((0, 0), (1, 2)))[:, 1:-2],
    "one row repeated": lambda x: np.broadcast_to(x[0], x.shape),
    "one column repeated": lambda x: np.broadcast_to(x[:, :1], x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(device, layout):
    x, weight, _ = operands((40, 256), FLOAT32)
    check_rms_norm(device, LAYOUTS[layout](x), weight)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(300, 1024), (2, 1 << 18)], ids=str)
def test_addresses_that_are_not_aligned(shape):
    cupy = pytest.importorskip("cupy")
    x, weight, bias = operands(shape, FLOAT32)
    dy = normal(shape, seed=3)
    shifted = cupy.asarray(np.append(np.float32(0), x))[1:].reshape(shape)
    others = cupy.asarray(weight), cupy.asarray(bias)
    assert_meets(na.layer_norm(shifted, *others).get(), exactly.layer_norm(x, weight, bias))
    got = [each.get() for each in na.layer_norm.backward(cupy.asarray(dy), shifted, *others)]
    check_gradients(got, dy, x, weight, 1e-5, -1, centres=True)


@pytest.mark.parametrize("precision", ["high", "fast"])
def test_other_precisions(device, precision):
    x, weight, bias = operands((40, 256), FLOAT32)
    if precision == "high":
        check_rms_norm(device, x, weight, precision=precision)
    y = device.call(na.layer_norm, x + 1e5, weight, bias, precision=precision)
    assert_meets(y, exactly.layer_norm(x + 1e5, weight, bias))


def test_a_float32_weight_beside_16_bit_data(device):
    check_rms_norm(device, normal((40, 256), BFLOAT16), normal(256, seed=1))


@in_dtypes(FLOAT32, BFLOAT16)
@pytest.mark.parametrize("length", [3, 1000, 1_000_003])
def test_a_mean_that_dwarfs_the_spread(device, dtype, length):
    """One row differs from its mean in a single last bit, one by a few, and one not at all."""
    skip_on_the_cpu_unless(device, length > 3)
    mean = np.array(30001.0 if dtype == np.float16 else 1.2345e12).astype(dtype)
    steps = np.zeros((4, length), f"u{dtype.itemsize}")
    steps[0, length // 2] = 1
    steps[1] = np.random.default_rng(0).integers(0, 4, length)
    steps[2, 0] = 200
    x = (mean.view(steps.dtype) + steps).view(dtype)
    _, weight, bias = operands(x.shape, dtype)
    assert_meets(device.call(na.layer_norm, x, weight, bias), exactly.layer_norm(x, weight, bias))


@pytest.mark.parametrize("shape", [(3, 1 << 20), (70, 100_000)], ids=str)
def test_equal_terms_do_not_drift(device, shape):
    x = np.linspace(0.1, 0.2, shape[0], dtype=np.float32)[:, None] + np.zeros(shape, np.float32)
    weight = np.ones(shape[1], np.float32)
    assert_meets(device.call(na.rms_norm, x, weight), exactly.rms_norm(x, weight))


def test_inputs_that_other_fused_kernels_get_wrong(device):
    y = device.call(na.rms_norm, np.float16([300, 400]), epsilon=0)
    np.testing.assert_array_equal(y, np.float16([0.848528, 1.131371]))
    y = device.call(na.layer_norm, np.float32([50000, 50001, 50002]))
    np.testing.assert_allclose(y, [-1.2247, 0, 1.2247], atol=1e-4)
    dy = device.put(np.float32([1, 2]))
    dx, dweight = device.call(na.rms_norm.backward, dy, np.float32([3, 4]), np.float32([1, 1]), epsilon=0)
    np.testing.assert_allclose([dx, dweight], [[-0.0905, 0.0679], [0.8485, 2.2627]], atol=1e-4)
    np.testing.assert_array_equal(na.to_host(dy), [1, 2])


def test_rows_that_leave_the_range_are_right_or_nan(device):
    x, weight, bias = operands((5, 256), FLOAT32)
    x[0] *= 1e30
    x[1, 7] = np.inf
    x[2, 9] = np.nan
    x[3] *= 1e15
    for y, reference in [
        (device.call(na.rms_norm, x, weight), exactly.rms_norm(x[3:], weight)),
        (device.call(na.layer_norm, x, weight, bias), exactly.layer_norm(x[3:], weight, bias)),
    ]:
        assert np.isnan(y[:3]).all()
        assert_meets(y[3:], reference)
    check_rms_norm(device, x[3:], weight)


def test_tiny_rows_with_no_epsilon(device):
    x = normal((1, 2)) * np.float32(1e-30)
    assert_meets(device.call(na.rms_norm, x[0], epsilon=0), exactly.rms_norm(x[0], epsilon=0))


@in_dtypes(FLOAT32)
@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last], ids=["channels first", "channels last"])
@pytest.mark.parametrize(("shape", "groups"), [((2, 32, 16, 24), 8), ((1, 16, 150, 151), 2)], ids=str)
def test_group_norm(device, dtype, layout, shape, groups):
    skip_on_the_cpu_unless(device, (layout is channels_last) == (groups == 8))
    x, weight, bias = operands(shape, dtype, shape[1:2])
    x = layout(x + dtype.type(30))
    reference = exactly.group_norm(x, groups, weight, bias)
    assert_meets(device.call(na.group_norm, x, groups, weight, bias), reference)

    y = device.call(na.group_norm, x, groups, weight, bias, activation=na.silu)
    assert_gradient(y, value("silu", reference.exact), reference.size, dtype)

    dy = layout(normal(shape, dtype, 3))
    dx, dweight, dbias = device.call(na.group_norm.backward, dy, x, groups, weight, bias, activation="SiLU")
    grouped = (len(x), groups, -1, x[0, 0].size)
    per_channel = (groups, -1, 1)
    got = dx.reshape(grouped), dweight.reshape(per_channel), dbias.reshape(per_channel)
    before_silu = wide(dy) * slope("silu", reference.exact)
    exact = [before_silu.reshape(grouped), wide(x).reshape(grouped), wide(weight).reshape(per_channel)]
    scores, spread = exactly.standardised(exact[1], 1e-5, (2, 3))
    pull = exact[0] * exact[2]
    by_x = (pull - pull.mean((2, 3), keepdims=True) - scores * np.mean(pull * scores, (2, 3), keepdims=True)) / spread
    size = (abs(wide(dy)) * (1 + reference.size)).reshape(grouped) * (1 + abs(scores))
    assert_gradient(got[0], by_x, (size * abs(exact[2]) + np.mean(size * abs(exact[2]))) / spread, dtype)
    assert_gradient(got[1], exact[0] * scores, size, dtype)
    assert_gradient(got[2], exact[0], size, dtype)


@pytest.mark.parametrize(("shape", "groups"), [((9, 12), 3), ((2, 6, 200), 6), ((2, 6, 200), 1)], ids=str)
def test_group_norm_of_other_shapes_and_with_no_weight(device, shape, groups):
    x = normal(shape)
    assert_meets(device.call(na.group_norm, x, groups, epsilon=1e-12), exactly.group_norm(x, groups, epsilon=1e-12))


def test_in_place_and_empty(device):
    x, weight, _ = operands((40, 256), FLOAT32)
    array = device.put(x.copy())
    assert na.rms_norm(array, device.put(weight), out=array) is array
    np.testing.assert_array_equal(na.to_host(array), device.call(na.rms_norm, x, weight))

    dy = device.put(x.copy())
    na.rms_norm.backward(dy, array, device.put(weight), out=(dy, None))
    np.testing.assert_array_equal(na.to_host(dy), device.call(na.rms_norm.backward, x, array, weight)[0])

    dx, dweight = device.call(na.rms_norm.backward, x[:0], x[:0], weight)
    assert dx.shape == (0, 256)
    np.testing.assert_array_equal(dweight, np.zeros(256))
    assert device.call(na.layer_norm, x[:, :0]).shape == (40, 0)


@pytest.mark.parametrize("shape", [(3001, 384), (2, 1 << 19)], ids=str)
def test_the_bits_do_not_depend_on_the_threads(shape):
    numba = pytest.importorskip("numba")
    x, weight, bias = operands(shape, FLOAT32)
    expected = na.layer_norm.backward(x, x, weight, bias)
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        got = na.layer_norm.backward(x, x, weight, bias)
    finally:
        numba.set_num_threads(threads)
    for pair in zip(got, expected, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
def test_partial_sums_stay_under_a_twentieth_of_the_input(dtype):
    x, weight, bias = operands((4096, 512), dtype)
    outs = na.layer_norm.backward(x, x, weight, bias)
    na.layer_norm.backward(x, x, weight, bias, out=outs)
    tracemalloc.start()
    na.layer_norm.backward(x, x, weight, bias, out=outs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0 < peak < x.nbytes / 20


X = normal((2, 6, 4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda out: na.rms_norm(X, axis=3, out=out), ValueError, "axis is 3"),
        (lambda out: na.rms_norm(X, axis=(2, -1), out=out), ValueError, "twice"),
        (lambda out: na.rms_norm(X, axis=(), out=out), ValueError, "at least one axis"),
        (lambda out: na.rms_norm(X, axis=1.0, out=out), TypeError, "axis is 1.0"),
        (lambda out: na.rms_norm(X, X[0, :, 0], out=out), ValueError, "weight has shape .6,.; it must broadcast"),
        (lambda out: na.rms_norm(X, np.ones(4), out=out), TypeError, "weight has dtype float64"),
        (lambda out: na.layer_norm(X, epsilon=-1, out=out), ValueError, "epsilon is -1"),
        (lambda out: na.layer_norm(X, eps=1, out=out), TypeError, "layer_norm.*eps"),
        (lambda out: na.group_norm(X, 4, out=out), ValueError, "groups is 4, but x has 6 channels"),
        (lambda out: na.group_norm(X, 0, out=out), ValueError, "groups is 0"),
        (lambda out: na.group_norm(X, 2.0, out=out), TypeError, "groups is 2.0"),
        (lambda out: na.group_norm(X[0, 0], 2), ValueError, "channels on axis 1"),
        (lambda out: na.group_norm(X, 2, X[0, 0], out=out), ValueError, r"weight has shape \(4,\); it must be \(6,\)"),
        (lambda out: na.group_norm(X, 2, activation=na.softmax, out=out), TypeError, "elementwise op of one input"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(call, error, message):
    out = np.full_like(X, 7)
    with pytest.raises(error, match=message):
        call(out)
    assert (out == 7).all()
