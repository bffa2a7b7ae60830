"""A signature may have any number of inputs, results and sums. No public op needs them all, so these are made up."""

import numpy as np
import pytest

import numba_act as na
from numba_act._dispatch.call import run
from numba_act._dispatch.signature import Operand, Role, Signature, X

WEIGHTS = [Operand(name, Role.BROADCAST, may_be_wider=True) for name in ("gain", "shift", "token", "scalar")]


def _values(op, parameters, x, gain, shift, token, scalar):
    return [x * gain + shift, x * token + scalar]


def _gradients(op, parameters, first, second, x, gain, shift, token, scalar):
    return [first * gain + second * token, first * x, first, second * x, second]


AFFINE = Signature("affine", (X, *WEIGHTS), (X, X), _values, takes_op=False)
AFFINE_BACKWARD = AFFINE.backward("affine_backward", _gradients)
THIRDS = Signature("thirds", (Operand("x", Role.PACKED, (2, 0, 1)),), (X,), lambda _, __, c, a, b: [a * b + c], False)
THIRDS_BACKWARD = THIRDS.backward("thirds_backward", lambda _, __, dy, c, a, b: [dy, dy * b, dy * a])


def calling(signature):
    return lambda *inputs, out=None: run(signature, na.identity, inputs, out=out)


def small_integers(*shapes, dtype=np.float32):
    """Every product and sum of these is exact."""
    rng = np.random.default_rng(0)
    return [np.asarray(rng.integers(-3, 4, shape), dtype) for shape in shapes]


def gradients(first, second, x, gain, shift, token, scalar):
    by_token = (second * x).sum(1, keepdims=True)
    return first * gain + second * token, (first * x).sum(0), first.sum(0), by_token, second.sum()


def assert_all_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_two_results_of_five_inputs(device):
    x, gain, shift, token, scalar = inputs = small_integers((9, 40), 40, 40, (9, 1), ())
    assert_all_equal(device.call(calling(AFFINE), *inputs), [x * gain + shift, x * token + scalar])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 5), (700, 48), (12, 20000), (0, 4)], ids=str)
def test_sums_of_three_shapes_in_one_call(device, shape, order):
    inputs = small_integers(shape, shape, shape, shape[1], shape[1], (shape[0], 1), ())
    inputs[2] = np.asarray(inputs[2], order=order)
    assert_all_equal(device.call(calling(AFFINE_BACKWARD), *inputs), gradients(*inputs))


def test_a_result_in_place_is_written_after_every_sum_has_read_it(device):
    inputs = small_integers((300, 16), (300, 16), (300, 16), 16, 16, (300, 1), ())
    expected, given = gradients(*inputs), [device.put(x) for x in inputs]
    results = calling(AFFINE_BACKWARD)(*given, out=(given[2], None, None, None, None))
    assert results[0] is given[2]
    assert_all_equal(map(na.to_host, results), expected)


def test_three_packed_parts(device):
    dy, x = small_integers((5, 8), (5, 24))
    a, b, c = np.split(x, 3, axis=1)
    np.testing.assert_array_equal(device.call(calling(THIRDS), x), a * b + c)
    np.testing.assert_array_equal(device.call(calling(THIRDS_BACKWARD), dy, x), np.hstack([dy * b, dy * a, dy]))
    with pytest.raises(ValueError, match="x has the length 8 on axis -1; it must split into 3 equal parts"):
        calling(THIRDS)(dy)


def test_a_backward_pass_has_a_backward_pass(device):
    def second(_, __, tc, ta, tb, dy, c, a, b):
        return [tc + ta * b + tb * a, 0 * c, tb * dy, ta * dy]

    twice = THIRDS_BACKWARD.backward("thirds_twice", second)
    tangent, dy, x = small_integers((5, 24), 8, (5, 24))
    (ta, tb, tc), (a, b, c) = np.split(tangent, 3, axis=1), np.split(x, 3, axis=1)
    expected = (tc + ta * b + tb * a).sum(0), np.hstack([tb * dy, ta * dy, 0 * c])
    assert_all_equal(device.call(calling(twice), tangent, dy, x), expected)


def test_the_outs_that_overlap_are_named():
    inputs, shared = small_integers((4, 6), (4, 6), (4, 6), 6, 6, (4, 1), ()), np.zeros(6, np.float32)
    with pytest.raises(ValueError, match=r"out\[1\] and out\[2\] overlap"):
        calling(AFFINE_BACKWARD)(*inputs, out=(None, shared, shared, None, None))
