"""Each op's derivatives by its parameters, mixed ones too, against mpmath's differences of the textbook formula."""

from functools import cache
from itertools import combinations_with_replacement
from math import inf

import numpy as np
import pytest
from test_accuracy_parameters import CASES, KINKS
from textbook import TEXTBOOK, mp

import numba_act as na
from numba_act._definitions.scalars import slope_by
from numba_act._formulas.symbol import recorded, result_of
from numba_act._graph.real import where

each_name = pytest.mark.parametrize("name", CASES)
POINTS = [-13.7, -2.93, -0.83, -0.21, 0.23, 0.91, 3.1, 11.3]  # none is a kink

# Values that a formula singles out, beyond those in CASES.
SPECIAL = {"power": [(0.4, 1.3, 1, 1e-6), (0.4, 1.3, 2, 1e-6)], "snake_beta": [(0, 0.7, 0)], "linear": [(0, 0)]}


def routes(name):
    """Which arguments to differentiate by, with 0 for x: all to the second order, and a few of higher ones."""
    arguments = range(1 + len(CASES[name][0]))
    low = [by for order in (1, 2) for by in combinations_with_replacement(arguments, order)]
    return [*low, (0, 0, 1), (1, 1, 1), (0, 0, 0, arguments[-1])]


@cache
def derivatives(name):
    """One op for all the routes, since each kernel takes a while to compile."""

    def on_reals(x, route, *parameters):
        result = 0
        for k, by in enumerate(routes(name)):
            slope = slope_by(na.get(name).id, "value", by, x, parameters)
            result = result if slope is None else where(route == k, slope, result)
        return result

    def chosen(x, route=0.0, a=0.0, b=0.0, c=0.0, d=0.0):
        return result_of(recorded(on_reals, x, route, *[a, b, c, d][: len(CASES[name][0])]))

    return na.activation(chosen, slope=lambda x: 0)


def exact(name, by, x, values):
    def function(*numbers):
        return mp.mpmathify(TEXTBOOK[name](*numbers))

    at = [mp.mpf(number) for number in (x, *values)]
    moving = sorted(set(by))

    def of_moving(*numbers):
        return function(*(dict(zip(moving, numbers, strict=True)).get(k, number) for k, number in enumerate(at)))

    with mp.workprec(150):
        return complex(mp.diff(of_moving, [at[k] for k in moving], [by.count(k) for k in moving]))


def is_smooth(name, by, values):
    """Bounds that meet make a kink in the parameters, and a Snake with α = ε = 0 has a pole in ε."""
    bounds = {"clamp": values, "hardtanh": values, "clipped_relu": (0, *values)}.get(name, (0, 1))
    return bounds[0] != bounds[1] and not (name == "snake" and not any(values) and 2 in by)


@each_name
def test_derivatives_by_parameters(device, name):
    for values in [na.get(name)._definition.default_values, *CASES[name], *SPECIAL.get(name, [])]:
        for route, by in enumerate(routes(name)):
            if not is_smooth(name, by, values):
                continue
            expected = np.array([exact(name, by, x, values) for x in POINTS])
            got = device.call(derivatives(name), np.array(POINTS), route, *values)
            real = expected.imag == 0
            np.testing.assert_allclose(got[real], expected.real[real], 1e-10, 1e-25, err_msg=f"{values} by {by}")


@pytest.mark.parametrize("name", ["clamp", "hardtanh", "clipped_relu"])
def test_at_a_bound_either_x_or_the_bound_has_the_slope(device, name):
    values, kinks = KINKS[name]
    x = np.array(kinks[-len(values) :], np.float64)
    slopes = [device.call(derivatives(name), x, route, *values) for route in range(1 + len(values))]
    assert sum(slopes).tolist() == [1] * len(values)


@pytest.mark.parametrize(
    ("name", "by", "limits"),
    [
        ("tanh", (1,), [0, 0]),
        ("tanh", (2,), [-1, 1]),
        ("tanh", (0, 1), [0, 0]),
        ("softplus", (1,), [0, 0]),
        ("softplus", (1, 1), [0, 0]),
        ("silu", (1,), [0, 0]),
        ("silu", (0, 1), [0, 0]),
        ("silu", (1, 1), [0, 0]),
        ("elu", (1,), [-1, 0]),
        ("celu", (1,), [-1, 0]),
        ("celu", (0, 1), [0, 0]),
        ("squareplus", (1,), [0, 0]),
        ("leaky_relu", (1,), [-inf, 0]),
        ("xielu", (1,), [0, inf]),
        ("xielu", (2,), [inf, 0]),
    ],
)
def test_limits(device, name, by, limits):
    x, values = np.array([-inf, inf]), na.get(name)._definition.default_values
    assert device.call(derivatives(name), x, routes(name).index(by), *values).tolist() == limits


@each_name
def test_backward_gives_the_gradients_of_arrays_and_keeps_their_nan(device, name):
    """In float32, with each element at parameters of its own. The tolerance allows for the rounding of αx."""
    op, cases = na.get(name), [values for values in CASES[name] + SPECIAL.get(name, []) if is_smooth(name, [2], values)]
    rows = np.float32([(x, *values) for values in cases for x in POINTS if not mp.im(exact(name, (0,), x, values))])
    rows = np.vstack([rows, np.where(np.eye(rows.shape[1]), np.nan, rows[-1])]).astype(np.float32)
    gradients = device.call(op.backward, 1.0, *np.ascontiguousarray(rows.T))
    for k, gradient in enumerate(gradients):
        expected = [exact(name, (k,), x, values).real for x, *values in rows[: -len(gradients)].tolist()]
        np.testing.assert_allclose(gradient[: len(expected)], expected, rtol=1e-4, atol=2e-5, err_msg=f"by {k}")
    assert np.isnan(gradients[0][-len(gradients) :]).sum() == len(gradients) - (name == "linear")
