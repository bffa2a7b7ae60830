"""The PyTorch front end. Importing it makes ops work under torch.compile and torch.export, and on meta tensors."""

try:
    import torch as _torch  # noqa: F401
except ImportError as _error:
    raise ImportError("numba_act.torch needs PyTorch; install it with `pip install 'numba_act[torch]'`") from _error

from ._dispatch.call import tracers as _tracers
from ._hosts.torch.modules import Activation
from ._hosts.torch.swapping import swap
from ._hosts.torch.tracing import TorchTracer as _TorchTracer

__all__ = ["Activation", "swap"]

Activation.__module__ = swap.__module__ = __name__  # pickles hold this name
_tracers[:] = [_TorchTracer()]
