"""logsumexp and cross_entropy, against extended-precision arithmetic."""

import numpy as np
import pytest
from along_rows import BFLOAT16, FLOAT32, assert_gradient, assert_meets, in_dtypes, skip_on_the_cpu_unless
from exact import normal

import numba_act as na
from numba_act.testing import _row_references as exactly

INF, NAN = np.inf, np.nan
LENGTHS = [1, 2, 33, 1000, 32000, 50257, 128256, 1 << 21]


def labels_for(logits, axis=-1):
    """With the first and the last class, and one row to ignore."""
    classes = logits.shape[axis]
    labels = np.random.default_rng(1).integers(0, classes, np.delete(logits.shape, axis))
    labels.flat[:3] = [classes - 1, 0, -100]
    return labels


def check_cross_entropy(device, logits, labels, axis=-1, label_smoothing=0.0, ignore_index=-100):
    settings = {"axis": axis, "label_smoothing": label_smoothing, "ignore_index": ignore_index}
    loss = device.call(na.cross_entropy, logits, labels, **settings)
    assert loss.dtype == np.promote_types(np.float32, logits.dtype if logits.dtype.itemsize > 2 else np.float32)
    assert_meets(loss, exactly.cross_entropy(logits, labels, **settings))

    dloss = normal(loss.shape, loss.dtype, 2)
    dlogits = device.call(na.cross_entropy.backward, dloss, logits, labels, **settings)
    assert dlogits.dtype == logits.dtype
    shares, _, ulps = exactly.softmax(logits, axis)
    classes = np.moveaxis(np.arange(logits.shape[axis]) == labels[..., None], -1, axis)
    targets = (1 - label_smoothing) * classes + label_smoothing / logits.shape[axis]
    factor = np.expand_dims(np.where(labels == ignore_index, 0, exactly.wide(dloss)), axis)
    assert_gradient(dlogits, factor * (shares - targets), abs(factor) * (shares * ulps / 8 + targets), logits.dtype)


@in_dtypes(FLOAT32)
@pytest.mark.parametrize("length", LENGTHS)
def test_rows_of_any_length(device, dtype, length):
    skip_on_the_cpu_unless(device, length not in (2, 33))
    logits = normal((3 + 60000 // length, length), dtype, scale=4)
    assert_meets(device.call(na.logsumexp, logits), exactly.logsumexp(logits))
    check_cross_entropy(device, logits, labels_for(logits))


@in_dtypes(BFLOAT16)
@pytest.mark.parametrize("length", [200, 70000])
def test_label_smoothing_of_large_logits(device, dtype, length):
    logits = normal((5, length), dtype) + dtype.type(300)
    check_cross_entropy(device, logits, labels_for(logits), label_smoothing=0.125)


def test_over_the_channels_of_images_with_labels_of_one_byte(device):
    logits = normal((2, 21, 12, 16))
    labels = np.random.default_rng(0).choice(np.uint8([0, 7, 20, 255]), (2, 12, 16))
    check_cross_entropy(device, logits, labels, axis=1, ignore_index=255)


@pytest.mark.parametrize(("axis", "keepdims"), [(0, True), ((0, 2), False), ((0, 1, 2), False)], ids=str)
def test_logsumexp_along_any_axes(device, axis, keepdims):
    x = normal((20, 3, 200), scale=8)
    assert_meets(device.call(na.logsumexp, x, axis, keepdims), exactly.logsumexp(x, axis, keepdims))
    dy = np.ones_like(exactly.logsumexp(x, axis, keepdims).exact, np.float32)
    shares = np.exp(x - exactly.logsumexp(x, axis, keepdims=True).exact)
    assert_gradient(device.call(na.logsumexp.backward, dy, x, axis, keepdims), shares, 4 * shares, FLOAT32)


@in_dtypes(FLOAT32, BFLOAT16)
def test_few_distinct_values_in_a_long_row(device, dtype):
    """Every rounding then goes the same way. Each row's result is near 0, where its two parts cancel."""
    length = 1 << 20
    gaps = np.linspace(0, 16, 12)
    x = np.repeat(-gaps[:, None], length, 1)
    x[:, 5] = 0
    x = (x - np.log1p(length * np.exp(-gaps))[:, None]).astype(dtype)
    labels = np.full(len(x), 5)
    assert_meets(device.call(na.cross_entropy, x, labels), exactly.cross_entropy(x, labels))
    if dtype.itemsize > 2:
        assert_meets(device.call(na.logsumexp, x), exactly.logsumexp(x))


@in_dtypes(FLOAT32, BFLOAT16)
@pytest.mark.parametrize("length", [1000, 1 << 17])
def test_a_tiny_loss_keeps_four_digits(device, dtype, length):
    logits = np.zeros((3, length), dtype)
    logits[:, 77] = [25, 40, 70]
    loss = device.call(na.cross_entropy, logits, np.full(3, 77))
    np.testing.assert_allclose(loss, (length - 1) * np.exp([-25.0, -40, -70]), rtol=1e-4)


@pytest.mark.parametrize("length", [200, 1 << 17])
def test_infinities_and_nan(device, length):
    x = np.full((6, length), -INF, np.float32)
    x[:, -2:] = [[1, 1], [-INF, -INF], [0, INF], [NAN, 0], [NAN, INF], [-3e38, 3e38]]
    np.testing.assert_allclose(device.call(na.logsumexp, x), [1 + np.log(2), -INF, INF, NAN, NAN, 3e38], rtol=1e-6)

    labels = np.array([length - 1, -100, -100, -100, length - 1, 0])
    np.testing.assert_allclose(device.call(na.cross_entropy, x, labels), [np.log(2), 0, 0, 0, NAN, INF], rtol=1e-6)
    dlogits = device.call(na.cross_entropy.backward, np.float32([1, 1, NAN, INF, 1, 1]), x, labels)
    np.testing.assert_allclose(dlogits[0], np.pad([0.5, -0.5], (length - 2, 0)), rtol=1e-6)
    assert (dlogits[1:4] == 0).all()
    assert np.isnan(dlogits[4]).all()


def test_one_row_and_empty_arrays(device):
    x = normal(200)
    assert_meets(np.asarray(device.call(na.cross_entropy, x, np.array(3))), exactly.cross_entropy(x, 3))
    assert device.call(na.cross_entropy, np.empty((0, 5)), np.empty(0, int)).shape == (0,)
    np.testing.assert_array_equal(device.call(na.logsumexp, np.empty((2, 0))), [-INF, -INF])


def test_a_label_may_be_a_number_and_labels_a_list():
    x = normal((2, 200))
    np.testing.assert_array_equal(na.cross_entropy(x, [3, 4]), [na.cross_entropy(x[0], 3), na.cross_entropy(x[1], 4)])


@pytest.mark.parametrize("label", [-1, 200, 2**40])
def test_a_label_out_of_range(device, label):
    logits, labels = normal((3, 200)), np.array([0, label, 1])
    if device.name == "cuda":
        assert np.isnan(device.call(na.cross_entropy, logits, labels)).tolist() == [False, True, False]
        return
    loss, dlogits = np.full(3, 7, np.float32), np.full_like(logits, 7)
    with pytest.raises(ValueError, match=f"labels has the value {label}; each must be from 0 to 199"):
        na.cross_entropy(logits, labels, out=loss)
    with pytest.raises(ValueError, match=f"labels has the value {label}"):
        na.cross_entropy.backward(loss, logits, labels, out=dlogits)
    assert (loss == 7).all()
    assert (dlogits == 7).all()


X, LABELS = normal((3, 4)), np.arange(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: na.cross_entropy(X, X[:, 0]), TypeError, "labels has dtype float32; it must hold integers"),
        (lambda: na.cross_entropy(X, LABELS > 0), TypeError, "it must hold integers"),
        (lambda: na.cross_entropy(X, LABELS[:, None]), ValueError, r"labels has shape \(3, 1\); it must have \(3,\)"),
        (lambda: na.cross_entropy(X, LABELS, axis=0), ValueError, r"it must have \(4,\)"),
        (lambda: na.cross_entropy(X, LABELS, axis=2), ValueError, "axis is 2"),
        (lambda: na.cross_entropy(X, LABELS, label_smoothing=1.5), ValueError, "from 0 to 1"),
        (lambda: na.cross_entropy(X, LABELS, ignore_index=0.5), TypeError, "ignore_index is 0.5"),
        (lambda: na.cross_entropy(X, LABELS, ignore_index=2**40), ValueError, "ignore_index is"),
        (lambda: na.cross_entropy(X[:, :0], LABELS), ValueError, "labels has the value 0"),
        (lambda: na.cross_entropy(np.broadcast_to(X[0, 0], 2**24 + 1), 0), ValueError, "16777217 classes"),
        (lambda: na.cross_entropy.backward(X, X, LABELS), ValueError, r"dy has shape \(3, 4\)"),
        (lambda: na.logsumexp(X, keepdims="yes"), TypeError, "keepdims"),
        (lambda: na.logsumexp.backward(X, X, keepdims=True), ValueError, r"it must broadcast to \(3, 1\)"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.huge
def test_more_elements_than_32_bits_can_count(device):
    shape = (28400, 151936)
    library = pytest.importorskip("cupy") if device.name == "cuda" else np
    logits, labels = library.zeros(shape, np.float16), library.arange(shape[0])
    logits[-1, -1] = np.log(shape[1])
    loss = na.cross_entropy(logits, labels)
    np.testing.assert_allclose(na.to_host(loss[:-1]), 11.9312, atol=1e-4)
    np.testing.assert_allclose(float(loss[-1]), np.log(2 * shape[1]), atol=5e-3)
    corner = na.to_host(na.cross_entropy.backward(1.0, logits, labels)[-1])
    np.testing.assert_allclose([corner[shape[0] - 1], corner[-1]], [-1, 0.5], atol=5e-3)

    rows = logits.reshape(-1, 128)
    rows[...] = 2
    weight = library.ones(128, np.float32)
    _, dweight = na.rms_norm.backward(rows, rows, weight)
    np.testing.assert_allclose(na.to_host(dweight), 2 * len(rows), rtol=1e-5)
    rows[-1, -1] = 3
    y = na.group_norm(logits.reshape(1, 2, -1), 1, epsilon=1.0).reshape(-1)
    np.testing.assert_allclose(na.to_host(y[-2:]), [0, 1], atol=1e-3)
