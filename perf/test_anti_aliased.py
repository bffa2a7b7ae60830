"""anti_aliased(snake_beta) beside BigVGAN's own module, which upsamples, activates and decimates in turn."""

import numpy as np
import pytest
from measuring import THREADS, cases

import numba_act as na

torch = pytest.importorskip("torch")
snake = na.anti_aliased(na.snake_beta)

STAGES = {"first": (768, 5), "last": (24, 240)}  # of Qwen2.5-Omni's BigVGAN: channels, and samples for each frame
PASSES = {"forward": 2, "both": 5}  # how many times the size of x they must move


def stock_module(channels):
    wrapper = pytest.importorskip("bigvgan.alias_free_activation.torch.act").Activation1d
    return wrapper(pytest.importorskip("bigvgan.activations").SnakeBeta(channels))


def call_of(who, passes, x, dy):
    stock = stock_module(x.shape[1]).to(x.device)
    x, alpha, beta = inputs = x.detach().requires_grad_(), *stock.parameters()

    def ours(x):
        return snake(x, alpha[:, None], beta[:, None])

    function = {"ours": ours, "torch": stock}.get(who) or torch.compile(stock, dynamic=False)
    if passes == "forward":
        return torch.no_grad()(lambda: function(x))
    return lambda: torch.autograd.grad(function(x), inputs, dy)


@cases(stage=STAGES, passes=PASSES, who=["ours", "torch", "torch.compile"])
def test_cpu_anti_aliased(measure, normal, stage, passes, who):
    """An anti-aliased Snake, float32, in BigVGAN's first stage (1, 768, 500) and its last (1, 24, 24000)."""
    torch.set_num_threads(THREADS)
    channels, rate = STAGES[stage]
    x, dy = (torch.from_numpy(normal((1, channels, 100 * rate), seed=seed)) for seed in (0, 1))
    measure(call_of(who, passes, x, dy), rounds=25)


@cases(stage=STAGES, passes=PASSES, who=["ours", "copy", "torch", "torch.compile"])
def test_gpu_anti_aliased(measure, gpu_normal, copy, stage, passes, who):
    """GPU, an anti-aliased Snake, float32, in BigVGAN's first stage (8, 768, 4000) and its last (8, 24, 192000)."""
    channels, rate = STAGES[stage]
    x, dy = (gpu_normal((8, channels, 800 * rate), seed=seed) for seed in (0, 1))
    call = copy(PASSES[passes] * x.nbytes) if who == "copy" else call_of(who, passes, x, dy)
    measure.on_gpu(call, head_start=True)


@cases(layout=["contiguous", "channels-last"], dtype=["float32", "bfloat16"])
def test_cpu_anti_aliased_memory(measure, normal, layout, dtype):
    """Memory of an anti-aliased Snake's backward pass on (8, 96, 16000), with both parameters' gradients."""
    x = normal((8, 96, 16000), dtype) if layout == "contiguous" else normal((8, 16000, 96), dtype).swapaxes(1, 2)
    alpha = beta = np.ones((96, 1), np.float32)

    def call():
        return snake.backward(x, x, alpha, beta)

    measure(call, rounds=3)
    measure.memory(call, x)
