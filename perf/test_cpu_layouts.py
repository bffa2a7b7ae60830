"""Awkward layouts on the CPU, as tensors, so that both contenders see the same strides."""

import pytest
from contenders import peer
from measuring import cases

import numba_act as na

SIZE = 2**22

VIEWS = {
    "every_other": lambda x: x[::2],
    "column": lambda x: x.view(-1, 1),
    "rows_of_2": lambda x: x.view(-1, 2),
    "rows_of_8": lambda x: x.view(-1, 8),
    "rows_of_13": lambda x: x[: SIZE // 13 * 13].view(-1, 13),
    "rows_of_16": lambda x: x.view(-1, 16),
    "rows_of_17": lambda x: x[: SIZE // 17 * 17].view(-1, 17),
    "rows_of_32": lambda x: x.view(-1, 32),
    "13_of_16": lambda x: x.view(-1, 16)[:, :13],
    "3_of_4": lambda x: x.view(-1, 4)[:, :3],
    "tall": lambda x: x.view(-1, 2).T,
    "transposed": lambda x: x.view(2048, -1).T,
    "grid": lambda x: x.view(2048, -1)[::2, ::2],
    "corners": lambda x: x.view(-1, 4, 4)[:, :3, :3],
    "small_matrices": lambda x: x.view(-1, 4, 4).transpose(1, 2),
}


def contenders(torch, x, dy):
    """Ours and PyTorch's. dy is dense, so its layout differs from x's."""
    aten, bias, expanded = torch.ops.aten, dy[(0,) * (dy.ndim - 1)], dy[(0,) * dy.ndim].expand_as(x)
    return {
        "relu": (lambda: na.relu(x), lambda: torch.relu(x)),
        "relu_backward": (lambda: na.relu.backward(dy, x), lambda: aten.threshold_backward(dy, x, 0)),
        "bias": (lambda: na.relu(x, bias=bias), lambda: torch.relu_(x + bias)),
        "bias_backward": (
            lambda: na.relu.backward(dy, x, bias=bias),
            lambda: aten.threshold_backward(dy, x + bias, 0).sum_to_size(bias.shape),
        ),
        "softmax": (lambda: na.softmax(x), lambda: torch.softmax(x, -1)),
        "softmax_backward": (
            lambda: na.softmax.backward(dy, y=x),
            lambda: aten._softmax_backward_data(dy, x, -1, x.dtype),
        ),
        "expanded_dy": (
            lambda: na.log_softmax.backward(expanded, y=x),
            lambda: aten._log_softmax_backward_data(expanded, x, -1, x.dtype),
        ),
    }


WORK = ["relu", "relu_backward", "bias", "bias_backward", "softmax", "softmax_backward", "expanded_dy"]


@cases(view=list(VIEWS), work=WORK)
def test_cpu_layouts(measure, normal, view, work):
    """Awkward layouts of about 2^22 float32 elements."""
    torch = pytest.importorskip("torch")
    values, others = (peer("torch").tensor(normal(2**20, seed=seed)).repeat(4) for seed in (0, 1))
    x = VIEWS[view](-values.abs())
    ours, theirs = contenders(torch, x, others[: x.numel()].view(x.shape))[work]
    measure.in_bursts(ours, rival=theirs, who="torch", calls=1, rounds=7)
