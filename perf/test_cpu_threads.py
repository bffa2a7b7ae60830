"""Threads where programs use them: between matrix products, beside other work, and at rest."""

import subprocess
import sys
import time
from functools import partial

from contenders import forward, peer
from measuring import THREADS, cases

import numba_act as na


def factors(normal, rows):
    return normal(rows * 256).reshape(rows, 256), normal(2**18, seed=1).reshape(256, 1024) / 16


@cases(work=["gelu", "bias_backward", "softmax"], rows=[1024, 64])
def test_cpu_between_products(measure, normal, work, rows):
    """A loop of NumPy's product (rows × 256 × 1024, float32) and an op: mean time."""
    (a, w), dy = factors(normal, rows), normal(2**20, seed=2).reshape(-1, 1024)[:rows]
    op = partial(na.gelu.backward, dy, bias=w[0]) if work == "bias_backward" else getattr(na, work)
    measure.against_one_thread(lambda: op(a @ w))


@cases(op=["gelu", "relu"], busy=sorted({2, THREADS}))
def test_cpu_beside_busy(measure, normal, op, busy):
    """2^20 float32 elements beside so many busy processes: mean time."""
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(busy)]
    try:
        measure.against_one_thread(forward("ours", op, normal(2**20)), seconds=0.25)
    finally:
        for other in others:
            other.kill()
            other.wait()


@cases(op=["gelu", "silu"])
def test_cpu_between_torch_products(measure, normal, op):
    """A loop of PyTorch's product (1024 × 256 × 1024, float32) and an op, on tensors."""
    torch = peer("torch")
    a, w = map(torch.tensor, factors(normal, 1024))
    ours, theirs = na.get(op), torch.FORWARD[op]
    measure.in_bursts(lambda: ours(a @ w), rival=lambda: theirs(a @ w), who="torch", calls=10, rounds=21)


def test_cpu_idle(measure, normal):
    """The process's CPU time from 0.2 s after calls in a row on 2^20 elements."""
    measure(forward("ours", "gelu", normal(2**20)), rounds=20)
    time.sleep(0.2)
    before = time.process_time()
    time.sleep(0.5)
    measure.note("CPU time", "%", 100 * (time.process_time() - before) / 0.5)
