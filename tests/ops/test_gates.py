"""glu, the gates and their packed forms."""

import numpy as np
import pytest
from exact import DTYPES, assert_within, normal, slope, ulp, value

import numba_act as na

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def allowed(exact, dtype, ulps, floor=0):
    """16-bit results are rounded once. The float64 reference here has a few roundings of its own."""
    working = ulp(np.maximum(np.abs(exact), floor), np.float32 if dtype.itemsize == 2 else dtype)
    if dtype.itemsize == 2:
        return 0.5 * ulp(exact, dtype) + 0.03 * ulp(np.maximum(np.abs(exact), floor), dtype)
    return working * (ulps if dtype == np.float32 else 200)


@each_dtype
@pytest.mark.parametrize(("gate", "name"), [(na.swiglu, "silu"), (na.geglu, "gelu"), (na.reglu, "relu")], ids=str)
def test_gates_against_exact_products(device, gate, name, dtype):
    dy, g, up = (normal((37, 129), dtype, seed) for seed in range(3))
    wide_dy, wide_up = dy.astype(np.float64), up.astype(np.float64)
    y = value(name, g) * wide_up
    assert_within(device.call(gate, g, up), y, allowed(y, dtype, 9))
    dgate, dup = device.call(gate.backward, dy, g, up)
    exact_dgate, exact_dup = wide_dy * wide_up * slope(name, g), wide_dy * value(name, g)
    assert_within(dgate, exact_dgate, allowed(exact_dgate, dtype, 18, np.abs(wide_dy * wide_up) / 8))
    assert_within(dup, exact_dup, allowed(exact_dup, dtype, 9))
    assert dgate.dtype == dup.dtype == dtype


@pytest.mark.parametrize("op", na.activations(), ids=lambda op: op.name)
def test_any_op_gates_as_an_ieee_product(device, op):
    g = np.float32([*normal(60), np.inf, -np.inf, np.nan, 0, 1])
    up = np.float32([*normal(60, seed=1), 0, np.inf, 1, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(device.call(na.gated(op), g, up), device.call(op, g) * up)


@pytest.mark.parametrize("op", [na.sigmoid, na.tanh, na.selu, na.gelu, na.silu, na.mish, na.exp], ids=str)
def test_products_with_tiny_tails_are_ieee_products(device, op):
    """Sorted, so that some vectors hold only ordinary tails, some only tiny ones, and some both."""
    g = np.linspace(-120, 120, 4001, dtype=np.float32)
    exponents = np.random.default_rng(0).integers(-40, 40, g.size, np.int32)
    factor = np.ldexp(normal(g.size), exponents)
    factor[::97], factor[1::97], factor[2::97] = np.inf, -0.0, 1e-42
    values = device.call(op, g)
    ones = np.ones(7, np.float32)  # too few for the CPU's main loop
    slopes = np.concatenate([device.call(op.backward, ones, part) for part in np.resize(g, (572, 7))])[: g.size]
    dgate, dup = device.call(na.gated(op).backward, factor, g, np.ones_like(g))
    results = [device.call(op.backward, factor, g), dgate, device.call(na.gated(op), g, factor), dup]
    with np.errstate(all="ignore"):
        for result, exact in zip(results, [factor * slopes] * 2 + [factor * values] * 2, strict=True):
            np.testing.assert_array_equal(result, exact)
            assert np.array_equal(np.signbit(result[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.mark.parametrize("precision", ["default", "high", "fast"])
def test_gates_take_a_precision_and_their_ops_parameters(device, precision):
    dy, g, up = (normal(100, seed=seed) for seed in range(3))
    options = {"beta": 0.5, "precision": precision}
    np.testing.assert_array_equal(device.call(na.swiglu, g, up, **options), device.call(na.silu, g, **options) * up)
    dgate, dup = device.call(na.swiglu.backward, dy, g, up, **options)
    np.testing.assert_array_equal(dgate, device.call(na.silu.backward, dy * up, g, **options))
    np.testing.assert_array_equal(dup, device.call(na.silu, g, **options) * dy)


def test_named_gates_are_the_gated_ops():
    assert (na.gated("silu"), na.gated(na.gelu), na.gated(3)) == (na.swiglu, na.geglu, na.reglu)


@pytest.mark.parametrize("width", [1, 8, 1001, 2048])
@pytest.mark.parametrize(
    ("packed", "op"),
    [(na.silu_and_mul, na.silu), (na.gelu_and_mul, na.gelu), (na.gelu_tanh_and_mul, na.gelu_tanh)],
    ids=str,
)
def test_packed_forms_put_the_gate_first(device, packed, op, width):
    x, dy = normal((3, 5, 2 * width), np.float16), normal((3, 5, width), np.float16, 1)
    g, up = (half.copy() for half in np.split(x, 2, -1))
    np.testing.assert_array_equal(device.call(packed, x), device.call(na.gated(op), g, up))
    halves = device.call(na.gated(op).backward, dy, g, up)
    np.testing.assert_array_equal(device.call(packed.backward, dy, x), np.concatenate(halves, -1))


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_glu_puts_the_gate_second(device, axis):
    x = normal((4, 6, 16))
    a, b = (half.astype(np.float64) for half in np.split(x, 2, axis))
    dy = normal(a.shape, seed=1)
    y, dx = a * value("sigmoid", b), np.concatenate([dy * value("sigmoid", b), dy * a * slope("sigmoid", b)], axis)
    assert_within(device.call(na.glu, x, axis=axis), y, 9 * ulp(y, np.float32))
    assert_within(device.call(na.glu.backward, dy, x, axis=axis), dx, 18 * ulp(dx, np.float32))


def test_backward_leaves_its_inputs_alone_unless_they_are_out(device):
    host = [normal((9, 64), seed=seed) for seed in range(3)]
    dy, g, up = (device.put(array.copy()) for array in host)
    expected = [na.to_host(gradient) for gradient in na.swiglu.backward(dy, g, up)]
    for array, original in zip((dy, g, up), host, strict=True):
        np.testing.assert_array_equal(na.to_host(array), original)
    dgate, dup = na.swiglu.backward(dy, g, up, out=(g, None))
    assert dgate is g
    np.testing.assert_array_equal([na.to_host(dgate), na.to_host(dup)], expected)
