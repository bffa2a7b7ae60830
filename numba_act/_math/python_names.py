"""The functions behind a formula's spellings, on `Real`, by the names that Python, `math` and NumPy give them."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from .._graph.accuracy import wanted
from .._graph.derivatives import differentiable, sloping_like, with_slopes
from .._graph.primitives import absorbing
from .._graph.real import FUNCTIONS, Number, Real, copysign, keep_nan, lift, where
from . import angles, arithmetic, exponential, logarithm, logistic, normal, rounding, trigonometry
from .coefficients import LN2, SQRT2, SQRT_2PI

_LARGEST_UNROLLED_POWER = 16


def _function(name: str, value: Callable[[Real], Real], slope: Callable[[Real], Number]) -> Callable[..., Real]:
    """For a `value` that would lose a NaN where it clamps x."""
    return differentiable(lambda x: keep_nan(value(x), x), slope, name=name)


def _bell(x: Real) -> Real:
    return exp(-x * x) * (2 * SQRT2 / SQRT_2PI)


exp: Callable[..., Real] = _function("exp", exponential.exp, lambda x: exp(x))
expm1 = _function("expm1", exponential.expm1, exp)
natural_log = differentiable(logarithm.log, lambda x: 1 / x, name="log")
log1p = differentiable(logarithm.log1p, lambda x: 1 / (1 + x), name="log1p")
sqrt = differentiable(arithmetic.sqrt, lambda x: 0.5 / arithmetic.sqrt(x), name="sqrt")
tanh = _function("tanh", logistic.tanh, lambda x: logistic.sigmoid_slope(x, 2, 4))
sinh: Callable[..., Real] = _function(
    "sinh", lambda x: exponential.expm1(x, 0.5) - exponential.expm1(-x, 0.5), lambda x: cosh(x)
)
cosh: Callable[..., Real] = _function(
    "cosh", lambda x: exponential.exp(x, gain=0.5) + exponential.exp(-x, gain=0.5), sinh
)
erf = differentiable(normal.erf, _bell, name="erf")
erfc = _function("erfc", normal.erfc, lambda x: -_bell(x))
sin: Callable[..., Real] = _function("sin", trigonometry.sin, lambda x: cos(x))
cos: Callable[..., Real] = _function("cos", trigonometry.cos, lambda x: -sin(x))
atan = _function("atan", angles.atan, lambda x: 1 / (1 + x * x))
asin = differentiable(angles.asin, angles.asin_slope, name="asin")
acos = differentiable(angles.acos, lambda x: -angles.asin_slope(x), name="acos")
atan2 = differentiable(angles.atan2, angles.atan2_slope, lambda y, x: -angles.atan2_slope(x, y), name="atan2")
atanh = _function("atanh", logarithm.atanh, logarithm.atanh_slope)
logit = _function("logit", logarithm.logit, logarithm.logit_slope)
expit = _function("expit", logistic.sigmoid, lambda x: keep_nan(logistic.sigmoid_slope(x), x))
ndtr = _function("ndtr", normal.ndtr, normal.density)
logaddexp = differentiable(
    logarithm.logaddexp, logarithm.logaddexp_slope, lambda a, b: logarithm.logaddexp_slope(b, a), name="logaddexp"
)


def _hypot_slope(a: Real, b: Real) -> Real:
    return where(hypot(a, b) == 0, 0, where(abs(a) == math.inf, copysign(1, a), a / hypot(a, b)))


hypot: Callable[..., Real] = differentiable(
    arithmetic.hypot, _hypot_slope, lambda a, b: _hypot_slope(b, a), name="hypot"
)
asinh = _function("asinh", logarithm.asinh, lambda x: 1 / hypot(x, 1))
floor = differentiable(rounding.floor, lambda x: 0, name="floor")
rint = differentiable(rounding.rint, lambda x: 0, name="rint")
remainder: Callable[..., Real] = differentiable(
    rounding.remainder, lambda a, b: 1, lambda a, b: rint((remainder(a, b) - a) / b), name="remainder"
)


def _round(x: Number, decimals: int = 0) -> Real:
    """As NumPy rounds, by way of x · 10^decimals."""
    (x,), scale = lift(x), 10.0 ** abs(decimals)
    return rint(x) if decimals == 0 else rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale


def _is_integer(x: Real) -> Real:
    magic = 2.0 ** wanted().width.fraction_bits
    return (abs(x) >= magic) | (abs(x) + magic - magic == abs(x))


def _by_base(base: Real, exponent: Real) -> Real:
    lowered = _any_power(base, exponent - 1)
    return sloping_like(where(exponent == 0, 0, exponent * lowered), lambda: absorbing(lowered, exponent))


def _by_exponent(base: Real, exponent: Real) -> Real:
    return where(base == 0, 0, _any_power(base, exponent) * natural_log(base))


@with_slopes(base=_by_base, exponent=_by_exponent)
def _any_power(base: Real, exponent: Real) -> Real:
    general = logarithm.power(abs(base), logarithm.finite_exponent(exponent))
    size = where(base == 0, where(exponent < 0, math.inf, 0), general)
    of_negative = where(_is_integer(exponent), where(_is_integer(exponent / 2), size, -size), math.nan)
    return where(exponent == 0, 1, keep_nan(where(base < 0, of_negative, size), base, exponent))


any_power: Callable[..., Real] = differentiable(_any_power, _by_base, _by_exponent, name="pow")


def power(base: Number, exponent: Number) -> Real:
    if isinstance(exponent, Real):
        return any_power(base, exponent)
    (base,) = lift(base)
    exponent = float(exponent)
    if exponent == 0.5:
        return sqrt(base)
    if abs(exponent) > _LARGEST_UNROLLED_POWER or exponent % 1:
        return any_power(base, exponent)
    product = reduce(operator.mul, [base] * int(abs(exponent)), lift(1, base)[0])
    return 1 / product if exponent < 0 else product


def _picked(better: Callable[[Any, Any], Any], first: Number, second: Number) -> Real:
    """As Python's min and max pick: the first wins a tie, or where either is NaN."""
    first, second = lift(first, second)
    return where(better(second, first), second, first)


def _sharing_ties(name: str, better: Callable[[Any, Any], Any]) -> Callable[..., Real]:
    def share(first: Real, second: Real) -> Real:
        return where(first == second, 0.5, better(second, first))

    return differentiable(partial(_picked, better), lambda a, b: 1 - share(a, b), share, name=name)


_smaller, _larger = _sharing_ties("min", operator.lt), _sharing_ties("max", operator.gt)


def _of_many(pick: Callable[..., Real]) -> Callable[..., Real]:
    return lambda *numbers: reduce(pick, lift(*(numbers[0] if len(numbers) == 1 else numbers)))


def _keeping_nan(pick: Callable[..., Real]) -> Callable[[Number, Number], Real]:
    return lambda a, b: keep_nan(pick(a, b), *lift(a, b))


_unless_nan = differentiable(keep_nan, lambda *_: 1, lambda *_: None, name="unless NaN bound")


def _clip(x: Number, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Number:
    """x keeps all of the slope at a bound, and a NaN bound gives NaN."""
    for better, bound in ((operator.gt, a_min), (operator.gt, min), (operator.lt, a_max), (operator.lt, max)):
        x = x if bound is None else _picked(better, x, bound)
        x = _unless_nan(x, bound) if isinstance(bound, Real) else x
    return x


def _on_reals(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *numbers: function(*lift(*numbers))


FUNCTIONS.update(
    exp=exp,
    exp2=lambda x: any_power(2, x),
    expm1=expm1,
    log=lambda x, base=None: natural_log(x) if base is None else natural_log(x) / natural_log(base),
    log2=lambda x: natural_log(x) * (1 / LN2),
    log10=lambda x: natural_log(x) / math.log(10),
    log1p=log1p,
    sqrt=sqrt,
    tanh=tanh,
    sinh=sinh,
    cosh=cosh,
    erf=erf,
    erfc=erfc,
    sin=sin,
    cos=cos,
    tan=lambda x: sin(x) / cos(x),
    atan=atan,
    arctan=atan,
    asin=asin,
    arcsin=asin,
    acos=acos,
    arccos=acos,
    atan2=atan2,
    arctan2=atan2,
    atanh=atanh,
    arctanh=atanh,
    logit=logit,
    expit=expit,
    ndtr=ndtr,
    logaddexp=logaddexp,
    asinh=asinh,
    arcsinh=asinh,
    hypot=lambda first, *others: reduce(hypot, others, first) if others else abs(first),
    floor=floor,
    ceil=lambda x: -floor(-x),
    rint=rint,
    round=_round,
    around=_round,
    remainder=remainder,
    pow=power,
    power=power,
    square=lambda x: x * x,
    fabs=_on_reals(abs),
    absolute=_on_reals(abs),
    copysign=copysign,
    sign=lambda x: keep_nan((x > 0) - (x < 0), x),
    isnan=lambda x: x != x,
    isinf=lambda x: abs(x) == math.inf,
    isfinite=lambda x: abs(x) < math.inf,
    min=_of_many(_smaller),
    max=_of_many(_larger),
    amin=_of_many(_keeping_nan(_smaller)),
    amax=_of_many(_keeping_nan(_larger)),
    minimum=_keeping_nan(_smaller),
    maximum=_keeping_nan(_larger),
    clip=_clip,
    where=where,
    negative=_on_reals(operator.neg),
    logical_and=operator.and_,
    logical_or=operator.or_,
    logical_not=operator.invert,
    add=_on_reals(operator.add),
    subtract=_on_reals(operator.sub),
    multiply=_on_reals(operator.mul),
    divide=_on_reals(operator.truediv),
    less=_on_reals(operator.lt),
    less_equal=_on_reals(operator.le),
    greater=_on_reals(operator.gt),
    greater_equal=_on_reals(operator.ge),
    equal=_on_reals(operator.eq),
    not_equal=_on_reals(operator.ne),
)
