"""Parameters that are fixed while a kernel compiles, and formulas that check their parameters."""

import inspect
import pickle

import numba
import numpy as np
import pytest

import numba_act as na

X = np.float32([-2, 3])
same = np.testing.assert_array_equal


@na.activation
def shaped(x, gain=2.0, square=False, mode="plain", alpha=None, terms=(0,), axis=-1):
    if mode not in ("plain", "negated"):
        raise ValueError(f"there is no mode {mode!r}")
    y = gain * (x * x if square is True else x) + sum(terms) + 10 * (axis + 1)
    y = y if alpha is None else y * alpha
    return -y if mode == "negated" else y


@na.activation
def mixed(a, b, swap=False, weight=None):
    a, b = (b, a) if swap else (a, b)
    return a - b, a * (1 if weight is None else weight)


@pytest.mark.parametrize(
    "options",
    [{}, {"square": True}, {"square": np.True_, "gain": 3}, {"mode": "negated"}, {"terms": (1, 2.5)}, {"axis": 0}],
    ids=str,
)
def test_each_choice_of_options_is_the_function_with_those(device, options):
    function = shaped._definition.written.source.functions[0]
    plain = {name: bool(value) if name == "square" else value for name, value in options.items()}
    same(device.call(shaped, X, **options), function(X, **plain))


def test_options_come_by_position_and_are_in_the_signature():
    same(shaped(X, 1, True, "negated"), [-4, -9])
    same(shaped.backward(1.0, X, 1, True), [-4, 6])
    same(shaped.derivative(X, square=True, order=2), [4, 4])
    same(na.gated(shaped)(X, X, square=True), [-16, 54])
    assert inspect.signature(shaped).parameters["alpha"].default is None
    assert list(inspect.signature(mixed).parameters)[:4] == ["a", "b", "swap", "weight"]


def test_true_is_not_taken_for_one():
    same([shaped(X, square=True), shaped(X, square=1)], [[8, 18], [-4, 6]])


def test_a_default_of_none_takes_a_number_or_an_array(device):
    same(device.call(shaped, X, alpha=0.5), X)
    dx, dalpha = device.call(shaped.backward, 1.0, X, alpha=np.float32([3]))
    same(dx, [6, 6])
    assert dalpha == 2
    same(device.call(mixed, X, 2 * X, True, X), [X, 2 * X * X])
    same(device.call(mixed.backward, (None, 1.0), X, 2 * X, True, X), [[0, 0], X, 2 * X])


def test_options_inside_a_formula():
    outer = na.activation(lambda x, gain=1.0, square=False: shaped(x, square=square, alpha=gain) + mixed(x, 1, True)[0])
    same(outer(X, 2, True), [19, 34])
    with pytest.raises(TypeError, match="square is a value that only the kernel will know"):
        na.activation(lambda x: shaped(x, square=x > 0))


def test_options_inside_compiled_code():
    assert numba.njit(lambda v, a: shaped(v, square=True, mode="negated", alpha=a, axis=0))(3.0, 0.5) == -14
    with pytest.raises(numba.TypingError, match="square is an option, so it must be a constant"):
        numba.njit(lambda v, flag: shaped(v, square=flag))(3.0, True)


def test_options_under_dask():
    da = pytest.importorskip("dask.array")
    lazy = da.from_array(X, chunks=1)
    same(da.stack([shaped(lazy), shaped(lazy, square=True)]).compute(), [[-4, 6], [8, 18]])
    chosen = shaped._definition.match((), {"terms": (1, 2), "alpha": 1.0})[0]
    assert pickle.loads(pickle.dumps(chosen)) is chosen


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: shaped(X, square=X), "square is an array.*it is an option"),
        (lambda: shaped(X, mode="other"), r"line \d+, `raise ValueError.*there is no mode 'other'"),
        (lambda: na.activation(lambda x, both=False: (x, x) if both else x)(X, True), "2 results here, and 1"),
        (lambda: na.activation(lambda a, b, both=False: (a, b) if both else a)(X, X, True), "2 results here, and 1"),
    ],
)
def test_a_bad_option_is_refused(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def _checked(x, width=1.0):
    if width <= 0:
        raise ValueError(f"width is {width:.1f}")
    assert width < 100, "too wide"
    return x / width


def test_a_formula_may_check_its_parameters():
    op = na.activation(_checked)
    same([op(X), op(X, 0.5)], [X, 2 * X])
    with pytest.raises(ValueError, match=r"width is -1\.0"):
        op(X, -1)
    with pytest.raises(AssertionError, match="too wide"):
        op.backward(1.0, X, width=100)
    same(op(X, np.float32([2, -1])), [-1, np.nan])  # an array's values are not looked at


def test_an_inner_op_checks_its_parameters_too():
    inner = na.activation(_checked)
    with pytest.raises(ValueError, match=r"width is -2\.0"):
        na.activation(lambda x, gain=1.0: inner(x, 2 * gain))(X, -1)


def test_a_default_that_fails_its_own_check_says_so():
    with pytest.raises(ValueError, match=r"width is 0\.0"):
        na.activation(lambda x, width=0.0: _checked(x, width))
