"""A leaky integrate-and-fire layer and minGRU, in each library. A layer maps its inputs and a state to two results."""

import math
import os
from functools import partial

import pytest

import numba_act as na

torch = pytest.importorskip("torch")
os.environ["SJ_LIF_CUDA_IMPLEMENTATION"] = "triton"  # or SpikingJelly might fall back to a Python loop

DECAY = 0.9


def spike_slope(x):
    return 1 / (1 + (math.pi * x) ** 2)


def lif_with(spike):
    def lif(x, v):
        v = DECAY * v + x
        fired = spike(v - 1)
        return fired, v - fired

    return lif


def min_gru_with(sigmoid):
    def min_gru(gate, candidate, h):
        h = h + sigmoid(gate) * (candidate - h)
        return h, h

    return min_gru


@na.activation(slope=spike_slope)
def spike(x):
    return 1 if x > 0 else 0


class TorchSpike(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(context, dy):
        return dy * spike_slope(*context.saved_tensors)


OURS = {"lif": na.scan(na.activation(lif_with(spike))), "minGRU": na.scan(na.activation(min_gru_with(na.sigmoid)))}
TORCH_CELLS = {"lif": lif_with(TorchSpike.apply), "minGRU": min_gru_with(torch.sigmoid)}


def looped(cell, *arguments):
    *sequences, state = arguments
    outputs = []
    for step in zip(*[x.unbind() for x in sequences], strict=True):
        output, state = cell(*step, state)
        outputs.append(output)
    return torch.stack(outputs), state


def spikingjelly_lif():
    """On a GPU it is one Triton kernel for each pass."""
    neuron = pytest.importorskip("spikingjelly.activation_based.neuron")
    surrogate = pytest.importorskip("spikingjelly.activation_based.surrogate")
    node = neuron.LIFNode(1 / (1 - DECAY), False, v_reset=None, surrogate_function=surrogate.ATan(), step_mode="m")

    def layer(x, v):
        node.v = v
        return node(x), node.v

    return layer


def layer_of(who, cell, device):
    if who == "spikingjelly":
        return spikingjelly_lif()
    if who == "snntorch":
        return partial(looped, pytest.importorskip("snntorch").Leaky(DECAY).to(device))
    return partial(looped, TORCH_CELLS[cell]) if who == "torch" else OURS[cell]


def jax_passes(cell, sequences, state, dys):
    """Both passes of `jax.lax.scan` as one compiled function, on copies of these tensors."""
    jax = pytest.importorskip("peers.jax").jax
    jax_spike = jax.custom_jvp(lambda x: (x > 0).astype(x.dtype))
    jax_spike.defjvps(lambda dx, y, x: dx * spike_slope(x))
    step = lif_with(jax_spike) if cell == "lif" else min_gru_with(jax.nn.sigmoid)

    def layer(sequences, state):
        return jax.lax.scan(lambda state, inputs: step(*inputs, state)[::-1], state, sequences)[::-1]

    @jax.jit
    def passes(sequences, state, dys):
        results, backward = jax.vjp(layer, sequences, state)
        return results, backward(dys)

    arguments = jax.tree.map(lambda x: jax.numpy.array(x.numpy()), (sequences, state, dys))
    return lambda: jax.block_until_ready(passes(*arguments))
