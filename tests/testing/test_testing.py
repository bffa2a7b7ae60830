"""`grade` tells good kernels from bad ones, and the contract measures error as documented."""

import subprocess
import sys
from functools import partial
from math import inf, nan
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import numba_act as na
import numba_act.testing
from numba_act.testing import grade
from numba_act.testing._contract import DTYPES, Contract
from numba_act.testing._oracle import Oracle

MAX32, TINY32 = float(np.finfo(np.float32).max), 2.0**-149


def rounded_once(function):
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


def judge(name, x, result, dtype=np.float32, backward=False, precision="default", **parameters):
    oracle = Oracle(Contract(name, backward, np.dtype(dtype), parameters), np.array([x], dtype))
    return oracle.tally(np.array([result], dtype), precision)


def python(code):
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=root, check=False)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_correctly_rounded_kernel_scores_half_a_ulp(dtype):
    report = grade(rounded_once(np.sqrt), "sqrt", dtype)
    assert 0.49 < report.worst_ulp <= 0.5
    assert report.wrong_specials == 0


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_bad_result_is_found(dtype):
    step = 2 * float(ml_dtypes.finfo(dtype).eps)
    report = grade(lambda x: np.where(x == 3, np.array(3 + 5 * step, dtype), x), "identity", dtype)
    assert (report.worst_ulp, report.worst_input, report.wrong_specials) == (5, 3, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("op", "backward", "kernel", "low", "high"),
    [
        ("gelu", False, lambda x: x / 2 * (1 + scipy.special.erf(x / 2**0.5)), -40, -5),
        ("elu", False, lambda x: np.where(x > 0, x, np.exp(x) - 1), -1e-6, 0),
        ("softplus", False, lambda x: np.log1p(np.exp(x)), 88, inf),
        ("sigmoid", True, lambda x: scipy.special.expit(x) * (1 - scipy.special.expit(x)), 15, 750),
        ("identity", False, lambda x: np.where(abs(x) < np.finfo(x.dtype).tiny, 0, x), -1e-37, 1e-37),
    ],
    ids=["1 + erf cancels", "exp - 1 cancels", "exp overflows", "y(1 - y) cancels", "subnormals flushed"],
)
def test_textbook_faults_are_caught_where_they_happen(op, backward, kernel, low, high, dtype):
    report = grade(kernel, op, dtype, backward)
    assert report.worst_ulp > 1e6
    assert low < report.worst_input < high


@pytest.mark.parametrize(
    ("op", "kernel", "count"),
    [
        ("relu", lambda x: np.where(x > 0, x, 0), 2046),
        ("relu", lambda x: np.where(x < 0, 0, x), 1),
        ("silu", rounded_once(lambda x: x * scipy.special.expit(x)), 1),
        ("sigmoid", rounded_once(lambda x: np.where(x == -inf, 6e-8, scipy.special.expit(x))), 1),
        ("log", rounded_once(lambda x: np.where(x == 0, -6e4, np.log(x))), 2),
        ("sqrt", rounded_once(lambda x: np.sqrt(abs(x))), 31 * 1024),
    ],
    ids=["drops NaN", "keeps -0", "inf * 0", "misses a limit", "misses a pole", "ignores the domain"],
)
def test_wrong_special_values_are_counted_apart(op, kernel, count):
    report = grade(kernel, op, np.float16)
    assert report.wrong_specials == count
    assert report.worst_ulp <= 0.5


@pytest.mark.parametrize("op", [na.exp, "EXP", 54, na.Op.EXP])
def test_op_can_be_named_in_any_way(op):
    assert grade(rounded_once(np.exp), op, "bfloat16") == grade(rounded_once(np.exp), "exp", ml_dtypes.bfloat16)


@pytest.mark.parametrize(
    "slope",
    [
        lambda dy, x: dy * np.exp(x),
        lambda x: np.exp(x),
        lambda x, scale=1: scale * np.exp(x),
        lambda x: np.exp(x, out=x),
        np.exp,
        na.exp.backward,
        partial(na.exp.backward, precision="high"),
    ],
)
def test_slopes_may_take_dy_or_not(slope):
    assert grade(slope, "exp", np.float16, backward=True).worst_ulp < 1


def test_a_higher_order_is_graded_by_its_digits_in_the_tails_alone():
    def textbook(x):
        return -2 * np.tanh(x) * (1 - np.tanh(x) ** 2)

    def with_tails(x):
        return -2 * np.tanh(x) / np.cosh(x) ** 2

    report = grade(textbook, "tanh", np.float32, order=2)
    assert report.worst_ulp > 1e6 and abs(report.worst_input) >= 8
    report = grade(rounded_once(lambda x: with_tails(x) + 2**-20 * (abs(x) < 8)), "tanh", np.float32, order=2)
    assert 8 <= report.worst_ulp <= 8.5 and report.wrong_specials == 0


def test_the_first_orders_are_the_value_and_the_slope():
    assert grade(np.square, "square", np.float16, order=0) == grade(np.square, "square", np.float16)
    assert grade(np.exp, "relu", np.float16, order=1) == grade(np.exp, "relu", np.float16, backward=True)
    assert grade(lambda dy, x: 2 * dy + 0 * np.sign(x), "square", np.float16, backward=True, order=2).worst_ulp == 0


@pytest.mark.parametrize(("order", "error"), [(7, ValueError), (-1, ValueError), (0, ValueError), (2.0, TypeError)])
def test_a_bad_order_is_refused(order, error):
    with pytest.raises(error, match=f"order is {order}"):
        grade(np.exp, "exp", np.float16, backward=True, order=order)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("exp", "exp", np.float32), TypeError, "function must be a callable.*got str"),
        ((np.exp, "gleu", np.float32), ValueError, "gelu"),
        ((np.exp, na.glu, np.float32), ValueError, "op must be one of"),
        ((np.exp, "exp", np.int32), TypeError, "dtype must be.*float32.*int32"),
        ((np.exp, "exp", None), TypeError, "dtype must be.*None"),
        ((np.exp, "exp", "float33"), TypeError, "dtype must be.*float33"),
        ((lambda x: x[1:], "exp", np.float16), ValueError, r"shape \(65536,\), got shape \(65535,\)"),
        ((lambda x: x.astype(float), "exp", np.float16), TypeError, "dtype float16, got float64"),
    ],
)
def test_bad_arguments_are_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        grade(*arguments)


@pytest.mark.parametrize(
    ("name", "x", "result", "ulps"),
    [
        ("identity", 1.5, 1.5 + 3 * 2**-23, 3),
        ("identity", 5 * TINY32, 3 * TINY32, 2),
        ("identity", 0, TINY32, 1),
        ("sigmoid", 100, 1 - 3 * 2**-24, 3),  # the exact value is under 1, though its float64 is not
        ("identity", MAX32, inf, 1),
        ("identity", MAX32 - 2**106, inf, 5),
        ("square", 2**64, inf, 0),
        ("square", 2**65, MAX32, 3 * 2**24 + 1),
        ("exp", 1000, inf, 0),
        ("exp", 1000, -inf, inf),
        ("exp", 1000, MAX32, inf),
        ("identity", 1, nan, inf),
    ],
)
def test_ulps(name, x, result, ulps):
    assert judge(name, x, result).worst_error == ulps


def test_float64_overflow_is_measured_like_the_others():
    largest = np.finfo(np.float64).max
    assert judge("identity", largest, inf, np.float64).worst_error == 1
    assert judge("exp", 1e300, inf, np.float64).worst_error == 0
    assert judge("exp", 710, largest, np.float64).worst_error > 1e15


def test_the_floor_applies_only_to_slopes_near_their_crossing():
    assert judge("hardswish", -1.5, 2**-24, backward=True).worst_error == 4
    assert judge("hardswish", -3.5, 2**-24, backward=True).worst_error > 1e30
    assert judge("hardswish", -3, 2**-24).worst_error > 1e30


def test_fast_is_measured_against_its_tolerance():
    assert judge("identity", 0, 5e-5, precision="fast").worst_error == pytest.approx(0.5)
    assert judge("identity", 1000, 1000.25, precision="fast").worst_error == pytest.approx(2.5)
    assert judge("identity", 1.5, 1.5 + 2**-9, np.float16, precision="fast").worst_error == 2


def test_bounds():
    bounds = {
        dtype.name: [
            Contract("exp", slope, dtype).bound(each) for each in ("default", "high", "fast") for slope in (0, 1)
        ]
        for dtype in DTYPES
    }
    half = [0.51, 0.51, 0.51, 0.51, 1, 1]
    assert bounds == {"float16": half, "bfloat16": half, "float32": [4, 8, 0.51, 0.51, 1, 1], "float64": [4, 8] * 3}


def test_simple_bounds_catch_what_the_error_bound_lets_through():
    assert judge("sigmoid", 30, 1 + 2**-23).out_of_range == 1
    assert judge("softplus", -200, -TINY32).out_of_range == 1
    assert judge("sigmoid", 30, 1).out_of_range == 0


def test_a_limit_that_is_not_a_float_gets_the_usual_bound():
    assert judge("selu", -inf, -1.7580993).wrong_specials == 0
    assert judge("selu", -inf, -1.7581).wrong_specials == 1


def test_parameters_may_be_off_by_one_rounding_and_no_more():
    rounded, x = np.float32(0.3), np.float32(0.30001)
    assert judge("softshrink", x, x - rounded, lambd=0.3).worst_error == 0
    assert judge("softshrink", x, x - np.nextafter(rounded, 1), lambd=0.3).worst_error > 1e3
    assert judge("leaky_relu", -1.5, -1.5 * float(np.float16(0.3)), negative_slope=0.3).worst_error > 1e3


def test_only_grade_is_public():
    assert [name for name in vars(numba_act.testing) if not name.startswith("_")] == ["grade"]


def test_importing_the_package_leaves_the_extra_alone():
    done = python("import sys, numba_act; print({'mpmath', 'scipy.special', 'numba_act.testing'} & set(sys.modules))")
    assert done.stdout.strip() == "set()", done.stderr


@pytest.mark.parametrize("missing", ["mpmath", "scipy"])
def test_a_missing_library_names_the_extra(missing):
    done = python(f"import sys; sys.modules[{missing!r}] = None; import numba_act.testing")
    assert done.stderr.splitlines()[-1].startswith("ImportError")
    assert "extra `testing`" in done.stderr.splitlines()[-1]
