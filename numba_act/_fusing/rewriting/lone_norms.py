"""Where our norms are quicker than PyTorch's own, for a norm that has no other operator to take in."""

from torch import Tensor

# On a GPU, PyTorch's backward pass catches up on longer rows than these. Its forward pass never does.
_LONGEST_ROWS_THAT_LEARN = {"rms_norm": 4096, "layer_norm": 2048}


def beats_pytorch(name: str, x: Tensor, row_length: int, *, learns: bool) -> bool:
    """For an x that is large enough to hide the host's time. `perf/test_lone_norms.py` measures it."""
    if x.is_cpu:  # where PyTorch's rms_norm is several operators, and its others are the quicker
        return name == "rms_norm"
    return name == "group_norm" or not learns or row_length <= _LONGEST_ROWS_THAT_LEARN[name]


def extra_passes(name: str, x: Tensor) -> int:
    """How many passes over memory a chain must save, besides, to make up for a norm that is slower than PyTorch's."""
    return int(name == "layer_norm" and x.is_cpu)
