"""Our norms against PyTorch's own. `fuse` goes by these figures, in `numba_act/_fusing/rewriting/lone_norms.py`."""

import pytest
from measuring import THREADS, cases

import numba_act as na

torch = pytest.importorskip("torch")
functional = torch.nn.functional

ROWS = [128, 512, 1024, 2048, 4096]  # their lengths. A group norm has 32 groups of 4 channels, each this long
NORMS = {
    ("rms_norm", "ours"): lambda x, weight, _: na.rms_norm(x, weight),
    ("rms_norm", "torch"): lambda x, weight, _: functional.rms_norm(x, weight.shape, weight, 1e-6),
    ("layer_norm", "ours"): na.layer_norm,
    ("layer_norm", "torch"): lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    ("group_norm", "ours"): lambda x, weight, bias: na.group_norm(x, 32, weight, bias),
    ("group_norm", "torch"): lambda x, weight, bias: functional.group_norm(x, 32, weight, bias),
}
each_case = cases(
    norm=["rms_norm", "layer_norm", "group_norm"], row=ROWS, step=["inference", "training"], who=["ours", "torch"]
)


def call_of(norm, row, step, who, data):
    x = data.view(-1, 128, row) if norm == "group_norm" else data.view(-1, row)
    inputs = [each.detach().requires_grad_(step == "training") for each in (x, *x.new_ones(2, x.shape[1]))]
    function = NORMS[norm, who]
    if step == "inference":
        return lambda: function(*inputs)
    return lambda: torch.autograd.grad(function(*inputs), inputs, x, allow_unused=True)


@each_case
def test_cpu_lone_norms(measure, normal, norm, row, step, who):
    """Norms against PyTorch's own, on 2^21 float32 elements."""
    torch.set_num_threads(THREADS)
    measure(call_of(norm, row, step, who, torch.from_numpy(normal(2**21))))


@each_case
def test_gpu_lone_norms(measure, gpu_normal, norm, row, step, who):
    """GPU, norms against PyTorch's own, on 2^24 bfloat16 elements."""
    measure.on_gpu(call_of(norm, row, step, who, gpu_normal(2**24, "bfloat16")), head_start=True, rounds=3)
