"""The classes that `swap` gave modules in format 1. Each becomes the stock class, swapped, as it loads.

Its other modules are `Activation`s, and those of format 2 are stored as today's are, so neither needs converting.
"""

from typing import Any

from torch import nn

from .._fusing.swap import swap


def _become(module: nn.Module, stock_class: type[nn.Module], state: dict[str, Any]) -> None:
    module.__class__ = stock_class
    module.__setstate__(state)
    swap(module)


class PReLU(nn.Module):
    def __setstate__(self, state: dict[str, Any]) -> None:
        _become(self, nn.PReLU, state)


class WideningActivation(nn.Module):
    """What became of the three modules that CUDA's autocast runs in float32."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        name = state["op"].name
        params = state["params"]  # it ran by these, and not by the stock settings that it still holds
        kept = {key: value for key, value in state.items() if key not in ("op", "params", "inplace")}
        if name == "softplus":
            _become(self, nn.Softplus, kept | {"beta": params.get("beta", 1.0)})
        else:
            stock_class = {"softmax": nn.Softmax, "log_softmax": nn.LogSoftmax}[name]
            _become(self, stock_class, kept | {"dim": params.get("axis", -1)})
