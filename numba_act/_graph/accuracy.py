"""What a dtype and a precision ask of a formula: a width to work in, and how many bits must be right."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from .._messages import shown

PRECISIONS = ("default", "high", "fast")
MODERATE = 2.0**20  # the usual kernels have room for parameters from its reciprocal up to it
LARGEST_GAIN = 16 * MODERATE  # and for a product of parameters up to this, beside a tail
SMALLEST_EPSILON = 2.0**-100  # a norm has no tail, so float32 has room for its parameters down to this

_GPU_FUNCTION_BITS = 22  # that a GPU's own exponential and reciprocal get right
_HIGH_BITS = 32  # of a float32 result that is worked out in float64: enough to leave little but its last rounding
_FAST_BITS = 15
_DEFAULT_BITS = {"float32": 24, "float16": 18, "bfloat16": 16}  # a 16-bit result gets some to spare


class Width(NamedTuple):
    """An IEEE format that arithmetic is done in."""

    dtype: str
    size: int
    fraction_bits: int
    bias: int
    headroom: int  # a tail is carried times 2**headroom, so that it is never subnormal before its last step

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this to a much smaller number rounds that to an integer, which ends up in the sum's low bits."""
        return 1.5 * 2**self.fraction_bits


SINGLE = Width("float32", 32, 23, 127, 64)
DOUBLE = Width("float64", 64, 52, 1023, 512)
TRUTH = Width("bool", 1, 0, 0, 0)


class Strain(IntEnum):
    """What a call's parameters ask of its formula. Each level is a kernel of its own, so the first pays for nothing."""

    NONE = 0
    INNER = 1  # an inner expression, such as αx, may leave the normal numbers where the result does not
    EXTREME = 2  # the tails' headroom will not do: float64, with products that cannot overflow on the way


def strain_from(*, gain: float = 1, inner: bool = False) -> Strain:
    """`gain` is the product of parameters that a tail is multiplied by. `inner` asks for `Strain.INNER`."""
    if abs(gain) > LARGEST_GAIN:
        return Strain.EXTREME
    return Strain.INNER if inner else Strain.NONE


def is_moderate(parameter: Any, limit: float = MODERATE) -> Any:
    """Of a number, or of a `Real`. Zero is not."""
    return (abs(parameter) >= 1 / limit) & (abs(parameter) <= limit)


class Accuracy(NamedTuple):
    """All that a formula may ask about the kernel that it is being traced for."""

    width: Width  # the working width
    bits: int  # of a result, that must be right
    scales_tails: bool = False  # results reach down into the width's subnormals
    absolute: bool = False  # small results need no correct digits
    cuda: bool = False
    strain: Strain = Strain.NONE
    widened: bool = False  # only the parameters have made the width float64
    tables: bool = False  # one instruction picks each lane's number from 32, and that beats computing
    unchecked: bool = False  # the host has not seen the values of the parameters
    large_gains: bool = False  # the parameters are extreme, though the chain rule is given the formula with no strain

    @property
    def tight(self) -> bool:
        """The width has no bits to spare, so every rounding counts."""
        return self.bits > self.width.fraction_bits

    @property
    def approximate_hardware(self) -> bool:
        """A GPU's own exponential and reciprocal will do."""
        return self.cuda and self.bits < _GPU_FUNCTION_BITS

    def under(self, strain: Strain) -> "Accuracy":
        """With at least this strain."""
        if strain is Strain.EXTREME and self.width is SINGLE:
            return Accuracy(DOUBLE, _HIGH_BITS, cuda=self.cuda, strain=strain, widened=True, unchecked=self.unchecked)
        return self._replace(strain=max(strain, self.strain))

    def without_fast(self) -> "Accuracy":
        """For a derivative of higher order, which would magnify the errors of "fast" past any use."""
        if not self.absolute:
            return self
        default = accuracy_for("float32", "default", cuda=self.cuda)
        return default.under(self.strain)._replace(unchecked=self.unchecked)


def carrier(dtype: str) -> Width:
    """The width that holds a dtype's values on their way into and out of a formula."""
    return DOUBLE if dtype == "float64" else SINGLE


def check_precision(precision: object) -> str:
    if not isinstance(precision, str) or (name := precision.lower()) not in PRECISIONS:
        raise ValueError(f"precision is {shown(precision)}; use 'default', 'high' or 'fast'")
    return name


def strained(precision: str, strain: Strain) -> str:
    """Both in one string, such as "default INNER"."""
    return f"{precision} {strain.name}" if strain else precision


def accuracy_for(dtype: str, precision: str, *, cuda: bool, avx512: bool = False) -> Accuracy:
    """`precision` may come from `strained`."""
    precision, _, level = precision.partition(" ")
    if level:
        return accuracy_for(dtype, precision, cuda=cuda, avx512=avx512).under(Strain[level])
    if dtype == "float64":
        return Accuracy(DOUBLE, 53, scales_tails=True, cuda=cuda)
    if (precision, dtype) == ("high", "float32"):
        return Accuracy(DOUBLE, _HIGH_BITS, cuda=cuda)
    if precision == "fast":
        return Accuracy(SINGLE, _FAST_BITS, absolute=True, cuda=cuda)
    bits = _DEFAULT_BITS[dtype]
    return Accuracy(SINGLE, bits, scales_tails=dtype != "float16", cuda=cuda, tables=avx512 and not cuda)


_wanted: ContextVar[Accuracy] = ContextVar("accuracy")


def wanted() -> Accuracy:
    """The accuracy of the formula that is being traced."""
    return _wanted.get()


def is_widened() -> bool:
    """A kernel's own arithmetic is traced with no accuracy wanted."""
    return (accuracy := _wanted.get(None)) is not None and accuracy.widened


@contextmanager
def wanting(accuracy: Accuracy) -> Iterator[None]:
    token = _wanted.set(accuracy)
    try:
        yield
    finally:
        _wanted.reset(token)


@lru_cache(maxsize=256)
def strain_of(definition: Any, parameters: tuple[float, ...]) -> Strain:
    """An infinite parameter is most often a bound, which needs no room. A definition's own `strain` knows better.

    A signature may add an epsilon after the definition's own parameters.
    """
    count = len(definition.parameters)
    if any(not SMALLEST_EPSILON <= epsilon <= MODERATE for epsilon in parameters[count:]):
        return Strain.EXTREME
    parameters = parameters[:count]
    for size in map(abs, parameters):
        needs_no_room = definition.smallest_parameter <= size <= MODERATE or size in (0, math.inf)
        if not needs_no_room:
            return Strain.EXTREME
    return definition.strain(*parameters) if parameters else Strain.NONE
