"""Moving arrays between the host and the GPU, which happens only when asked for."""

from typing import Any

from .._dispatch.arrays.adapter import adapter_of
from .._messages import shown
from .._runtime import cuda


def cuda_available() -> bool:
    """Whether there is a GPU that the ops can run on. It never raises and never warns."""
    return cuda.problem() is None


def to_device(x: Any, device: str | None = None) -> Any:
    """x on the GPU if there is one, else x itself. `device="cuda"` insists, and `"cpu"` is `to_host`.

    A tensor stays a tensor. Other host data becomes a Numba device array.
    """
    wanted = device.lower() if isinstance(device, str) else device
    if not isinstance(wanted, str | None) or wanted not in (None, "cuda", "cpu"):
        raise ValueError(f"device is {shown(device)}; use 'cuda', 'cpu', or None for the GPU if there is one")
    adapter = adapter_of(type(x))
    if wanted == "cpu":
        return to_host(x)
    if wanted is None and not (cuda_available() and adapter.can_reach_gpu()):
        return x
    cuda.require()
    return adapter.to_device(x)


def to_host(x: Any) -> Any:
    """A NumPy array with the contents of any supported array."""
    return adapter_of(type(x)).to_host(x)
