"""The ops along a row, as each contender computes them on PyTorch's tensors."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import pytest

import numba_act as na

torch = pytest.importorskip("torch")
F = torch.nn.functional

GROUPS = 32
SCALE = 0.125


class Case(NamedTuple):
    """`arrays(normal)` makes the arguments. Those that are `trained` get gradients."""

    arrays: Callable
    trained: tuple[int, ...]
    ours: Callable
    torch: Callable
    liger: Callable | None = None
    moved: tuple[int, int] = (2, 5)  # times the first argument's bytes: forward, and in both passes


def _liger(name):
    return getattr(pytest.importorskip("liger_kernel.transformers.functional"), name)


def rms_norm(shape):
    return Case(
        lambda normal: (normal(shape), normal(shape[-1:], seed=2)),
        (0, 1),
        na.rms_norm,
        lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
        lambda x, weight: _liger("liger_rms_norm")(x, weight, 1e-6, in_place=False),
    )


@na.activation
def own_rms_norm(x, weight, epsilon=1e-6):
    hidden = x.float()
    return weight * (hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + epsilon)).to(x.dtype)


def users_rms_norm(shape):
    """As transformers writes it, with a rounding before the weight."""
    return rms_norm(shape)._replace(ours=own_rms_norm)


def layer_norm(shape):
    return Case(
        lambda normal: (normal(shape), normal(shape[-1:], seed=2), normal(shape[-1:], seed=3)),
        (0, 1, 2),
        na.layer_norm,
        lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
        lambda x, weight, bias: _liger("liger_layer_norm")(x, weight, bias, 1e-5),
    )


def group_norm_silu(shape, layout=torch.contiguous_format):
    def arrays(normal):
        return normal(shape).contiguous(memory_format=layout), normal(shape[1:2], seed=2), normal(shape[1:2], seed=3)

    return Case(
        arrays,
        (0, 1, 2),
        lambda x, weight, bias: na.group_norm(x, GROUPS, weight, bias, activation=na.silu),
        lambda x, weight, bias: F.silu(F.group_norm(x, GROUPS, weight, bias)),
        lambda x, weight, bias: F.silu(_liger("liger_group_norm")(x, weight, bias, shape[1], GROUPS, 1e-5)),
        moved=(3, 8),
    )


def cross_entropy(shape):
    def arrays(normal):
        logits = normal(shape)
        return logits, torch.randint(shape[-1], logits.shape[:-1], device=logits.device)

    return Case(
        arrays,
        (0,),
        lambda logits, labels: na.cross_entropy(logits, labels).mean(),
        F.cross_entropy,
        lambda logits, labels: _liger("liger_cross_entropy")(logits, labels),
        moved=(1, 3),
    )


def masked_softmax(shape):
    def arrays(normal):
        x = normal(shape)
        return x, torch.ones(shape[-2:], dtype=torch.bool, device=x.device).tril()

    return Case(
        arrays,
        (0,),
        lambda x, mask: na.softmax(x, scale=SCALE, mask=mask),
        lambda x, mask: (x * SCALE).masked_fill(~mask, -torch.inf).softmax(-1),
    )


def rotary(shape):
    """The heads are transposed, as an attention layer has them."""
    batch, heads, length, width = shape

    def arrays(normal):
        x = normal((batch, length, heads, width)).transpose(1, 2)
        return x, normal((length, width), seed=2), normal((length, width), seed=3)

    def in_pytorch(x, cos, sin):
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    return Case(arrays, (0,), na.rotary, in_pytorch, moved=(2, 4))


@na.activation
def own_batch_norm_silu(x, weight, bias):
    mean, variance = x.mean((0, 2, 3), keepdim=True), x.var((0, 2, 3), keepdim=True, correction=0)
    return na.silu((x - mean) / torch.sqrt(variance + 1e-5) * weight + bias), mean, variance


def batch_norm_silu(shape):
    return Case(
        lambda normal: (normal(shape), normal(shape[1:2], seed=2), normal(shape[1:2], seed=3)),
        (0, 1, 2),
        lambda x, weight, bias: own_batch_norm_silu(x, weight[:, None, None], bias[:, None, None])[0],
        lambda x, weight, bias: F.silu(F.batch_norm(x, None, None, weight, bias, training=True)),
        moved=(3, 8),
    )


ROW_LENGTHS = [128, 1024, 2048, 4096, 8192]
ON_A_GPU = {
    **{f"{op.__name__} {n}": op((2**27 // n, n)) for op in (rms_norm, users_rms_norm, layer_norm) for n in ROW_LENGTHS},
    "cross_entropy": cross_entropy((8192, 128256)),
    "group_norm_silu contiguous": group_norm_silu((1, 128, 1024, 1024)),
    "group_norm_silu channels_last": group_norm_silu((1, 128, 1024, 1024), torch.channels_last),
    "masked_softmax": masked_softmax((2, 16, 2048, 2048)),
    "rotary": rotary((4, 32, 2048, 128)),
    "batch_norm_silu": batch_norm_silu((64, 96, 112, 112)),
}
ON_A_CPU = {
    "rms_norm": rms_norm((2048, 2048)),
    "users_rms_norm": users_rms_norm((2048, 2048)),
    "layer_norm": layer_norm((2048, 2048)),
    "group_norm_silu": group_norm_silu((2, 128, 128, 128)),
    "cross_entropy": cross_entropy((1024, 32000)),
    "masked_softmax": masked_softmax((8, 12, 512, 512)),
}


def call_of(case, who, arrays, *, both_passes):
    """The forward pass alone records nothing."""
    if who == "torch.compile":
        torch.compiler.reset()
        function = torch.compile(case.torch, dynamic=False)
    else:
        function = getattr(case, who)
    if who == "liger":
        arrays = [array.clone() for array in arrays]
    if not both_passes:
        return functools.partial(function, *arrays)

    arrays = [array.detach().requires_grad_(k in case.trained) for k, array in enumerate(arrays)]
    trained = [arrays[k] for k in case.trained]
    dy = torch.randn_like(function(*arrays))
    return lambda: torch.autograd.grad(function(*arrays), trained, dy)
