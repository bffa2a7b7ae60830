"""Derivatives from the second up keep their contract: tails, limits, kinks and NaN included."""

from functools import cache

import numpy as np
import pytest
from test_accuracy import each_op, faults

import numba_act as na
from numba_act.testing._contract import DTYPES
from numba_act.testing._higher_orders import BOUNDED_ORDERS, contract_for
from numba_act.testing._inputs import sample
from numba_act.testing._oracle import Oracle

FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = DTYPES


@cache
def any_order(op):
    """One kernel for them all, since each takes a while to compile."""

    def chosen(x, order=2.0):
        return next((op.derivative(x, order=n) for n in (2, 3, 4, 5) if order == n), op.derivative(x, order=6))

    return na.activation(chosen, slope=lambda x: 0)


def assert_keeps(op, order, x, result):
    contract = contract_for(op.name, order, x.dtype)
    verdict = Oracle(contract, x).judge(result)
    if order > 4:  # which have no stated bound, and get 16 times that of the others
        verdict = verdict._replace(error=verdict.error / 16)
    assert not (found := faults(contract, "default", x, result, verdict)), "\n".join([f"order {order}", *found])


@each_op
def test_float32(device, op):
    x = sample(FLOAT32, 2**15)
    for order in BOUNDED_ORDERS:
        assert_keeps(op, order, x, device.call(op.derivative, x, order=order))


@each_op
def test_float64(device, op):
    x = sample(FLOAT64, 2**6)
    for order in range(2, 7):
        assert_keeps(op, order, x, device.call(any_order(op), x, order))


@pytest.mark.parametrize(
    ("dtype", "precision"), [(FLOAT16, "default"), (BFLOAT16, "default"), (FLOAT32, "high"), (FLOAT32, "fast")], ids=str
)
@pytest.mark.parametrize("op", [na.tanh, na.gelu_tanh, na.mish], ids=lambda op: op.name)
def test_the_other_dtypes_and_precisions(device, op, dtype, precision):
    x = sample(dtype, 2**15)
    assert_keeps(op, 4, x, device.call(op.derivative, x, order=4, precision=precision))


@pytest.mark.parametrize("op", [na.tanh, na.gelu, na.gelu_tanh, na.mish, na.squareplus], ids=lambda op: op.name)
def test_the_sixth_order_in_float32(device, op):
    x = sample(FLOAT32, 2**15)
    assert_keeps(op, 6, x, device.call(op.derivative, x, order=6))


@pytest.mark.parametrize(
    ("op", "x", "parameters", "exact"),
    [
        (na.tanh, 0, (2.0**-30, 2.0**40), -(2.0**-49)),
        (na.elu, -1, (1e30,), 1e30 / np.e),
        (na.power, 2.0**100, (0, 2.0**40, 3), 6 * 2.0**120),
    ],
)
def test_extreme_parameters(device, op, x, parameters, exact):
    assert device.call(op.derivative, np.float32([x]), *parameters, order=3)[0] == pytest.approx(exact, rel=1e-6, abs=0)


def test_a_parameter_named_order_is_not_taken_for_the_derivatives():
    power = na.activation(lambda x, order=2.0: x**order)
    assert power.derivative(2.0, 3.0, order=2) == pytest.approx(12)
    with pytest.raises(TypeError, match="pass it by position"):
        power.derivative(2.0, order=3)
