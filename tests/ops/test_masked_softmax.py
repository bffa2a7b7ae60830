"""softmax and log_softmax with a scale and a mask, against extended-precision arithmetic."""

import numpy as np
import pytest
from along_rows import BFLOAT16, FLOAT32, assert_gradient, assert_meets, in_dtypes, skip_on_the_cpu_unless
from exact import normal

import numba_act as na
from numba_act.testing import _row_references as exactly
from numba_act.testing._row_references import wide

INF, NAN = np.inf, np.nan


def scores_and_mask(shape, dtype):
    """What is masked holds anything, and one row is all masked."""
    mask = np.random.default_rng(1).random(shape[1:]) < 0.7
    mask[1] = False
    rubbish = np.resize(np.array([NAN, INF, -INF, 60000], dtype), shape)
    return np.where(mask, normal(shape, dtype, scale=40) + dtype.type(500), rubbish), mask


@in_dtypes(FLOAT32, BFLOAT16)
@pytest.mark.parametrize("length", [131, 2048, 70000])
@pytest.mark.parametrize("scale", [0.3, -0.125])
def test_both_passes(device, dtype, length, scale):
    skip_on_the_cpu_unless(device, (dtype == FLOAT32) == (length > 131))
    x, mask = scores_and_mask((2, 3 + 9000 // length, length), dtype)
    scale = float(np.float32(scale))
    settings = {"scale": scale, "mask": mask}
    y, log_y = device.call(na.softmax, x, **settings), device.call(na.log_softmax, x, **settings)
    assert_meets(y, exactly.softmax(x, **settings))
    assert_meets(log_y, exactly.log_softmax(x, **settings))
    assert (y[:, ~mask] == 0).all()

    dy = np.where(mask, normal(x.shape, dtype, 2), dtype.type(NAN))
    pull = np.where(mask, wide(dy), 0) * scale
    dx = device.call(na.softmax.backward, dy, y=y, **settings)
    shares = wide(y)
    mean, size = (np.sum(each * shares, -1, keepdims=True) for each in (pull, abs(pull)))
    assert_gradient(dx, shares * (pull - mean), shares * (abs(pull) + size), dtype)
    assert (dx[:, ~mask] == 0).all()

    dx = device.call(na.log_softmax.backward, dy, y=log_y, **settings)
    shares = np.exp(wide(log_y))
    total, size = (np.sum(each, -1, keepdims=True) for each in (pull, abs(pull)))
    assert_gradient(dx, pull - shares * total, abs(pull) + shares * size, dtype)
    assert (dx[:, ~mask] == 0).all()


def test_a_mask_alone_over_channels(device):
    x, mask = scores_and_mask((2, 21, 64), FLOAT32)
    assert_meets(device.call(na.softmax, x, 1, mask=mask), exactly.softmax(x, 1, mask=mask))


def test_a_scale_alone_on_huge_scores(device):
    """An additive mask of the lowest float leaves a row uniform, as in PyTorch."""
    x = np.zeros((3, 200), np.float32)
    x[0] = np.finfo(np.float32).min
    x[1] = 1e9 + 64 * np.arange(200)
    x[2, 1:] = -INF
    assert_meets(device.call(na.softmax, x, scale=0.09375), exactly.softmax(x, scale=0.09375))


def test_nan_spoils_only_the_entries_that_take_part(device):
    x, mask = np.zeros((2, 200), np.float32), np.arange(200) < 100
    x[:, 0] = NAN, INF
    for op, masked in [(na.softmax, 0), (na.log_softmax, -INF)]:
        np.testing.assert_array_equal(device.call(op, x, scale=0.5, mask=mask), [np.where(mask, NAN, masked)] * 2)


def test_a_scale_that_is_an_array_gets_a_gradient_from_x(device):
    x, mask = scores_and_mask((2, 5, 200), FLOAT32)
    scale, dy = np.float32([0.01, 0.03]).reshape(2, 1, 1), normal(x.shape, seed=2)
    shares = exactly.softmax(x, scale=scale, mask=mask)
    assert_meets(device.call(na.softmax, x, scale=scale, mask=mask), shares)
    dx, dscale = device.call(na.softmax.backward, dy, x, scale=scale, mask=mask)
    pull = shares.exact * (dy - np.sum(dy * shares.exact, -1, keepdims=True))
    size = shares.exact * (abs(dy) + 2)
    assert_gradient(dx, pull * scale, size * scale, FLOAT32)
    assert_gradient(dscale, pull * np.where(mask, x, 0), size * 100, FLOAT32)
    with pytest.raises(ValueError, match="needs x"):
        na.softmax.backward(dy, y=dy, scale=scale)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_scale_in_an_array_may_be_zero_or_subnormal(device):
    x, scale = normal((2, 256), BFLOAT16), np.float32([[0], [1e-40]])
    assert_meets(device.call(na.softmax, x, scale=scale), exactly.softmax(x, scale=scale))


def test_bad_arguments():
    x = normal((3, 4))
    with pytest.raises(TypeError, match="mask has dtype float32; it must hold booleans"):
        na.softmax(x, mask=x)
    with pytest.raises(ValueError, match=r"mask has shape \(3,\); it must broadcast"):
        na.softmax(x, mask=x[:, 0] > 0)
    with pytest.raises(ValueError, match="scale is NaN"):
        na.softmax(x, scale=NAN)
    with pytest.raises(TypeError, match=r"softmax.*positional"):
        na.softmax(x, -1, 0.5)
