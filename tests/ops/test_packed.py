"""Packed ops, side by side and interleaved, and the clamped gate."""

import pickle

import numpy as np
import pytest
from exact import assert_within, normal, slope, ulp, value
from kinds_of_call import FLOATS, each_float
from own_ops import assert_all_equal, exact_lstm, lstm_cell, small_integers, summed_to

import numba_act as na


@na.activation
def weighted(a, b, c, d):
    return a * b + 2 * c - 3 * d


def split(x, parts, interleaved):
    return [x[..., k::parts] for k in range(parts)] if interleaved else np.split(x, parts, -1)


def joined(parts, interleaved):
    return np.stack(parts, -1).reshape(*parts[0].shape[:-1], -1) if interleaved else np.concatenate(parts, -1)


LAYOUTS = {
    "dense": lambda x: x,
    "transposed": np.asfortranarray,
    "rows with gaps": lambda x: np.pad(x, [(0, 0), (0, 5)])[:, :-5],
    "off the boundary": lambda x: np.pad(x.ravel(), (1, 0))[1:].reshape(x.shape),
    "reversed": lambda x: x[:, ::-1].copy()[:, ::-1],
    "expanded": lambda x: np.broadcast_to(x[:1], x.shape),
}


@pytest.mark.parametrize(
    ("parts", "interleaved", "dtype"),
    [(2, True, FLOATS[0]), (2, True, FLOATS[2]), (3, True, FLOATS[0]), (4, True, FLOATS[3]), (3, False, FLOATS[0])],
    ids=str,
)
def test_parts_are_found_in_every_layout(device, parts, interleaved, dtype):
    op = na.packed(weighted, parts, interleaved)
    for width in (1, 7, 48, 1100):
        for lay_out in LAYOUTS.values():
            x, dy, *rest = small_integers((5, parts * width), (5, width), *[width] * (4 - parts), dtype=dtype)
            x = lay_out(x)
            a, b, c, d = *split(x, parts, interleaved), *rest
            assert_all_equal([device.call(op, x, *rest)], [(a * b + 2 * c - 3 * d).astype(dtype)])
            terms = dy * b, dy * a, 2 * dy, -3 * dy
            sums = map(summed_to, terms[parts:], rest)
            expected = [each.astype(dtype) for each in (joined(terms[:parts], interleaved), *sums)]
            gradients = device.call(op.backward, dy, x, *rest)
            assert_all_equal(gradients if rest else [gradients], expected)


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_gradient_may_overwrite_the_packed_input(device, interleaved):
    x, dy = small_integers((6, 80), (6, 40))
    (gate, up), given = split(x, 2, interleaved), device.put(x.copy())
    assert na.packed(na.reglu, interleaved=interleaved).backward(device.put(dy), given, out=given) is given
    assert_all_equal([na.to_host(given)], [joined([dy * up * (gate > 0), dy * np.maximum(gate, 0)], interleaved)])


def test_a_packed_cell(device):
    z, c, dh, dc = (normal((3, width), seed=seed, scale=1) for seed, width in enumerate((96, 24, 24, 24)))
    results, (*dz, dc_before) = exact_lstm(dh, dc, *split(z, 4, False), c)
    cell = na.packed(lstm_cell, parts=4)
    got = *device.call(cell, z, c), *device.call(cell.backward, (device.put(dh), device.put(dc)), z, c)
    for result, exact in zip(got, (*results, joined(dz, False), dc_before), strict=True):
        assert_within(result, exact, 12 * ulp(np.maximum(abs(exact), 1), np.float32))


def exact_clamped(dy, gate, up, limit, beta, shift):
    """The value, and the terms of the gradients of gate, up, limit, beta and shift."""
    dy, gate, up = (x.astype(np.float64) for x in (dy, gate, up))
    low, factor = np.minimum(gate, limit), np.clip(up, -limit, limit) + shift
    silu, by_gate = value("silu", low, beta=beta), dy * factor * slope("silu", low, beta=beta)
    by_limit = by_gate * (gate > limit) + dy * silu * np.sign(up) * (abs(up) > limit)
    by_beta = dy * factor * low * low * slope("sigmoid", beta * low)
    return silu * factor, by_gate * (gate <= limit), dy * silu * (abs(up) <= limit), by_limit, by_beta, dy * silu


@each_float
def test_gpt_osss_gate(device, dtype):
    x, dy = normal((4, 600), dtype, scale=5), normal((4, 300), dtype, 1, 1)
    x[0, :6] = 7, 7, 7, -7, 8, 8  # gradients pass at the limits
    op, parameters = na.packed(na.clamped_swiglu, interleaved=True), {"limit": 7, "beta": 1.75, "shift": 1}
    y, dgate, dup, *_ = exact_clamped(dy, *split(x, 2, True), **parameters)
    got = device.call(op, x, **parameters), device.call(op.backward, dy, x, **parameters)
    for result, exact in zip(got, (y, joined([dgate, dup], True)), strict=True):
        assert_within(result, exact, ulp(np.maximum(abs(exact), 2), dtype) * (0.52 if dtype.itemsize == 2 else 12))
    assert got[1][0, :6].astype(bool).tolist() == [True] * 4 + [False] * 2


def test_the_clamped_gates_parameters_can_learn(device):
    dy, gate, up = (normal((50, 8), np.float64, seed) for seed in range(3))
    parameters = {"limit": np.array(2.0), "beta": np.array(1.5), "shift": np.array([0.5])}
    terms = exact_clamped(dy, gate, up, 2.0, 1.5, 0.5)[1:]
    gradients = device.call(na.clamped_swiglu.backward, dy, gate, up, **parameters)
    for got, term, like in zip(gradients, terms, (gate, up, *parameters.values()), strict=True):
        np.testing.assert_allclose(got, summed_to(term, like), rtol=1e-12, atol=1e-14, strict=True)


def test_the_clamped_gates_special_values():
    gate, up = np.array([[np.inf, -np.inf, np.nan, 1], [np.inf, 1, 1, np.nan]])
    expected = [7 * value("silu", 7.0), 0, np.nan, np.nan]
    np.testing.assert_allclose(na.clamped_swiglu(gate, up), expected, rtol=1e-15)
    np.testing.assert_array_equal(na.clamped_swiglu.backward(1, gate, up), [[0, 0, np.nan, np.nan]] * 2)
    assert na.clamped_swiglu(40.0, 3.0, limit=np.inf) == 120
    with pytest.raises(ValueError, match=r"limit is -1\.0; it must not be negative"):
        na.clamped_swiglu(gate, up, -1)
    with pytest.raises(ValueError, match="up has shape"):
        na.clamped_swiglu(gate, up[:1])


def test_pickling():
    for op in (na.clamped_swiglu, na.packed(na.clamped_swiglu, interleaved=True), na.packed(lstm_cell, 4).backward):
        assert pickle.loads(pickle.dumps(op)) is op


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: na.packed(na.silu), TypeError, "must be an op of several inputs"),
        (lambda: na.packed(na.packed(weighted, 2)), TypeError, "not yet packed"),
        (lambda: na.packed(weighted, 2.0), TypeError, "parts is 2.0"),
        (lambda: na.packed(weighted, True), TypeError, "parts is True"),
        (lambda: na.packed(weighted, interleaved="yes"), TypeError, "interleaved is 'yes'"),
        (lambda: na.packed(weighted, 5), ValueError, "parts is 5, but weighted has 4 inputs; use 2 to 4"),
        (lambda: na.packed(weighted)(np.ones(6)), ValueError, "x has the length 6 on axis -1; it must split into 4"),
        (lambda: na.packed(weighted, interleaved=True)(1.0), ValueError, "needs an axis to split"),
        (lambda: na.packed(weighted, 3)(np.ones(6), np.ones(6)), ValueError, r"d has shape \(6,\); it must broadcast"),
        (lambda: na.activation(lambda x: na.silu_and_mul(x)), TypeError, "splits an array"),
    ],
)
def test_errors(make, error, message):
    with pytest.raises(error, match=message):
        make()
