"""Ops in a user's compiled loop, and a user's own activation, on the CPU."""

from functools import partial

import numpy as np
from contenders import peer
from measuring import cases
from own_code import ACTIVATIONS, loop_over_math, loop_over_ops, nested_loop_with_offsets, nested_loop_with_slices


@cases(size=[2**16], who=["ours", "math"])
def test_cpu_own_loop(measure, normal, size, who):
    """A user's serial `@njit` loop over sigmoid(x) · tanh(h): float32."""
    x, h = normal(size), normal(size, seed=1)
    measure(partial(loop_over_ops if who == "ours" else loop_over_math, x, h, np.empty_like(x)))


@cases(size=[1024], who=["ours", "ours with offsets"])
def test_cpu_own_nested_loop(measure, normal, size, who):
    """A user's nested `@njit` loop over a packed array, with slices and with `z[b, H + j]`: float32, 64 rows."""
    dy, z = normal((64, size)), normal((64, 2 * size), seed=1)
    measure(partial(nested_loop_with_slices if who == "ours" else nested_loop_with_offsets, dy, z, np.empty_like(z)))


@cases(op=list(ACTIVATIONS), who=["ours", "torch"])
def test_cpu_own_activation(measure, normal, op, who):
    """Users' activations of four or five operations: float32, 2^20 elements."""
    x = normal(2**20)
    measure(partial(ACTIVATIONS[op], x) if who == "ours" else peer("torch").eager(peer("torch").OWN_ACTIVATIONS[op], x))
