"""Conditions that nearly every element meets, so that a kernel can skip the other arm of their `where`.

The other arm of a usual one, such as a function's tail, is cheap enough for a GPU to compute always. That of an
ordinary one, such as a formula for extreme parameters, is long and hardly ever needed, so kernels branch around it.
"""

from collections.abc import Container, Sequence
from functools import reduce

from .accuracy import TRUTH
from .real import Real, rebuilt, walk

_USUALLY = "usually"
_ALIKE = "usually, with arms alike"
_ORDINARILY = "ordinarily"


def usually(condition: Real, *, alike: bool = False) -> Real:
    """For the condition of a `where`. If the arms are `alike`, the second has the first's bits where it holds too."""
    return Real("function", (condition,), TRUTH, _ALIKE if alike else _USUALLY)


def ordinarily(condition: Real) -> Real:
    """For the condition of a `where`."""
    return Real("function", (condition,), TRUTH, _ORDINARILY)


def ordinary_operands(node: Real) -> tuple[Real, ...]:
    """For a walk that passes the careful arms by."""
    has_careful_arm = node.kind == "select" and node.operands[0].detail == _ORDINARILY
    return node.operands[:2] if has_careful_arm else node.operands


def general_path(roots: Sequence[Real]) -> list[Real]:
    """The same roots, without the arms that are only quicker."""

    def general_arm(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if node.kind != "select":
            return None
        condition, _, general = operands
        return general if condition.detail == _ALIKE else None

    return rebuilt(roots, general_arm)


def ordinary_path(roots: Sequence[Real]) -> tuple[list[Real], Real | None]:
    """The roots as they are where every ordinary condition holds; and whether all do, if there is any."""
    return _assuming(roots, [_ORDINARILY])


def usual_path(roots: Sequence[Real]) -> tuple[list[Real], Real | None]:
    """The same, where the usual conditions hold too."""
    return _assuming(roots, [_ORDINARILY, _USUALLY, _ALIKE])


def _assuming(roots: Sequence[Real], marks: Container[str]) -> tuple[list[Real], Real | None]:
    def is_assumed(node: Real) -> bool:
        return node.kind == "select" and node.operands[0].detail in marks

    def needed_operands(node: Real) -> tuple[Real, ...]:
        return node.operands[:2] if is_assumed(node) else node.operands

    needed = {node.key for node in walk(roots, operands=needed_operands)}  # a skipped arm has conditions of its own
    conditions: dict[bytes, Real] = {}

    def first_arm(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if not is_assumed(node):
            return None
        marked, if_true, _ = operands
        if node.key in needed:
            conditions[marked.key] = marked.operands[0]
        return if_true

    simplified = rebuilt(roots, first_arm)
    all_hold = reduce(Real.__and__, conditions.values()) if conditions else None
    return simplified, all_hold
