"""The table of primitives: all that is known about each kind of node in a graph."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from .real import Number, Real, convert, copysign, lift, operation, walk, where

Slopes = Sequence[Real | None]  # of a node's arguments; None for one that does not vary
Partial = Callable[..., "Number | None"]
Fate = str | bool  # what a node is when x is NaN. A condition may be known to be True or False
_NAN, _SPARED, _UNKNOWN = "nan", "spared", "unknown"


class Rule:
    """The partial derivatives of a function. The node of a `fleeting` one is gone once all slopes are taken."""

    def __init__(self, name: str, *partials: Partial, identity: str = "", fleeting: bool = False) -> None:
        self.name, self.partials, self.identity, self.fleeting = name, partials, identity or name, fleeting

    def __repr__(self) -> str:  # part of a node's key, so it tells apart what has another slope, and holds no address
        return self.identity

    def node(self, result: Real, *arguments: Real) -> Real:
        return Real("function", (result, *arguments), result.width, self)


_ABSORBING = Rule("absorbing", lambda a, b: b, lambda a, b: a, fleeting=True)
_UNDEFINED, _FLAT = Rule("undefined"), Rule("flat", fleeting=True)


def _total(terms: Iterable[Real]) -> Real | None:
    terms = list(terms)
    return reduce(Real.__add__, terms) if terms else None


def _by(*partials: Callable[..., Number]) -> Callable[[Real, Slopes], Real | None]:
    def slope(node: Real, slopes: Slopes) -> Real | None:
        pairs = zip(slopes, partials, strict=True)
        return _total(inner * outer(*node.operands) for inner, outer in pairs if inner is not None)

    return slope


def absorbing(inner: Real, outer: Number) -> Real:
    """Their product, where 0 beats infinity: √max(x, 0) is flat below 0, and so is tanh(e^x) once e^x overflows."""
    if inner.kind == "constant":
        return inner * outer
    return _ABSORBING.node(where((inner == 0) | (outer == 0), 0, inner * outer), *lift(inner, outer))


def _quotient_slope(node: Real, slopes: Slopes) -> Real | None:
    """In this order, so that a large divisor's square does not overflow."""
    (_, divisor), (above, below) = node.operands, slopes
    terms = [] if above is None else [operation(node.kind, above, divisor)]
    return _total(terms + ([] if below is None else [absorbing(operation(node.kind, below, divisor), -node)]))


def _root_slope(node: Real, slopes: Slopes) -> Real | None:
    """Adding 0 gives √-0 the slope of √0."""
    return _total(absorbing(inner, 0.5 / (node + 0)) for inner in slopes if inner is not None)


def _converted(slope: Real, node: Real) -> Real:
    return lift(slope.detail, node)[0] if slope.kind == "constant" else convert(slope, node.width)


def _conversion_slope(node: Real, slopes: Slopes) -> Real | None:
    return _total(_converted(inner, node) for inner in slopes if inner is not None)


def _select_slope(node: Real, slopes: Slopes) -> Real:
    def flat(arm: Real) -> Real:
        """What is NaN has no slope either."""
        is_nan = arm.detail is _UNDEFINED or (arm.kind == "constant" and math.isnan(arm.detail))
        return _UNDEFINED.node(*lift(math.nan, 0, arm)[:2]) if is_nan else lift(0, arm)[0]

    condition, *arms = node.operands
    return where(condition, *(flat(arm) if slope is None else slope for arm, slope in zip(arms, slopes, strict=True)))


def _limited_slope(passes: Callable[[Real, Real], Real]) -> Callable[[Real, Slopes], Real]:
    """The limit takes the slope at a tie."""

    def slope(node: Real, slopes: Slopes) -> Real:
        return _select_slope(Real("select", (passes(*node.operands), *node.operands), node.width), slopes)

    return slope


def _function_slope(node: Real, slopes: Slopes) -> Real | None:
    rule, terms = node.detail, []
    for inner, partial in zip(slopes, rule.partials, strict=True):
        if inner is not None and (outer := partial(*node.operands[1:])) is not None:
            is_plain = rule.fleeting and not isinstance(outer, Real) and outer != 0
            terms.append(_converted(inner, node) * outer if is_plain else absorbing(_converted(inner, node), outer))
    return _total(terms)


def _passes(*fates: Fate) -> Fate:
    """By one route only: where two NaNs meet, the compiler picks the bits."""
    return _NAN if [fate for fate in fates if fate != _SPARED] == [_NAN] else _UNKNOWN


def _limited(x: Fate, limit: Fate) -> Fate:
    return _SPARED if (x, limit) == (_NAN, _SPARED) else _UNKNOWN


def _answers(answer: bool) -> Callable[..., Fate]:
    return lambda *fates: answer if _NAN in fates else _UNKNOWN


def _selected(condition: Fate, a: Fate, b: Fate) -> Fate:
    return (a if condition else b) if isinstance(condition, bool) else a if a == b else _UNKNOWN


class Primitive(NamedTuple):
    """Where a target has no instruction, its emitter has a method that is named after the primitive."""

    llvm: str | None = None  # an instruction, an intrinsic or a comparison
    ptx: str | None = None  # what a GPU uses instead
    slope: Callable[[Real, Slopes], Real | None] | None = None  # None if only functions that state theirs hold it
    nan: Callable[..., Fate] = lambda *_: _UNKNOWN
    cost: int = 1  # in instructions
    slow: bool = False  # takes a CPU about ten times as long as others
    passive: int = 0  # leading operands that no slope flows through


PRIMITIVES = {
    "argument": Primitive(cost=0),
    "constant": Primitive(cost=0),
    "function": Primitive(slope=_function_slope, nan=lambda result, *_: result, cost=0, passive=1),
    "add": Primitive("fadd", "add.rn", _by(lambda a, b: 1, lambda a, b: 1), _passes),
    "sub": Primitive("fsub", "sub.rn", _by(lambda a, b: 1, lambda a, b: -1), _passes),
    "mul": Primitive("fmul", "mul.rn", _by(lambda a, b: b, lambda a, b: a), _passes),
    "div": Primitive("fdiv", "div.rn", _quotient_slope, _passes, slow=True),
    "fma": Primitive("llvm.fma", "fma.rn", _by(lambda a, b, c: b, lambda a, b, c: a, lambda a, b, c: 1), _passes),
    "neg": Primitive("fneg", "neg", _by(lambda a: -1), _passes),
    "abs": Primitive("llvm.fabs", "abs", _by(lambda a: _FLAT.node(where(a == 0, 0, copysign(1, a)))), _passes),
    "sqrt": Primitive("llvm.sqrt", "sqrt.rn", _root_slope, _passes, slow=True),
    "copysign": Primitive(slope=_by(lambda a, b: copysign(1, a) * copysign(1, b), lambda a, b: 0)),
    "min": Primitive(ptx="min", slope=_limited_slope(Real.__lt__), nan=_limited),
    "max": Primitive(ptx="max", slope=_limited_slope(Real.__gt__), nan=_limited),
    "convert": Primitive(slope=_conversion_slope, nan=_passes),
    "to_nearest_float16": Primitive(slope=_by(lambda a: 1), cost=2),
    "to_nearest_bfloat16": Primitive(slope=_by(lambda a: 1), cost=6),
    "select": Primitive("select", slope=_select_slope, nan=_selected, passive=1),
    "<": Primitive("fcmp <", nan=_answers(False)),
    "<=": Primitive("fcmp <=", nan=_answers(False)),
    "==": Primitive("fcmp ==", nan=_answers(False)),
    "unordered": Primitive("fcmp uno", nan=_answers(True)),
    "not": Primitive("not_"),
    "and": Primitive("and_"),
    "or": Primitive("or_"),
    "exponent": Primitive(),
    "significand": Primitive(),
    "low_bits_as_exponent": Primitive(),
    "unscale": Primitive(),
    "look_up": Primitive(),
    "rough_exp2": Primitive(ptx="ex2.approx.ftz"),
    "rough_log2": Primitive(ptx="lg2.approx"),
    "rough_reciprocal": Primitive(ptx="rcp.approx.ftz"),
    "rough_div": Primitive(ptx="div.full", slope=_quotient_slope),
    "rough_sqrt": Primitive(ptx="sqrt.approx", slope=_root_slope),
    "reduction": Primitive(),
}


def hands_on_nan(result: Real, x: Real) -> bool:
    """Whether NaN in x surely reaches the result, which then needs no guard."""
    fates: dict[bytes, Fate] = {x.key: _NAN}
    for node in walk([result], fates):
        operands = [fates[operand.key] for operand in node.operands]
        fates[node.key] = _SPARED if set(operands) <= {_SPARED} else PRIMITIVES[node.kind].nan(*operands)
    return fates[result.key] == _NAN
