"""rotary, against extended-precision arithmetic."""

import numpy as np
import pytest
from along_rows import BFLOAT16, FLOAT32, assert_gradient, assert_meets, in_dtypes
from exact import normal

import numba_act as na
from numba_act.testing import _row_references as exactly
from numba_act.testing._row_references import turned, wide

each_form = pytest.mark.parametrize("interleaved", [False, True])


def check(device, x, cos, sin, interleaved):
    assert_meets(device.call(na.rotary, x, cos, sin, interleaved), exactly.rotary(x, cos, sin, interleaved))
    dy = normal(x.shape, x.dtype, 3)
    dx, dcos, dsin = device.call(na.rotary.backward, dy, x, cos, sin, interleaved)
    straight, across = wide(dy) * wide(cos), -turned(wide(dy) * wide(sin), interleaved)
    assert_gradient(dx, straight + across, abs(straight) + abs(across), x.dtype)
    for got, terms in [(dcos, wide(dy) * wide(x)), (dsin, wide(dy) * turned(wide(x), interleaved))]:
        assert_gradient(got, terms, abs(terms), x.dtype)


@each_form
@in_dtypes(FLOAT32)
def test_heads_that_are_transposed(device, dtype, interleaved):
    x = normal((2, 50, 3, 64), dtype).transpose(0, 2, 1, 3)
    check(device, x, normal((50, 64), dtype, 1), normal((2, 1, 50, 64), dtype, 2), interleaved)


@each_form
def test_float32_angles_beside_16_bit_data(device, interleaved):
    check(device, normal((3, 5, 6), BFLOAT16), normal((5, 6), seed=1), normal((5, 6), seed=2), interleaved)


def test_angles_that_are_the_same_along_the_last_axis(device):
    check(device, normal((3, 5, 6)), normal((5, 1), seed=1), normal((3, 5, 6), seed=2), False)
    np.testing.assert_array_equal(device.call(na.rotary, np.float32([1, 2, 3, 4]), 0, 1), [-3, -4, 1, 2])


@each_form
def test_in_place_on_part_of_each_head(device, interleaved):
    x, cos, sin = normal((5, 16)), normal((5, 8), seed=1), normal((5, 8), seed=2)
    array = device.put(x.copy())
    part = array[:, :8]
    na.rotary(part, device.put(cos), device.put(sin), interleaved, out=part)
    assert_meets(na.to_host(array)[:, :8], exactly.rotary(x[:, :8], cos, sin, interleaved))
    np.testing.assert_array_equal(na.to_host(array)[:, 8:], x[:, 8:])


def test_bad_arguments():
    x = normal((3, 6))
    with pytest.raises(ValueError, match="odd length 5"):
        na.rotary(x[:, :5], x[:, :5], x[:, :5])
    with pytest.raises(ValueError, match=r"cos has shape \(3, 3\); it must broadcast to \(3, 6\)"):
        na.rotary(x, x[:, :3], x)
    with pytest.raises(TypeError, match="interleaved is 'yes'"):
        na.rotary(x, x, x, "yes")
