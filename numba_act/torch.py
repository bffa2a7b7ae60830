"""The PyTorch front end. Importing it makes ops work under torch.compile and torch.export, and on meta tensors."""

try:
    import torch as _torch  # noqa: F401
except ImportError as _error:
    raise ImportError("numba_act.torch needs PyTorch; install it with `pip install 'numba_act[torch]'`") from _error

from ._dispatch.call import tracers as _tracers
from ._fusing.changing import restore
from ._fusing.fuse import Fused as _Fused
from ._fusing.fuse import fuse
from ._fusing.helpers import WithHelpers as _WithHelpers
from ._fusing.layers import RecomputingLayer as _RecomputingLayer
from ._fusing.model_losses import FusedLoss as _FusedLoss
from ._fusing.stand_ins import blank as _blank
from ._fusing.swap import Swapped as _Swapped
from ._fusing.swap import swap
from ._hosts.torch.modules import Activation
from ._hosts.torch.tracing import TorchCompiler as _TorchCompiler
from ._migrations import op_names as _op_names  # noqa: F401  (it registers them)
from ._migrations import operators as _operators  # noqa: F401  (it registers them)
from ._migrations.saved_modules import PReLU as _PReLU
from ._migrations.saved_modules import WideningActivation as _WideningActivation

__all__ = ["Activation", "fuse", "restore", "swap"]

# Pickles hold these names.
_HELD: dict = {
    "_blank": _blank,
    "_Fused": _Fused,
    "_FusedLoss": _FusedLoss,
    "_WithHelpers": _WithHelpers,
    "_RecomputingLayer": _RecomputingLayer,
    "_Swapped": _Swapped,
    "_PReLU": _PReLU,
    "_WideningActivation": _WideningActivation,
}
for _name, _held in (_HELD | {_name: globals()[_name] for _name in __all__}).items():
    _held.__module__ = __name__
    _held.__qualname__ = _name
_tracers.compiler = _TorchCompiler()
