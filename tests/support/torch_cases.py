"""What the PyTorch tests share."""

import math

import pytest
import torch
from own_ops import lstm_cell, masked

import numba_act as na

on_each_device = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@na.activation
def serf(x, beta=1.0):
    return x * math.erf(na.softplus(beta * x))


def normal(*shape, place="cpu", dtype=torch.float32, seed=0, grad=False):
    data = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return data.to(place, dtype).requires_grad_(grad)


def operands(shapes, **options):
    return [normal(*shape, seed=k, **options) for k, shape in enumerate(shapes)]


def with_gradients(function, *inputs):
    """The result, and then the gradient of each input."""
    y = function(*inputs)
    return y, *torch.autograd.grad(y, inputs, normal(*y.shape, place=y.device, dtype=y.dtype, seed=9))


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


X = (3, 4)
CALLS = {  # each form, and each way in which its backward pass is fed, with the shapes of its inputs
    "gelu": (lambda x: na.gelu(x), [X]),
    "gelu approximate": (lambda x: na.gelu(x, approximate="tanh"), [X]),
    "elu with alpha": (lambda x: na.elu(x, 0.3), [X]),
    "clamp to infinity": (lambda x: na.clamp(x, low=0, high=math.inf), [X]),
    "relu": (lambda x: na.relu(x), [X]),
    "linear": (lambda x: na.linear(x, 1, beta=3), [X]),
    "own op": (lambda x: serf(x, beta=0.5), [X]),
    "bias": (lambda x, b: na.gelu(x, bias=b), [X, (4,)]),
    "bias relu": (lambda x, b: na.relu(x, bias=b), [X, (3, 1)]),
    "bias linear": (lambda x, b: na.linear(x, beta=3, bias=b), [X, ()]),
    "bias number": (lambda x: na.gelu(x, bias=0.25), [X]),
    "swiglu": (lambda gate, up: na.swiglu(gate, up, beta=0.5), [X, X]),
    "gated own op": (lambda gate, up: na.gated(serf)(gate, up), [X, X]),
    "gated identity": (lambda gate, up: na.gated("identity")(gate, up), [X, X]),
    "silu_and_mul": (lambda x: na.silu_and_mul(x), [X]),
    "glu": (lambda x: na.glu(x, axis=0), [(4, 3)]),
    "prelu": (lambda x, w: na.prelu(x, w), [X, (3, 1)]),
    "parameters": (lambda x, a, b: na.tanh(x, a, beta=b), [X, (4,), ()]),
    "cell": (lambda z, c: torch.cat(na.packed(lstm_cell, 4)(z, c)), [(3, 8), (2,)]),
    "one result used": (lambda a, b: lstm_cell(a, b, b, a, 0.5)[1], [X, X]),
    "mask": (lambda x, fill: masked(x, x > 0, fill), [X, (3, 1)]),
    "interleaved": (lambda x: na.packed(na.clamped_swiglu, interleaved=True)(x, 1, 1.702, shift=1), [X]),
    "softmax": (lambda x: na.softmax(x, axis=0), [X]),
    "log_softmax": (lambda x: na.log_softmax(x), [X]),
}
for_each_call = pytest.mark.parametrize(("function", "shapes"), CALLS.values(), ids=CALLS)
