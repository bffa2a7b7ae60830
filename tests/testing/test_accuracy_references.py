"""The references themselves are right. No kernel runs here."""

from math import inf, nan

import numpy as np
import pytest
from test_accuracy import each_direction
from test_accuracy_parameters import CASES, named
from textbook import TEXTBOOK, mp

from numba_act.testing._arithmetic import FLOAT64, MPMATH
from numba_act.testing._contract import Contract
from numba_act.testing._higher_orders import contract_for
from numba_act.testing._inputs import sample
from numba_act.testing._references import REFERENCES

# The value at −inf and +inf, then the slope there.
SELU_ALPHA, SELU_GAMMA = 1.6732632423543772, 1.0507009873554805
LIMITS = {
    "identity linear tanhshrink softshrink hardshrink snake snake_beta": (-inf, inf, 1, 1),
    "relu softplus power gelu gelu_tanh faster_gelu silu mish hardswish threshold squareplus": (0, inf, 0, 1),
    "sigmoid hardsigmoid": (0, 1, 0, 0),
    "tanh clamp hardtanh softsign": (-1, 1, 0, 0),
    "clipped_relu relu6": (0, 6, 0, 0),
    "elu celu": (-1, inf, 0, 1),
    "relu2 exp": (0, inf, 0, inf),
    "sqrt log": (nan, inf, nan, 0),
    "abs": (inf, inf, -1, 1),
    "leaky_relu": (-inf, inf, 0.01, 1),
    "square": (inf, inf, -inf, inf),
    "selu": (-SELU_GAMMA * SELU_ALPHA, inf, 0, SELU_GAMMA),
    "logsigmoid": (-inf, 0, 1, 0),
    "xielu": (inf, inf, 0.5 - 0.8, inf),
}

SLOPES_AT_KINKS = {
    "relu": {0: 0},
    "abs": {0: 0},
    "power": {1e-6: 0},
    "clipped_relu": {0: 0, 6: 1},
    "leaky_relu": {0: 0.01},
    "elu": {0: 1},
    "clamp": {-1: 0, 1: 1},
    "sqrt": {-0.0: inf},
    "selu": {0: SELU_GAMMA * SELU_ALPHA},
    "hardsigmoid": {-3: 0, 3: 0},
    "hardswish": {-3: 0, 3: 1},
    "hardtanh": {-1: 0, 1: 0},
    "relu6": {0: 0, 6: 0},
    "celu": {0: 1},
    "softshrink": {-0.5: 0, 0.5: 0},
    "hardshrink": {-0.5: 0, 0.5: 0},
    "threshold": {0: 0},
    "log": {-0.0: inf},
    "xielu": {-1e-6: 0.5 - 0.8, 0: 0.5 - 0.8},
}

each_name = pytest.mark.parametrize("name", REFERENCES)
each_arithmetic = pytest.mark.parametrize("m", [FLOAT64, MPMATH], ids=["float64", "mpmath"])


def exact(m, name, backward, x, parameters=None):
    with np.errstate(all="ignore"):
        return Contract(name, backward, np.dtype(np.float64), parameters or {}).exact(m, m.number(x))


@each_name
def test_values_are_the_textbook_ones_and_slopes_their_derivatives(name):
    sizes = [1e-20, 3e-5, 0.124, 0.126, 0.45, 0.77, 1.9, 3.3, 5.7, 9.3]  # none is a kink
    for values in [tuple(REFERENCES[name].defaults.values()), *CASES.get(name, [])]:

        def function(x, values=values):
            return mp.mpmathify(TEXTBOOK[name](x, *map(mp.mpf, values)))

        x = [sign * size for size in sizes for sign in (-1, 1)]
        ours = [exact(MPMATH, name, backward, x, named(name, values)) for backward in (False, True)]
        for point, value, slope in zip(map(mp.mpf, x), *ours, strict=True):
            if mp.im(function(point)):
                assert mp.isnan(value) and mp.isnan(slope)
                continue
            assert abs(mp.mpf(value) - function(point)) <= 1e-30 * abs(value), (point, values)
            assert abs(mp.mpf(slope) - mp.diff(function, point)) <= 1e-30 * abs(slope) + 1e-140, (point, values)


@each_direction
@each_name
def test_float64_is_enough_to_judge_float32(name, backward):
    """Graded as if it were a float32 kernel, the float64 reference is within a ten-thousandth of a ULP of mpmath's."""
    contract = Contract(name, backward, np.dtype(np.float32))
    with np.errstate(all="ignore"):
        x = sample(contract.dtype, 2**9).astype(np.float64)
        quick, slow = exact(FLOAT64, name, backward, x), exact(MPMATH, name, backward, x)
        error = contract.judge(MPMATH, MPMATH.number(x), slow, quick, "high").error
        overflows = (abs(quick) > 2.0**129) & (abs(slow) > 2.0**129) & (quick * slow > 0)
    assert error[~overflows].max() < 1e-4
    np.testing.assert_array_equal(np.isnan(quick), MPMATH.isnan(slow))


@each_arithmetic
@each_name
def test_limits(name, m):
    (limits,) = (limits for names, limits in LIMITS.items() if name in names.split())
    found = np.concatenate([exact(m, name, backward, [-inf, inf]) for backward in (False, True)])
    np.testing.assert_array_equal(found.astype(np.float64), limits)


@each_arithmetic
@pytest.mark.parametrize("name", SLOPES_AT_KINKS)
def test_slopes_at_kinks(name, m):
    kinks = SLOPES_AT_KINKS[name]
    assert exact(m, name, True, [float(x) for x in kinks]).astype(np.float64).tolist() == list(kinks.values())


@each_arithmetic
@each_name
def test_nan_gives_nan_where_x_is_read(name, m):
    assert m.isnan(exact(m, name, False, [nan])).all()
    assert m.isnan(exact(m, name, True, [nan])).all() == (name not in ("identity", "linear"))


def exact_of_order(m, name, order, x):
    with np.errstate(all="ignore"):
        return contract_for(name, order, np.dtype(np.float64)).exact(m, m.number(x))


@each_name
def test_higher_orders_are_the_textbook_formulas_derivatives(name):
    values = list(map(mp.mpf, REFERENCES[name].defaults.values()))
    x = [size * sign for size in (3e-5, 0.77, 3.3, 9.3) for sign in ([1] if name in ("sqrt", "log") else [-1, 1])]
    ours = [exact_of_order(MPMATH, name, order, x) for order in range(2, 7)]
    for point, *found in zip(x, *ours, strict=True):
        with mp.workprec(150):
            _, _, *expected = mp.diffs(lambda v: mp.mpmathify(TEXTBOOK[name](v, *values)), point, 6)
        assert all(abs(mp.mpf(a) - b) <= 1e-28 * abs(b) + 1e-80 for a, b in zip(found, expected, strict=True)), point


@each_name
def test_float64_is_enough_to_judge_the_fourth_order_in_float32(name):
    contract = contract_for(name, 4, np.dtype(np.float32))
    with np.errstate(all="ignore"):
        x = sample(contract.dtype, 2**6).astype(np.float64)
        quick, slow = exact_of_order(FLOAT64, name, 4, x), exact_of_order(MPMATH, name, 4, x)
        error = contract.judge(MPMATH, MPMATH.number(x), slow, quick, "default").error
    assert error[~(abs(slow) > 2.0**129)].max() < 1e-4
    np.testing.assert_array_equal(np.isnan(quick), MPMATH.isnan(slow))


@each_arithmetic
@pytest.mark.parametrize(
    ("name", "x", "second"),
    [
        ("gelu_tanh", [-inf, inf, nan], [0, 0, nan]),
        ("exp", [-inf, inf], [0, inf]),
        ("relu2", [-inf, 0, inf], [0, 0, 2]),
        ("elu", [0], [1]),
        ("softsign", [-0.0, 0], [2, 2]),
        ("hardswish", [-3, 0, 3], [0, 1 / 3, 0]),
        ("xielu", [-1e-6, 0, inf], [0, 0, 1.6]),
        ("log", [-1, -0.0, 0, inf], [nan, -inf, -inf, 0]),
        ("sqrt", [-1, -0.0, 0, inf], [nan, -inf, -inf, 0]),
    ],
)
def test_second_derivatives_at_kinks_poles_and_infinities(m, name, x, second):
    np.testing.assert_array_equal(exact_of_order(m, name, 2, np.array(x, float)).astype(np.float64), second)
