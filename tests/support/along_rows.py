"""What the tests of ops along a row share."""

import ml_dtypes
import numpy as np
import pytest
from exact import DTYPES, assert_within, ulp

FLOAT32, BFLOAT16, FLOAT64 = np.dtype(np.float32), np.dtype(ml_dtypes.bfloat16), np.dtype(np.float64)


def in_dtypes(*on_the_cpu):
    """A GPU's machine has the cores to compile every dtype. The CPU's kernels differ little from one to the next."""
    cases = [pytest.param("cpu", dtype, id=f"cpu-{dtype}") for dtype in on_the_cpu]
    cases += [pytest.param("cuda", dtype, id=f"cuda-{dtype}", marks=pytest.mark.gpu) for dtype in DTYPES]
    return pytest.mark.parametrize(("device", "dtype"), cases, indirect=["device"])


def skip_on_the_cpu_unless(device, is_needed):
    """For cases that choose among the GPU's kernels. On the CPU they would cost seconds, and show nothing new."""
    if device.name == "cpu" and not is_needed:
        pytest.skip("this case is for a GPU")


def assert_meets(got, reference):
    """16-bit results get float32's allowance, and half a ULP of their own."""
    exact, size, ulps = reference
    if got.dtype == FLOAT64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("there is no wider type to judge float64 with")
    is_special = ~np.isfinite(exact)
    assert got.shape == exact.shape
    np.testing.assert_array_equal(got.astype(np.float64)[is_special], exact[is_special].astype(np.float64))
    exact, size = (np.where(is_special, 0, each) for each in (exact, size))
    if got.dtype.itemsize == 2:
        allowed = ulps * ulp(size, np.float32) + 0.5 * ulp(exact, got.dtype)
    else:
        allowed = ulps * ulp(size, got.dtype)
    assert_within(np.where(is_special, 0, got.astype(np.float64)), exact, np.where(is_special, 1, allowed))


def summed_to(terms, shape):
    padded = (1,) * (terms.ndim - len(shape)) + tuple(shape)
    return terms.sum(tuple(k for k, size in enumerate(padded) if size == 1), keepdims=True).reshape(shape)


def assert_gradient(got, terms, sizes, dtype):
    """`got` is the sum of the terms, to within a few roundings of their `sizes`. `dtype` is the data's."""
    working = 2.0**-15 if dtype.itemsize == 2 else 32 * float(np.finfo(dtype).eps)
    exact = summed_to(terms, got.shape)
    assert_within(got, exact, working * summed_to(sizes + 0 * terms, got.shape) + ulp(exact, got.dtype))


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)
