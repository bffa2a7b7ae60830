"""The PyTorch front end. Importing it makes ops work under torch.compile and torch.export, and on meta tensors."""

try:
    import torch as _torch  # noqa: F401
except ImportError as _error:
    raise ImportError("numba_act.torch needs PyTorch; install it with `pip install 'numba_act[torch]'`") from _error

from ._dispatch.call import compilers as _compilers
from ._hosts.torch.modules import Activation
from ._hosts.torch.modules import PReLU as _PReLU
from ._hosts.torch.modules import WideningActivation as _WideningActivation
from ._hosts.torch.swapping import swap
from ._hosts.torch.tracing import TorchCompiler as _TorchCompiler

__all__ = ["Activation", "swap"]

# Pickles hold these names.
Activation.__module__ = swap.__module__ = _PReLU.__module__ = _WideningActivation.__module__ = __name__
_PReLU.__qualname__, _WideningActivation.__qualname__ = "_PReLU", "_WideningActivation"
_compilers[:] = [_TorchCompiler()]
