"""Ops of several arrays under autograd, forward and backward together, beside the expressions that models use."""

import numpy as np
import pytest
from measuring import THREADS, cases

import numba_act as na

torch = pytest.importorskip("torch")


@na.activation
def lstm_cell(i, f, g, o, c):
    c = na.sigmoid(f) * c + na.sigmoid(i) * na.tanh(g)
    return na.sigmoid(o) * na.tanh(c), c


def stock_snake(x, alpha):
    return x + (alpha + 1e-9).reciprocal() * torch.sin(alpha * x).pow(2)


def stock_xielu(x, alpha_p, alpha_n):
    below = (torch.expm1(x.clamp(max=-1e-6)) - x) * alpha_n + 0.5 * x
    return torch.where(x > 0, alpha_p * x * x + 0.5 * x, below)


def stock_gate(x):
    gate, up = x[..., ::2].clamp(max=7), x[..., 1::2].clamp(-7, 7)
    return (up + 1) * (gate * torch.sigmoid(gate * 1.702))


def stock_cell(z, c):
    i, f, g, o = z.chunk(4, -1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


def gate(x, packed=na.packed(na.clamped_swiglu, interleaved=True)):  # noqa: B008
    return packed(x, limit=7, beta=1.702, shift=1)


# name: our op, PyTorch's expression, the shapes of the data, and those of the learnable parameters
WORK = {
    "snake": (na.snake, stock_snake, [(8, 96, 16000)], [(96, 1)]),
    "xielu": (na.xielu, stock_xielu, [(2**24,)], [(1,), (1,)]),
    "gpt-oss": (gate, stock_gate, [(4096, 5760)], []),
    "lstm_cell": (na.packed(lstm_cell, parts=4), stock_cell, [(1024, 4096), (1024, 1024)], []),
}


def both_passes(who, work, normal):
    """The call to time, and the bytes that it cannot avoid moving."""
    ours, stock, data, parameters = WORK[work]
    inputs = [normal(shape, seed=k).detach().requires_grad_() for k, shape in enumerate(data)]
    inputs += [inputs[0].new_full(shape, 0.8).requires_grad_() for shape in parameters]
    function = {"ours": ours, "torch": stock}.get(who) or torch.compile(stock, dynamic=False)
    results = function(*inputs)
    dy = [normal(tuple(y.shape), seed=2) for y in (results if isinstance(results, tuple) else [results])]
    moved = 3 * sum(x.nbytes for x in inputs) + 2 * sum(each.nbytes for each in dy)
    return lambda: torch.autograd.grad(function(*inputs), inputs, dy), moved


@cases(work=WORK, who=["ours", "torch", "torch.compile"])
def test_cpu_learnable(measure, normal, work, who):
    """Both passes, float32: snake (8, 96, 16000), xielu 2^24, gpt-oss's gate (4096, 5760), LSTM cell (1024, 4096)."""
    torch.set_num_threads(THREADS)
    call, _ = both_passes(who, work, lambda shape, seed: torch.from_numpy(normal(shape, seed=seed)))
    measure(call, rounds=9)


def on_gpu(who, work, gpu_normal):
    dtype = "bfloat16" if work == "gpt-oss" else "float32"
    return both_passes(who, work, lambda shape, seed: gpu_normal(shape, dtype, seed))


@cases(work=WORK, who=["ours", "torch", "torch.compile"])
def test_gpu_learnable(measure, gpu_normal, work, who):
    """GPU, both passes: snake (8, 96, 16000), xielu 2^24, gpt-oss's gate (4096, 5760, bfloat16), LSTM (1024, 4096)."""
    measure.on_gpu(on_gpu(who, work, gpu_normal)[0], rounds=201)


@cases(work=WORK, who=["ours", "copy", "torch", "torch.compile"])
def test_gpu_learnable_queued(measure, gpu_normal, copy, work, who):
    """GPU, the same with the host far ahead, as in a large model, so that only the kernels count."""
    call, moved = on_gpu("ours" if who == "copy" else who, work, gpu_normal)
    measure.on_gpu(copy(moved) if who == "copy" else call, head_start=True)


@cases(sums=["channel", "column", "scalar"], dtype=["float32", "bfloat16"])
def test_cpu_partial_sums(measure, normal, sums, dtype):
    """Memory of the gradients of two learnable parameters: snake_beta's backward pass on (8, 96, 16000)."""
    x = normal((8, 96, 16000), dtype)
    alpha = beta = np.ones({"channel": (96, 1), "column": 16000, "scalar": ()}[sums], np.float32)

    def call():
        return na.snake_beta.backward(x, x, alpha, beta)

    measure(call, rounds=3)
    measure.memory(call, x)
