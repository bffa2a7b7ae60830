"""`Real`, a number that is known only at run time. Arithmetic on it records a graph instead of computing."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from hashlib import blake2b
from operator import attrgetter
from typing import Any, NoReturn, TypeAlias

from .._messages import shown
from .accuracy import SINGLE, TRUTH, Width, is_moderate, is_widened, wanted
from .branches import decide

Number: TypeAlias = "Real | float | Fraction"

BRANCH = "branch"  # the mark that `worth_a_branch` leaves

_key_of = attrgetter("key")


class Real:
    """A node of the graph. Conditions are nodes too, of the width TRUTH.

    Equal expressions have equal keys, in every process: that shares common terms and names kernels in the cache.
    A node is active if it depends on a variable of a derivative that is being taken (derivatives.py).
    """

    __slots__ = ("detail", "is_active", "key", "kind", "operands", "width")

    def __init__(self, kind: str, operands: tuple[Real, ...], width: Width, detail: Any = None) -> None:
        self.kind = kind  # a name in the table of primitives
        self.operands = operands
        self.width = width
        self.detail = detail  # what else tells it apart: a constant's value, an argument's name, a function's rule
        content = f"{kind} {width.size} {detail!r}".encode()
        has_active_operand = False
        for operand in operands:
            content += operand.key
            has_active_operand |= operand.is_active
        self.key: bytes = blake2b(content, digest_size=16).digest()
        self.is_active: bool = kind == "variable" or (has_active_operand and kind != "passive")

    def __bool__(self) -> bool:
        return decide(as_condition(self))

    def __add__(self, other: Number) -> Real:
        return operation("add", self, other)

    def __sub__(self, other: Number) -> Real:
        return operation("sub", self, other)

    def __rsub__(self, other: Number) -> Real:
        return operation("sub", other, self)

    def __mul__(self, other: Number) -> Real:
        a, b = lift(self, other)
        if _is_one(b):
            return a
        if _is_one(a):
            return b
        return Real("mul", (a, b), a.width)

    def __truediv__(self, other: Number) -> Real:
        return operation("div", self, other)

    def __rtruediv__(self, other: Number) -> Real:
        return operation("div", other, self)

    def __neg__(self) -> Real:
        return operation("neg", self)

    def __pos__(self) -> Real:
        return self

    def __abs__(self) -> Real:
        return operation("abs", self)

    def __lt__(self, other: Number) -> Real:
        return _comparison("<", self, other)

    def __le__(self, other: Number) -> Real:
        return _comparison("<=", self, other)

    def __gt__(self, other: Number) -> Real:
        return _comparison("<", other, self)

    def __ge__(self, other: Number) -> Real:
        return _comparison("<=", other, self)

    def __eq__(self, other: Number) -> Real:  # type: ignore[override]
        return _comparison("==", self, other)

    def __ne__(self, other: Number) -> Real:  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> Real:
        return Real("not", (as_condition(self),), TRUTH)

    def __and__(self, other: Number) -> Real:
        return Real("and", (as_condition(self), as_condition(other)), TRUTH)

    def __or__(self, other: Number) -> Real:
        return Real("or", (as_condition(self), as_condition(other)), TRUTH)

    __radd__ = __add__
    __rmul__ = __mul__
    __rand__ = __and__
    __ror__ = __or__

    # These need the maths library, which is built on this class and fills in `FUNCTIONS`.

    def __pow__(self, other: Number) -> Real:
        return FUNCTIONS["pow"](self, other)

    def __rpow__(self, other: Number) -> Real:
        return FUNCTIONS["pow"](other, self)

    __array_ufunc__ = None  # so NumPy's scalars hand their operators over

    def __float__(self) -> NoReturn:
        raise TypeError("this function is not supported: it needs the value of x, which only the kernel will know")

    __index__ = __int__ = __float__


FUNCTIONS: dict[str, Callable[..., Any]] = {}  # by their names in Python, `math` and NumPy


def _is_one(x: Real) -> bool:
    return x.kind == "constant" and x.detail == 1


def argument(name: str, width: Width) -> Real:
    return Real("argument", (), width, name)


def rounded(value: float | Fraction, width: Width) -> float:
    return ctypes.c_float(float(value)).value if width is SINGLE else float(value)


def lift(*numbers: Number) -> tuple[Real, ...]:
    """Give literals and conditions the width of the reals beside them, so that no literal widens float32."""
    width = _first_width(numbers)
    return tuple([_lifted(number, width) for number in numbers])


def as_real(number: Number, like: Real | None = None) -> Real:
    """`lift`, for one number. A literal takes the width of `like`, or else the working width."""
    return _lifted(number, _first_width([number] if like is None else [number, like]))


def _first_width(numbers: Sequence[Number]) -> Width:
    for number in numbers:
        if isinstance(number, Real) and number.width is not TRUTH:
            return number.width
    return wanted().width


def _lifted(number: Number, width: Width) -> Real:
    if isinstance(number, Real):
        if number.width is TRUTH:
            return Real("select", (number, _lifted(1, width), _lifted(0, width)), width)
        return number
    if not hasattr(number, "__float__"):
        raise TypeError(f"expected a real number, but got {shown(number)}")
    return Real("constant", (), width, rounded(number, width))


def as_condition(x: Number) -> Real:
    """As in Python, a number is true unless it is 0."""
    if isinstance(x, Real) and x.width is TRUTH:
        return x
    return as_real(x) != 0


def operation(kind: str, *numbers: Number) -> Real:
    operands = lift(*numbers)
    return Real(kind, operands, operands[0].width)


def _comparison(kind: str, a: Number, b: Number) -> Real:
    operands = [unwidened(x) if x.kind == "constant" else x for x in lift(a, b)]
    return Real(kind, tuple(operands), TRUTH)


def where(condition: Number, a: Number, b: Number) -> Real:
    a, b = lift(a, b)
    return a if a.key == b.key else Real("select", (as_condition(condition), a, b), a.width)


def worth_a_branch(condition: Number) -> Real:
    """A condition on parameters alone that spares most of a formula. Kernels branch on it, instead of selecting."""
    return Real("function", (as_condition(condition),), TRUTH, BRANCH)


def fma(a: Number, b: Number, c: Number) -> Real:
    """a·b + c, rounded once. Nothing else is ever fused."""
    return operation("fma", a, b, c)


def minimum(x: Number, limit: Number) -> Real:
    """The smaller; `limit` if x is NaN."""
    return operation("min", x, limit)


def maximum(x: Number, limit: Number) -> Real:
    """The larger; `limit` if x is NaN."""
    return operation("max", x, limit)


def clip(x: Number, low: Number, high: Number) -> Real:
    return minimum(maximum(x, low), high)


def copysign(magnitude: Number, sign: Number) -> Real:
    return operation("copysign", magnitude, sign)


def convert(x: Real, width: Width) -> Real:
    return x if x.width is width else Real("convert", (x,), width)


def narrowed(x: Number, dtype: str) -> Real:
    """x rounded to "float16" or "bfloat16". The slope passes."""
    x = as_real(x)
    if x.kind == f"to_nearest_{dtype}":
        return x
    return Real(f"to_nearest_{dtype}", (x,), x.width)


def unwidened(x: Real) -> Real:
    """x as float32 would hold it, if an extreme parameter has widened this call to float64 and x is moderate.

    Otherwise one parameter could move the kink that another parameter, or a literal, sets.
    """
    if not is_widened():
        return x
    if x.kind == "constant":
        return _lifted(rounded(x.detail, SINGLE), x.width) if is_moderate(x.detail) else x
    return where(is_moderate(x), convert(convert(x, SINGLE), x.width), x)


def keep_nan(result: Real, *sources: Real) -> Real:
    """`result`, or NaN if either of one or two sources is.

    It is always the same NaN, because which operand's would survive is up to the compiler.
    """
    return where(Real("unordered", (sources[0], sources[-1]), TRUTH), math.nan, result)


def walk(
    roots: Iterable[Real],
    known: Container[bytes] = (),
    operands: Callable[[Real], tuple[Real, ...]] = attrgetter("operands"),
) -> Iterator[Real]:
    """Each node that the roots need, after its operands, stopping at those whose keys are `known`."""
    seen: set[bytes] = set()
    pending = [(root, False) for root in reversed(list(roots))]  # a stack, since graphs are too deep for recursion
    while pending:
        node, operands_are_done = pending.pop()
        if operands_are_done:
            yield node
        elif node.key not in seen and node.key not in known:
            seen.add(node.key)
            pending.append((node, True))
            for operand in reversed(operands(node)):
                pending.append((operand, False))


def rebuilt(roots: Sequence[Real], change: Callable[[Real, tuple[Real, ...]], Real | None]) -> list[Real]:
    """A copy of the graph. `change` gets each node with its new operands, and gives a replacement for it, or None."""
    new: dict[bytes, Real] = {}
    for node in walk(roots):
        operands = tuple([new[operand.key] for operand in node.operands])
        replacement = change(node, operands)
        if replacement is not None:
            new[node.key] = replacement
        elif list(map(_key_of, operands)) == list(map(_key_of, node.operands)):
            new[node.key] = node
        else:
            new[node.key] = Real(node.kind, operands, node.width, node.detail)
    return [new[root.key] for root in roots]


def substituted(root: Real, replacements: Mapping[bytes, Real]) -> Real:
    """A copy of the graph, with other nodes in the place of those that have these keys."""
    return rebuilt([root], lambda node, _: replacements.get(node.key))[0]
