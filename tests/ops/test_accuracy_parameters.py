"""Away from the default parameters, the bound holds against the function at parameters within one rounding."""

from math import inf

import numpy as np
import pytest
from test_accuracy import assert_keeps, each_direction, each_dtype, run

import numba_act as na
from numba_act.testing._arithmetic import FLOAT64
from numba_act.testing._contract import PRECISIONS, Contract
from numba_act.testing._inputs import edge_cases, sample
from numba_act.testing._references import REFERENCES

# Parameters in the order of the signature. Large factors show up a subnormal that was rounded before it was scaled.
CASES = {
    "tanh": [(0.6667, 1.7159), (-2.3, -0.4), (7.1, 12.3), (0, 1.5), (1.5, 0)],
    "softplus": [(2.7,), (0.03,), (-1.3,)],
    "power": [
        (0.3, 1.7, 2.5, 1e-6),
        (1, -0.7, -1.3, 1e-3),
        (0, 1, 0.5, 0),
        (-0.5, 2, 7, -1),
        (0.1, 1, 0, 1e-6),
        (2.2, 0, 1.5, 1e-6),
    ],
    "clipped_relu": [(0.7,), (0,), (-1.3,)],
    "leaky_relu": [(0.2,), (-3.3,), (0,)],
    "elu": [(0.3,), (41.7,), (-1.9,), (0,)],
    "clamp": [(-0.3, 2.1), (-2.7, -0.1), (0, 0), (-inf, 0.7), (0.1, inf)],
    "linear": [(0.3, -1.7), (-1e-3, 1e3), (2.1, 0)],
    "selu": [(1.67326, 1.0507), (6.1, 7.3), (-0.6, -2.2), (0, 0.7), (1.3, 0)],
    "silu": [(1.702,), (0.02,), (-2.6,), (0,)],
    "hardtanh": [(-0.3, 2.1), (-2.7, -0.1), (0, 0)],
    "celu": [(0.3,), (41.7,), (-0.3,), (-2.1,)],
    "softshrink": [(0.3,), (0,)],  # below 0 its two outer pieces would overlap
    "hardshrink": [(0.3,), (0,), (-0.7,)],
    "threshold": [(0.1, 20.3), (-1.3, -0.7), (0, 1e-3)],
    "squareplus": [(1.52,), (1e-5,), (3e4,), (0,), (-0.7,)],
    "snake": [(0.37, 1e-9), (41.7, 0), (-2.3, 0.1), (0, 0), (0, 1e-9)],
    "snake_beta": [(2.7, 0.03, 1e-9), (0.11, 7.3, 0), (-1.3, -0.4, 0.1)],
    "xielu": [(2.1, 41.7, 0.5, -1e-6), (0, 0.5, 0.5, 0), (-0.3, -1.7, 1.1, -0.7)],
}

# Kinks that every dtype holds exactly, so that no rounding can excuse the wrong side: (parameters, kinks).
KINKS = {
    "power": ((1, 2, 1, 0.25), [-0.375]),
    "clipped_relu": ((2.5,), [0, 2.5]),
    "leaky_relu": ((-0.25,), [0]),
    "elu": ((0.5,), [0]),
    "clamp": ((-0.75, 2.5), [-0.75, 2.5]),
    "selu": ((0.5, 3), [0]),
    "hardtanh": ((-0.75, 2.5), [-0.75, 2.5]),
    "celu": ((0.5,), [0]),
    "softshrink": ((1.25,), [-1.25, 1.25]),
    "hardshrink": ((1.25,), [-1.25, 1.25]),
    "threshold": ((1.25, -2), [1.25]),
    "xielu": ((1, 2, 0.5, -0.25), [-0.25, 0]),
}


def named(name, values):
    return dict(zip(REFERENCES[name].defaults, values, strict=True))


def inputs(dtype, values):
    """The usual sample, also stretched so that it reaches the tails that these parameters move."""
    if dtype.itemsize == 2:
        return sample(dtype, 0)
    sizes = [abs(value) for value in values[:2] if 0 < abs(value) < inf]
    edges = edge_cases(dtype, (0, *sizes, *([sizes[0] / sizes[-1]] if sizes else [])))
    x = sample(dtype, 2**6 if dtype == np.float64 else 2**14)[edge_cases(dtype).size :]
    overflow = np.log(np.finfo(dtype).max) + 0.5  # e^x overflows here, but a small multiple of it does not
    x = np.concatenate([x, [-overflow, overflow]], dtype=dtype)
    with np.errstate(all="ignore"):
        return np.concatenate([edges, x, *(np.concatenate([x * size, x / size]) for size in sizes[:1])])


def test_every_op_with_parameters_has_cases():
    assert set(CASES) == {op.name for op in na.activations() if REFERENCES[op.name].defaults}


@each_dtype
@each_direction
@pytest.mark.parametrize(("name", "values"), [(name, values) for name in CASES for values in CASES[name]], ids=str)
def test_other_parameters(device, name, values, backward, dtype):
    x = inputs(dtype, values)
    if (name, values, backward) == ("squareplus", (0,), True):
        with np.errstate(invalid="ignore"):
            x = x[x != 0]  # b = 0 makes a kink there, whose slope is not defined
    assert_keeps(Contract(name, backward, dtype, named(name, values)), device, x)


@each_dtype
@each_direction
@pytest.mark.parametrize("name", KINKS)
def test_kinks_move_with_the_parameters(device, name, backward, dtype):
    values, kinks = KINKS[name]
    contract = Contract(name, backward, dtype, named(name, values))
    exact = contract.exact(FLOAT64, FLOAT64.number(kinks)).astype(dtype).astype(np.float64)
    for precision in PRECISIONS:
        result = run(device, contract, np.array(kinks, dtype), precision)
        np.testing.assert_allclose(result.astype(np.float64), exact, rtol=1e-4, atol=1e-4)
