"""Builds the calls that are timed, ours and the peers', with everything else done beforehand."""

from functools import partial

import pytest

import numba_act as na

EVERY_OP = [op.name for op in na.activations()]
HEADLINE_OPS = ["sigmoid", "tanh", "softplus", "elu", "selu", "gelu", "gelu_tanh", "silu", "mish"]
TORCH_READS_Y = ["sigmoid", "tanh"]  # in its backward pass
PARAMETERS = {"power": {"gamma": 1.5}, "linear": {"beta": 2.0}}  # their defaults would leave nothing to compute
PRECISIONS = {"ours": {}, "ours fast": {"precision": "fast"}, "ours high": {"precision": "high"}}


def peer(library):
    """The module of `peers/` for a library. The benchmark is skipped if that is not installed."""
    return pytest.importorskip(f"peers.{library}")


def in_domain(op, x):
    """Keep to where the op is defined: peers take a slow path for NaN, which would flatter us."""
    return abs(x) if op in ("sqrt", "log", "power") else x


def forward(who, op, x, **keywords):
    if who in PRECISIONS:
        return partial(na.get(op), x, **PARAMETERS.get(op, {}), **PRECISIONS[who], **keywords)
    if who == "torch.compile":
        return peer("torch").compiled(peer("torch").forward(op, x))
    return peer(who).forward(op, x)


def backward(who, op, dy, x, from_y=False):
    if who == "torch":
        return peer("torch").backward(op, dy, x)
    if from_y:
        return partial(na.get(op).backward, dy, y=na.get(op)(x))
    return partial(na.get(op).backward, dy, x, **PARAMETERS.get(op, {}))
