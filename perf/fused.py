"""Gates, biases and softmax, as work for either device."""

from functools import partial

from contenders import peer

import numba_act as na

# name: (op, its keywords, how many of x's last axes a bias spans)
WORK = {
    "silu_and_mul": (na.silu_and_mul, {}, 0),
    "glu": (na.glu, {}, 0),
    "bias_gelu_tanh": (na.gelu_tanh, {}, 1),
    "channel_bias_silu": (na.silu, {}, 3),
    "softmax": (na.softmax, {}, 0),
    "log_softmax": (na.log_softmax, {}, 0),
    "channel_softmax": (na.softmax, {"axis": 1}, 0),
}
GATES = ["silu_and_mul", "glu"]  # their result is half as wide as x


def fused(who, work, direction, normal, shape, dtype):
    """The call to time, and its input x."""
    op, keywords, bias_axes = WORK[work]
    x = normal(shape, dtype)
    bias = {"bias": normal(shape[-bias_axes], dtype, seed=1).reshape(-1, *[1] * (bias_axes - 1))} if bias_axes else {}
    dy = normal((*shape[:-1], shape[-1] // 2 if work in GATES else shape[-1]), dtype, seed=1)

    if who != "ours":
        torch = peer("torch")
        call = torch.eager(torch.FUSED[work], x, *bias.values())
        if direction == "backward":
            return torch.autograd(call, dy), x
        return torch.compiled(call) if who == "torch.compile" else call, x
    if direction == "forward":
        return partial(op, x, **bias, **keywords), x
    if "softmax" in work:
        return partial(op.backward, dy, y=op(x, **keywords), **keywords), x
    return partial(op.backward, dy, x, **bias, **keywords), x
