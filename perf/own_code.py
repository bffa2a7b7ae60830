"""What a user might write: activations, and a loop over ops beside the same loop over `math`."""

import math

import numba
import numpy as np

import numba_act as na


@na.activation
def serf(x, beta=1.5):
    return x * math.erf(na.softplus(beta * x))


@na.activation
def serf_spelled_out(x, beta=1.5):
    return x * math.erf(math.log1p(math.exp(beta * x)))


@na.activation
def tanh_exp(x, alpha=0.1, beta=1.5):
    return x * (alpha + math.tanh(math.exp(beta * x)))


ACTIVATIONS = {op.name: op for op in (serf, serf_spelled_out, tanh_exp)}


@numba.njit
def loop_over_ops(x, h, out):
    for i in range(x.size):
        out[i] = na.sigmoid(x[i]) * na.tanh(h[i])


@numba.njit
def nested_loop_with_offsets(dy, z, dz):
    size = dy.shape[1]
    for b in range(len(z)):
        for j in range(size):
            dz[b, j] = na.sigmoid.backward(dy[b, j], z[b, j])
            dz[b, size + j] = na.tanh.backward(dy[b, j], z[b, size + j])


@numba.njit
def nested_loop_with_slices(dy, z, dz):
    size = dy.shape[1]
    for b in range(len(z)):
        gate, candidate, dgate, dcandidate = z[b, :size], z[b, size:], dz[b, :size], dz[b, size:]
        for j in range(size):
            dgate[j] = na.sigmoid.backward(dy[b, j], gate[j])
            dcandidate[j] = na.tanh.backward(dy[b, j], candidate[j])


@numba.njit(error_model="numpy")
def loop_over_math(x, h, out):
    one = np.float32(1)  # a Python literal would widen the loop to float64
    for i in range(x.size):
        out[i] = one / (one + math.exp(-x[i])) * math.tanh(h[i])
