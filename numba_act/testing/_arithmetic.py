"""The few functions that references are written in, over float64 arrays and over arrays of mpmath numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

try:
    import mpmath
    import scipy.special
except ImportError as error:
    raise ImportError(
        f"numba_act.testing needs SciPy and mpmath ({error}). Install the extra `testing`: "
        "pip install '.[testing]' in a clone of numba_act."
    ) from error

Numbers = Any  # an array, or anything else with its arithmetic, comparisons, `abs`, `&`, `|` and `~`
Function = Callable[..., Numbers]


@dataclass(frozen=True)
class Arithmetic:
    """One kind of number. Nothing here raises: as in IEEE 754, an impossible result is NaN or infinite."""

    number: Function  # takes floats, and decimals written as text, as exactly as this kind of number can
    where: Function
    divide: Function  # for a divisor that may be zero
    sqrt: Function
    pow: Function
    exp: Function
    expm1: Function
    log: Function
    log1p: Function
    tanh: Function
    sin: Function  # of a finite number, as is cos
    cos: Function
    erfc: Function
    floor: Function
    binade: Function  # the largest power of two that does not exceed a positive, finite number
    signbit: Function  # of a result as the kernel gave it, since mpmath has no −0
    inner: Function = lambda value: value  # marks an inner expression, which a kernel may round

    def maximum(self, a: Numbers, b: Numbers) -> Numbers:
        return self.where(a > b, a, b)

    def minimum(self, a: Numbers, b: Numbers) -> Numbers:
        return self.where(a < b, a, b)

    def clip(self, x: Numbers, low: Numbers, high: Numbers) -> Numbers:
        return self.maximum(self.minimum(x, high), low)

    def isnan(self, x: Numbers) -> Numbers:
        return x != x

    def isinf(self, x: Numbers) -> Numbers:
        return abs(x) == math.inf

    def times(self, a: Numbers, b: Numbers) -> Numbers:
        """a · b with 0 · inf = 0, which is the limit when the zero is a constant or decays exponentially."""
        return self.where((a == 0) | (b == 0), 0, a * b)


FLOAT64 = Arithmetic(
    number=lambda value: np.asarray(value, dtype=np.float64),
    where=np.where,
    divide=np.divide,
    sqrt=np.sqrt,
    pow=np.power,
    exp=np.exp,
    expm1=np.expm1,
    log=np.log,
    log1p=np.log1p,
    tanh=np.tanh,
    sin=np.sin,
    cos=np.cos,
    erfc=scipy.special.erfc,
    floor=np.floor,
    binade=lambda x: np.ldexp(0.5, np.frexp(x)[1]),
    signbit=np.signbit,
)

mp = mpmath.mp.clone()  # a context of our own leaves the caller's precision alone
mp.prec = 128


def _each(function: Callable[..., Any], operands: int = 1) -> Function:
    return np.frompyfunc(function, operands, 1)


def _mp_number(value: Any) -> Numbers:
    array = np.atleast_1d(value)
    return array if array.dtype == object else _each(mp.mpf)(array)


MPMATH = Arithmetic(
    number=_mp_number,
    where=lambda condition, a, b: np.where(condition, _mp_number(a), _mp_number(b)),
    divide=_each(lambda a, b: a / b if b else a * mp.inf, 2),
    sqrt=_each(lambda x: mp.sqrt(x) if x >= 0 else mp.nan),
    pow=_each(lambda base, exponent: base**exponent if exponent else mp.one, 2),
    exp=_each(mp.exp),
    expm1=_each(mp.expm1),
    log=_each(lambda x: mp.log(x) if x >= 0 else mp.nan),
    log1p=_each(mp.log1p),
    tanh=_each(mp.tanh),
    sin=_each(mp.sin),
    cos=_each(mp.cos),
    # mpmath's erfc raises on huge arguments. Beyond ±100 it is within 1e-4000 of its limit.
    erfc=_each(lambda x: mp.erfc(x) if abs(x) < 100 else 1 - mp.sign(x)),
    floor=_each(mp.floor),
    binade=_each(lambda x: mp.ldexp(0.5, mp.frexp(x)[1])),
    signbit=np.signbit,
)
