"""Norms, losses and the other ops along a row, under PyTorch's autograd."""

import math

import pytest
from contenders import peer
from measuring import cases
from rows import ON_A_CPU, ON_A_GPU, call_of

torch = pytest.importorskip("torch")

PASSES = ["forward", "both"]


def has_that_contender(case):
    return case.who != "liger" or ON_A_GPU[case.op].liger is not None


@cases(op=ON_A_GPU, passes=PASSES, who=["ours", "copy", "torch", "liger", "torch.compile"], keep=has_that_contender)
def test_gpu_rows(measure, gpu_normal, op, passes, who):
    """GPU, ops along a row: bfloat16, kernels alone. Norms take 2^27 elements, in rows of the given length."""

    def normal(shape, seed=0):
        torch.manual_seed(seed)
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    case = ON_A_GPU[op]
    arrays = case.arrays(normal)
    if who == "copy":
        moved = case.moved[passes == "both"] * arrays[0].nbytes
        measure.on_gpu(peer("torch").copy(torch.empty(moved // 2 // 4, device="cuda")), head_start=True)
        return
    call = call_of(case, who, arrays, both_passes=passes == "both")
    measure.on_gpu(call, head_start=True)
    if who == "ours" and passes == "forward" and math.prod(call().shape) > 1:
        measure.memory(call, arrays[0])


@cases(op=ON_A_CPU, who=["ours", "torch", "torch.compile"])
def test_cpu_rows(measure, normal, op, who):
    """Both passes: norms of (2048, 2048) and (2, 128, 128, 128), a loss of (1024, 32000), (8, 12, 512, 512) scores."""
    peer("torch")  # which sets its threads
    case = ON_A_CPU[op]
    arrays = case.arrays(lambda shape, seed=0: torch.from_numpy(normal(shape, seed=seed)))
    measure(call_of(case, who, arrays, both_passes=True))
