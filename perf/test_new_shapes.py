"""What a call costs when its shape is new, or is one of many that recur."""

import itertools
import os
import random
import time
from pathlib import Path

import numpy as np
import pytest
from measuring import cases

import numba_act as na

LENGTHS = range(500, 2000)
SHAPES = 10_000  # more than the memo of plans holds


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def mean_seconds(step, items):
    """The mean, because a median would hide the garbage collector."""
    start = time.perf_counter()
    for item in items:
        step(item)
    return (time.perf_counter() - start) / len(items)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads /proc")
def test_cpu_new_shapes(measure):
    """gelu's backward pass with a bias, on small arrays whose shapes never recur."""
    bias, shapes = np.ones(8, np.float32), itertools.product(range(2, 200), range(2, 200))

    def step(shape):
        x = np.ones((*shape, 8), np.float32)
        na.gelu.backward(x, x, bias=bias)

    shapes = sorted(shapes, key=np.prod)
    mean_seconds(step, shapes[:SHAPES])
    before = resident_bytes()
    measure.reported(lambda: mean_seconds(step, shapes[SHAPES : 2 * SHAPES]), rounds=1)
    measure.note("growth for each shape", "KB", (resident_bytes() - before) / SHAPES / 1000)


@cases(lengths=["new", "recurring"], who=["ours", "torch"])
def test_cpu_many_lengths(measure, lengths, who):
    """A training step of Snake, on 1,500 lengths in turn."""
    torch = pytest.importorskip("torch")
    channels = 16 if lengths == "new" else 17  # so that neither case knows the other's shapes
    alpha = torch.ones(channels, 1, requires_grad=True)
    snake = na.snake if who == "ours" else lambda x, alpha: x + (alpha + 1e-9).reciprocal() * (alpha * x).sin() ** 2

    def step(length):
        snake(torch.ones(2, channels, length, requires_grad=True), alpha).sum().backward()

    order = random.Random(0).sample(LENGTHS, len(LENGTHS))
    mean_seconds(step, [200, 400, 4000] if lengths == "new" else order)
    measure.reported(lambda: mean_seconds(step, order), rounds=1)
