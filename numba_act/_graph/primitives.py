"""The table of primitives: all that is known about each kind of node in a graph."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from . import reductions, tangents
from .real import Real, copysign
from .tangents import TangentRule, from_partials


class Fate(Enum):
    """What becomes of a node when the input x is NaN."""

    NAN = auto()  # it is x's own NaN
    SPARED = auto()  # x's NaN does not reach it
    TRUE = auto()  # for a condition
    FALSE = auto()
    UNKNOWN = auto()


def _passes(*operands: Fate) -> Fate:
    """By one route only: where two NaNs meet, the compiler picks the bits."""
    reached = [fate for fate in operands if fate is not Fate.SPARED]
    return Fate.NAN if reached == [Fate.NAN] else Fate.UNKNOWN


def _as_first(first: Fate, *_: Fate) -> Fate:
    return first


def _limited(x: Fate, limit: Fate) -> Fate:
    return Fate.SPARED if x is Fate.NAN and limit is Fate.SPARED else Fate.UNKNOWN


def _answers(answer: Fate) -> Callable[..., Fate]:
    return lambda *operands: answer if Fate.NAN in operands else Fate.UNKNOWN


def _selected(condition: Fate, if_true: Fate, if_false: Fate) -> Fate:
    if condition is Fate.TRUE:
        return if_true
    if condition is Fate.FALSE:
        return if_false
    return if_true if if_true is if_false else Fate.UNKNOWN


class Primitive(NamedTuple):
    """Where a target has no instruction, its emitter has a method that is named after the primitive."""

    llvm: str | None = None  # an instruction, an intrinsic or a comparison
    ptx: str | None = None  # what a GPU uses instead
    tangent: TangentRule | None = None  # None for what is used only inside functions with custom rules
    nan: Callable[..., Fate] = lambda *_: Fate.UNKNOWN  # its fate, from those of its operands
    cost: int = 1  # in instructions
    slow: bool = False  # takes a CPU about ten times as long as others
    skipped: int = 0  # how many leading operands the chain rule passes by


PRIMITIVES = {
    "argument": Primitive(cost=0),
    "constant": Primitive(cost=0),
    # Wrappers, whose value is their first operand. The last two are gone before a graph is compiled.
    "function": Primitive(tangent=tangents.of_function, nan=_as_first, cost=0, skipped=1),
    "variable": Primitive(nan=_as_first, cost=0, skipped=1),
    "passive": Primitive(nan=_as_first, cost=0, skipped=1),
    # Arithmetic
    "add": Primitive("fadd", "add.rn", from_partials(lambda a, b: 1, lambda a, b: 1), _passes),
    "sub": Primitive("fsub", "sub.rn", from_partials(lambda a, b: 1, lambda a, b: -1), _passes),
    "mul": Primitive("fmul", "mul.rn", from_partials(lambda a, b: b, lambda a, b: a), _passes),
    "div": Primitive("fdiv", "div.rn", tangents.of_quotient, _passes, slow=True),
    "fma": Primitive("llvm.fma", "fma.rn", from_partials(lambda a, b, c: b, lambda a, b, c: a, lambda *_: 1), _passes),
    "neg": Primitive("fneg", "neg", from_partials(lambda a: -1), _passes),
    "abs": Primitive("llvm.fabs", "abs", from_partials(tangents.sign), _passes),
    "sqrt": Primitive("llvm.sqrt", "sqrt.rn", tangents.of_root, _passes, slow=True),
    "copysign": Primitive(tangent=from_partials(lambda a, b: copysign(1, a) * copysign(1, b), lambda a, b: 0)),
    "min": Primitive(ptx="min", tangent=tangents.of_minimum, nan=_limited),
    "max": Primitive(ptx="max", tangent=tangents.of_maximum, nan=_limited),
    "convert": Primitive(tangent=tangents.of_conversion, nan=_passes),
    "to_nearest_float16": Primitive(tangent=from_partials(lambda a: 1), cost=2),
    "to_nearest_bfloat16": Primitive(tangent=from_partials(lambda a: 1), cost=6),
    # Conditions
    "select": Primitive("select", tangent=tangents.of_select, nan=_selected, skipped=1),
    "<": Primitive("fcmp <", nan=_answers(Fate.FALSE)),
    "<=": Primitive("fcmp <=", nan=_answers(Fate.FALSE)),
    "==": Primitive("fcmp ==", nan=_answers(Fate.FALSE)),
    "unordered": Primitive("fcmp uno", nan=_answers(Fate.TRUE)),
    "not": Primitive("not_"),
    "and": Primitive("and_"),
    "or": Primitive("or_"),
    # What `_math` builds its functions from. The rough ones are a GPU's own approximations.
    "exponent": Primitive(),
    "significand": Primitive(),
    "low_bits_as_exponent": Primitive(),
    "unscale": Primitive(),
    "look_up": Primitive(),
    "rough_exp2": Primitive(ptx="ex2.approx.ftz"),
    "rough_log2": Primitive(ptx="lg2.approx"),
    "rough_reciprocal": Primitive(ptx="rcp.approx.ftz"),
    "rough_div": Primitive(ptx="div.full", tangent=tangents.of_quotient),
    "rough_sqrt": Primitive(ptx="sqrt.approx", tangent=tangents.of_root),
    # A sum or a maximum along a row
    "reduction": Primitive(tangent=reductions.of_reduction),
}


def differentiable_operands(node: Real) -> tuple[Real, ...]:
    """Those that a derivative flows through: not a select's condition, nor what a wrapper wraps."""
    return node.operands[PRIMITIVES[node.kind].skipped :]
