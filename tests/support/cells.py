"""Cells to scan, the same in plain PyTorch, and the Python loop that a scan must agree with."""

import math

import numpy as np

import numba_act as na


@na.activation(slope=lambda x: 1 / (1 + (math.pi * x) ** 2))
def spike(x):
    return 1 if x > 0 else 0


@na.activation
def lif(x, v, decay=0.9, threshold=1.0):
    v = decay * v + x
    fired = spike(v - threshold)
    return fired, v - fired * threshold


@na.activation
def leaky(x, h, decay=0.5):
    h = decay * h + x
    return h, h


@na.activation
def oscillator(x, gate, reset, u, v, damping=0.8):
    """Two states that feed each other, and a mask that clears one."""
    u = 0 if reset else u
    u, v = damping * u - na.tanh(v) + x, v + na.sigmoid(gate) * (u - v)
    return u * v, u, v


@na.activation
def running_product(x, product):
    return product * x, product * x


def plain_lif(x, v, decay=0.9, threshold=1.0):
    v = decay * v + x
    smooth = (math.pi * (v - threshold)).atan() / math.pi  # whose slope is the spike's
    fired = (v > threshold) + (smooth - smooth.detach())
    return fired, v - fired * threshold


def plain_leaky(x, h, decay=0.5):
    h = decay * h + x
    return h, h


def plain_oscillator(x, gate, reset, u, v, damping=0.8):
    u = u.where(~reset, 0)
    u, v = damping * u - v.tanh() + x, v + gate.sigmoid() * (u - v)
    return u * v, u, v


def looped(cell, inputs, states, *, axis=0, reverse=False, library=np, **parameters):
    """The stacked results and the last states. `library` is NumPy or PyTorch."""
    shape = inputs[0].shape

    def at(array, time):
        if isinstance(array, float):
            return array
        return library.moveaxis(library.broadcast_to(array, shape), axis, 0)[time, ...]

    states = [library.broadcast_to(state, at(inputs[0], 0).shape) for state in states]
    steps = {}
    for time in range(shape[axis])[:: -1 if reverse else 1]:
        results = cell(*[at(x, time) for x in inputs], *states, **{k: at(x, time) for k, x in parameters.items()})
        steps[time], states = results[: -len(states)], results[-len(states) :]
    stacked = [library.stack(each, axis) for each in zip(*[steps[time] for time in sorted(steps)], strict=True)]
    return *stacked, *states


def normal(*shapes, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.normal(size=shape)).astype(dtype) for shape in shapes]


def assert_same_bits(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        result, wanted = np.asarray(result), np.asarray(wanted)
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_array_equal(result.view(f"u{result.itemsize}"), wanted.view(f"u{result.itemsize}"))
