"""Numbers that write source code. A reference or the contract, run on them, becomes text for a compiler."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from numba_act.testing._arithmetic import Arithmetic

FUNCTIONS = "sqrt exp expm1 log log1p tanh sin cos erfc floor".split()


def _operator(pattern: str) -> Callable[..., "Term"]:
    return lambda self, *others: self.listing.assign(self.listing.PATTERNS.get(pattern, pattern), self, *others)


class Term:
    """A variable. Arithmetic on it adds a line to its listing."""

    def __init__(self, listing: "Listing", name: str) -> None:
        self.listing, self.name = listing, name

    def __bool__(self) -> bool:
        raise TypeError("a reference cannot branch on a number; use `where`")

    __add__, __radd__ = _operator("{0} + {1}"), _operator("{1} + {0}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __mul__, __rmul__ = _operator("{0} * {1}"), _operator("{1} * {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __lt__, __le__ = _operator("{0} < {1}"), _operator("{0} <= {1}")
    __gt__, __ge__ = _operator("{0} > {1}"), _operator("{0} >= {1}")
    __eq__, __ne__ = _operator("{0} == {1}"), _operator("{0} != {1}")  # type: ignore[assignment]
    __and__, __or__, __invert__ = _operator("and"), _operator("or"), _operator("not")
    __neg__, __abs__ = _operator("-{0}"), _operator("fabs({0})")


class Listing:
    """Straight-line Python. The compiler folds its constants and drops what is repeated or unused."""

    LINE = "{} = {}"
    PATTERNS = {name: name + "({0})" for name in [*FUNCTIONS, "binade"]} | {
        "number": "{0}",
        "divide": "{0} / {1}",
        "pow": "pow({0}, {1})",
        "signbit": "has_sign({0})",
        "where": "where({0}, {1}, {2})",
        "and": "{0} & {1}",
        "or": "{0} | {1}",
        "not": "not {0}",
    }
    NAN, INFINITY = "nan", "inf"

    def __init__(self) -> None:
        self.lines: list[str] = []

    def assign(self, pattern: str, *operands: Any) -> Term:
        term = Term(self, f"t{len(self.lines)}")
        self.lines.append(self.LINE.format(term.name, pattern.format(*map(self.spell, operands))))
        return term

    def arithmetic(self) -> Arithmetic:
        names = self.PATTERNS.keys() - {"and", "or", "not"}
        return Arithmetic(**{name: partial(self.assign, self.PATTERNS[name]) for name in names})

    def spell(self, operand: Any) -> str:
        if isinstance(operand, Term):
            return operand.name
        value = float(operand)
        if math.isfinite(value):
            return f"({value!r})"
        return f"({'-' if value < 0 else ''}{self.NAN if math.isnan(value) else self.INFINITY})"
