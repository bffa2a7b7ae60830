"""Parameters that only the kernel sees, of every size: arrays, numbers in compiled code, and a formula's own."""

from functools import cache
from math import inf, nan

import exact as references
import ml_dtypes
import mpmath
import numba
import numpy as np
import pytest
from exact import ulp

import numba_act as na
from numba_act.testing._references import REFERENCES

mp = mpmath.mp.clone()
mp.prec = 200


def exp(u):
    """Far beyond where any product of parameters could bring it back, and quick there."""
    return mp.exp(max(-(10**5), min(u, 10**5)))


def expm1(u):
    return mp.expm1(u) if abs(u) < 1 else exp(u) - 1


def logistic(u):
    return 1 / (1 + exp(-u))


def bell(u):
    return logistic(u) * logistic(-u)


# Each gives the value, the slope by x and the slopes by the parameters. A list holds terms that may cancel.


def tanh(x, alpha, beta):
    unit, steepness = mp.tanh(max(-1000, min(alpha * x, 1000))), 4 * bell(2 * alpha * x)
    return beta * unit, alpha * beta * steepness, x * beta * steepness, unit


def softplus(x, beta):
    a = abs(beta * x)
    tail = mp.log1p(exp(-a))
    return (x if beta * x > 0 else 0) + tail / beta, logistic(beta * x), -(tail + a * logistic(-a)) / beta**2


def silu(x, beta):
    u = beta * x
    return x * logistic(u), [logistic(u), u * bell(u)], x * x * bell(u)


def elu(x, alpha):
    return (x, 1, 0) if x > 0 else (alpha * expm1(x), alpha * exp(x), expm1(x))


def selu(x, alpha, gamma):
    value, slope, by_alpha = elu(x, alpha)
    return gamma * value, gamma * slope, gamma * by_alpha, value


def celu(x, alpha):
    u = x / alpha
    return (x, 1, 0) if x > 0 else (alpha * expm1(u), exp(u), [expm1(u), -u * exp(u)])


def power(x, alpha, beta, gamma, epsilon):
    if (v := alpha + beta * x) <= max(epsilon, 0):
        return (0,) * 6
    value = exp(gamma * mp.log(v))
    by_base = gamma * value / v
    results = value, beta * by_base, by_base, x * by_base, value * mp.log(v), 0
    magnified = min(abs(gamma), 2**20) / 16  # the contract allows v a rounding
    return [[result, result * magnified, -result * magnified] for result in results]


def squareplus(x, b):
    root = mp.sqrt(x * x + b)
    value = (x + root) / 2 if x > 0 else b / (root - x) / 2
    return value, value / root, 1 / (4 * root)


def snake_beta(x, alpha, beta, epsilon):
    square, doubled, divisor = mp.sin(alpha * x) ** 2, mp.sin(2 * alpha * x), beta + epsilon
    by_divisor = -square / divisor**2
    return [x, square / divisor], [1, alpha * doubled / divisor], x * doubled / divisor, by_divisor, by_divisor


def snake(x, alpha, epsilon):
    value, slope, by_alpha, by_divisor, _ = snake_beta(x, alpha, alpha, epsilon)
    return value, slope, [by_alpha, by_divisor], by_divisor


def xielu(x, alpha_p, alpha_n, beta, epsilon):
    if x > 0:
        return [x, -x, beta * x, alpha_p * x * x], [1, -1, beta, 2 * alpha_p * x], x * x, 0, x, 0
    bend = expm1(min(x, epsilon))
    gap = [bend, -x] if x >= epsilon else [x * x / 2 if x > -1e-30 else bend - x]
    value = [x, -x, beta * x, *(alpha_n * term for term in gap)]
    slope = [1, -1, beta, alpha_n * (bend if x < epsilon else -1)]
    return value, slope, 0, [bend, -x], x, 0 if x < epsilon else alpha_n * exp(epsilon)


def leaky_relu(x, slope):
    return (x, 1, 0) if x > 0 else (slope * x, slope, x)


def linear(x, alpha, beta):
    return [alpha, beta * x], beta, 1, x


EXACT = {f.__name__: f for f in (tanh, softplus, silu, elu, selu, celu, power, squareplus, snake, snake_beta, xielu)}
EXACT |= {"leaky_relu": leaky_relu, "linear": linear}
BOUNDS = ["clipped_relu", "clamp", "hardtanh", "softshrink", "hardshrink", "threshold"]  # whose parameters only compare
ROWS = 1000


def test_every_op_with_parameters_is_here():
    assert {*EXACT, *BOUNDS} == {op.name for op in na.activations() if REFERENCES[op.name].defaults}


@cache
def columns(name, dtype, parameter_dtype):
    """x and the parameters. They have few digits, so that a product of two is exact."""
    rng, defaults = np.random.default_rng(0), na.get(name)._definition.default_values

    def numbers(exponents, dtype):
        info = ml_dtypes.finfo(dtype)
        exponents = np.clip(exponents, info.minexp - info.nmant + 3, info.maxexp - 1)
        return np.ldexp(rng.choice([-1, 1], ROWS) * rng.integers(8, 16, ROWS) / 8, exponents)

    def anywhere(dtype):
        info = ml_dtypes.finfo(dtype)
        reach = rng.choice([4, 30, info.maxexp, 1.4 * info.maxexp], ROWS)  # the last piles up at both ends
        return np.rint(rng.uniform(-reach, reach)).astype(int)

    parameters = [numbers(anywhere(parameter_dtype), parameter_dtype) for _ in defaults]
    if name == "celu":
        parameters[0] = np.ldexp(np.sign(parameters[0]), np.frexp(parameters[0])[1] - 1)
    if name == "squareplus":
        parameters[0] = abs(parameters[0])
    if name in ("power", "snake", "snake_beta", "xielu"):
        parameters[-1][rng.random(ROWS) < 0.5] = 0
    if name == "power":  # an exponent that leaves most results in range, and a base that is exact
        parameters[2] = np.where(rng.random(ROWS) < 0.8, rng.integers(-8, 9, ROWS) / 4, parameters[2])
        parameters[0][rng.random(ROWS) < 0.7] = 0
    scale = np.frexp(parameters[name == "power"])[1] * {"celu": 1, "squareplus": 0.5}.get(name, -1)
    where_it_bends = (scale + rng.integers(-8, 11, ROWS)).astype(int)
    x = numbers(np.where(rng.random(ROWS) < 0.5, where_it_bends, anywhere(dtype)), dtype)

    with np.errstate(all="ignore"):
        if name == "power":
            kept = (parameters[0] == 0) | (abs(np.log2(abs(parameters[0] / (parameters[1] * x)))) < 12)
        elif name.startswith("snake"):
            kept = (abs(parameters[0] * x) < 2**19) & (parameters[-2] + parameters[-1] != 0)
        else:
            kept = x == x
    return x[kept].astype(dtype), *(p[kept].astype(parameter_dtype) for p in parameters)


def assert_exact(name, given, results):
    """The value and the slope keep the contract. Slopes by parameters get 32 ULP, unless they are tiny."""
    info = ml_dtypes.finfo(given[0].dtype)
    largest, faults = float(info.max), []
    ulps = (0.51, 0.51, 1) if info.bits == 16 else (4, 8, 32)
    for row, numbers in enumerate(zip(*(column.astype(float).tolist() for column in given), strict=True)):
        for k, (result, terms) in enumerate(zip(results, EXACT[name](*map(mp.mpf, numbers)), strict=False)):
            terms = terms if isinstance(terms, list) else [terms]
            exact, got = mp.fsum(terms), float(result[row])
            allowed = ulps[min(k, 2)] * ulp(float(min(mp.fsum(terms, absolute=True), largest)), result.dtype)
            allowed += (k > 1) * float(info.smallest_normal) * 2**60
            if abs(got) == inf and exact * np.sign(got) + allowed > largest:
                continue
            if not abs(got - exact) <= allowed:
                faults.append(f"result {k} at {numbers} is {got}, and not {mp.nstr(exact, 9)}")
    assert not faults, f"{len(faults)} faults:\n" + "\n".join(faults[:5])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_arrays(device, name, dtype):
    op, given = na.get(name), columns(name, dtype, dtype)
    assert_exact(name, given, [device.call(op, *given), *device.call(op.backward, 1.0, *given)])


@pytest.mark.parametrize("name", ["softplus", "silu", "selu", "snake"])
def test_arrays_beside_16_bit_data(device, name):
    op, given = na.get(name), columns(name, "bfloat16", "float32")
    assert_exact(name, given, [device.call(op, *given), device.call(op.backward, 1.0, *given)[0]])


@pytest.mark.parametrize("name", ["softplus", "tanh", "celu", "snake"])
def test_parameters_that_a_formula_computes(device, name):
    op, (x, *parameters) = na.get(name), columns(name, "float32", "float32")
    own = na.activation(lambda x, a, b: op(x, *[-a, -b][: len(parameters)]))
    negated = -parameters[0], -parameters[-1]
    slope, *by_negated = device.call(own.backward, 1.0, x, *negated)
    assert_exact(name, (x, *parameters), [device.call(own, x, *negated), slope, *(-each for each in by_negated)])


def in_a_loop(device, op, x, *parameters):
    """The value and the slope, from compiled code."""

    def element(i, results, x, parameters):
        a, b, c, d = parameters[0, i], parameters[1, i], parameters[2, i], parameters[3, i]
        results[0, i] = op(*(x[i], a, b, c, d)[:arguments])
        results[1, i] = op.backward(*(1.0, x[i], a, b, c, d)[:with_dy])

    arguments, with_dy = len(parameters) + 1, len(parameters) + 2
    results, padded = device.put(np.empty((2, len(x)), x.dtype)), np.array((parameters * 4)[:4])
    if device.name == "cuda":
        from numba import cuda

        on_gpu = cuda.jit(device=True)(element)
        kernel = cuda.jit(lambda out, xs, given: on_gpu(cuda.blockIdx.x, out, xs, given))
        kernel[len(x), 1](results, device.put(x), device.put(padded))
    else:
        inlined = numba.njit(inline="always")(element)

        @numba.njit
        def loop(results, x, parameters):
            for i in range(len(x)):
                inlined(i, results, x, parameters)

        loop(results, x, padded)
    return na.to_host(results)


@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize("name", EXACT)
def test_float64_parameters_beside_float32_in_compiled_code(device, name):
    x, *narrow = columns(name, "float32", "float32")
    wider_x, *wide = columns(name, "float32", "float64")
    given = np.concatenate([x, wider_x]), *map(np.concatenate, zip(narrow, wide, strict=True))
    assert_exact(name, given, in_a_loop(device, na.get(name), *given))


@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize("name", ["softplus", "snake"])
def test_float64_in_compiled_code(device, name):
    given = columns(name, "float64", "float64")
    assert_exact(name, given, in_a_loop(device, na.get(name), *given))


@pytest.mark.parametrize("name", ["snake", "snake_beta", "xielu", "power"])
def test_numbers_too(device, name):
    op, given = na.get(name), [column[:100] for column in columns(name, "float64", "float64")]
    rows = [(np.array([x]), *parameters) for x, *parameters in zip(*given, strict=True)]
    values = np.concatenate([device.call(op, *row) for row in rows])
    assert_exact(name, given, [values, np.concatenate([device.call(op.backward, 1.0, *row) for row in rows])])


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_limits(device, name, dtype, size):
    op, x = na.get(name), np.array([-inf, inf, nan], dtype)
    parameters = dict(op._definition.defaults) | {next(iter(op._definition.defaults)): size}
    arrays = {key: np.full_like(x, number) for key, number in parameters.items()}
    np.testing.assert_allclose(device.call(op, x, **arrays), references.value(name, x, **parameters), rtol=1e-6)
    if not REFERENCES[name].oscillates:
        got = device.call(op.backward, 1.0, x, **arrays)[0]
        np.testing.assert_allclose(got, references.slope(name, x, **parameters), rtol=1e-6)


def test_xielu_with_an_epsilon_far_below_zero(device):
    assert device.call(na.xielu, np.float32([-1]), 1, 2, 0.25, -1000)[0] == pytest.approx(-0.25, abs=1e-6)


def test_an_extreme_channel_leaves_the_others_alone(device):
    x = np.random.default_rng(0).standard_normal((3, 3000), np.float32)
    ordinary, mixed = np.float32([[1], [1], [2]]), np.float32([[1], [1e-20], [2]])
    for op in (na.snake, na.anti_aliased(na.snake)):
        before, after = (device.call(op.backward, x * x, x, alpha, 0) for alpha in (ordinary, mixed))
        wide = device.call(op.backward, *(each.astype(float) for each in (x * x, x, mixed)), 0)
        for unchanged, got, expected in zip(before, after, wide, strict=True):
            np.testing.assert_array_equal(got[::2], unchanged[::2])
            np.testing.assert_allclose(got[1], expected[1], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(device.call(na.snake.backward, 1.0, x, mixed, 0)[1][1], np.sum(x[1] ** 2), rtol=1e-5)


INVALID = [
    (na.softplus, [0]),
    (na.celu, [0]),
    (na.clamp, [2, 1]),
    (na.hardtanh, [nan, 1]),
    (na.threshold, [nan, 1]),
    (na.snake, [1, nan]),
]


@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize(("op", "parameters"), INVALID, ids=lambda case: getattr(case, "name", ""))
def test_invalid_parameters_give_nan(device, op, parameters):
    x = np.float32([-1, 0, 1.5])
    arrays = [np.full_like(x, parameter) for parameter in parameters]
    own = na.activation(lambda x, a=1.0, b=1.0: op(x, *[a + 0, b + 0][: len(parameters)]))
    assert np.isnan(device.call(op, x, *arrays)).all()
    assert np.isnan(device.call(op.backward, 1.0, x, *arrays)[0]).all()
    assert np.isnan(device.call(own, x, *arrays)).all()
    assert np.isnan(in_a_loop(device, op, x, *arrays)).all()


def test_other_invalid_parameters():
    assert np.isnan(na.clamped_swiglu([1.0], [1.0], np.array(-1.0))).all()
    from_output = numba.njit(lambda y, slope: na.leaky_relu.backward(1.0, y=y, negative_slope=slope))
    assert from_output(-1.0, 0.5) == 0.5
    assert np.isnan(from_output(1.0, -0.5))  # x may have been 1, or -2


def test_a_gate_takes_an_extreme_array(device):
    gate, beta = np.float32([-1e30]), np.float32([1e-30])
    assert device.call(na.clamped_swiglu, gate, np.float32([1]), 7, beta)[0] == pytest.approx(-1e30 / (1 + np.e))


def test_an_inner_op_keeps_the_numbers_that_are_written_beside_its_other_parameters():
    own = na.activation(lambda x, beta=1.0: na.tanh(x, 1e-60, beta))
    assert own(np.float32([1e30]), 2)[0] == pytest.approx(2e-30, abs=0)
    alpha = np.array(3.0)
    assert na.activation(lambda x: na.elu(x, alpha))(-inf) == -3
