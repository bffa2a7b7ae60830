"""Which modules `swap` knows, and how it changes them."""

from typing import Any, NamedTuple

import torch

from ..._ops.gates import glu
from ..._ops.prelu import prelu
from ..._ops.softmax import log_softmax, softmax
from .modules import Activation, PReLU, WideningActivation


class Match(NamedTuple):
    op: Any
    parameters: tuple[str, ...] = ()  # attributes of the module, which the op knows by the same names


_TORCH = {
    "CELU": Match("celu", ("alpha",)),
    "ELU": Match("elu", ("alpha",)),
    "GELU": Match("gelu", ("approximate",)),
    "GLU": Match(glu, ("dim",)),
    "Hardshrink": Match("hardshrink", ("lambd",)),
    "Hardsigmoid": Match("hardsigmoid"),
    "Hardswish": Match("hardswish"),
    "Hardtanh": Match("hardtanh", ("min_val", "max_val")),
    "LeakyReLU": Match("leaky_relu", ("negative_slope",)),
    "LogSigmoid": Match("logsigmoid"),
    "LogSoftmax": Match(log_softmax, ("dim",)),
    "Mish": Match("mish"),
    "PReLU": Match(prelu),
    "ReLU": Match("relu"),
    "ReLU6": Match("relu6"),
    "SELU": Match("selu"),
    "SiLU": Match("silu"),
    "Sigmoid": Match("sigmoid"),
    "Softmax": Match(softmax, ("dim",)),
    "Softplus": Match("softplus", ("beta",)),
    "Softshrink": Match("softshrink", ("lambd",)),
    "Softsign": Match("softsign"),
    "Tanh": Match("tanh"),
    "Tanhshrink": Match("tanhshrink"),
    "Threshold": Match("threshold", ("threshold", "value")),
}
_TRANSFORMERS = {
    "AccurateGELUActivation": Match("gelu_tanh"),
    "FastGELUActivation": Match("gelu_tanh"),
    "GELUActivation": Match("gelu"),
    "GELUTanh": Match("gelu_tanh"),
    "MishActivation": Match("mish"),
    "NewGELUActivation": Match("gelu_tanh"),
    "PytorchGELUTanh": Match("gelu_tanh"),
    "QuickGELUActivation": Match("faster_gelu"),
    "ReLUSquaredActivation": Match("relu2"),
    "SiLUActivation": Match("silu"),
}
_TIMM = {
    "GELU": Match("gelu"),
    "GELUTanh": Match("gelu_tanh"),
    "HardSigmoid": Match("hardsigmoid"),
    "HardSwish": Match("hardswish"),
    "Mish": Match("mish"),
    "PReLU": Match(prelu),
    "QuickGELU": Match("faster_gelu"),
    "Sigmoid": Match("sigmoid"),
    "Swish": Match("silu"),
    "Tanh": Match("tanh"),
}
_TIMM_MEMORY_EFFICIENT = {
    "HardSigmoidMe": Match("hardsigmoid"),
    "HardSwishMe": Match("hardswish"),
    "MishMe": Match("mish"),
    "SwishMe": Match("silu"),
}
MATCHES = {  # by the names of a class's module and of the class, so that no library need be imported
    "torch.nn.modules.activation": _TORCH,
    "transformers.activations": _TRANSFORMERS,
    "timm.layers.activations": _TIMM,
    "timm.layers.activations_me": _TIMM_MEMORY_EFFICIENT,
}
_WIDENED_BY_AUTOCAST = ("softplus", softmax, log_softmax)
_LEAST_THRESHOLD = 20  # from here up, PyTorch's switch from softplus to x is lost in float32's rounding


def _match(module: Any) -> Match | None:
    kind = type(module)
    if "forward" in vars(module):  # someone has patched this one, and it may compute anything
        return None
    if kind is torch.nn.Softplus and module.threshold < _LEAST_THRESHOLD:
        return None
    if kind is torch.nn.ReLU6 and (module.min_val, module.max_val) != (0, 6):
        return _TORCH["Hardtanh"]
    return MATCHES.get(kind.__module__, {}).get(kind.__qualname__)


def _replacement(module: Any, match: Match) -> Activation | None:
    """None for settings that the op refuses, such as a softmax with no `dim`."""
    params = {"axis" if name == "dim" else name: getattr(module, name) for name in match.parameters}
    kind = WideningActivation if match.op in _WIDENED_BY_AUTOCAST else Activation
    try:
        made = kind(match.op, bool(getattr(module, "inplace", False)), **params)
    except (TypeError, ValueError):
        return None
    if isinstance(match.op, str):  # a call with no arguments is the quickest
        op, values, _ = made.op._bind((), params)
        made.op, made.params = op, {} if values == op._default_values else params
    return made


def _convert(module: Any) -> bool:
    """The module keeps its identity and changes its class, so all that it holds, and all that holds it, stays."""
    if (match := _match(module)) is None:
        return False
    if match.op is prelu:
        module.__class__ = PReLU
        return True
    if (made := _replacement(module, match)) is None:
        return False
    module.__class__ = type(made)
    module.op, module.inplace, module.params = made.op, made.inplace, made.params
    vars(module).pop("act", None)  # transformers keeps a method of the old class here, which would not unpickle
    return True


def swap(model: Any) -> int:
    """Replace the activation modules of `model`, in place, and return how many. A shared one counts once.

    Only exact classes of torch.nn, transformers and timm match. Parameters, `state_dict` keys, sharing, hooks,
    training mode and `inplace` are kept.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    return sum(_convert(module) for module in model.modules())
