"""CANN's Gelu and FasterGelu."""

import operator
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from .._api.operation import Operation
from .._api.signatures import FORWARD
from .._dispatch.arrays.adapter import adapter_of
from .._dispatch.arrays.layout import stretched
from .._dispatch.arrays.overlap import Hazard
from .._dispatch.checks import check_inputs, check_out
from .._messages import shown
from .._ops import gaussian
from .._ops.piecewise import identity
from ._views import window

__all__ = ["faster_gelu", "gelu"]


def gelu(
    x: Any,
    *,
    high_precision: bool = False,
    high_performance: bool = False,
    out: Any = None,
    data_size: int | None = None,
) -> Any:
    """The tanh form of gelu. The flags select the precisions "high" and "fast"; with both, "high".

    With `data_size`, only that many elements of `out`, the first in C order, are written.
    """
    return _run(gaussian.gelu_tanh, x, _precision(high_precision, high_performance), out, data_size)


def faster_gelu(
    x: Any,
    *,
    high_precision: bool = False,
    high_performance: bool = False,
    out: Any = None,
    data_size: int | None = None,
) -> Any:
    """x σ(1.702 x). The flags select the precisions "high" and "fast"; with both, "high".

    With `data_size`, only that many elements of `out`, the first in C order, are written.
    """
    return _run(gaussian.faster_gelu, x, _precision(high_precision, high_performance), out, data_size)


def _precision(high_precision: Any, high_performance: Any) -> str:
    for name, flag in (("high_precision", high_precision), ("high_performance", high_performance)):
        if not isinstance(flag, (int, np.integer, np.bool_)) or flag not in (0, 1):
            raise TypeError(f"{name} is {shown(flag)}; it must be True or False")
    return "high" if high_precision else "fast" if high_performance else "default"


def _run(op: Operation, x: Any, precision: str, out: Any, data_size: Any) -> Any:
    if data_size is None:
        return op(x, out=out, precision=precision)
    x, target = _adopt(x, out)
    count = _checked_count(data_size, prod(x.shape))
    if count == prod(x.shape):
        return op(x, out=out, precision=precision)
    pieces = [(window(x, box), window(target, box)) for box in _first_elements(x.shape, count)]
    if len(pieces) > 1 and _partly_overlap(x, target):  # one piece's result could land on the next one's input
        pieces = [(op(source, precision=precision), into) for source, into in pieces]
        op = identity
    for source, into in pieces:
        op(source, out=into, precision=precision)
    return out


def _adopt(x: Any, out: Any) -> tuple[Any, Any]:
    """The whole arrays pass an ordinary call's checks, so that no piece can be refused after another is written."""
    if out is None:
        raise ValueError("data_size is given without out; pass out, whose other elements are left as they are")
    of_x = adapter_of(type(x))
    of_out = adapter_of(type(out))
    if of_x.host_for(x) or of_out.host_for(out):
        raise ValueError("data_size writes to out, which neither Dask nor autograd allows; slice x instead")
    x = of_x.adopt("x", x)
    out = of_out.adopt_out("out", out)
    check_out("out", of_out.layout(out), *check_inputs(FORWARD, [of_x.layout(x)], -1))
    return x, out


def _checked_count(data_size: Any, size: int) -> int:
    if isinstance(data_size, (bool, np.bool_)) or not hasattr(data_size, "__index__"):
        raise TypeError(f"data_size is {shown(data_size)}; it must be an integer")
    count = operator.index(data_size)
    if not 0 <= count <= size:
        raise ValueError(f"data_size is {shown(count)}, but x has {size} elements; use 0 to {size}")
    return count


def _first_elements(shape: Sequence[int], count: int) -> Iterator[list[range]]:
    """At most one box for each axis: the whole planes, then the whole rows of the next plane, and so on."""
    outer: list[range] = []
    for axis in range(len(shape)):
        whole, count = divmod(count, prod(shape[axis + 1 :]))
        if whole:
            yield [*outer, range(whole)]
        outer.append(range(whole, whole + 1))


def _partly_overlap(x: Any, out: Any) -> bool:
    arrays = [(adapter_of(type(array)), array) for array in (out, x)]
    written, read = (stretched(k, adapter.layout(array), x.ndim) for k, (adapter, array) in enumerate(arrays))
    hazard = Hazard(tuple(x.shape), written, read, in_place_is_safe=True)
    return hazard.arises([adapter.address(array) for adapter, array in arrays])
