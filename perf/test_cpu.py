"""Elementwise ops on the CPU. Ours take NumPy arrays."""

from functools import partial

import numpy as np
from contenders import EVERY_OP, HEADLINE_OPS, PRECISIONS, TORCH_READS_Y, backward, forward, in_domain, peer
from measuring import cases

import numba_act as na

SIZE = 2**20


@cases(op=HEADLINE_OPS, who=[*PRECISIONS, "torch", "torch.compile", "jax", "onnxruntime", "numpy"])
def test_cpu_peers(measure, normal, op, who):
    """Every peer and every precision: float32 forward, 2^20 elements."""
    measure(forward(who, op, normal(SIZE)))


@cases(op=EVERY_OP, size=[2**16, SIZE], who=["ours", "torch"])
def test_cpu_forward(measure, normal, op, size, who):
    """Every op: float32 forward."""
    measure(forward(who, op, in_domain(op, normal(size))))


@cases(
    op=HEADLINE_OPS,
    who=["ours", "ours from x", "torch"],
    keep=lambda case: case.who != "ours from x" or case.op in TORCH_READS_Y,
)
def test_cpu_backward(measure, normal, op, who):
    """float32 backward, 2^20 elements. Ours starts from y where PyTorch does."""
    measure(backward(who, op, normal(SIZE, seed=1), normal(SIZE), from_y=who == "ours" and op in TORCH_READS_Y))


@cases(op=HEADLINE_OPS, dtype=["bfloat16", "float16", "float64"], who=["ours", "torch"])
def test_cpu_dtypes(measure, normal, op, dtype, who):
    """Other dtypes: forward, 2^20 elements."""
    measure(forward(who, op, normal(SIZE, dtype)))


@cases(op=HEADLINE_OPS, who=["ours", "torch"])
def test_cpu_small(measure, normal, op, who):
    """A whole call on 256 float32 elements."""
    measure(forward(who, op, normal(256)))


@cases(op=HEADLINE_OPS)
def test_cpu_small_tensors(measure, normal, op):
    """A whole call on a tensor of 256 float32 elements."""
    x = peer("torch").tensor(normal(256))
    measure.in_bursts(forward("ours", op, x), rival=forward("torch", op, x), who="torch")


@cases(op=["gelu", "silu"], kind=["backward", "out"])
def test_cpu_small_kinds(measure, normal, op, kind):
    """Other kinds of call on 256 float32 elements, beside a plain one."""
    x, other = normal(256), normal(256, seed=1).copy()
    call = backward("ours", op, other, x) if kind == "backward" else forward("ours", op, x, out=other)
    measure.in_bursts(call, rival=forward("ours", op, x), who="plain")


@cases(op=EVERY_OP, size=[2**16, SIZE], who=["ours", "ours in place"])
def test_cpu_in_place(measure, normal, op, size, who):
    """In place, against `out=` another array: float32 forward."""
    values = in_domain(op, normal(size))
    x = values.copy()
    call = forward("ours", op, x, out=x if who == "ours in place" else np.empty_like(x))

    def restore():  # for both contenders, so that both find x in the same caches
        na.identity(values, out=x)

    measure(call, setup=restore, rounds=300)


@cases(op=EVERY_OP, who=["ours", "ours saturated"])
def test_cpu_saturated(measure, normal, op, who):
    """Saturated inputs (200 × normal): float32 forward, 2^20 elements."""
    measure(forward("ours", op, in_domain(op, normal(SIZE)) * (200 if who == "ours saturated" else 1)))


@cases(op=HEADLINE_OPS, who=["ours", "ours saturated"])
def test_cpu_saturated_backward(measure, normal, op, who):
    """Saturated inputs (200 × normal): float32 backward from x, 2^20 elements."""
    measure(backward("ours", op, normal(SIZE, seed=1), normal(SIZE) * (200 if who == "ours saturated" else 1)))


@cases(op=HEADLINE_OPS, who=["ours", "copy"])
def test_cpu_streaming(measure, normal, op, who):
    """2^26 float32 elements with `out=`, against a parallel copy."""
    x = normal(2**26)
    measure(peer("torch").copy(x) if who == "copy" else forward(who, op, x, out=np.empty_like(x)), rounds=9)


@cases(size=[2**power for power in range(24, 29)])
def test_cpu_scaling(measure, normal, size):
    """Growth with size: float32 gelu, allocating its result."""
    x = normal(size)
    call = partial(na.gelu, x)
    measure.note("time per element", "ps", 1e12 * measure(call, rounds=5) / x.size)
    measure.memory(call, x)
