"""Parameters whose values only the kernel sees: arrays, numbers in compiled code, and what a formula computes.

The host checks a number, and picks a careful kernel for an extreme one. For these, each element does both.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from .._graph.accuracy import DOUBLE, SINGLE, Accuracy, Strain, Width, wanted, wanting
from .._graph.real import Real, as_real, convert, where
from .._graph.usual import ordinarily
from .definition import Condition, Definition, Part


def for_any_parameters(
    definition: Definition, part: Part, trace: Callable[[], Real | None], x: Real, parameters: Sequence[Real]
) -> Real | None:
    """`trace()`, a function of x. It is NaN where the parameters are invalid, and careful where they are extreme."""
    accuracy = wanted()
    if not (accuracy.unchecked and parameters and definition.policy.handles_extremes):
        return trace()

    # The quick arm, for ordinary parameters
    with wanting(accuracy.under(Strain.INNER)):
        quick = trace()
    if quick is None:
        return None
    given = [_to_be_tested(p, p.width) for p in parameters]
    validity = [p == p for p in given]
    validity += definition.valid(*given)
    if part == "slope_from_output" and definition.output_needs_positive_parameters:
        are_positive = [p > 0 for p in given]
        validity += are_positive
        quick = nan_unless(are_positive, quick)
    if not definition.ordinary:  # otherwise only valid parameters come this way
        quick = nan_unless(validity, quick)
    is_ordinary = _are_ordinary(definition, parameters)
    if is_ordinary is True:
        return quick

    # The careful arm, for all others
    with wanting(_careful_accuracy(parameters)):
        careful = trace()
    assert careful is not None
    careful = where(x == x, nan_unless(validity, careful), x)  # x's own NaN passes, so the quick arm needs no guard
    if is_ordinary is False:
        return careful
    return where(ordinarily(is_ordinary), quick, careful)


def _to_be_tested(parameter: Real, width: Width) -> Real | float:
    """A constant becomes a Python number, so that conditions on it are decided at once."""
    return parameter.detail if parameter.kind == "constant" else convert(parameter, width)


def _are_ordinary(definition: Definition, parameters: Sequence[Real]) -> Condition:
    width = wanted().width
    conditions: list[Condition] = []
    if definition.ordinary:
        conditions += definition.ordinary(*[_to_be_tested(p, width) for p in parameters])
    if width is SINGLE:
        conditions += [_survives_narrowing(p) for p in parameters if p.width is DOUBLE]
    return _all(conditions)


def _careful_accuracy(parameters: Sequence[Real]) -> Accuracy:
    extreme = wanted().under(Strain.EXTREME)
    if wanted().width is SINGLE and all(p.width is SINGLE for p in parameters):
        return extreme._replace(strain=Strain.INNER)  # float64 has room for any product of a few float32 numbers
    return extreme


def nan_unless(conditions: Iterable[Condition], result: Real) -> Real:
    holds = _all(conditions)
    if isinstance(holds, Real):
        return where(holds, result, math.nan)
    return result if holds else as_real(math.nan, like=result)


def _survives_narrowing(parameter: Real) -> Real:
    """Whether float32 holds it to within one rounding."""
    narrow = convert(parameter, SINGLE)
    is_normal = (abs(narrow) >= SINGLE.smallest_normal) & (abs(narrow) < math.inf)
    return is_normal | (convert(narrow, DOUBLE) == parameter)


def _all(conditions: Iterable[Condition]) -> Condition:
    """Their "and", which is a Python bool if it is known already."""
    undecided = []
    for condition in conditions:
        if isinstance(condition, Real):
            undecided.append(condition)
        elif not condition:
            return False
    return reduce(Real.__and__, undecided) if undecided else True
