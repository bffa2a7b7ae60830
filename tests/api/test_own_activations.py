"""@na.activation."""

import cmath
import functools
import inspect
import math
import os
import pickle
import subprocess
import sys
from math import exp
from pathlib import Path

import mpmath
import numba
import numpy as np
import pytest
from exact import DTYPES, assert_within, normal, ulp

import numba_act as na

X = normal(150)


@na.activation
def serf(x, beta=1.0):
    """x erf(softplus(βx))."""
    return x * math.erf(na.softplus(beta * x))


def exact_serf(x, beta=1):
    return x * mpmath.erf(mpmath.log1p(mpmath.exp(beta * x)))


def exactly(function, x, order=0):
    with mpmath.workdps(40):
        return np.array([float(mpmath.diff(function, mpmath.mpf(float(v)), order)) for v in x])


def assert_matches(device, op, exact, x=X, ulps=16, floor=1, **parameters):
    for order, got in enumerate([device.call(op, x, **parameters), device.call(op.backward, 1.0, x, **parameters)]):
        expected = exactly(exact, x, order)
        assert got.dtype == x.dtype
        assert_within(got, expected, ulps * ulp(np.maximum(np.abs(expected), floor), x.dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_value_and_derived_slope_in_every_dtype(device, dtype):
    ulps = 0.6 if dtype.itemsize == 2 else 16
    assert_matches(device, serf, lambda x: exact_serf(x, 1.5), X.astype(dtype), ulps, beta=1.5)


each_function = pytest.mark.parametrize(
    "name",
    ["exp", "expm1", "log", "log1p", "sqrt", "tanh", "erf", "erfc", "sin", "cos", "atan", "sinh", "cosh", "asinh"],
)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@each_function
def test_each_math_function_hands_on_a_nan_made_inside_the_formula(device, name, dtype):
    function = getattr(math, name)
    op = na.activation(lambda x: function(math.sqrt(x)))
    x = np.resize([-1, 1], 200).astype(dtype)
    assert np.array_equal(np.isnan(device.call(op, x)), x < 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@each_function
def test_each_math_function_keeps_its_digits(device, name, dtype):
    function = getattr(math, name)
    op = na.activation(lambda x: function(x))
    x = np.concatenate([X, X * 1e-6, X * (1000 if name in ("sin", "cos", "atan", "log1p", "asinh") else 1.2)]).astype(
        dtype
    )
    x = np.abs(x) if name in ("log", "sqrt") else x[x > -1] if name == "log1p" else x
    expected = exactly(getattr(mpmath, name), x)
    assert_within(device.call(op, x), expected, 5 * ulp(expected, dtype))
    expected = exactly(getattr(mpmath, name), x, 1)
    assert_within(device.call(op.backward, 1.0, x), expected, 8 * ulp(np.maximum(np.abs(expected), 1), dtype))


def _helper(v, gain=2):
    return gain * exp(-v * v)


@numba.njit
def _jitted_helper(v):
    return math.tanh(v)


class _Holder:
    @staticmethod
    def static(v):
        return math.atan(v)

    def method(self, v):
        return math.cos(v)


_BOUND, _PARTIAL, _TABLE = _Holder().method, functools.partial(_helper, gain=1), {"sin": math.sin}


def _with_statements(x):
    import math as local_math

    total = 0
    for k in range(1, 4):
        total += local_math.sin(k * x) / k
    if x > 1:
        return total
    elif x < -1 or 0.2 < x < 0.5:
        total *= x
    return total - 1


def _exact_statements(x):
    total = sum(mpmath.sin(k * x) / k for k in (1, 2, 3))
    return total if x > 1 else total * x - 1 if x < -1 or 0.2 < x < 0.5 else total - 1


STYLES = {
    "and": (lambda x: x * x if x > 0 and not x > 1 else -x, None),
    "mask": (lambda x: (x > 0) * x + 0.1 * (x <= 0) * x, None),
    "min and max": (lambda x: max(min(x, 1, 2 * x), -1.5) + abs(x), None),
    "powers": (lambda x: x**3 - (1 + x**2) ** -2 + (x * x + 1) ** 0.5 + (abs(x) + 1) ** 1.3 + 2**x, None),
    "constant": (lambda x: 3, lambda x: mpmath.mpf(3)),
    "helpers": (lambda x: _helper(x, gain=3) + _jitted_helper(x), lambda x: 3 * mpmath.exp(-x * x) + mpmath.tanh(x)),
    "numpy": (
        lambda x: np.where(x > 0, np.log1p(np.abs(x)), np.float32(0.5) * np.arctan(x)) + np.clip(x, -1, 1) * np.pi,
        lambda x: (mpmath.log1p(x) if x > 0 else mpmath.atan(x) / 2) + max(-1, min(x, 1)) * mpmath.pi,
    ),
    "other ops": (
        lambda x: na.leaky_relu(x, 0.25) * na.gelu(x, approximate="none") + serf(x, beta=2),
        lambda x: max(x, x / 4) * x * mpmath.ncdf(x) + exact_serf(x, 2),
    ),
    "bias and gate": (
        lambda x: na.relu(x, bias=1.0) + na.reglu(x, x),
        lambda x: max(x + 1, 0) + max(x, 0) * x,
    ),
    "numbers on some paths": (
        lambda x: na.swiglu(x if x > 0 else 0.5, x) + na.relu(1, bias=x) + na.square.backward(x, 3) + na.prelu(x, 0.25),
        lambda x: (lambda g: g * mpmath.sigmoid(g))(x if x > 0 else 0.5) * x + max(1 + x, 0) + 6 * x + max(x, x / 4),
    ),
    "flat then steep": (lambda x: math.sqrt(max(x, 0)) + na.sqrt(na.relu(x)), lambda x: 2 * mpmath.sqrt(max(x, 0))),
    "held helpers": (
        lambda x: _Holder.static(x) + _BOUND(x) + _PARTIAL(x) + _TABLE["sin"](x),
        lambda x: mpmath.atan(x) + mpmath.cos(x) + mpmath.exp(-x * x) + mpmath.sin(x),
    ),
    "float types": (
        lambda x: float(x) * np.array([2], np.float32)[0] + np.finfo(np.float32).eps * isinstance(x, float),
        lambda x: 2 * x + mpmath.mpf(2) ** -23,
    ),
    "statements": (_with_statements, _exact_statements),
}


@pytest.mark.parametrize("style", STYLES)
def test_what_people_write(device, style):
    function, exact = STYLES[style]
    op = na.activation(function)
    assert_matches(device, op, exact or function, floor=4)
    nan = np.float32([np.nan])
    expected = [[3], [0]] if style == "constant" else [[np.nan], [np.nan]]
    np.testing.assert_array_equal([device.call(op, nan), device.call(op.backward, 1.0, nan)], expected)


def test_a_long_chain_of_conditions(device):
    arms = "".join(f"    elif x < {k}: return {k} * x\n" for k in range(1, 100))
    exec(f"def stairs(x):\n    if x < 0: return 0\n{arms}    return x", scope := {})
    x = np.arange(-0.5, 101, dtype=np.float32)
    assert device.call(na.activation(scope["stairs"]), x).tolist() == list(map(scope["stairs"], x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_numbers_and_remainders_are_exact(device, dtype):
    """Python's own are exact, and each slope is a whole number."""

    def pick(x, which=0.0):
        return (
            math.floor(x) if which == 0 else math.ceil(x) if which == 1 else round(x) if which == 2 else x % (which / 8)
        )

    halves = np.arange(-4, 4, 0.5, dtype=dtype)
    x = np.concatenate([halves, np.nextafter(halves, 9), np.nextafter(halves, -9), X * 1e6, X * 1e11], dtype=dtype)
    op = na.activation(pick)
    for which in (0, 1, 2, 3, -7, math.inf):
        np.testing.assert_array_equal(device.call(op, x, which), np.array([pick(v, which) for v in x.tolist()], dtype))
        assert set(device.call(op.backward, 1.0, x, which)) == {which not in (0, 1, 2)}


def test_numpys_names_and_a_divisor_that_varies(device):
    op = na.activation(lambda x: np.floor(x) + np.ceil(x) + np.rint(x) + np.round(x, 1) + np.mod(7, x) + np.arcsinh(x))
    x = np.float64([1.27])
    np.testing.assert_allclose(device.call(op, x), 1 + 2 + 1 + 1.3 + 7 % 1.27 + math.asinh(1.27), rtol=1e-15)
    np.testing.assert_allclose(device.call(op.backward, 1.0, x), -5 + 1 / math.hypot(1.27, 1), rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hypot_and_asinh_have_no_square_that_overflows(device, dtype):
    info = np.finfo(dtype)
    x = np.array([info.max / 8, -(info.max**0.6), info.smallest_normal, -64 * info.smallest_subnormal], dtype)
    op = na.activation(lambda x, which=0.0: math.asinh(x) if which else math.hypot(x * 2, x, np.hypot(x * 2, 0)))
    for which, expected in enumerate([3 * np.abs(x.astype(float)), exactly(mpmath.asinh, x)]):
        assert_within(device.call(op, x, which), expected, 4 * ulp(expected, dtype))


def test_an_inner_op_keeps_an_extreme_literal(device):
    op = na.activation(lambda x: na.tanh(x, 2.0**-200, 2.0**200))
    for dtype in (np.float32, np.float64):
        x = np.array([3, 1e-300], dtype)
        assert device.call(op, x).tolist() == x.tolist()


def test_a_run_time_exponent_takes_negative_bases():
    op = na.activation(lambda x, p=3.0: x**p)
    x = np.float32([-2, 0, 2])
    np.testing.assert_allclose([op(x), op(x, 2), op(x, 0.5), op(x, 0)], [x**3, x**2, [np.nan, 0, 2**0.5], x**0], 1e-6)
    np.testing.assert_allclose(op.backward(1.0, x), 3 * x**2, 1e-6)


def test_a_supplied_slope_is_used(device):
    @na.activation(slope=lambda x, width: abs(x) < width)
    def straight_through(x, *, width=1.0):
        return 1 if x > 0 else -1

    x = np.float32([-3, -0.5, 1.5])
    np.testing.assert_array_equal(device.call(straight_through, x), [-1, -1, 1])
    np.testing.assert_array_equal(device.call(straight_through.backward, 2.0, x, width=2), [0, 2, 2])


def test_a_gates_backward_in_a_supplied_slope():
    op = na.activation(lambda x: na.reglu(x, 3 * x), slope=lambda x: sum(na.reglu.backward(1, x, 3 * x)) + 2 * x)
    assert op.backward(1.0, 2.0) == 12


def test_a_supplied_slope_gets_its_parameters_by_name():
    assert na.activation(lambda x, a=2.0, b=3.0: a + b * x, slope=lambda x, b: b).backward(1.0, 1.0) == 3
    assert na.activation(lambda x: x, slope=lambda x: na.sigmoid.backward(2, y=x)).backward(1.0, 0.5) == 0.5
    with pytest.raises(TypeError, match="same names"):
        na.activation(lambda x, a=2.0: a * x, slope=lambda x, c: c)


def test_an_overflowing_step_leaves_the_slope_finite():
    slopes = na.activation(lambda x: 1 / (1 + math.exp(-x))).backward(1.0, np.float32([-52, -100]))
    np.testing.assert_allclose(slopes, [math.exp(-52), 0], rtol=1e-6)


def test_huge_exponents_saturate():
    np.testing.assert_array_equal(
        na.activation(lambda x: 2**x)(np.float32([3e38, np.inf, -np.inf])), [np.inf, np.inf, 0]
    )
    np.testing.assert_array_equal(na.power(np.float64([0.5, 1, 2]), gamma=np.inf), [0, 1, np.inf])


def test_it_has_all_that_a_built_in_has(device):
    x, b = X.reshape(10, 15), normal(15, seed=1)
    y, dx = device.call(serf, x + b), device.call(serf.backward, x, x + b)
    np.testing.assert_array_equal(device.call(serf, x, bias=b, out=np.empty_like(x)), y)
    np.testing.assert_array_equal(device.call(serf.backward, x, x, bias=b)[0], dx)
    np.testing.assert_array_equal(device.call(na.gated(serf), x + b, x), y * x)
    exact = exactly(exact_serf, X)
    assert_within(device.call(serf, X, precision="high"), exact, 0.51 * ulp(exact, np.float32))
    assert (serf.name, serf.__doc__) == ("serf", "x erf(softplus(βx)).")
    assert list(inspect.signature(serf).parameters) == ["x", "beta", "bias", "out", "precision"]
    assert serf not in na.activations()


def test_inside_compiled_code():
    both = numba.njit(lambda v: (serf(v, 2.0), serf.backward(1.0, v, beta=2.0)))
    assert both(X[0]) == (serf(X[0], 2), serf.backward(1.0, X[0], 2))


def run_python(code, *args, **options):
    env = os.environ | {"PYTHONPATH": str(Path(na.__file__).parents[1])}
    return subprocess.check_output([sys.executable, "-c", code, *args], env=env, **options)


def test_it_pickles_by_name_or_with_its_code():
    assert pickle.loads(pickle.dumps(serf)) is serf
    assert len(pickle.dumps(serf)) < 100
    made_at_the_prompt = run_python(
        "import math, pickle, sys, numba_act as na\n"
        "@na.activation\n"
        "def bump(x, gain=3.0): return gain * math.cos(x) + na.relu(x)\n"
        "sys.stdout.buffer.write(pickle.dumps(na.gated(bump)))"
    )
    assert pickle.loads(made_at_the_prompt)(0.0, 2.0) == 6
    assert pickle.loads(made_at_the_prompt) is pickle.loads(made_at_the_prompt)


def test_the_disk_cache_notices_an_edit_to_a_helper():
    code = (
        "import sys, numba_act as na\n"
        "exec(f'def helper(v): return v * {sys.argv[1]}')\n"
        "@na.activation\n"
        "def scaled(x): return helper(x)\n"
        "print(scaled(2.0))"
    )
    assert [float(run_python(code, factor)) for factor in "353"] == [6, 10, 6]


def _loops(x):
    while x > 1:
        x = x / 2
    return x


def _counts(x):
    return sum(x for _ in range(int(x)))


def _is_foreign(x):
    return math.gamma(x)


def _calls_numpy(x):
    return np.sinc(x)


def _divides_whole(x):
    return x // 2


@pytest.mark.parametrize(
    "function", [_loops, _counts, _is_foreign, _calls_numpy, _divides_whole], ids=lambda f: f.__name__
)
def test_what_cannot_be_compiled_names_its_line(function):
    line = inspect.getsourcelines(function)[0][1].strip()
    with pytest.raises(TypeError, match="Use arithmetic") as refusal:
        na.activation(function)
    assert f"line {function.__code__.co_firstlineno + 1}, `{line}`" in str(refusal.value)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: math.acosh(x), "function acosh"),
        (lambda x: math.remainder(x, 2), "function math.remainder"),
        (lambda x: np.arccosh(x), "function arccosh"),
        (lambda x: np.add.outer(x, x), "function add.outer"),
        (lambda x: x.cumsum(0), "method cumsum"),
        (lambda x: 2 // x, "//"),
        (lambda x: cmath.exp(x), "this function"),
    ],
)
def test_what_is_not_supported_says_so(function, name):
    with pytest.raises(TypeError, match=f"{name} is not supported"):
        na.activation(function)


def test_a_trained_tensor_is_not_compiled_in():
    torch = pytest.importorskip("torch")
    layer, frozen = torch.nn.PReLU(), torch.nn.Parameter(torch.ones(()), requires_grad=False)
    for function in (
        lambda x: x * layer.weight,
        lambda x: layer.weight * x,
        lambda x: x + layer.weight.exp(),
        lambda x: x**layer.weight,
        lambda x: x * math.exp(layer.weight),
        lambda x: x * float(layer.weight),
        lambda x: x if x > frozen else 0,
    ):
        with pytest.raises(TypeError, match="pass it as an argument"):
            na.activation(function)
    assert na.activation(lambda x: torch.sqrt(torch.tensor(4.0)) * x + x * torch.tensor(1.0))(3.0) == 9


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, out=1.0: x, "cannot be named 'out'"),
        (lambda x, gain=1j: x, "real scalar"),
        (lambda *xs: 0, "named parameters"),
        (lambda x: None, "expected a real number"),
        (lambda x: na.softplus(x, 0), "beta is 0"),
        (lambda x: na.relu(x, out=x), "out has no meaning"),
        (3, "needs a function"),
    ],
)
def test_a_bad_definition_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        na.activation(function)
