"""A formula gives what the same function gives in NumPy, or is refused."""

import copy
import math
import pickle
import random
import time
from types import SimpleNamespace

import ml_dtypes
import numba
import numpy as np
import pytest

import numba_act as na

NAN, INF = math.nan, math.inf
same = np.testing.assert_array_equal


def f32(*values):
    return np.float32(values)


def _aliased(x):
    y = 2 * x
    z = y
    z += 1
    return y * z


def _catches_its_refusal(x):
    try:
        return np.cumsum(x)
    except TypeError:
        return x


def _checks_its_input(x):
    if x < 0:
        raise ValueError("x is negative")
    return x


_GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: np.max([x, 2 * x]), "over all the elements"),
        (lambda x: np.max([x, 0], 1), "along another axis"),
        (lambda x: max(x), "looking along an axis"),
        (lambda x: x[0], "indexing"),
        (lambda x: x.astype(np.int32), "a cast to integers"),
        (lambda x: x.astype(ml_dtypes.float8_e4m3fn), "a cast to float8_e4m3fn"),
        (lambda x: x.astype(complex), "a cast to complex128"),
        (lambda x: np.exp(x, out=x), "out="),
        (lambda x: np.nan_to_num(x, copy=False), "copy=False"),
        (lambda x: (x > 0) + (x > 1), r"`a \| b`"),
        (lambda x: (2 * (x > 0)) & (x > 1), "may be integers"),
        (lambda x: x * random.uniform(0.1, 0.9), "random numbers"),
        (lambda x: x if random.random() < 0.999 else -x, "random numbers"),
        (lambda x: x * np.random.rand(), "random numbers"),
        (lambda x: x * _GENERATOR.normal(), "random numbers"),
        (lambda x: x if hasattr(x, "ndim") else -x, "the method ndim"),
        (lambda x: x if x.dtype in {np.float32} else -x, "unhashable"),
        (lambda x: np.finfo((x * np.sqrt(2.0)).dtype).eps + x, "mixes several"),
        (lambda x: na.leaky_relu(x, np.ones(3)), "pass it as an argument"),
        (lambda x, p=2: x**p if isinstance(p, int) else x, "telling an int from a float"),
        (lambda x, n=2: sum(x for _ in range(n)), "the value of a parameter"),
        (lambda x: x if type(x) is np.ndarray else -x, r"type\(\)"),
        (lambda x: np.exp(x, dtype=float), "dtype="),
        (_aliased, "under another name"),
        (_catches_its_refusal, "function cumsum"),
        (_checks_its_input, "raise ValueError.*cannot raise an error for some values of an input"),
    ],
)
def test_what_would_mean_something_else_is_refused_at_its_line(formula, message):
    with pytest.raises(TypeError, match=message) as refusal:
        na.activation(formula)
    assert f"{__file__}, line " in str(refusal.value)


def test_max_along_a_list_and_assignments_to_one_name():
    @na.activation
    def formula(x):
        y = np.max([x, 2 * x], axis=0) + np.min([x, 0])
        y *= 2
        return y + na.leaky_relu(x, np.array([0.5]))

    same(formula(f32(-2, 3)), [-9, 15])


def test_integers_are_not_taken_for_conditions():
    either = na.activation(lambda x, a, b: np.where(a & b, x, 0))
    same(either(f32(5, 5), np.array([True, True]), np.array([True, False])), [5, 0])
    with pytest.raises(TypeError, match="may be integers"):
        either(np.float64([5]), np.array([1]), np.array([2]))


def test_a_detached_value_passes_no_gradient(device):
    rounded = na.activation(lambda x, step=1.0: x + na.detach(step * np.rint(x / step) - x))
    same(device.call(rounded, f32(0.75)), [1])
    same(device.call(rounded.backward, 3.0, f32(0.75), f32(1)), [[3], [0]])
    assert device.call(na.activation(lambda x: x * na.detach(x)).derivative, f32(3), order=2) == 0
    assert na.detach(x := f32(1)) is x


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrowing_cast_rounds_and_passes_the_gradient(device, dtype):
    op = na.activation(lambda x: x.astype(dtype).astype(np.float32))
    odd_nan = np.uint32([0x7FFFFFFF, 0x7F800001]).view(np.float32)
    x = np.concatenate([f32(1.3, -1e-7, 1e-40, 65519, 65520, 3.4e38, -INF, 1 + 2**-8, 1 + 2**-11), odd_nan] * 5)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype).astype(np.float32)
        same(device.call(op, x), expected)
        same(device.call(op, x, precision="high"), expected)
        same(device.call(op, x.astype(float)), expected)
    same(device.call(op.backward, 2.0, f32(1.3, 0)), [2, 2])


def test_each_input_has_its_arrays_dtype(device):
    @na.activation
    def sizes(x, other, gain=1.0):
        return 100 * x.dtype.itemsize + 10 * other.dtype.itemsize + gain.dtype.itemsize + (other.dtype == bool) * 20

    half, single = np.float16([0]), f32(0)
    assert device.call(sizes, single, single) == 444
    assert device.call(sizes, half, single) == 242
    assert device.call(sizes, half, half, single) == 224
    assert device.call(sizes, half, np.array([True])) == 232
    assert device.call(na.packed(sizes, interleaved=True), np.float16([0, 0]), single) == 224


def test_a_dtype_reaches_inner_ops_and_compiled_code():
    spacing = na.activation(lambda x: x + np.finfo(x.dtype).eps)
    outer = na.activation(lambda x: spacing(x) + 2 * spacing(np.float32(x)))
    assert outer(0.0) == 2**-52 + 2**-22
    assert numba.njit(lambda v: spacing(v))(np.float32(0)) == 2**-23


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_nan_to_num_gives_the_dtypes_own_limits(device, dtype):
    op, largest = na.activation(lambda x: np.nan_to_num(x, nan=7)), ml_dtypes.finfo(dtype).max
    x = np.array([NAN, INF, -INF, 2], dtype)
    same(device.call(op, x), np.array([7, largest, -largest, 2], dtype))
    same(device.call(op.backward, 1.0, x), [0, 0, 0, 1])


DROPS_NAN = {
    "isnan": lambda x: np.where(np.isnan(x), 0, x),
    "if": lambda x: 0 if math.isnan(x) else x,
    "equality": lambda x: np.where(x == x, x, 0),
    "isfinite": lambda x: np.where(np.isfinite(x), x, 0),
    "or": lambda x: np.where(np.isnan(x) | (x < 0), 0, x),
    "and": lambda x: np.where((x > 0) & ~np.isnan(x), x, 0),
    "short circuit": lambda x: x if x == x and x > 0 else 0,
    "then an ordering": lambda x: na.relu(np.where(np.isnan(x), 0, x)),
    "inner op": lambda x: max(_cleaned(x), -1),
    "after an ordering": lambda x: np.nan_to_num(np.where(x > 0, x, 0)),
}
KEEPS_NAN = {
    "ordering": lambda x: np.where(x > 0, x, 0),
    "max": lambda x: max(0, x),
    "undecided or": lambda x: np.where(np.isinf(x) | (x < 0), 0, 1) * np.where(np.isnan(x), 0, x),
    "taken arm": lambda x: np.where(np.isinf(x), 0, max(0, x)),
    "inner op": lambda x: np.where(_larger(x) > 5, 5, np.nan_to_num(x)),
}
_cleaned, _larger = na.activation(DROPS_NAN["isnan"]), na.activation(KEEPS_NAN["max"])


@pytest.mark.parametrize("name", DROPS_NAN)
def test_nan_does_not_come_out_of_an_arm_that_is_not_taken(device, name):
    op = na.activation(DROPS_NAN[name])
    same(device.call(op, f32(1, NAN)), [1, 0])
    same(device.call(op.backward, f32(3, INF), f32(1, NAN)), [3, 0])


@pytest.mark.parametrize("name", KEEPS_NAN)
def test_nan_spoils_an_ordering(device, name):
    op = na.activation(KEEPS_NAN[name])
    same(device.call(op, f32(1, NAN)), [1, NAN])
    same(device.call(op.backward, 3.0, f32(1, NAN)), [3, NAN])


def test_a_loss_can_mask_missing_labels(device):
    loss = na.activation(lambda x, label, known, w=1.0: np.where(known, (w * x - label) ** 2, 0))
    arrays = f32(1, 2, INF), f32(5, NAN, NAN), np.array([True, False, False]), f32(3)
    same(device.call(loss, *arrays), [4, 0, 0])
    dx, dlabel, _, dw = device.call(loss.backward, f32(1, NAN, INF), *arrays)
    same([dx, dlabel], [[-12, 0, 0], [4, 0, 0]])
    assert dw == -4


def test_a_nan_in_an_array_parameter_spoils_an_ordering(device):
    above = na.activation(lambda x, level=0.0: np.where(x > level, x, 0))
    same(device.call(above, f32(2, 2), f32(1, NAN)), [2, NAN])


def test_a_stated_slope_holds_in_every_arm(device):
    leaky = na.activation(lambda x: x if x > 0 else 0, slope=lambda x: 1 if x > 0 else 0.25)
    outer = na.activation(lambda x, gain: leaky(x) * gain + (x if x > 5 else 0))
    assert device.call(leaky.backward, 1.0, f32(-1)) == 0.25
    assert device.call(leaky.backward, 1.0, f32(-1), bias=f32(0))[0] == 0.25
    assert device.call(outer.backward, 1.0, f32(-1), f32(2))[0] == 0.5


def test_all_kernels_agree_whatever_happens_to_the_globals():
    scope = {"na": na, "np": np}
    exec(
        "GAIN, TABLE = 1, {'shift': 0}\n"
        "def helper(v): return v * GAIN + TABLE['shift']\n"
        "op = na.activation(lambda x, flip=False: helper(-x if flip else x).astype(x.dtype))",
        scope,
    )
    op = scope["op"]
    scope["GAIN"] = 2  # before the first kernel
    assert op(f32(1)) == 2
    scope["GAIN"], scope["TABLE"]["shift"] = 5, 100
    assert (op.backward(1.0, f32(1)), op(1.0), op(f32(1), flip=True)) == (2, 2, -2)
    _, (_, code) = op.__reduce__()
    assert na.activation(pickle.loads(code)[0])(1.0) == 2


def test_a_change_that_no_snapshot_holds_is_refused_where_it_would_show():
    settings = SimpleNamespace(gain=2)
    op = na.activation(lambda x, flip=False: settings.gain * (-x if flip else x))
    assert op(f32(1)) == 2
    settings.gain = 5
    assert op.backward(1.0, 1.0) == 2
    with pytest.raises(TypeError, match="reads something that has changed"):
        op(f32(1), flip=True)


def test_an_op_is_not_pickled_with_another_meaning():
    settings = SimpleNamespace(gain=2)
    op = na.activation(lambda x: settings.gain * x)
    assert op(1.0) == 2
    settings.gain = 5
    assert copy.deepcopy(op) is op
    with pytest.raises(TypeError, match="reads something that has changed"):
        pickle.dumps(op)


def test_a_test_for_infinity_sees_what_overflows_in_16_bits(device):
    op = na.activation(
        lambda x: (np.where(np.isfinite(np.exp(x)), np.exp(x), 0), np.nan_to_num(np.exp(x), posinf=0, neginf=0))
    )
    same(device.call(op, np.float16([0, 12])), [[1, 0], [1, 0]])


def test_conditions_as_numbers():
    op = na.activation(lambda x: x.astype(((x > 0) * 0.5 + x).dtype) + (x > 0).astype(int) + ((x > 0) ^ (x > 2)))
    same(op(f32(-1, 1, 3)), [-1, 3, 4])


def test_a_librarys_own_function_is_to_be_wrapped():
    with pytest.raises(TypeError, match="wrap it in a function of your own"):
        na.activation(np.tanh)


def test_a_formula_that_differs_from_run_to_run_is_refused():
    with pytest.raises(TypeError, match="does not do the same each time"):
        na.activation(lambda x: x * time.perf_counter_ns())(1.0)


def test_a_formula_beyond_the_limit_is_refused_when_it_is_defined():
    def chained(x):
        for _ in range(250):
            x = math.tanh(x)
        return x

    with pytest.raises(TypeError, match=r"`x = math.tanh\(x\)`.*over \d+ operations"):
        na.activation(chained)
