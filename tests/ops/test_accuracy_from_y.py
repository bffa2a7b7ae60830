"""Backward from the output is as good as the output allows."""

import ml_dtypes
import numpy as np
import pytest
from test_accuracy import each_dtype, faults

import numba_act as na
from numba_act.testing._contract import PRECISIONS, Contract, Verdict
from numba_act.testing._inputs import sample
from numba_act.testing._oracle import Oracle

# At most how fast each slope changes with y, which turns a rounding of y into an error of the slope.
SENSITIVITY = {
    "identity": lambda y: 0,
    "sigmoid": lambda y: 1,
    "tanh": lambda y, alpha=1, beta=1: 2 * abs(alpha * y / beta),
    "relu": lambda y: 0,
    "softplus": lambda y, beta=1: abs(beta) * np.exp(-beta * y),
    "leaky_relu": lambda y, negative_slope=0.01: 0,
    "elu": lambda y, alpha=1: y < 0,
    "sqrt": lambda y: 0.5 / y / y,
    "linear": lambda y, alpha=0, beta=1: 0,
    "selu": lambda y, alpha=None, gamma=None: y < 0,
    "celu": lambda y, alpha=1: (y < 0) / alpha,
    "exp": lambda y: 1,
}
CASES = [(name, {}) for name in SENSITIVITY] + [
    ("tanh", {"alpha": -0.6667, "beta": 1.7159}),
    ("softplus", {"beta": 2.7}),
    ("softplus", {"beta": -0.6}),
    ("leaky_relu", {"negative_slope": 0.2}),
    ("elu", {"alpha": 0.3}),
    ("linear", {"alpha": 0.3, "beta": -1.7}),
    ("selu", {"alpha": 0.6, "gamma": 2.2}),
    ("celu", {"alpha": 2.1}),
]
ULPS_OF_Y = 2  # half for its own rounding; the rest for rounding the parameters that it is set against


@pytest.mark.parametrize("op", [op for op in na.activations() if op.name not in SENSITIVITY], ids=lambda op: op.name)
def test_other_ops_refuse_y(op):
    with pytest.raises(ValueError, match=r"\by\b"):
        op.backward(np.ones(3), y=np.ones(3))


@each_dtype
@pytest.mark.parametrize(("name", "parameters"), CASES, ids=str)
def test_slope_from_a_rounded_y(device, name, parameters, dtype):
    x = sample(dtype, 2**7 if dtype == np.float64 else 2**15)
    contract, info = Contract(name, True, dtype, parameters), ml_dtypes.finfo(dtype)
    values = Oracle(Contract(name, False, dtype, parameters), x)
    m, found = values.m, []
    with np.errstate(all="ignore"):
        y = values.exact.astype(np.float64).astype(dtype)
        wide_y = y.astype(np.float64)
        spacing = np.maximum(abs(wide_y), float(info.smallest_normal)) * float(info.eps)
        slack = m.number(np.nan_to_num(ULPS_OF_Y * spacing * SENSITIVITY[name](wide_y, **parameters), posinf=0))
        slope = contract.exact(m, values.x)
        finite_x = m.where(m.isinf(values.x), 1, values.x)  # y does not tell a limit from a large input
        for precision in PRECISIONS:
            result = device.call(na.get(name).backward, np.ones_like(y), y=y, precision=precision, **parameters)
            wide = result.astype(np.float64)
            nearest = m.clip(m.number(wide), slope - slack, slope + slack)
            error, wrong_special, out_of_range = contract.judge(m, finite_x, nearest, wide, precision)
            # selu's limit is not a float, so a y rounded past it may give a slope just under 0.
            verdict = Verdict(error.astype(np.float64), wrong_special, out_of_range & (name != "selu"))
            found += faults(contract, precision, y, result, verdict)
    assert not found, "\n".join(found)
