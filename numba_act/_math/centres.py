"""Quicker ways to the centre of a function, for the CPU, where a vector can skip the tails that it does not have."""

from collections.abc import Callable

from .._graph.accuracy import SINGLE, wanted, wanting
from .._graph.real import Number, Real, fma, rebuilt, where
from .._graph.rules import differentiated_as, passive
from .._graph.usual import usually
from .arithmetic import horner
from .piece_tables import Pieces


def _joined(is_central: Real, centre: Real, whole: Real, x: Real) -> Real:
    """x's NaN is passed on beside the whole formula, so that the centre needs no guard."""
    return differentiated_as(where(is_central, centre, where(x == x, whole, x)), lambda: whole)


def with_plain_centre(whole: Callable[[Real, Real], Real], x: Real, u: Real, reach: Number) -> Real:
    """`whole(x, u)`, with u a multiple of x. While |x| < reach, it gives the same bits without scaling or limits."""
    accuracy = wanted()
    has_table = accuracy.tables and accuracy.tight
    if accuracy.cuda or has_table or accuracy.width is not SINGLE or not accuracy.scales_tails:
        return whole(x, u)
    with wanting(accuracy._replace(scales_tails=False)):
        unscaled = whole(passive(x), passive(u))  # the slopes come from the whole formula
    centre = _without_limits(unscaled, passive(u))
    return _joined(usually(abs(x) < reach, alike=True), centre, whole(x, u), x)


def _without_limits(result: Real, u: Real) -> Real:
    """`result` as it is for a u near 0, which no limit stops."""

    def is_limit_on_u(number: Real, limit: Real) -> bool:
        return number.key == u.key and limit.kind == "constant" and limit.detail != 0

    def unlimited(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if node.kind in ("min", "max") and is_limit_on_u(*operands):
            return operands[0]
        if node.kind == "select":
            condition, if_below, otherwise = operands
            if condition.kind == "<" and is_limit_on_u(*condition.operands):
                limit = condition.operands[1].detail
                return if_below if limit > 0 else otherwise
        return None

    return rebuilt([result], unlimited)[0]


def _looked_up(pieces: Pieces, a: Real) -> Real:
    """The polynomial of a's piece, at a."""
    density = fma(a, pieces.bend, pieces.density) if pieces.bend else pieces.density
    piece = fma(a, density, SINGLE.rounder)  # its number is in the low bits
    centre, *coefficients = (Real("look_up", (piece,), SINGLE, row) for row in pieces.rows)
    return horner(coefficients, a - centre)


def with_table(whole: Real, x: Real, pieces: Pieces, u: Real, from_table: Callable[[Real], Real]) -> Real:
    """`whole`, a function of x. With AVX-512, its centre is `from_table` of the pieces' value at |u|."""
    chosen = pieces if wanted().tight else pieces.coarse
    if not wanted().tables or chosen is None:
        return whole
    centre = from_table(_looked_up(chosen, abs(u)))
    return _joined(usually(abs(u) < chosen.reach), centre, whole, x)


def with_step_table(whole: Real, x: Real, pieces: Pieces, u: Real, factor: Number = 1) -> Real:
    """For `factor` times a function whose values at ±u add up to 1. The pieces hold the one at -|u|."""
    return with_table(whole, x, pieces, u, lambda low: where(u < 0, low, 1 - low) * factor)
