"""Neural-network activation kernels, forward and backward, for the CPU and CUDA, with proven error bounds.

An op takes a NumPy, PyTorch, CuPy, Numba or Dask array, runs where that array lives, and returns the same kind:

>>> import numpy as np, numba_act as na
>>> x = np.linspace(-3, 3, 12, dtype=np.float32).reshape(3, 4)
>>> y = na.gelu(x)
>>> dx = na.gelu.backward(np.ones_like(y), x)  # dy times the slope at x
>>> curvature = na.gelu.derivative(x, order=2)

`na.activations()` lists the elementwise ops, and `na.get("gelu_new")` finds one by name. Each takes `out=`, and
`precision="high"` or `"fast"`. A bias or a gate joins the same pass over the data:

>>> y = na.gelu(x, bias=np.ones(4, np.float32))
>>> y = na.swiglu(x, 2 * x)  # silu(gate) * up

Norms, softmax and losses work along a row:

>>> loss = na.cross_entropy(na.rms_norm(x), np.array([0, 3, 1]))

A formula of your own becomes an op too. Any parameter may be an array, and then it gets a gradient:

>>> @na.activation
... def soft_gate(x, beta=1.0):
...     return x * na.tanh(na.softplus(beta * x))
>>> dx, dbeta = soft_gate.backward(np.ones_like(x), x, beta=np.ones(4, np.float32))

Ops work under PyTorch's autograd, and on scalars inside `@njit` and `@cuda.jit`. Other modules, imported on request:

    numba_act.torch      fuse(model), which speeds up a whole model; modules; torch.compile
    numba_act.compat     the calling conventions of ONNX, MIOpen and CANN
    numba_act.testing    grade(), which measures the error of any kernel

`python -m numba_act` shows the devices that were found, and each op's speed on them.
"""

from enum import IntEnum as _IntEnum

from . import _hosts  # noqa: F401
from ._api import inner as _inner  # noqa: F401
from ._api.devices import cuda_available, to_device, to_host
from ._api.operation import Operation as _Operation
from ._api.packing import packed
from ._api.presentation import example as _example_of
from ._api.registry import activations, get
from ._api.users.activation import _unpickle, activation
from ._formulas.symbol import detach
from ._hosts.numba_cache import _checked_stamp
from ._migrations import pickles as _pickles  # noqa: F401
from ._ops.anti_aliasing import anti_aliased
from ._ops.cross_entropy import cross_entropy
from ._ops.gates import clamped_swiglu, gated, geglu, gelu_and_mul, gelu_tanh_and_mul, glu, reglu, silu_and_mul, swiglu
from ._ops.norms import group_norm, layer_norm, rms_norm
from ._ops.prelu import prelu
from ._ops.rotary import rotary
from ._ops.scanning import scan
from ._ops.softmax import log_softmax, logsumexp, softmax

__version__ = "0.3.0"

_FUNCTIONS = activation, activations, anti_aliased, cuda_available, detach, gated, get, packed, scan, to_device, to_host
for _function in (_checked_stamp, _unpickle, *_FUNCTIONS):
    _function.__module__ = __name__  # a pickle names it, and so must not name a private module

Op = _IntEnum("Op", {op.name.upper(): op._definition.id for op in activations()}, module=__name__)
Op.__doc__ = "The ID of each built-in elementwise op. 0 to 10 are MIOpen's."

_OPS = {op.name: op for op in activations()} | {alias: get(alias) for alias in ("quick_gelu", "swish")}
globals().update(_OPS)

__all__ = [
    "Op",
    "activation",
    "activations",
    "anti_aliased",
    "clamped_swiglu",
    "cross_entropy",
    "cuda_available",
    "detach",
    "gated",
    "geglu",
    "gelu_and_mul",
    "gelu_tanh_and_mul",
    "get",
    "glu",
    "group_norm",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "packed",
    "prelu",
    "reglu",
    "rms_norm",
    "rotary",
    "scan",
    "silu_and_mul",
    "softmax",
    "swiglu",
    "to_device",
    "to_host",
]
__all__ += list(_OPS)

for _op in {globals()[_name] for _name in __all__}:
    if isinstance(_op, _Operation) and ">>>" not in str(_op.__doc__):
        _example = _example_of(_op.name, _op._signature.names, from_output=_op._signature.works_from_output_alone)
        _op.__doc__ = f"{_op.__doc__}\n\n{_example}"
