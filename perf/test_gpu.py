"""Everything on the GPU. Ours take PyTorch tensors, and times are device times unless a title says otherwise."""

from functools import partial

from contenders import EVERY_OP, HEADLINE_OPS, TORCH_READS_Y, backward, forward, in_domain, peer
from fused import GATES, WORK, fused
from measuring import cases
from own_code import ACTIVATIONS

import numba_act as na

SIZE = 2**27
DTYPES = ["float32", "bfloat16", "float16"]
ROWS, IMAGES, PACKED = (32768, 4096), (128, 256, 64, 64), (8192, 28672)
SEGMENTATIONS = {21: (32, 21, 512, 512), 150: (16, 150, 256, 256), 1000: (32, 1000, 64, 64)}
CONSTANT_SLOPE = ["identity", "linear"]  # their backward does not read x


def torch_on_headline_ops(case):
    return case.who != "torch" or case.op in HEADLINE_OPS


@cases(op=EVERY_OP, dtype=DTYPES, who=["ours", "copy", "torch"], keep=torch_on_headline_ops)
def test_gpu_forward(measure, gpu_normal, copy, op, dtype, who):
    """GPU, every op: forward, 2^27 elements."""
    x = in_domain(op, gpu_normal(SIZE, dtype))
    measure.on_gpu(copy(2 * x.nbytes) if who == "copy" else forward(who, op, x))


@cases(op=EVERY_OP, dtype=DTYPES, who=["ours", "copy", "torch"], keep=torch_on_headline_ops)
def test_gpu_backward(measure, gpu_normal, copy, op, dtype, who):
    """GPU, every op: backward from x, 2^27 elements."""
    x, dy = in_domain(op, gpu_normal(SIZE, dtype)), gpu_normal(SIZE, dtype, seed=1)
    arrays_moved = 2 if op in CONSTANT_SLOPE else 3
    measure.on_gpu(copy(arrays_moved * x.nbytes) if who == "copy" else backward(who, op, dy, x))


@cases(op=TORCH_READS_Y, dtype=DTYPES, who=["ours", "copy", "torch"])
def test_gpu_backward_from_y(measure, gpu_normal, copy, op, dtype, who):
    """GPU, backward from y, as PyTorch does it: 2^27 elements."""
    x, dy = gpu_normal(SIZE, dtype), gpu_normal(SIZE, dtype, seed=1)
    measure.on_gpu(copy(3 * x.nbytes) if who == "copy" else backward(who, op, dy, x, from_y=True))


@cases(layout=["channels_last", "sliced_rows"], dtype=["float32", "bfloat16"], who=["ours", "ours contiguous"])
def test_gpu_layouts(measure, gpu_normal, layout, dtype, who):
    """GPU, other layouts: gelu on 2^27 elements."""
    if layout == "channels_last":
        x = gpu_normal((128, 64, 64, 256), dtype).permute(0, 3, 1, 2)
    else:
        x = gpu_normal((32768, 8192), dtype)[:, :4096]
    measure.on_gpu(partial(na.gelu, x if who == "ours" else x.contiguous()))


@cases(size=[2**power for power in range(24, 29)])
def test_gpu_scaling(measure, gpu_normal, size):
    """GPU, growth with size: float32 gelu, allocating its result."""
    x = gpu_normal(size)
    call = partial(na.gelu, x)
    measure.note("time per element", "ps", 1e12 * measure.on_gpu(call) / x.numel())
    measure.memory(call, x)


@cases(op=HEADLINE_OPS, who=["ours", "torch"])
def test_gpu_host_time(measure, gpu_normal, op, who):
    """GPU, host time of a call on 4,096 float32 elements."""
    measure(forward(who, op, gpu_normal(4096)))  # the kernel is shorter than its launch, so no queue builds up


@cases(op=["silu", "mish", "elu"], kind=["forward", "backward", "in_place", "recorded"])
def test_gpu_host_kinds(measure, gpu_normal, op, kind):
    """GPU, host time of each kind of call on 4,096 float32 elements."""
    x, dy = gpu_normal(4096).clone().requires_grad_(kind == "recorded"), gpu_normal(4096, seed=1)
    ours, theirs = (
        backward(who, op, dy, x) if kind == "backward" else forward(who, op, x) for who in ("ours", "torch")
    )
    if kind == "in_place":
        ours, theirs = partial(ours, out=x), partial(theirs, inplace=True)
    measure.in_bursts(ours, rival=theirs, who="torch")


@cases(width=[2**power for power in (*range(7, 18), 20)], who=["ours", "copy", "torch"])
def test_gpu_softmax(measure, gpu_normal, copy, width, who):
    """GPU, softmax by row length: bfloat16, 2^27 elements."""
    x = gpu_normal((SIZE // width, width), "bfloat16")
    softmax = na.softmax if who == "ours" else peer("torch").FUSED["softmax"]
    measure.on_gpu(copy(2 * x.nbytes) if who == "copy" else partial(softmax, x))


@cases(channels=SEGMENTATIONS, who=["ours", "copy", "torch"])
def test_gpu_channel_softmax(measure, gpu_normal, copy, channels, who):
    """GPU, softmax over the channels of (32, 21, 512, 512), (16, 150, 256, 256) and (32, 1000, 64, 64): bfloat16."""
    x = gpu_normal(SEGMENTATIONS[channels], "bfloat16")
    softmax = na.softmax if who == "ours" else type(x).softmax
    measure.on_gpu(copy(2 * x.nbytes) if who == "copy" else partial(softmax, x, 1))


@cases(op=list(ACTIVATIONS), who=["ours", "copy", "torch"])
def test_gpu_own_activation(measure, gpu_normal, copy, op, who):
    """GPU, users' activations of four or five operations: float32, 2^27 elements."""
    x = gpu_normal(SIZE)
    activation = (ACTIVATIONS if who == "ours" else peer("torch").OWN_ACTIVATIONS)[op]
    measure.on_gpu(copy(2 * x.nbytes) if who == "copy" else partial(activation, x))


@cases(
    work=WORK,
    direction=["forward", "backward"],
    who=["ours", "copy", "torch", "torch.compile"],
    keep=lambda case: case.who != "torch.compile" or (case.work, case.direction) == ("silu_and_mul", "forward"),
)
def test_gpu_fused(measure, gpu_normal, copy, work, direction, who):
    """GPU, gates (8192 × 28672), biases and softmax (32768 × 4096; by channel: 128 × 256 × 64 × 64): bfloat16."""
    shape = PACKED if work in GATES else IMAGES if work.startswith("channel") else ROWS
    if who == "copy":
        x_bytes = gpu_normal(shape, "bfloat16").nbytes
        y_bytes = x_bytes // 2 if work in GATES else x_bytes
        measure.on_gpu(copy(x_bytes + y_bytes if direction == "forward" else 2 * x_bytes + y_bytes))
        return
    call, x = fused(who, work, direction, gpu_normal, shape, "bfloat16")
    measure.on_gpu(call)
    if who == "ours":
        measure.memory(call, x)
