"""PyTorch: its own kernel for an op where it has one, else the expression that its users write."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from measuring import THREADS

torch.set_num_threads(THREADS)
aten = torch.ops.aten


def snake(x, alpha, beta=None):
    return x + 1 / ((alpha if beta is None else beta) + 1e-9) * torch.sin(alpha * x).pow(2)


def xielu(x, alpha_p, alpha_n):
    return 0.5 * x + torch.where(x > 0, alpha_p * x * x, alpha_n * (torch.expm1(x.clamp(max=-1e-6)) - x))


FORWARD = {
    "identity": torch.clone,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "softplus": F.softplus,
    "abs": torch.abs,
    "power": lambda x: torch.pow(x, 1.5),
    "clipped_relu": lambda x: torch.clamp(x, 0.0, 6.0),
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "clamp": lambda x: torch.clamp(x, -1.0, 1.0),
    "square": torch.square,
    "sqrt": torch.sqrt,
    "linear": lambda x: x * 2.0,
    "selu": torch.selu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "faster_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": F.silu,
    "mish": F.mish,
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "hardtanh": F.hardtanh,
    "relu6": F.relu6,
    "celu": torch.celu,
    "softsign": F.softsign,
    "logsigmoid": F.logsigmoid,
    "tanhshrink": F.tanhshrink,
    "softshrink": F.softshrink,
    "hardshrink": F.hardshrink,
    "threshold": lambda x: torch.threshold(x, 0.0, 0.0),
    "relu2": lambda x: torch.relu(x).square(),
    "squareplus": lambda x: (x + torch.sqrt(x * x + 4)) / 2,
    "exp": torch.exp,
    "log": torch.log,
    "snake": lambda x: snake(x, 1.0),
    "snake_beta": lambda x: snake(x, 1.0, 1.0),
    "xielu": lambda x: xielu(x, 0.8, 0.8),
}

# The kernels that autograd calls, without autograd's own overhead.
BACKWARD = {
    "sigmoid": lambda dy, x, y: aten.sigmoid_backward.default(dy, y),
    "tanh": lambda dy, x, y: aten.tanh_backward.default(dy, y),
    "softplus": lambda dy, x, y: aten.softplus_backward.default(dy, x, 1, 20),
    "elu": lambda dy, x, y: aten.elu_backward.default(dy, 1, 1, 1, False, x),
    "selu": lambda dy, x, y: aten.elu_backward.default(dy, 1.6732632423543772, 1.0507009873554805, 1, False, x),
    "gelu": lambda dy, x, y: aten.gelu_backward.default(dy, x),
    "gelu_tanh": lambda dy, x, y: aten.gelu_backward.default(dy, x, approximate="tanh"),
    "silu": lambda dy, x, y: aten.silu_backward.default(dy, x),
    "mish": lambda dy, x, y: aten.mish_backward.default(dy, x),
}


def silu_and_mul(x):
    gate, up = x.chunk(2, dim=-1)  # autograd is faster through chunk than through two slices
    return F.silu(gate) * up


FUSED = {
    "silu_and_mul": silu_and_mul,
    "glu": F.glu,
    "bias_gelu_tanh": lambda x, bias: F.gelu(x + bias, approximate="tanh"),
    "channel_bias_silu": lambda x, bias: F.silu(x + bias),
    "softmax": lambda x: torch.softmax(x, -1),
    "log_softmax": lambda x: torch.log_softmax(x, -1),
    "channel_softmax": lambda x: torch.softmax(x, 1),
}


OWN_ACTIVATIONS = {
    "serf": lambda x: x * torch.erf(torch.nn.functional.softplus(1.5 * x)),
    "serf_spelled_out": lambda x: x * torch.erf(torch.log1p(torch.exp(1.5 * x))),
    "tanh_exp": lambda x: x * (0.1 + torch.tanh(torch.exp(1.5 * x))),
}


def tensor(x):
    """A NumPy array's values in PyTorch's own memory, aligned as it likes; a tensor as it is."""
    if not isinstance(x, np.ndarray):
        return x
    return torch.from_numpy(x.view(np.uint8)).view(getattr(torch, x.dtype.name)).clone()


def eager(function, *arrays):
    return partial(function, *map(tensor, arrays))


def forward(op, x):
    if op not in FORWARD:
        pytest.skip(f"{op} has no PyTorch counterpart in {__name__}")
    return eager(FORWARD[op], x)


def backward(op, dy, x):
    return eager(BACKWARD[op], dy, x, forward(op, x)())


def compiled(call):
    """An `eager` call, through torch.compile."""
    torch.compiler.reset()  # or, past a few functions, it falls back to eager
    return partial(torch.compile(call.func, fullgraph=True, dynamic=False), *call.args)


def autograd(call, dy):
    """The backward pass of an `eager` call."""
    inputs = [argument.detach().requires_grad_() for argument in call.args]
    return partial(torch.autograd.grad, call.func(*inputs), inputs, tensor(dy), retain_graph=True)


def copy(x):
    """A parallel copy, into memory that is already there."""
    source = tensor(x)
    return partial(torch.empty_like(source).copy_, source)
