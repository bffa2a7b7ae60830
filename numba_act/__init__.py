"""Neural-network activation kernels, forward and backward, for the CPU and CUDA, with proven error bounds."""

from enum import IntEnum as _IntEnum

from . import _hosts  # noqa: F401
from ._api.custom import _unpickle, activation
from ._api.devices import cuda_available, to_device, to_host
from ._api.registry import activations, get
from ._api.several import packed
from ._ops.anti_aliasing import anti_aliased
from ._ops.gates import clamped_swiglu, gated, geglu, gelu_and_mul, gelu_tanh_and_mul, glu, reglu, silu_and_mul, swiglu
from ._ops.prelu import prelu
from ._ops.softmax import log_softmax, softmax

__version__ = "0.2.0"

_FUNCTIONS = activation, activations, anti_aliased, cuda_available, gated, get, packed, to_device, to_host
for _function in (_unpickle, *_FUNCTIONS):
    _function.__module__ = __name__  # a pickle names it, and so must not name a private module

Op = _IntEnum("Op", {op.name.upper(): op.id for op in activations()}, module=__name__)
Op.__doc__ = "The ID of each built-in elementwise op. 0 to 10 are MIOpen's."

_OPS = {op.name: op for op in activations()} | {alias: get(alias) for alias in ("quick_gelu", "swish")}
globals().update(_OPS)

__all__ = [
    "Op",
    "activation",
    "activations",
    "anti_aliased",
    "clamped_swiglu",
    "cuda_available",
    "gated",
    "geglu",
    "gelu_and_mul",
    "gelu_tanh_and_mul",
    "get",
    "glu",
    "log_softmax",
    "packed",
    "prelu",
    "reglu",
    "silu_and_mul",
    "softmax",
    "swiglu",
    "to_device",
    "to_host",
]
__all__ += list(_OPS)
