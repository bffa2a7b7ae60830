"""How NaN in an argument travels through a formula.

A comparison loses it, and so may a function that clamps. So each expression lists its spoilers: numbers that are
NaN exactly when it should be. A kernel checks those once, at the end. Most are the arguments themselves.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

from .._graph.arms import choice, with_nan_of
from .._graph.guards import is_nan_with
from .._graph.real import Number, Real, as_condition, keep_nan, lift, where
from .expressions import Expression, Term
from .recorder import recorder


def spoilers_of(*numbers: Term) -> tuple[Expression, ...]:
    """Arithmetic hands on the NaN of every operand."""
    return _distinct(probe for number in numbers if type(number) is Expression for probe in number.spoilers)


def _distinct(probes: Iterable[Expression]) -> tuple[Expression, ...]:
    return tuple({probe.key: probe for probe in probes}.values())


def _shared(a: Term, b: Term) -> tuple[Expression, ...]:
    of_b = {probe.key for probe in spoilers_of(b)}
    return tuple(probe for probe in spoilers_of(a) if probe.key in of_b)


def _one_probe(number: Term, known: Sequence[Expression]) -> Expression | None:
    """What is NaN if any of this number's spoilers is, leaving out those that are `known`."""
    keys = {probe.key for probe in known}
    probes = [probe for probe in spoilers_of(number) if probe.key not in keys]
    return recorder().expression(lambda *xs: reduce(keep_nan, xs), probes) if probes else None


def spoiled(expression: Expression) -> Expression:
    """The expression, with NaN in its value where it counts as NaN."""
    return recorder().expression(with_nan_of, [expression, *expression.spoilers]) if expression.spoilers else expression


def spoiled_if_needed(expression: Expression) -> Expression:
    """The same, but without the guards that its own arithmetic makes needless."""
    probes = [probe for probe in expression.spoilers if not is_nan_with(expression.sample, probe.sample)]
    return recorder().expression(with_nan_of, [expression, *probes]) if probes else replace(expression, spoilers=())


def _are_the_same(a: Term, b: Term) -> bool:
    """As the results on either side of an `if` that decides only about other results."""
    return type(a) is Expression and type(b) is Expression and a.key == b.key


def selected(condition: Term, a: Term, b: Term) -> Expression:
    """`where`. NaN comes from the condition, and from the arm that is taken."""
    deciding = () if _are_the_same(a, b) else spoilers_of(condition)
    expression = recorder().expression(choice, [condition, a, b, *deciding])
    spoilers = _distinct([*deciding, *_shared(a, b)])
    of_a = _one_probe(a, spoilers)
    of_b = _one_probe(b, spoilers)
    if of_a or of_b:
        spoilers += (recorder().expression(where, [condition, of_a or 0, of_b or 0]),)
    return replace(expression, spoilers=spoilers)


def _undecided(decisive: bool, a: Number, b: Number, of_a: Number, of_b: Number) -> Real:
    of_a, of_b = lift(of_a, of_b)
    a_decides, b_decides = (as_condition(x) if decisive else ~as_condition(x) for x in (a, b))
    is_decided = (a_decides & (of_a == of_a)) | (b_decides & (of_b == of_b))
    return where(is_decided, 0, where(of_a == of_a, of_b, math.nan))


def spoilers_of_logic(a: Term, b: Term, *, decisive: bool) -> tuple[Expression, ...]:
    """One side decides alone if it is `decisive`: True for "or", and False for "and". It drops the other's NaN."""
    spoilers = _shared(a, b)
    of_a = _one_probe(a, spoilers)
    of_b = _one_probe(b, spoilers)
    if of_a or of_b:
        spoilers += (recorder().expression(partial(_undecided, decisive), [a, b, of_a or 0, of_b or 0]),)
    return spoilers
