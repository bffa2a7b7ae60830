"""The table of primitives: all that is known about each kind of node in a graph."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from .real import Number, Real, copysign, walk, where

Slopes = Sequence[Real | None]  # of a node's arguments; None for one that does not vary
Fate = str | bool  # what a node is when x is NaN. A condition may be known to be True or False
_NAN, _SPARED, _UNKNOWN = "nan", "spared", "unknown"


def _by(*partials: Callable[..., Number]) -> Callable[[Real, Slopes], Real]:
    def slope(node: Real, slopes: Slopes) -> Real:
        pairs = zip(slopes, partials, strict=True)
        return reduce(Real.__add__, [inner * outer(*node.operands) for inner, outer in pairs if inner is not None])

    return slope


def _absorbing(inner: Real, outer: Number) -> Real:
    """Their product, where 0 beats infinity: √max(x, 0) is flat below 0, and so is tanh(e^x) once e^x overflows."""
    if inner.kind == "constant":
        return inner * outer
    return where((inner == 0) | (outer == 0), 0, inner * outer)


def _quotient_slope(node: Real, slopes: Slopes) -> Real:
    """In this order, so that a large divisor's square does not overflow."""
    (_, divisor), (above, below) = node.operands, slopes
    terms = [] if above is None else [above / divisor]
    return reduce(Real.__add__, terms + ([] if below is None else [_absorbing(below / divisor, -node)]))


def _select_slope(node: Real, slopes: Slopes) -> Real:
    return where(node.operands[0], *(0 if slope is None else slope for slope in slopes))


def _function_slope(node: Real, slopes: Slopes) -> Real:
    partials, arguments = node.detail.partials, node.operands[1:]
    if any(slope is not None for slope in slopes[len(partials) :]):
        if not partials:
            raise TypeError(f"the slope of {node.detail.name} is a second derivative, which no op has; supply slope=")
        raise TypeError(f"a parameter of {node.detail.name} depends on x, and only its first argument may")
    pairs = zip(slopes, partials, strict=False)
    return reduce(Real.__add__, [_absorbing(inner, outer(*arguments)) for inner, outer in pairs if inner is not None])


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
    slope: Callable[[Real, Slopes], Real] | None = None  # None if it only occurs inside functions that state theirs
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
    "abs": Primitive("llvm.fabs", "abs", _by(lambda a: where(a == 0, 0, copysign(1, a))), _passes),
    "sqrt": Primitive("llvm.sqrt", "sqrt.rn", nan=_passes, slow=True),
    "copysign": Primitive(slope=_by(lambda a, b: copysign(1, a) * copysign(1, b), lambda a, b: 0)),
    "min": Primitive(ptx="min", nan=_limited),
    "max": Primitive(ptx="max", nan=_limited),
    "convert": Primitive(nan=_passes),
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
    "rough_exp2": Primitive(ptx="ex2.approx.ftz"),
    "rough_log2": Primitive(ptx="lg2.approx"),
    "rough_reciprocal": Primitive(ptx="rcp.approx.ftz"),
    "rough_div": Primitive(ptx="div.full"),
    "rough_sqrt": Primitive(ptx="sqrt.approx"),
    "reduction": Primitive(),
}


def hands_on_nan(result: Real, x: Real) -> bool:
    """Whether NaN in x surely reaches the result, which then needs no guard."""
    fates: dict[bytes, Fate] = {x.key: _NAN}
    for node in walk([result], fates):
        operands = [fates[operand.key] for operand in node.operands]
        fates[node.key] = _SPARED if set(operands) <= {_SPARED} else PRIMITIVES[node.kind].nan(*operands)
    return fates[result.key] == _NAN
