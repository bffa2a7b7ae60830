"""What a dtype and a precision ask of a formula: a width to work in, and how many bits must be right."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

PRECISIONS = ("default", "high", "fast")
_MODERATE = 2.0**20


class Width(NamedTuple):
    """An IEEE format that arithmetic is done in."""

    dtype: str
    size: int
    fraction_bits: int
    bias: int
    headroom: int  # a tail is carried times 2**headroom, so that it is never subnormal before its last step


SINGLE = Width("float32", 32, 23, 127, 64)
DOUBLE = Width("float64", 64, 52, 1023, 512)
TRUTH = Width("bool", 1, 0, 0, 0)


class Accuracy(NamedTuple):
    width: Width
    bits: int
    scales_tails: bool = False  # results reach down into the width's subnormals
    absolute: bool = False  # small results need no correct digits
    cuda: bool = False

    @property
    def tight(self) -> bool:
        """The width has no bits to spare, so every rounding counts."""
        return self.bits > self.width.fraction_bits

    @property
    def approximate_hardware(self) -> bool:
        """A GPU's own exponential and reciprocal, good to 22 bits, will do."""
        return self.cuda and self.bits < 22


def carrier(dtype: str) -> Width:
    """The width that holds a dtype's values on their way into and out of a formula."""
    return DOUBLE if dtype == "float64" else SINGLE


def check_precision(precision: object) -> str:
    if not isinstance(precision, str) or (name := precision.lower()) not in PRECISIONS:
        raise ValueError(f"precision is {precision!r}; use 'default', 'high' or 'fast'")
    return name


def accuracy_for(dtype: str, precision: str, *, cuda: bool) -> Accuracy:
    """`precision` may also be "wide": float64 arithmetic for any dtype."""
    if dtype == "float64":
        return Accuracy(DOUBLE, 53, scales_tails=True, cuda=cuda)
    if precision == "wide" or (precision, dtype) == ("high", "float32"):
        return Accuracy(DOUBLE, 32, cuda=cuda)
    if precision == "fast":
        return Accuracy(SINGLE, 15, absolute=True, cuda=cuda)
    bits = {"float32": 24, "float16": 18, "bfloat16": 16}[dtype]
    return Accuracy(SINGLE, bits, scales_tails=dtype != "float16", cuda=cuda)


_wanted: ContextVar[Accuracy] = ContextVar("accuracy")


def wanted() -> Accuracy:
    """The accuracy of the formula that is being traced."""
    return _wanted.get()


@contextmanager
def wanting(accuracy: Accuracy) -> Iterator[None]:
    token = _wanted.set(accuracy)
    try:
        yield
    finally:
        _wanted.reset(token)


@lru_cache(maxsize=256)
def is_extreme(parameters: tuple[float, ...]) -> bool:
    """float32's tails leave no room for an extreme parameter, so a call with one is computed in float64."""
    return any(not (1 / _MODERATE <= abs(p) <= _MODERATE or abs(p) in (0, math.inf)) for p in parameters)
