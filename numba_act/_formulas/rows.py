"""Recording what a formula does along a row. `row_spellings.py` has the names that it may use for that."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._graph.real import Real
from .._graph.reductions import axis_length
from .._messages import shown
from .expressions import Expression
from .extents import ALL_AXES, Reduced
from .nan import spoiled_if_needed
from .recorder import recorder, refusal, unsupported
from .symbol import METHODS, Symbol, expression_of, recorded, result_of


def axes_of(axis: Any) -> tuple[int, ...]:
    """From any spelling of one, several or all."""
    if axis is None:
        return ALL_AXES
    listed = axis if isinstance(axis, tuple | list) else [axis]
    if not listed or any(
        isinstance(each, bool | np.bool_ | Symbol) or not hasattr(each, "__index__") for each in listed
    ):
        what = "a value that only the kernel will know" if type(axis) is Symbol else shown(axis)
        way_out = "Give an integer, a tuple of them or None. A parameter that is named axis or dim may hold it"
        raise refusal(f"the axis is {what}", way_out)
    return tuple(sorted(map(operator.index, listed)))


def with_its_nan(number: Any) -> Any:
    """A reduction takes NaN from its terms' values alone, so it must be in those."""
    if type(number) is not Symbol:
        return number
    expression = expression_of(number)
    with_nan = spoiled_if_needed(expression)
    return Symbol(replace(with_nan, dtype=expression.dtype, extent=expression.extent))


def as_own_spoiler(expression: Expression) -> Expression:
    """Its extent must be final, since a `where` on it takes that of its spoilers too."""
    return replace(expression, spoilers=(expression,))


def along_a_row(function: Callable[..., Real], x: Any, axis: Any, *others: Any, keepdims: Any = None) -> Symbol:
    """A function of x's rows and some numbers. It keeps x's shape if `keepdims` is None, and else it reduces."""
    if type(x) is not Symbol:
        raise unsupported("a reduction over a list of values", "Combine them one by one")
    if keepdims is not None and not isinstance(keepdims, bool | np.bool_ | int):
        raise refusal("keepdims is not a constant", "Give True or False")
    extent = expression_of(x).extent
    recorder().note_reduction(axes_of(axis), [extent])
    expression = recorded(function, *map(with_its_nan, (x, *others)))
    recorder().count_reduction(expression)
    if keepdims is not None:
        beside = [expression_of(each).extent for each in others if type(each) is Symbol]
        expression = replace(expression, extent=frozenset([Reduced(extent, bool(keepdims))]).union(*beside))
    return result_of(as_own_spoiler(expression))


def length_of(x: Symbol, axis: Any) -> Any:
    """`x.shape[axis]`, where that is an axis of the row."""
    if isinstance(axis, slice):
        if axis.stop is not None or axis.step is not None or type(axis.start) is not int or axis.start >= 0:
            raise unsupported("this part of an array's shape", "Name each axis, as in `x.shape[-1]`")
        return tuple(length_of(x, each) for each in range(axis.start, 0))
    if axis is None or len(axes := axes_of(axis)) != 1:
        raise unsupported("an array's whole shape", "Name an axis that is reduced, as in `x.size(-1)`")
    current = recorder()
    current.lengths.add((expression_of(x).extent, axes[0]))
    return Symbol(current.expression(lambda: axis_length(current.position_of(axes[0])), []))


METHODS["size"] = lambda input, dim=None: length_of(input, dim)
