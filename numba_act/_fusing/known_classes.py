"""The classes that `swap` knows, and the op that each computes."""

import math
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

from torch.nn import Module, functional

from .._api.calls import numbers_and_arrays
from .._api.operation import Operation
from .._api.registry import get
from .._api.signatures import FORWARD
from .._api.users.activation import activation
from .._dispatch.checks import check_axis
from .._dispatch.signature import Signature
from .._ops.gates import glu
from .._ops.prelu import prelu
from .._ops.softmax import log_softmax, softmax
from .kinks import CLAMP_PASSES_AT_BOUNDS, STOCK_FORWARDS

_LEAST_THRESHOLD = 20  # from here up, PyTorch's switch from softplus to x is lost in float32's rounding

_hardsigmoid = get("hardsigmoid")
_hardswish = get("hardswish")
_hardtanh = get("hardtanh")
_relu6 = get("relu6")
_softplus = get("softplus")


class ConfiguredOp(NamedTuple):
    """What a module's settings ask for."""

    op: Operation
    keywords: dict[str, Any]  # for a call of the op
    numbers: tuple[float, ...] = ()  # an elementwise op's parameters, checked and in order
    inplace: bool = False
    signature: Signature = FORWARD  # of an elementwise op


class KnownClass(NamedTuple):
    """What a class of module computes. Dynamo reads its methods."""

    op: Operation
    settings: tuple[str, ...] = ()  # attributes that the stock `forward` reads. The op knows most by the same names
    in_place_keeps_output: bool = False  # for the backward pass, where others copy their input first
    frees_input: bool = False  # the stock module does not keep it, so its caller may go on to overwrite it
    op_in_place: Operation | None = None  # if that is another
    stock_values: tuple[object, ...] = ()  # the op is right only if the one setting is among these, as `_described`

    def op_for(self, module: Module) -> ConfiguredOp:
        return self.op_with(*[getattr(module, name, None) for name in self.settings])

    def op_with(self, *values: Any) -> ConfiguredOp:
        """It raises TypeError or ValueError if no op computes what these values of the settings ask for."""
        settings = {name: values[k] for k, name in enumerate(self.settings)}
        if self.stock_values:
            (name,) = self.settings
            if _described(settings.pop(name)) not in self.stock_values:
                raise ValueError(f"its {name} was replaced")
        if not self.op._is_elementwise:
            return ConfiguredOp(self.op, {"axis": check_axis(settings["dim"])} if settings else {})
        inplace = bool(settings.pop("inplace", False))
        op = self.op_in_place if inplace and self.op_in_place else self.op
        return _elementwise(op, settings, inplace)


def _elementwise(op: Operation, settings: dict[str, Any], inplace: bool) -> ConfiguredOp:
    if op is _softplus and settings.pop("threshold") < _LEAST_THRESHOLD:
        raise ValueError("this softplus turns into x early")
    if op is _relu6:  # PyTorch's is a Hardtanh, whose bounds can be changed
        if (settings["min_val"], settings["max_val"]) == (0, 6):
            settings = {}
        else:
            op = _hardtanh
    definition, numbers, arrays = numbers_and_arrays(op._definition, (), settings)
    if arrays:
        raise TypeError("a setting is an array")
    if definition is not op._definition:  # GELU's `approximate` has chosen another
        op = get(definition.id)
    settings.pop("approximate", None)
    keywords = {} if numbers == definition.default_values else settings
    return ConfiguredOp(op, keywords, numbers, inplace, STOCK_FORWARDS.get(op.name, FORWARD))


def _described(value: object) -> object:
    """A method by its name, since each module has its own; and a partial by its parts."""
    if isinstance(value, MethodType):
        return value.__name__
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    return value


def _known(op: str | Operation, settings: str = "", **traits: Any) -> KnownClass:
    return KnownClass(get(op) if isinstance(op, str) else op, tuple(settings.split()), **traits)


# Some of timm's classes take the inner side's slope at -3 and at 3.
@activation(slope=lambda x: 1 / 6 if -3 <= x <= 3 else 0)
def timm_hardsigmoid(x: Any) -> Any:
    return _hardsigmoid(x)


@activation(slope=lambda x: (2 * x + 3) / 6 if -3 <= x <= 3 else _hardswish.backward(1, x))
def timm_hardswish(x: Any) -> Any:
    return _hardswish(x)


_CLAMPING_HARDSIGMOID = timm_hardsigmoid if CLAMP_PASSES_AT_BOUNDS else _hardsigmoid
_TORCH = {
    "CELU": _known("celu", "alpha inplace", in_place_keeps_output=True),
    "ELU": _known("elu", "alpha inplace", in_place_keeps_output=True),
    "GELU": _known("gelu", "approximate"),
    "GLU": _known(glu, "dim"),
    "Hardshrink": _known("hardshrink", "lambd"),
    "Hardsigmoid": _known("hardsigmoid", "inplace"),
    "Hardswish": _known("hardswish", "inplace"),
    "Hardtanh": _known("hardtanh", "min_val max_val inplace"),
    "LeakyReLU": _known("leaky_relu", "negative_slope inplace", in_place_keeps_output=True),
    "LogSigmoid": _known("logsigmoid"),
    "LogSoftmax": _known(log_softmax, "dim"),
    "Mish": _known("mish", "inplace"),
    "PReLU": _known(prelu),
    "ReLU": _known("relu", "inplace", in_place_keeps_output=True),
    "ReLU6": _known("relu6", "min_val max_val inplace"),
    "SELU": _known("selu", "inplace", in_place_keeps_output=True),
    "SiLU": _known("silu", "inplace"),
    "Sigmoid": _known("sigmoid", frees_input=True),
    "Softmax": _known(softmax, "dim"),
    "Softplus": _known("softplus", "beta threshold"),
    "Softshrink": _known("softshrink", "lambd"),
    "Softsign": _known("softsign"),
    "Tanh": _known("tanh", frees_input=True),
    "Tanhshrink": _known("tanhshrink", frees_input=True),
    "Threshold": _known("threshold", "threshold value inplace"),
}
_GELU_TANH = _known(
    "gelu_tanh", "act", stock_values=((functional.gelu, (), {"approximate": "tanh"}), "_gelu_tanh_python")
)
_TRANSFORMERS = {
    "AccurateGELUActivation": _known("gelu_tanh", "precomputed_constant", stock_values=(math.sqrt(2 / math.pi),)),
    "FastGELUActivation": _known("gelu_tanh"),
    "GELUActivation": _known("gelu", "act", stock_values=(functional.gelu, "_gelu_python")),
    "GELUTanh": _GELU_TANH,
    "MishActivation": _known("mish", "act", stock_values=(functional.mish, "_mish_python")),
    "NewGELUActivation": _known("gelu_tanh"),
    "PytorchGELUTanh": _GELU_TANH,
    "QuickGELUActivation": _known("faster_gelu"),
    "ReLUSquaredActivation": _known("relu2", frees_input=True),
    "SiLUActivation": _known("silu"),
}
_TIMM = {
    "GELU": _known("gelu"),
    "GELUTanh": _known("gelu_tanh"),
    "HardSigmoid": _known("hardsigmoid", "inplace", frees_input=True, op_in_place=_CLAMPING_HARDSIGMOID),
    "HardSwish": _known("hardswish", "inplace"),
    "Mish": _known("mish"),
    "PReLU": _known(prelu),
    "QuickGELU": _known("faster_gelu"),
    "Sigmoid": _known("sigmoid", "inplace", frees_input=True),
    "Swish": _known("silu", "inplace"),
    "Tanh": _known("tanh", "inplace", frees_input=True),
}
_TIMM_MEMORY_EFFICIENT = {
    "HardSigmoidMe": _known(timm_hardsigmoid),
    "HardSwishMe": _known(timm_hardswish),
    "MishMe": _known("mish"),
    "SwishMe": _known("silu"),
}
KNOWN_CLASSES = {  # by the names of a class's module and of the class, so that no library need be imported
    "torch.nn.modules.activation": _TORCH,
    "transformers.activations": _TRANSFORMERS,
    "timm.layers.activations": _TIMM,
    "timm.layers.activations_me": _TIMM_MEMORY_EFFICIENT,
}


def known_class(module_class: type) -> KnownClass | None:
    """For exactly this class, and not for its bases."""
    return KNOWN_CLASSES.get(module_class.__module__, {}).get(module_class.__qualname__)
