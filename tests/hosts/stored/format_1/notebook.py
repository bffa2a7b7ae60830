"""A user's own ops, as they were when the stored files were made. It is run as `__main__`, like a notebook's cell."""

import math

import numba_act as na


@na.activation
def wavy(x, depth=0.25):
    return na.gelu(x) + depth * math.sin(x) * math.exp(-x * x)


@na.activation(slope=lambda x, limit=1.0: 1 if abs(x) < limit else 0.125)  # not the slope that would be derived
def leaky_clip(x, limit=1.0):
    return max(-limit, min(x, limit))
