"""Where our norms are quicker than PyTorch's own, for a norm that has no other operator to take in."""

from torch import Tensor

# On a GPU, PyTorch gives each row a block of threads, most of which are idle on a shorter row than these.
_LONGEST_ROWS_ON_A_GPU = {"rms_norm": 512, "layer_norm": 1024}


def beats_pytorch(name: str, x: Tensor, row_length: int, *, learns: bool) -> bool:
    """For an x that is large enough to hide the host's time. `perf/test_lone_norms.py` measures it."""
    if x.is_cpu:  # where PyTorch's rms_norm is several operators, and its others are the quicker
        return name == "rms_norm"
    return name == "group_norm" or row_length <= _LONGEST_ROWS_ON_A_GPU[name]


def extra_passes(name: str, x: Tensor) -> int:
    """How many passes over memory a chain must save, besides, to make up for a norm that is slower than PyTorch's."""
    return int(name == "layer_norm" and x.is_cpu)
