"""MIOpen's activation descriptor and GLU, with its conventions and without its defects."""

import operator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from .._api.operation import Operation
from .._api.registry import get
from .._api.users.activation import activation
from .._definitions.parameters import real_scalar
from .._messages import shown
from .._ops.gates import glu
from ._views import as_array, dtype_name

__all__ = ["ActivationDescriptor", "Mode", "glu_backward", "glu_forward"]


class Mode(IntEnum):
    """MIOpen's activation modes. Each is also the ID of its op."""

    PASTHRU = 0
    LOGISTIC = 1
    TANH = 2
    RELU = 3
    SOFTRELU = 4
    ABS = 5
    POWER = 6
    CLIPPED_RELU = 7
    LEAKY_RELU = 8
    ELU = 9
    CLAMP = 10


# How many of alpha, beta and gamma a mode reads. Its op takes them in that order.
_NUMBERS_READ = {Mode.TANH: 2, Mode.POWER: 3, Mode.CLIPPED_RELU: 1, Mode.LEAKY_RELU: 1, Mode.ELU: 1, Mode.CLAMP: 2}
_SLOPE_READS_Y = (Mode.LOGISTIC, Mode.TANH, Mode.ELU)  # in MIOpen, where they can therefore run in place


@activation(slope=lambda x: 1 if x > 0 else -1)
def _miopen_abs(x: Any) -> Any:
    """|x|. The slope at 0 is -1."""
    return abs(x)


def _mode(mode: Any) -> Mode:
    choices = f"use 0 to {max(Mode):d}, a Mode, or one of {', '.join(Mode.__members__)}"
    if not isinstance(mode, str) and (isinstance(mode, (bool, np.bool_)) or not hasattr(mode, "__index__")):
        raise TypeError(f"mode is {shown(mode)}; {choices}")
    try:
        return Mode[mode.strip().upper()] if isinstance(mode, str) else Mode(operator.index(mode))
    except (KeyError, ValueError):
        raise ValueError(f"mode is {shown(mode)}; {choices}") from None


def _epsilon(name: str, array: Any) -> float:
    return 1e-4 if dtype_name(as_array(name, array)) == "float16" else 1e-6


def _check_alike(y: Any, x: Any) -> None:
    y = as_array("y", y)
    x = as_array("x", x)
    sizes = zip(y.shape, x.shape, strict=False)
    if len(y.shape) != len(x.shape) or any(a < b or a > b for a, b in sizes):  # Dask's unknown sizes are NaN
        raise ValueError(f"y has shape {tuple(y.shape)}, but x has {tuple(x.shape)}; pass y = forward(x)")
    if "float" in dtype_name(x) and dtype_name(y) != dtype_name(x):
        raise TypeError(f"y has dtype {dtype_name(y)}, but x has {dtype_name(x)}; pass y = forward(x)")


@dataclass(frozen=True, init=False)
class ActivationDescriptor:
    """A mode, by number, `Mode` or name, and the three numbers that MIOpen gives it.

    TANH is β tanh(αx) and POWER is (α + βx)^γ. α is CLIPPED_RELU's ceiling, LEAKY_RELU's slope and ELU's scale.
    CLAMP keeps x between α and β. The other modes read none of the numbers.
    """

    mode: Mode
    alpha: float
    beta: float
    gamma: float

    def __init__(self, mode: Mode | int | str, alpha: float = 0, beta: float = 0, gamma: float = 0) -> None:
        numbers = {"alpha": alpha, "beta": beta, "gamma": gamma}
        vars(self).update({name: real_scalar(name, number) for name, number in numbers.items()}, mode=_mode(mode))
        if self.mode is Mode.CLAMP and self.alpha > self.beta:
            raise ValueError(f"alpha is {alpha} and beta is {beta}; CLAMP's low bound, alpha, must not be the larger")

    def forward(self, x: Any, *, out: Any = None) -> Any:
        """y, the activation of x."""
        return self._op(x, *self._parameters("x", x), out=out)

    def backward(self, y: Any, dy: Any, x: Any, *, out: Any = None) -> Any:
        """dx. The slope is taken from x, which keeps the digits that y has lost.

        It is taken from y if x is None, or if a forward pass in place of LOGISTIC, TANH or ELU has made x and y one.
        """
        if x is None or (x is y and self.mode in _SLOPE_READS_Y):
            return self._op.backward(dy, None, *self._slope_parameters("y", y), y=y, out=out)
        if y is not None:
            _check_alike(y, x)
        return self._op.backward(dy, x, *self._slope_parameters("x", x), out=out)

    @property
    def _op(self) -> Operation:
        return _OPS[self.mode]

    def _parameters(self, name: str, array: Any) -> tuple[float, ...]:
        numbers = (self.alpha, self.beta, self.gamma)[: _NUMBERS_READ.get(self.mode, 0)]
        return (*numbers, _epsilon(name, array)) if self.mode is Mode.POWER else numbers

    def _slope_parameters(self, name: str, array: Any) -> tuple[float, ...]:
        flat = self.mode is Mode.TANH and abs(self.beta) <= _epsilon(name, array)
        return (self.alpha, 0.0) if flat else self._parameters(name, array)


_OPS = {mode: _miopen_abs if mode is Mode.ABS else get(mode) for mode in Mode}


def glu_forward(x: Any, dim: int = 0, *, out: Any = None) -> Any:
    """The first half of x along `dim`, times the sigmoid of the second half."""
    return glu(x, dim, out=out)


def glu_backward(x: Any, dy: Any, dim: int = 0, *, out: Any = None) -> Any:
    """The gradient of x, both halves."""
    return glu.backward(dy, x, dim, out=out)
