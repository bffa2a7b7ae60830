"""Ops in a user's compiled loop, and a user's own activation, on the CPU."""

from functools import partial

import numpy as np
from contenders import peer
from measuring import cases
from own_code import ACTIVATIONS, loop_over_math, loop_over_ops


@cases(size=[2**16], who=["ours", "math"])
def test_cpu_own_loop(measure, normal, size, who):
    """A user's serial `@njit` loop over sigmoid(x) · tanh(h): float32."""
    x, h = normal(size), normal(size, seed=1)
    measure(partial(loop_over_ops if who == "ours" else loop_over_math, x, h, np.empty_like(x)))


@cases(op=list(ACTIVATIONS), who=["ours", "torch"])
def test_cpu_own_activation(measure, normal, op, who):
    """Users' activations of four or five operations: float32, 2^20 elements."""
    x = normal(2**20)
    measure(partial(ACTIVATIONS[op], x) if who == "ours" else peer("torch").eager(peer("torch").OWN_ACTIVATIONS[op], x))
