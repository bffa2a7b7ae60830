"""A user's ops and modules, as they were when the stored files were made. It is run as `__main__`, like a cell."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import numba_act as na


@na.activation
def ripple(x, depth=0.25):
    return na.silu(x) + depth * math.cos(x)


@na.activation
def residual_gate(x, gate, shift=0.5):
    total = x + shift
    return torch.where(gate > 0, total * torch.sigmoid(gate), total.clamp(-1, 1)), total


@na.activation
def blend(x, y):
    return np.where(x > y, ripple(x), min(x, 0.5 * y))


@na.activation
def widened(x, up):
    return (functional.gelu(x.float()) * up.float()).to(x.dtype)


@na.activation
def narrowed(x):
    return torch.tanh(x).bfloat16().float() * x


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down, self.act = nn.Linear(4, 6), nn.Linear(4, 6), nn.Linear(6, 4), nn.SiLU()

    def forward(self, x):
        return self.down(self.act(self.gate(x)) * self.up(x))


class QuickGelu(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(1.702 * x)


class Snake(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha = nn.Parameter(torch.tensor([[[0.75], [1.5]]]))

    def forward(self, x):
        return x + (1 / self.alpha) * torch.sin(self.alpha * x) ** 2


class Smooth(nn.Module):
    def __init__(self, taps):
        super().__init__()
        self.act = Snake()
        self.register_buffer("taps", torch.tensor(taps).view(1, 1, 12))

    def forward(self, x):
        channels = x.shape[1]
        taps = self.taps.expand(channels, -1, -1)
        x = functional.pad(x, (5, 5), mode="replicate")
        x = 2 * functional.conv_transpose1d(x, taps, stride=2, groups=channels)[..., 15:-15]
        x = functional.pad(self.act(x), (5, 6), mode="replicate")
        return functional.conv1d(x, taps, stride=2, groups=channels)
