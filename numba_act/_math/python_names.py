"""The functions behind a formula's spellings, on `Real`, by the names that Python, `math` and NumPy give them."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from .._graph.accuracy import wanted
from .._graph.real import FUNCTIONS, Number, Real, as_real, copysign, keep_nan, lift, where
from .._graph.rules import Partial, Rule, custom_derivative, differentiated_as
from .._graph.tangents import absorbing
from . import angles, arithmetic, exponential, logarithm, logistic, normal, rounding, trigonometry
from .coefficients import LN2, SQRT2, SQRT_2PI

_LARGEST_UNROLLED_POWER = 16  # that is written out as multiplications, each of which adds a rounding

Function = Callable[..., Real]
Comparison = Callable[[Real, Real], Real]


def _named(name: str, primal: Function, *partials: Partial) -> Function:
    """A function with a permanent rule. Stored programs rely on its name, so that must never change."""
    return partial(Rule(name, *partials, permanent=True).call, primal)


def _guarded(name: str, primal: Callable[[Real], Real], slope: Partial) -> Function:
    """The same, for a primal that would lose a NaN where it clamps x."""
    return _named(name, lambda x: keep_nan(primal(x), x), slope)


def _erf_slope(x: Real) -> Real:
    return exp(-x * x) * (2 * SQRT2 / SQRT_2PI)


def _sinh(x: Real) -> Real:
    return exponential.expm1(x, 0.5) - exponential.expm1(-x, 0.5)


def _cosh(x: Real) -> Real:
    return exponential.exp(x, gain=0.5) + exponential.exp(-x, gain=0.5)


exp: Function = _guarded("exp", exponential.exp, lambda x: exp(x))
expm1 = _guarded("expm1", exponential.expm1, exp)
natural_log = _named("log", logarithm.log, lambda x: 1 / x)
log1p = _named("log1p", logarithm.log1p, lambda x: 1 / (1 + x))
sqrt = _named("sqrt", arithmetic.sqrt, lambda x: 0.5 / arithmetic.sqrt(x))
tanh = _guarded("tanh", logistic.tanh, lambda x: logistic.sigmoid_slope(x, 2, 4))
sinh: Function = _guarded("sinh", _sinh, lambda x: cosh(x))
cosh: Function = _guarded("cosh", _cosh, sinh)
erf = _named("erf", normal.erf, _erf_slope)
erfc = _guarded("erfc", normal.erfc, lambda x: -_erf_slope(x))
sin: Function = _guarded("sin", trigonometry.sin, lambda x: cos(x))
cos: Function = _guarded("cos", trigonometry.cos, lambda x: -sin(x))
atan = _guarded("atan", angles.atan, lambda x: 1 / (1 + x * x))
asin = _named("asin", angles.asin, angles.asin_slope)
acos = _named("acos", angles.acos, lambda x: -angles.asin_slope(x))
atan2 = _named("atan2", angles.atan2, angles.atan2_slope, lambda y, x: -angles.atan2_slope(x, y))
atanh = _guarded("atanh", logarithm.atanh, logarithm.atanh_slope)
logit = _guarded("logit", logarithm.logit, logarithm.logit_slope)
expit = _guarded("expit", logistic.sigmoid, lambda x: keep_nan(logistic.sigmoid_slope(x), x))
ndtr = _guarded("ndtr", normal.ndtr, normal.density)
logaddexp = _named(
    "logaddexp", logarithm.logaddexp, logarithm.logaddexp_slope, lambda a, b: logarithm.logaddexp_slope(b, a)
)


def _hypot_slope(a: Real, b: Real) -> Real:
    """By a. It is 0 at the origin, and ±1 for an infinite a."""
    length = hypot(a, b)
    cosine = where(abs(a) == math.inf, copysign(1, a), a / length)
    return where(length == 0, 0, cosine)


def _remainder_by_divisor(a: Real, b: Real) -> Real:
    """Minus the number of times that b was taken away."""
    return rint((remainder(a, b) - a) / b)


hypot: Function = _named("hypot", arithmetic.hypot, _hypot_slope, lambda a, b: _hypot_slope(b, a))
asinh = _guarded("asinh", logarithm.asinh, lambda x: 1 / hypot(x, 1))
floor = _named("floor", rounding.floor, lambda x: 0)
rint = _named("rint", rounding.rint, lambda x: 0)
remainder: Function = _named("remainder", rounding.remainder, lambda a, b: 1, _remainder_by_divisor)


def _round(x: Number, decimals: int = 0) -> Real:
    """As NumPy rounds, by way of x · 10^decimals."""
    x = as_real(x)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return rint(x * scale) / scale
    if decimals < 0:
        return rint(x / scale) * scale
    return rint(x)


def _is_integer(x: Real) -> Real:
    all_whole = 2.0 ** wanted().width.fraction_bits  # from here on, so adding it rounds a smaller number
    return (abs(x) >= all_whole) | (abs(x) + all_whole - all_whole == abs(x))


def _by_base(base: Real, exponent: Real) -> Real:
    lowered = _any_power(base, exponent - 1)
    return differentiated_as(where(exponent == 0, 0, exponent * lowered), lambda: absorbing(lowered, exponent))


def _by_exponent(base: Real, exponent: Real) -> Real:
    return where(base == 0, 0, _any_power(base, exponent) * natural_log(base))


@custom_derivative(base=_by_base, exponent=_by_exponent)
def _any_power(base: Real, exponent: Real) -> Real:
    general = logarithm.power(abs(base), logarithm.finite_exponent(exponent))
    size = where(base == 0, where(exponent < 0, math.inf, 0), general)
    is_even = _is_integer(exponent / 2)
    of_negative = where(_is_integer(exponent), where(is_even, size, -size), math.nan)
    signed = where(base < 0, of_negative, size)
    return where(exponent == 0, 1, keep_nan(signed, base, exponent))


any_power = _named("pow", _any_power, _by_base, _by_exponent)


def power(base: Number, exponent: Number) -> Real:
    if isinstance(exponent, Real):
        return any_power(base, exponent)
    base = as_real(base)
    exponent = float(exponent)
    if exponent == 0.5:
        return sqrt(base)
    if abs(exponent) > _LARGEST_UNROLLED_POWER or exponent % 1:
        return any_power(base, exponent)
    product = reduce(operator.mul, [base] * int(abs(exponent)), as_real(1, like=base))
    return 1 / product if exponent < 0 else product


def _picked(better: Comparison, first: Number, second: Number) -> Real:
    """As Python's min and max pick: the first wins a tie, or where either is NaN."""
    first, second = lift(first, second)
    return where(better(second, first), second, first)


def _sharing_ties(name: str, better: Comparison) -> Function:
    """`_picked`, where each side gets half the slope at a tie."""

    def share(first: Real, second: Real) -> Real:
        """The slope by the second."""
        return where(first == second, 0.5, better(second, first))

    return _named(name, partial(_picked, better), lambda a, b: 1 - share(a, b), share)


_smaller = _sharing_ties("min", operator.lt)
_larger = _sharing_ties("max", operator.gt)


def _of_many(pick: Function) -> Function:
    """Like Python's min and max, it takes several numbers, or one iterable of them."""

    def picked(*arguments: Any) -> Real:
        numbers = arguments[0] if len(arguments) == 1 else arguments
        return reduce(pick, lift(*numbers))

    return picked


def _keeping_nan(pick: Function) -> Callable[[Number, Number], Real]:
    return lambda a, b: keep_nan(pick(a, b), *lift(a, b))


_unless_nan = _named("unless NaN bound", keep_nan, lambda *_: 1, lambda *_: None)


def _clip(x: Number, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Number:
    """x keeps all of the slope at a bound, and a NaN bound gives NaN."""
    for better, bound in ((operator.gt, a_min), (operator.gt, min), (operator.lt, a_max), (operator.lt, max)):
        if bound is not None:
            x = _picked(better, x, bound)
        if isinstance(bound, Real):
            x = _unless_nan(x, bound)
    return x


def _on_reals(function: Function) -> Function:
    """So that two literals give a `Real` too."""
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
