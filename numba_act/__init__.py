"""Neural-network activation kernels, forward and backward, for the CPU and CUDA, with proven error bounds."""

from enum import IntEnum as _IntEnum

from ._api.custom import activation
from ._api.devices import cuda_available, to_device, to_host
from ._api.fused import (
    gated,
    geglu,
    gelu_and_mul,
    gelu_tanh_and_mul,
    glu,
    log_softmax,
    prelu,
    reglu,
    silu_and_mul,
    softmax,
    swiglu,
)
from ._api.registry import activations, get
from ._ops import algebraic as _algebraic  # noqa: F401  (each family registers its ops)
from ._ops import exponential as _exponential  # noqa: F401

Op = _IntEnum("Op", {op.name.upper(): op.id for op in activations()}, module=__name__)
Op.__doc__ = "The ID of each built-in elementwise op. 0 to 10 are MIOpen's."

_OPS = {op.name: op for op in activations()} | {alias: get(alias) for alias in ("quick_gelu", "swish")}
globals().update(_OPS)

__all__ = [
    "Op",
    "activation",
    "activations",
    "cuda_available",
    "gated",
    "geglu",
    "gelu_and_mul",
    "gelu_tanh_and_mul",
    "get",
    "glu",
    "log_softmax",
    "prelu",
    "reglu",
    "silu_and_mul",
    "softmax",
    "swiglu",
    "to_device",
    "to_host",
]
__all__ += list(_OPS)
