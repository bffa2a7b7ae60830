"""Conditions that nearly every element meets. A CPU's vector skips the other arm unless one of its lanes needs it."""

from collections.abc import Sequence
from functools import reduce

from .accuracy import TRUTH
from .real import Real, rebuilt

_USUALLY, _ALIKE = "usually", "usually, with arms alike"


def usually(condition: Real, *, alike: bool = False) -> Real:
    """For the condition of a `where`. If the arms are `alike`, the second has the first's bits where it holds too."""
    return Real("function", (condition,), TRUTH, _ALIKE if alike else _USUALLY)


def general_path(roots: Sequence[Real]) -> list[Real]:
    """The same roots, without the arms that are only quicker."""
    return rebuilt(roots, lambda node, arms: arms[2] if node.kind == "select" and arms[0].detail == _ALIKE else None)


def usual_path(roots: Sequence[Real]) -> tuple[list[Real], Real | None]:
    """The roots as they are where every such condition holds; and whether all do, if there is any."""
    conditions: list[Real] = []

    def assumed(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if node.kind == "select" and operands[0].detail in (_USUALLY, _ALIKE):
            conditions.append(operands[0])
            return operands[1]
        return None

    return rebuilt(roots, assumed), reduce(Real.__and__, conditions) if conditions else None
