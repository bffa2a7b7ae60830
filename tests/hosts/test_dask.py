"""Dask arrays: lazy, blockwise, checked at once, and right on a cluster of processes."""

import math
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from own_ops import affine, masked
from scipy import special
from scipy.special import expit
from spies import spy_on_runners

import numba_act as na
from numba_act._runtime import threads

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

X, UP, DY = np.random.default_rng(0).standard_normal((3, 5, 4, 6))
ROW, CHANNELS = UP[0, 0], UP[0, :, :1]
LEFT, RIGHT = X[..., :3], X[..., 3:]
TOP, BOTTOM = X[:, :2], X[:, 2:]
SOFT = special.softmax(X, 1)


def silu(x):
    return x * expit(x)


def silu_slope(x):
    return expit(x) * (1 + x * expit(-x))


# name: the call, its inputs, and the exact results
FORMS = {
    "forward": (lambda x: na.silu(x, 2.0), [X], [silu(2 * X) / 2]),
    "backward": (na.silu.backward, [DY, X], [DY * silu_slope(X)]),
    "broadcast dy": (na.silu.backward, [CHANNELS, X], [CHANNELS * silu_slope(X)]),
    "from y": (lambda dy, y: na.tanh.backward(dy, y=y), [DY, np.tanh(X)], [DY / np.cosh(X) ** 2]),
    "bias": (lambda x, b: na.silu(x, bias=b), [X, ROW], [silu(X + ROW)]),
    "bias backward": (
        lambda dy, x, b: na.silu.backward(dy, x, bias=b),
        [DY, X, ROW],
        [DY * silu_slope(X + ROW), (DY * silu_slope(X + ROW)).sum((0, 1))],
    ),
    "whole bias from y": (lambda dy, y, b: na.exp.backward(dy, y=y, bias=b), [DY, SOFT, UP], [DY * SOFT] * 2),
    "prelu": (na.prelu, [X, CHANNELS], [np.where(X > 0, X, CHANNELS * X)]),
    "prelu backward": (
        na.prelu.backward,
        [DY, X, CHANNELS],
        [DY * np.where(X > 0, 1, CHANNELS), (DY * np.minimum(X, 0)).sum((0, 2))[:, None]],
    ),
    "parameter": (
        lambda dy, x, b: na.linear.backward(dy, x, beta=b),
        [DY, X, CHANNELS],
        [DY * CHANNELS, (DY * X).sum((0, 2))[:, None]],
    ),
    "several results": (affine, [X, ROW, UP, CHANNELS], [X * ROW + UP, X * CHANNELS + X * X]),
    "several backward": (
        lambda dy, *inputs: affine.backward((dy, None), *inputs),
        [DY, X, ROW, UP, CHANNELS],
        [DY * ROW, (DY * X).sum((0, 1)), DY, 0 * CHANNELS],
    ),
    "several packed": (
        lambda dy, *inputs: na.packed(affine, 2, interleaved=True).backward((dy, None), *inputs),
        [DY[..., :3], X, LEFT, CHANNELS],
        [np.repeat(DY[..., :3], 2, -1) * X[..., [1, 0, 3, 2, 5, 4]], DY[..., :3], 0 * CHANNELS],
    ),
    "mask": (lambda x, y: masked.backward(1.0, x, y > 0)[0], [X, UP], [2 * X * (UP > 0)]),
    "derivative": (lambda x: na.exp.derivative(x, order=2), [X], [np.exp(X)]),
    "gate": (na.swiglu, [X, UP], [silu(X) * UP]),
    "gate backward": (na.swiglu.backward, [DY, X, UP], [DY * UP * silu_slope(X), DY * silu(X)]),
    "packed": (na.silu_and_mul, [X], [silu(LEFT) * RIGHT]),
    "packed backward": (
        na.silu_and_mul.backward,
        [DY[..., :3], X],
        [np.concatenate([DY[..., :3] * RIGHT * silu_slope(LEFT), DY[..., :3] * silu(LEFT)], -1)],
    ),
    "glu": (lambda x: na.glu(x, 1), [X], [TOP * expit(BOTTOM)]),
    "glu backward": (
        lambda dy, x: na.glu.backward(dy, x, 1),
        [ROW, X],
        [ROW * np.concatenate([expit(BOTTOM), TOP * expit(BOTTOM) * expit(-BOTTOM)], 1)],
    ),
    "softmax": (lambda x: na.softmax(x, 1), [X], [SOFT]),
    "log_softmax": (lambda x: na.log_softmax(x, -3), [X], [special.log_softmax(X, 0)]),
    "softmax backward": (
        lambda dy, y: na.softmax.backward(dy, y=y, axis=1),
        [DY, SOFT],
        [SOFT * (DY - (DY * SOFT).sum(1, keepdims=True))],
    ),
}


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """For each call that reaches a kernel in this process, whether it could have used Numba's threads."""
    seen = spy_on_runners(monkeypatch, threads.layer_to_use)
    with dask.config.set(scheduler="synchronous"):
        yield seen


def of_unknown_sizes(array, chunks=2, axis=0):
    lazy = da.from_array(array, chunks)
    return lazy[(slice(None),) * axis + (da.ones(lazy.shape[axis], chunks=(lazy.chunks[axis],), dtype=bool),)]


def check(results, expected, **compute):
    results = results if isinstance(results, tuple) else (results,)
    assert all(isinstance(result, da.Array) for result in results)
    for lazy, computed, exact in zip(results, dask.compute(*results, **compute), expected, strict=True):
        assert (lazy.dtype, lazy.ndim) == (exact.dtype, exact.ndim)
        assert_allclose(computed, exact, rtol=1e-12, atol=1e-14, strict=True)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_is_lazy_and_blockwise_and_serial(launches, name):
    function, inputs, expected = FORMS[name]
    results = function(*(da.from_array(array, 2 + k % 2) for k, array in enumerate(inputs)))
    assert not launches
    check(results, expected)
    assert len(launches) > 1 and not any(launches)
    for result in results if isinstance(results, tuple) else [results]:
        for index in np.ndindex(result.numblocks):
            block = result.blocks[index]
            assert block.compute().shape == block.shape


@pytest.mark.parametrize(
    ("name", "lazy"), [(name, k) for name, (_, inputs, _) in FORMS.items() if inputs[1:] for k in range(len(inputs))]
)
def test_one_dask_operand_among_numpy_ones(name, lazy):
    function, inputs, expected = FORMS[name]
    check(function(*(da.from_array(a, 3) if k == lazy else a for k, a in enumerate(inputs))), expected)


@pytest.mark.parametrize("name", FORMS)
def test_unknown_chunk_sizes(launches, name):
    function, inputs, expected = FORMS[name]
    results = function(*(of_unknown_sizes(array) if array.ndim == X.ndim else array for array in inputs))
    assert not launches
    check(results, expected)


def test_a_split_axis_of_unknown_length():
    check(na.glu(of_unknown_sizes(X, 3, axis=1), 1), [TOP * expit(BOTTOM)])
    odd = na.glu(of_unknown_sizes(X), 0)
    with pytest.raises(ValueError, match="odd length 5"):
        odd.compute()


def test_unknown_blocks_that_differ_do_not_broadcast():
    x = da.arange(6.0, chunks=3)
    with pytest.raises(ValueError, match="a block of dy has shape"):
        na.silu.backward(x[x % 3 == 0], x[x >= 0]).compute()


def test_python_numbers_scalars_and_empty_arrays():
    dx = 2 * silu_slope(X + 0.5)
    check(na.silu.backward(2, da.from_array(X, 2), bias=0.5), [dx, dx.sum()])
    check(na.silu(da.from_array(X, 2).sum()), [silu(X.sum())])
    check(na.softmax(da.from_array(X, 2).sum()), [np.float64(1)])
    check(na.prelu.backward(1.0, da.zeros((0, 6), chunks=2), ROW), [np.zeros((0, 6)), np.zeros(6)])
    check(na.swiglu(da.zeros(0, chunks=((0, 0),)), da.zeros(0, chunks=((0, 0, 0),))), [np.zeros(0)])


@pytest.mark.parametrize("dtype", ["int32", "bool", ">f8"])
def test_integers_and_swapped_bytes_give_float64(dtype):
    x = np.arange(5).astype(dtype)
    check(na.silu(da.from_array(x, 2)), [silu(x.astype(float))])


def test_chunks_are_kept_except_along_a_row():
    x = da.ones((100, 60), chunks=(30, 7))
    assert na.swiglu(x, x.rechunk(11)).chunks == x.chunks
    assert na.softmax(x).chunks == (x.chunks[0], (60,))
    assert na.glu(x, 0).chunks == ((50,), x.chunks[1])
    with dask.config.set({"array.chunk-size": 5 * 60 * 8}):
        assert na.softmax(x).chunksize == (5, 60)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_summed_gradient_is_rounded_once(dtype):
    """The first block's share, 2049, has no 16-bit form, and the second cancels all but its last bit."""
    dy = da.from_array(np.array([[2048], [1], [-2048], [0]], dtype), 2)
    for bias in np.zeros(1, dtype), np.zeros(1, np.float32):
        dx, db = dask.compute(*na.identity.backward(dy, dy, bias=bias))
        assert (dx.dtype, db.dtype, db.tolist()) == (dtype, bias.dtype, [1])


def test_precision_reaches_the_blocks():
    x = np.linspace(-9, 9, 999, dtype=np.float32)
    exact = silu(x.astype(float))
    high = na.to_host(na.silu(da.from_array(x, 100), precision="high"))
    assert type(high) is np.ndarray
    assert (abs(high - exact) <= 0.51 * np.spacing(abs(high))).all()


def scaled(factor):
    return na.activation(lambda x: factor * x)


def test_different_calls_have_different_keys():
    x = da.from_array(X, 2)
    results = [na.elu(x), na.elu(x, 2), na.celu(x), na.elu(x, precision="fast"), na.elu(x + 1), na.elu(x, bias=1)]
    results += [na.elu(x, bias=2), na.elu.backward(x, x), na.elu.backward(x, y=x), na.softmax(x.rechunk(-1), 0)]
    results += [na.softmax(x.rechunk(-1), 1), *na.swiglu.backward(x, x, x), scaled(2)(x), scaled(3)(x)]
    assert len({result.name for result in results}) == len(results)


def test_the_same_call_has_the_same_keys_in_every_process():
    call = "[a.name for a in na.elu.backward(1.0, da.ones((4, 3), chunks=2), 0.5, bias=np.ones(3))]"
    program = f"import dask.array as da, numpy as np, numba_act as na; print({call})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == str(eval(call))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: na.relu(x.astype(complex)), TypeError, "x has dtype complex128"),
        (lambda x: na.relu(da.ma.masked_less(x, 0)), TypeError, "x is a masked array"),
        (lambda x: na.swiglu(x, x.astype("f4")), TypeError, "up has dtype float32"),
        (lambda x: na.swiglu(x, x[0]), ValueError, r"up has shape \(4, 6\)"),
        (lambda x: na.relu(x, bias=np.ones(5)), ValueError, r"bias has shape \(5,\)"),
        (lambda x: na.relu(of_unknown_sizes(X), bias=np.ones(5)), ValueError, r"broadcast to \(nan, 4, 6\)"),
        (lambda x: na.swiglu(of_unknown_sizes(X), X), ValueError, "compute_chunk_sizes"),
        (lambda x: na.glu(x, 0), ValueError, "odd length 5"),
        (lambda x: na.softmax(x, 3), ValueError, "axis is 3"),
        (lambda x: na.relu(x, precision="best"), ValueError, "precision is 'best'"),
        (lambda x: na.softplus(x, 0), ValueError, "beta is 0"),
        (lambda x: na.relu(x, out=x), ValueError, "out cannot be used with Dask"),
        (lambda x: na.relu(X, out=x), ValueError, "out cannot be used with Dask"),
        (lambda x: na.swiglu.backward(x, x, x, out=(None, X.copy())), ValueError, "out cannot be used with Dask"),
        (lambda x: na.swiglu(x, pytest.importorskip("torch").tensor(X)), TypeError, "up is a Tensor, beside a Dask"),
    ],
)
def test_errors_come_at_the_call(launches, call, error, message):
    with pytest.raises(error, match=message):
        call(da.from_array(X, 2))
    assert not launches


@na.activation
def serf(x, beta=1.0):
    return x * math.erf(na.softplus(beta * x))


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 2, "processes": True, "host": "127.0.0.1"}
    no_dashboard = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(**options, **no_dashboard) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        yield client


def test_every_form_on_a_cluster(client, launches):
    for function, inputs, expected in FORMS.values():
        check(function(*(da.from_array(a, 3 + k % 2) for k, a in enumerate(inputs))), expected, scheduler=client)
    assert not launches


def test_users_activations_on_a_cluster(client, launches):
    """One is imported by the workers, two travel by value under one name, and one comes from a notebook."""
    notebook = {"__name__": "__main__", "na": na, "math": math, "triple": scaled(3)}
    exec("@na.activation\ndef wave(x, k=1.0):\n    return triple(math.sin(k * x))", notebook)
    x, wave = da.from_array(X, 3), notebook["wave"]
    results = serf(x, 2), scaled(2)(x), scaled(5)(x), *na.gated(wave).backward(1.0, x, UP, k=2)
    expected = X * special.erf(np.logaddexp(0, 2 * X)), 2 * X, 5 * X, 6 * np.cos(2 * X) * UP, 3 * np.sin(2 * X)
    check(results, expected, scheduler=client)
    assert not launches


def test_to_device_leaves_a_dask_array_alone():
    x = da.from_array(X, 2)
    assert na.to_device(x) is x
    assert_array_equal(na.to_device(x, "cpu"), X, strict=True)
