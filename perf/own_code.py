"""What a user might write: an activation, and a loop over ops beside the same loop over `math`."""

import math

import numba
import numpy as np

import numba_act as na


@na.activation
def serf(x, beta=1.5):
    return x * math.erf(math.log1p(math.exp(beta * x)))


@numba.njit
def loop_over_ops(x, h, out):
    for i in range(x.size):
        out[i] = na.sigmoid(x[i]) * na.tanh(h[i])


@numba.njit(error_model="numpy")
def loop_over_math(x, h, out):
    one = np.float32(1)  # a Python literal would widen the loop to float64
    for i in range(x.size):
        out[i] = one / (one + math.exp(-x[i])) * math.tanh(h[i])
