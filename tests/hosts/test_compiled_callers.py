"""Ops inside the user's own @njit and @cuda.jit code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from exact import normal
from own_ops import lstm_cell, masked

import numba_act as na
from numba_act._runtime import cuda as cuda_runtime
from numba_act._runtime.processor import processor

X = np.float32([*normal(200, scale=4), *normal(50, scale=60), 0, -0.0, 1e-40, np.inf, -np.inf, np.nan])


def mapped(device, function, x, columns=1, **options):
    """`function(v)`, a tuple, for each element, from inside a compiled loop or kernel."""
    out = device.put(np.zeros((columns, x.size), x.dtype))
    if device.name == "cpu":
        inner = numba.njit(**options)(function)

        def loop(x, out):
            for i in numba.prange(x.size):
                for k, result in enumerate(inner(x[i])):
                    out[k, i] = result

        numba.njit(**options)(loop)(x, out)
        return out
    cuda = cuda_runtime.require()
    inner = cuda.jit(device=True, **options)(function)

    def kernel(x, out):
        i = cuda.grid(1)
        if i < x.size:
            for k, result in enumerate(inner(x[i])):
                out[k, i] = result

    cuda.jit(**options)(kernel)[256, 32](device.put(x), out)
    return na.to_host(out)


def assert_same_bits(got, expected):
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), np.array(expected).view(f"u{got.itemsize}"))


@pytest.mark.parametrize("op", na.activations(), ids=lambda op: op.name)
def test_every_op_gives_the_bits_of_the_array_call(device, op):
    got = mapped(device, lambda v: (op(v), op.backward(1.5, v)), X, 2)
    assert_same_bits(got, [device.call(op, X), device.call(op.backward, 1.5, X)])


def test_gates_and_ops_of_several_inputs_give_the_bits_of_the_array_call(device):
    def calls(v):
        h, c = lstm_cell(v, 0.5, v, o=v, c=-1)
        di, _, _, _, dc = lstm_cell.backward((v, None), v, 0.5, v, v, -1)
        dgate, dup = na.swiglu.backward(2, v, v, beta=0.5)
        dx, none = masked.backward(1, v, v > 0)
        kept = masked(v, v > 0, fill=2) if none is None else v
        return h, c, di, dc, na.geglu(v, v, "tanh"), dgate, dup, na.clamped_swiglu(v, v, 2), na.prelu(v, 0.25), kept, dx

    x, call = X[None], device.call
    per_element = np.full_like(x, 0.5), x, x, np.full_like(x, -1)
    gradients = call(lstm_cell.backward, (device.put(x), None), x, *per_element)
    expected = [*call(lstm_cell, x, *per_element), gradients[0], gradients[4], call(na.geglu, x, x, "tanh")]
    expected += [*call(na.swiglu.backward, 2, x, x, 0.5), call(na.clamped_swiglu, x, x, 2), call(na.prelu, x, 0.25)]
    expected += [call(masked, x, x > 0, 2), call(lambda *arrays: masked.backward(1, *arrays)[0], x, x > 0)]
    assert_same_bits(mapped(device, calls, X, len(expected)), np.concatenate(expected))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_way_of_passing_arguments(device, dtype):
    def calls(v):
        return (
            na.elu(v, 0.5),
            na.tanh(v, beta=3, alpha=0.1),
            na.selu(x=v, precision="high"),
            na.gelu(v, precision="fast"),
            na.gelu(v, approximate="tanh"),
            na.elu.backward(2, v, alpha=0.5),
            na.sigmoid.backward(1.0, y=v),
            na.elu.backward(dy=1.0, y=v, alpha=0.25),
        )

    x = X.astype(dtype)
    assert_same_bits(mapped(device, calls, x, 8), device.call(calls, x))


def test_inner_expressions_are_guarded_as_in_the_array_call(device):
    def calls(v):
        return (
            na.tanh(v, 0.1, 0.7),
            na.celu(v, 0.3),
            na.celu(v, 1e6),
            na.power(v, 0, 16, 0.5, 0),
            na.power.backward(1.0, v, 0, 3, 2, 0),
        )

    x = np.float32([*X, 1e38, -1.2345678e-36, -1e-40])
    assert_same_bits(mapped(device, calls, x, 5), device.call(calls, x))


def test_a_callers_fastmath_does_no_damage(device):
    x = X[np.abs(X) < 10][:-1]  # a GPU's fastmath flushes subnormals in the caller's own moves
    got = mapped(device, lambda v: (na.gelu(v), na.gelu_tanh(v), na.sigmoid(v)), x, 3, fastmath=True)
    assert_same_bits(got, [device.call(op, x) for op in (na.gelu, na.gelu_tanh, na.sigmoid)])


def test_prange_and_vectorize():
    @numba.njit(parallel=True, fastmath=True)
    def in_parallel(x):
        y = np.empty_like(x)
        for i in numba.prange(x.size):
            y[i] = na.mish(x[i])
        return y

    assert_same_bits(in_parallel(X), na.mish(X))
    with np.errstate(all="ignore"):
        assert_same_bits(numba.vectorize(lambda v: na.mish(v))(X), na.mish(X))


def test_an_op_can_be_an_argument():
    apply = numba.njit(lambda op, v: op(v) + op.backward(10, v))
    assert (apply(na.relu, 2.0), apply(na.square, 2.0)) == (12, 44)


def test_an_op_comes_back_to_python_as_itself():
    own = na.activation(lambda x: 2 * x)

    @numba.experimental.jitclass([("op", numba.typeof(na.gelu)), ("slope", numba.typeof(own.backward))])
    class Layer:
        def __init__(self, op, slope):
            self.op, self.slope = op, slope

    layer = Layer(na.gelu, own.backward)
    assert layer.op is na.gelu
    assert layer.slope is own.backward


def test_x_alone_decides_the_type():
    call = numba.njit(lambda dy, v: na.elu.backward(dy, v, 0.5))
    for v in (np.float32(1), 1.0, 1):
        call(1.0, v)
    assert [str(signature.return_type) for signature in call.nopython_signatures] == ["float32", "float64", "float64"]


def test_the_callers_loop_vectorises():
    """With AVX-512 it calls a vector function for an op that has a table, and has any other inline."""

    @numba.njit
    def cell(h, x, out):
        for i in range(x.size):
            out[i] = na.sigmoid(x[i]) * na.elu(h[i])

    cell(X, X, X.copy())
    code = cell.inspect_llvm(cell.signatures[0])
    loop = re.findall(r"^define [^\n]*@_ZN\w*cell.*?^}", code, re.DOTALL | re.MULTILINE)[0]
    assert re.search(r"llvm\.fma\.v\d+f32", loop)
    assert bool(re.search(r"call <\d+ x float> @numba_act_", loop)) == processor().avx512
    assert "fpext" not in code


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: na.gelu(x), "real scalars there, but got array"),
        (lambda x: na.elu(x[0], slope=1.0), "unknown parameter 'slope'"),
        (lambda x: na.elu(x[0], precision="rough"), "'default', 'high' or 'fast'"),
        (lambda x: na.gelu(x[0], approximate=True), "'none' or 'tanh'"),
        (lambda x: na.gelu.backward(1.0, y=x[0]), "pass x instead"),
        (lambda x: na.elu.backward(1.0, x[0], y=x[0]), "exactly one"),
        (lambda x: na.elu.backward(1.0), "missing"),
        (lambda x: na.elu(x[0], bias=1.0), "add the bias to x"),
    ],
)
def test_a_bad_call_is_a_clear_typing_error(function, message):
    with pytest.raises(numba.TypingError, match=message):
        numba.njit(function)(X)


def test_the_callers_cache_hits_in_a_second_process(tmp_path):
    script = tmp_path / "caller.py"
    script.write_text(
        "import numba, numba_act as na\n"
        "@na.activation\n"
        "def twice(x): return 2 * na.relu(x)\n"
        "@numba.njit(cache=True)\n"
        "def cell(x): return twice(x) + na.sigmoid.backward(1.0, x - 3)\n"
        "print(cell(3.0), len(cell.stats.cache_hits))\n"
    )
    env = os.environ | {"PYTHONPATH": str(Path(na.__file__).parents[1])}
    runs = [subprocess.check_output([sys.executable, "-W", "error", script], env=env, text=True) for _ in range(2)]
    assert runs == ["6.25 0\n", "6.25 1\n"]
