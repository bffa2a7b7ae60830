"""What each ONNX operator computes, from the opset that last changed its meaning.

Each is a function whose positional parameters are the node's inputs and whose keyword-only ones are its attributes.
"""

from collections.abc import Callable
from math import inf, isnan, nan, prod
from typing import Any

import numpy as np

from .._api.devices import to_host
from .._api.registry import get
from .._api.users.activation import activation
from .._dispatch.arrays.adapter import adapter_of
from .._ops.gates import geglu, swiglu
from .._ops.prelu import prelu
from .._ops.softmax import log_softmax, softmax
from ._views import as_array, reshaped

Operator = Callable[..., Any]

MICROSOFT = "com.microsoft"
TAKE_INTEGERS = ("Abs", "Clip", "PRelu", "Relu", "Shrink")

# ONNX keeps attributes, defaults too, as float32.
_HUNDREDTH, _FIFTH, _LARGEST = (float(np.float32(number)) for number in (0.01, 0.2, np.finfo(np.float32).max))

celu, clamp, elu, faster_gelu, gelu, gelu_tanh = map(get, ["celu", "clamp", "elu", "faster_gelu", "gelu", "gelu_tanh"])
hardtanh, identity, leaky_relu, linear = map(get, ["hardtanh", "identity", "leaky_relu", "linear"])
selu, silu, threshold = map(get, ["selu", "silu", "threshold"])


@activation
def onnx_hard_sigmoid(x: Any, alpha: Any = _FIFTH, beta: Any = 0.5) -> Any:
    """clamp(αx + β, 0, 1)."""
    return hardtanh(linear(x, beta, alpha), 0, 1)


@activation
def onnx_shrink(x: Any, lambd: Any = 0.5, shift: Any = 0.0) -> Any:
    """x ∓ shift outside [-λ, λ], else 0."""
    return x + shift if x < -lambd else x - shift if x > lambd else 0


@activation
def onnx_clip(x: Any, low: Any = -inf, high: Any = inf) -> Any:
    """min(high, max(x, low)), for bounds that need their gradients. At a tie, x's slope is clamp's."""
    raised = low if x <= low else x
    return high if raised > high else raised


def _plain(name: str) -> Operator:
    op = get(name)
    return lambda x: op(x)


def _clip(x: Any, low: float, high: float) -> Any:
    if isnan(low) or isnan(high):
        return identity(x, bias=low + high)  # ONNX's Min and Max spread it
    return clamp(x, min(low, high), high)


def _bound(name: str, given: Any, omitted: float) -> Any:
    """A number, even if that must be fetched from a GPU, unless autograd has to follow the array."""
    if given is None:
        return omitted
    array = as_array(name, given)
    if prod(array.shape) != 1:
        raise ValueError(f"Clip's {name} has shape {tuple(array.shape)}; it must be a scalar")
    is_recorded = hasattr(array, "requires_grad") and adapter_of(type(array)).host_for(array)
    return array.reshape(()) if is_recorded else float(to_host(array).item())


def _clip_by_inputs(x: Any, min: Any = None, max: Any = None) -> Any:
    low = _bound("min", min, -inf)
    high = _bound("max", max, inf)
    if all(isinstance(bound, float) for bound in (low, high)):
        return _clip(x, low, high)
    if any(isinstance(bound, float) and isnan(bound) for bound in (low, high)):
        return _clip(x, nan, nan)
    return onnx_clip(x, low, high)


def _prelu_by_channel(x: Any, slope: Any) -> Any:
    """Before ONNX had broadcasting, a vector of slopes ran along axis 1."""
    shape = tuple(as_array("x", x).shape)
    slope_shape = tuple(as_array("slope", slope).shape)
    if len(shape) > 2 and slope_shape == shape[1:2] and shape[1]:
        slope = reshaped(as_array("slope", slope), slope_shape + (1,) * (len(shape) - 2))
    return prelu(x, slope)


def _over_trailing_axes(op: Operator, x: Any, axis: int) -> Any:
    """All the axes from `axis` on make one row."""
    x = as_array("x", x)
    shape = tuple(x.shape)
    if 0 in shape or not -len(shape) <= axis < len(shape) or len(shape[axis:]) == 1:
        return op(x, axis)
    return reshaped(op(reshaped(x, (*shape[:axis], prod(shape[axis:])))), shape)


def _along_an_axis(op: Operator) -> dict[int, Operator]:
    return {1: lambda x, *, axis=1: _over_trailing_axes(op, x, axis), 13: lambda x, *, axis=-1: op(x, axis)}


OPERATORS: dict[str, dict[str, dict[int, Operator]]] = {
    "": {
        "Abs": {1: _plain("abs")},
        "Celu": {12: lambda x, *, alpha=1.0: celu(x, alpha)},
        "Clip": {
            1: lambda x, *, min=-inf, max=inf: _clip(x, min, max),
            6: lambda x, *, min=-_LARGEST, max=_LARGEST: _clip(x, min, max),
            11: _clip_by_inputs,
        },
        "Elu": {1: lambda x, *, alpha=1.0: elu(x, alpha)},
        "GeGLU": {29: lambda a, b, *, approximate="none": geglu(a, b, approximate)},
        "Gelu": {20: lambda x, *, approximate="none": gelu(x, approximate)},
        "HardSigmoid": {1: lambda x, *, alpha=_FIFTH, beta=0.5: onnx_hard_sigmoid(x, alpha, beta)},
        "HardSwish": {14: _plain("hardswish")},
        "LeakyRelu": {1: lambda x, *, alpha=_HUNDREDTH: leaky_relu(x, alpha)},
        "LogSoftmax": _along_an_axis(log_softmax),
        "Mish": {18: _plain("mish")},
        "PRelu": {1: _prelu_by_channel, 7: lambda x, slope: prelu(x, slope)},
        "Relu": {1: _plain("relu")},
        "Selu": {
            1: lambda x, *, alpha=1.6732, gamma=1.0507: selu(x, alpha, gamma),
            6: lambda x, *, alpha=1.6732631921768188, gamma=1.0507010221481323: selu(x, alpha, gamma),
        },
        "Shrink": {9: lambda x, *, bias=0.0, lambd=0.5: onnx_shrink(x, lambd, bias)},
        "Sigmoid": {1: _plain("sigmoid")},
        "Softmax": _along_an_axis(softmax),
        "Softplus": {1: _plain("softplus")},
        "Softsign": {1: _plain("softsign")},
        "SwiGLU": {28: lambda a, b, *, alpha=1.0: swiglu(a, b, alpha)},
        "Swish": {24: lambda x, *, alpha=1.0: silu(x, alpha)},
        "Tanh": {1: _plain("tanh")},
        "ThresholdedRelu": {10: lambda x, *, alpha=1.0: threshold(x, alpha)},
    },
    MICROSOFT: {
        "BiasGelu": {1: lambda x, bias: gelu(x, bias=bias)},
        "FastGelu": {1: lambda x, bias=None: gelu_tanh(x, bias=bias)},
        "Gelu": {1: _plain("gelu")},
        "QuickGelu": {1: lambda x, *, alpha=1.702: faster_gelu(x) if alpha == 1.702 else silu(x, alpha)},
    },
}
