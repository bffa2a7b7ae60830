"""Parameters whose values only the kernel sees: arrays, numbers in compiled code, and what a formula computes.

The host checks a number, and picks a careful kernel for an extreme one. For these, each element does both.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from .._graph.accuracy import DOUBLE, SINGLE, Strain, wanted, wanting
from .._graph.real import Real, convert, lift, where
from .._graph.usual import ordinarily
from .definition import Condition, Definition, Part


def for_any_parameters(
    definition: Definition, part: Part, formula: Callable[[], Real | None], x: Real, parameters: Sequence[Real]
) -> Real | None:
    """`formula()`, a function of x. It is NaN where the parameters are invalid, and careful where they are extreme."""
    accuracy = wanted()
    if not (accuracy.unchecked and parameters and definition.policy.handles_extremes):
        return formula()
    with wanting(accuracy.under(Strain.INNER)):
        quick = formula()
    if quick is None:
        return None

    given = [p.detail if p.kind == "constant" else p for p in parameters]
    validity = [*(p == p for p in given), *definition.valid(*given)]
    if part == "slope_from_output" and definition.output_needs_positive_parameters:
        validity += [p > 0 for p in given]
        quick = nan_unless([p > 0 for p in given], quick)

    working = [p.detail if p.kind == "constant" else convert(p, accuracy.width) for p in parameters]
    if definition.ordinary:
        conditions = list(definition.ordinary(*working))
    else:
        conditions, quick = [], nan_unless(validity, quick)
    conditions += [_survives_narrowing(p) for p in parameters if p.width is DOUBLE and accuracy.width is SINGLE]
    is_ordinary = _all(conditions)
    if is_ordinary is True:
        return quick

    roomy = accuracy.under(Strain.EXTREME)
    if all(p.width is SINGLE for p in parameters) and accuracy.width is SINGLE:
        roomy = roomy._replace(strain=Strain.INNER)  # float64 has room for any product of a few float32 numbers
    with wanting(roomy):
        careful = formula()
    assert careful is not None
    careful = where(x == x, nan_unless(validity, careful), x)  # x's own NaN passes, so the quick arm needs no guard
    return where(ordinarily(is_ordinary), quick, careful) if isinstance(is_ordinary, Real) else careful


def nan_unless(conditions: Iterable[Condition], result: Real) -> Real:
    holds = _all(conditions)
    if isinstance(holds, Real):
        return where(holds, result, math.nan)
    return result if holds else lift(math.nan, result)[0]


def _survives_narrowing(parameter: Real) -> Real:
    """Whether float32 holds it to within one rounding."""
    narrow = convert(parameter, SINGLE)
    is_normal = (abs(narrow) >= SINGLE.smallest_normal) & (abs(narrow) < math.inf)
    return is_normal | (convert(narrow, DOUBLE) == parameter)


def _all(conditions: Iterable[Condition]) -> Condition:
    undecided = []
    for condition in conditions:
        if isinstance(condition, Real):
            undecided.append(condition)
        elif not condition:
            return False
    return reduce(Real.__and__, undecided) if undecided else True
