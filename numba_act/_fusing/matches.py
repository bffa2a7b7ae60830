"""The classes that `swap` knows, and the op that each computes."""

import math
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

from torch.nn import functional

from .._api.calls import numbers_and_arrays
from .._api.registry import get
from .._api.signatures import FORWARD
from .._api.users.activation import activation
from .._dispatch.checks import check_axis
from .._dispatch.signature import Signature
from .._ops.gates import glu
from .._ops.prelu import prelu
from .._ops.softmax import log_softmax, softmax
from .kinks import STOCK_FORWARDS

_LEAST_THRESHOLD = 20  # from here up, PyTorch's switch from softplus to x is lost in float32's rounding
_hardsigmoid, _hardswish, _hardtanh, _relu6, _softplus = map(
    get, "hardsigmoid hardswish hardtanh relu6 softplus".split()
)


class Settled(NamedTuple):
    """What a module's settings ask for."""

    op: Any
    params: dict[str, Any]
    parameters: Any  # those of an elementwise op, checked and in order; otherwise None
    inplace: bool
    signature: Signature = FORWARD  # of an elementwise op


class Match(NamedTuple):
    op: Any
    settings: tuple[str, ...] = ()  # attributes that the stock `forward` reads. The op knows most by the same names
    in_place_keeps_output: bool = False  # for the backward pass, where others copy their input first
    frees_input: bool = False  # the stock module does not keep it, so its caller may go on to overwrite it
    op_in_place: Any = None  # if that is another
    own_values: tuple[Any, ...] = ()  # the op is right only if the one setting is among these, as `_described`

    def settled(self, *settings: Any) -> Settled:
        """It raises TypeError or ValueError if no op computes what these settings ask for."""
        op, params = self.op, {name: settings[k] for k, name in enumerate(self.settings)}
        if self.own_values and _described(params.pop(self.settings[0])) not in self.own_values:
            raise ValueError(f"its {self.settings[0]} was replaced")
        inplace = bool(params.pop("inplace", False))
        if inplace and self.op_in_place:
            op = self.op_in_place
        if not op._is_elementwise:
            return Settled(op, {"axis": check_axis(params["dim"])} if params else {}, None, False)
        if op is _softplus and params.pop("threshold") < _LEAST_THRESHOLD:
            raise ValueError("this softplus turns into x early")
        if op is _relu6:
            op, params = (op, {}) if (params["min_val"], params["max_val"]) == (0, 6) else (_hardtanh, params)
        definition, parameters, arrays = numbers_and_arrays(op._definition, (), params)
        op = op if definition is op._definition else get(definition.id)
        if arrays:
            raise TypeError("a setting is an array")
        params.pop("approximate", None)  # it has chosen the op
        params = {} if parameters == op._definition.default_values else params
        return Settled(op, params, parameters, inplace, STOCK_FORWARDS.get(op.name, FORWARD))


def _described(value: Any) -> Any:
    """A method by its name, since each module has its own; and a partial by its parts."""
    if isinstance(value, MethodType):
        return value.__name__
    return (value.func, value.args, value.keywords) if isinstance(value, partial) else value


def _match(name: str, settings: str = "", **traits: Any) -> Match:
    return Match(get(name), tuple(settings.split()), **traits)


# Some of timm's classes take the inner side's slope at -3 and at 3.
@activation(slope=lambda x: 1 / 6 if -3 <= x <= 3 else 0)
def timm_hardsigmoid(x: Any) -> Any:
    return _hardsigmoid(x)


@activation(slope=lambda x: (2 * x + 3) / 6 if -3 <= x <= 3 else _hardswish.backward(1, x))
def timm_hardswish(x: Any) -> Any:
    return _hardswish(x)


_TORCH = {
    "CELU": _match("celu", "alpha inplace", in_place_keeps_output=True),
    "ELU": _match("elu", "alpha inplace", in_place_keeps_output=True),
    "GELU": _match("gelu", "approximate"),
    "GLU": Match(glu, ("dim",)),
    "Hardshrink": _match("hardshrink", "lambd"),
    "Hardsigmoid": _match("hardsigmoid", "inplace"),
    "Hardswish": _match("hardswish", "inplace"),
    "Hardtanh": _match("hardtanh", "min_val max_val inplace"),
    "LeakyReLU": _match("leaky_relu", "negative_slope inplace", in_place_keeps_output=True),
    "LogSigmoid": _match("logsigmoid"),
    "LogSoftmax": Match(log_softmax, ("dim",)),
    "Mish": _match("mish", "inplace"),
    "PReLU": Match(prelu),
    "ReLU": _match("relu", "inplace", in_place_keeps_output=True),
    "ReLU6": _match("relu6", "min_val max_val inplace"),
    "SELU": _match("selu", "inplace", in_place_keeps_output=True),
    "SiLU": _match("silu", "inplace"),
    "Sigmoid": _match("sigmoid", frees_input=True),
    "Softmax": Match(softmax, ("dim",)),
    "Softplus": _match("softplus", "beta threshold"),
    "Softshrink": _match("softshrink", "lambd"),
    "Softsign": _match("softsign"),
    "Tanh": _match("tanh", frees_input=True),
    "Tanhshrink": _match("tanhshrink", frees_input=True),
    "Threshold": _match("threshold", "threshold value inplace"),
}
_GELU_TANH = _match(
    "gelu_tanh", "act", own_values=((functional.gelu, (), {"approximate": "tanh"}), "_gelu_tanh_python")
)
_TRANSFORMERS = {
    "AccurateGELUActivation": _match("gelu_tanh", "precomputed_constant", own_values=(math.sqrt(2 / math.pi),)),
    "FastGELUActivation": _match("gelu_tanh"),
    "GELUActivation": _match("gelu", "act", own_values=(functional.gelu, "_gelu_python")),
    "GELUTanh": _GELU_TANH,
    "MishActivation": _match("mish", "act", own_values=(functional.mish, "_mish_python")),
    "NewGELUActivation": _match("gelu_tanh"),
    "PytorchGELUTanh": _GELU_TANH,
    "QuickGELUActivation": _match("faster_gelu"),
    "ReLUSquaredActivation": _match("relu2", frees_input=True),
    "SiLUActivation": _match("silu"),
}
_TIMM = {
    "GELU": _match("gelu"),
    "GELUTanh": _match("gelu_tanh"),
    "HardSigmoid": _match("hardsigmoid", "inplace", frees_input=True, op_in_place=timm_hardsigmoid),
    "HardSwish": _match("hardswish", "inplace"),
    "Mish": _match("mish"),
    "PReLU": Match(prelu),
    "QuickGELU": _match("faster_gelu"),
    "Sigmoid": _match("sigmoid", "inplace", frees_input=True),
    "Swish": _match("silu", "inplace"),
    "Tanh": _match("tanh", "inplace", frees_input=True),
}
_TIMM_MEMORY_EFFICIENT = {
    "HardSigmoidMe": Match(timm_hardsigmoid),
    "HardSwishMe": Match(timm_hardswish),
    "MishMe": _match("mish"),
    "SwishMe": _match("silu"),
}
MATCHES = {  # by the names of a class's module and of the class, so that no library need be imported
    "torch.nn.modules.activation": _TORCH,
    "transformers.activations": _TRANSFORMERS,
    "timm.layers.activations": _TIMM,
    "timm.layers.activations_me": _TIMM_MEMORY_EFFICIENT,
}


def match_of(kind: type) -> Match | None:
    return MATCHES.get(kind.__module__, {}).get(kind.__qualname__)
