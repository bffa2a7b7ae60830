"""Conditions that nearly every element meets, so that a kernel can skip the other arm of their `where`.

The other arm of a usual one, such as a function's tail, is cheap enough for a GPU to compute always. That of an
ordinary one, such as a formula for extreme parameters, is long and hardly ever needed, so kernels branch around it.
"""

from collections.abc import Container, Sequence
from functools import reduce

from .accuracy import TRUTH
from .real import Real, rebuilt

_USUALLY, _ALIKE, _ORDINARILY = "usually", "usually, with arms alike", "ordinarily"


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
    return rebuilt(roots, lambda node, arms: arms[2] if node.kind == "select" and arms[0].detail == _ALIKE else None)


def ordinary_path(roots: Sequence[Real]) -> tuple[list[Real], Real | None]:
    """The roots as they are where every ordinary condition holds; and whether all do, if there is any."""
    return _assuming(roots, [_ORDINARILY])


def usual_path(roots: Sequence[Real]) -> tuple[list[Real], Real | None]:
    """The same, where the usual conditions hold too."""
    return _assuming(roots, [_ORDINARILY, _USUALLY, _ALIKE])


def _assuming(roots: Sequence[Real], marks: Container[str]) -> tuple[list[Real], Real | None]:
    conditions: dict[bytes, Real] = {}

    def assumed(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if node.kind == "select" and operands[0].detail in marks:
            conditions[operands[0].key] = operands[0].operands[0]
            return operands[1]
        return None

    return rebuilt(roots, assumed), reduce(Real.__and__, conditions.values()) if conditions else None
