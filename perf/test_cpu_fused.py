"""Gates, biases and softmax on the CPU. PyTorch's backward is eager autograd."""

from fused import WORK, fused
from measuring import cases


def shape(work, scale=1):
    return (32 * scale, 64, 28, 28) if work.startswith("channel") else (512 * scale, 3072)


@cases(work=WORK, direction=["forward", "backward"], who=["ours", "torch"])
def test_cpu_fused(measure, normal, work, direction, who):
    """Gates, biases and softmax: float32, 512 × 3072 (by channel: 32 × 64 × 28 × 28)."""
    call, _ = fused(who, work, direction, normal, shape(work), "float32")
    measure(call)


@cases(work=WORK, direction=["forward", "backward"])
def test_cpu_fused_memory(measure, normal, work, direction):
    """Memory of gates, biases and softmax: float32, 8192 × 3072 (by channel: 512 × 64 × 28 × 28)."""
    call, x = fused("ours", work, direction, normal, shape(work, scale=16), "float32")
    measure(call, rounds=3)
    measure.memory(call, x)
