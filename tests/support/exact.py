"""Exact values for the tests of fused ops, from the references that the accuracy tests use."""

import ml_dtypes
import numpy as np

from numba_act.testing._arithmetic import FLOAT64
from numba_act.testing._contract import DTYPES, Contract

__all__ = ["DTYPES", "assert_within", "normal", "slope", "ulp", "value"]


def normal(shape, dtype=np.float32, seed=0, scale=2.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def _exact(name, backward, x, parameters):
    with np.errstate(all="ignore"):
        return Contract(name, backward, np.dtype(np.float32), parameters).exact(FLOAT64, np.asarray(x, np.float64))


def value(name, x, **parameters):
    return _exact(name, False, x, parameters)


def slope(name, x, **parameters):
    return _exact(name, True, x, parameters)


def ulp(size, dtype):
    info = ml_dtypes.finfo(dtype)
    return 2.0 ** np.floor(np.log2(np.maximum(np.abs(size), float(info.smallest_normal)))) * float(info.eps)


def assert_within(got, exact, allowed):
    assert got.shape == np.shape(exact)
    excess = np.abs(got.astype(np.float64) - exact) / allowed
    assert excess.max(initial=0) <= 1, f"{excess.max():.3g} times the allowed error, at {excess.argmax()}"
