"""Second and third derivatives keep their digits at parameters of very different sizes."""

import numpy as np
import pytest
from test_unchecked_parameters import columns

import numba_act as na
from numba_act.testing._arithmetic import MPMATH, mp
from numba_act.testing._higher_orders import HigherOrder

CURVED = ["tanh", "softplus", "silu", "elu", "selu", "celu", "power", "squareplus", "snake", "snake_beta", "xielu"]
ROWS = 60


def exact(name, order, x, *parameters):
    named = dict(zip(na.get(name)._definition.defaults, parameters, strict=True))
    with mp.workprec(2400), np.errstate(invalid="ignore"):  # the reference's terms cancel near 0
        contract = HigherOrder(name, True, np.dtype(np.float64), named, order=order)
        return float(contract.exact(MPMATH, MPMATH.number(np.array([x])))[0])


def assert_keeps_digits(device, name, order, given):
    given = [column[:ROWS].copy() for column in given]
    expected = [exact(name, order, *row) for row in zip(*(column.tolist() for column in given), strict=True)]
    got = device.call(na.get(name).derivative, *given, order=order)
    np.testing.assert_allclose(got, expected, rtol=1e-11, atol=2.0**-500)


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("name", CURVED)
def test_parameters_up_to_2_to_the_100(device, name, order):
    x, *parameters = columns(name, "float64", "float64")
    is_within = np.all([abs(np.frexp(parameter)[1]) < 100 for parameter in parameters], axis=0)
    assert_keeps_digits(device, name, order, [column[is_within] for column in (x, *parameters)])


def test_an_exponential_takes_a_factor_of_any_size(device):
    assert_keeps_digits(device, "elu", 2, columns("elu", "float64", "float64"))
    got = device.call(na.selu.derivative, np.array([-1, -1e8]), 1e200, 1e100, order=2)
    np.testing.assert_allclose(got, [1e300 / np.e, 0], rtol=1e-14)


def test_an_odd_derivative_keeps_its_digits_near_zero(device):
    x = np.float32(10.0 ** np.linspace(-20, -3, 200))
    unit = np.tanh(2048 * x.astype(float))
    got = device.call(na.tanh.derivative, x, 2048, order=2)
    np.testing.assert_allclose(got, -2 * 2048**2 * unit * (1 - unit**2), rtol=1e-5)
