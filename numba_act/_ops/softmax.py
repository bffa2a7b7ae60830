"""softmax, log_softmax and logsumexp."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._api import calls
from .._api.row_signatures import as_result, in_working_width, row_value
from .._api.sorting import Sorted, SortingBackward, SortingOperation, sorted_by
from .._definitions.definition import Definition
from .._dispatch.call import run
from .._dispatch.checks import check_axes, check_axis
from .._dispatch.loops.rows import ROWS
from .._dispatch.operands import Discrete, Operand, Role, X
from .._dispatch.signature import Signature
from .._dispatch.steps import backward_of, root, step, then
from .._graph.accuracy import SMALLEST_EPSILON
from .._graph.real import Real, as_real, convert, where
from .._math import norms, statistics
from .._messages import shown
from .piecewise import identity

_MASK = Operand("mask", Role.BROADCAST, discrete=Discrete.MASK)


def _signature(name: str, value: Callable[..., Real], gradient: Callable[[Real, Real], Real]) -> Signature:
    """It has the whole formula, with a scale if there is a parameter, and a mask if there is a second input."""

    def trace(_: int, parameters: Sequence[Real], x: Real, mask: Real | None = None) -> list[Real]:
        working_x, *scale = in_working_width(x, *parameters)
        y = value(working_x, scale[0] if scale else None, norms.as_mask(mask))
        return [as_result(y, x) if scale else convert(y, x.width)]  # without a scale, any NaN is x's own

    def from_output(_: int, parameters: Sequence[Real], dy: Real, y: Real, mask: Real | None = None) -> list[Real]:
        working_dy, working_y, *scale = in_working_width(dy, y, *parameters)
        dx = gradient(working_dy if mask is None else where(mask, working_dy, 0), working_y)
        if scale:
            dx *= scale[0]
        if mask is None:
            return [convert(dx, y.width)]
        return [convert(where(mask, dx, 0), y.width), as_real(0, like=y)]

    return root(Signature(name, (X,), (X,), trace, gradients_from_output=from_output, takes_op=False, loop=ROWS))


@step
def masked(signature: Signature) -> Signature:
    return replace(signature, inputs=(*signature.inputs, _MASK))


class _Backward(SortingBackward):
    """It works from the output, unless the scale is an array, whose gradient needs x."""

    def __init__(self, forward: SortingOperation) -> None:
        super().__init__(forward)
        self._from_output = then(forward._signature, "from_output")

    def __call__(  # type: ignore[override]
        self,
        dy: Any,
        x: Any = None,
        axis: Any = -1,
        *,
        y: Any = None,
        scale: Any = None,
        mask: Any = None,
        out: Any = None,
        precision: str = "default",
    ) -> Any:
        signature, definition, inputs, numbers, axis = self._forward._sort(
            x if y is None else y, axis, scale=scale, mask=mask
        )
        if not signature.works_from_output_alone:
            if x is None or y is not None:
                raise ValueError(f"{self.name} needs x for the gradient of a scale that is an array; pass x, not y")
            return calls.run_backward((signature, definition, inputs, numbers), dy, precision, axis, out)
        if x is not None or y is None:
            raise ValueError(f"{self.name} works from the output alone; pass y={self._forward.name}(x), and no x")
        backward = self._from_output if mask is None else backward_of(signature, [0], [0], "from_output")
        return run(backward, definition, (dy, *inputs), numbers, precision, axis, out)


def _op(op_id: int, doc: str, value: Callable[..., Real], gradient: Callable[[Real, Real], Real]) -> SortingOperation:
    name = value.__name__
    plain = _signature(name, value, gradient)
    with_mask = then(plain, "masked")
    unscaled = identity._definition
    scaled = Definition(op_id, f"scaled_{name}", value, defaults={"scale": 1.0}, smallest_parameter=SMALLEST_EPSILON)

    def sort(x: Any, axis: Any = -1, *, scale: Any = None, mask: Any = None) -> Sorted:
        if type(axis) is not int:
            axis = check_axis(axis)
        if scale is None and mask is None:
            return plain, unscaled, (x,), (), axis
        signature = plain if mask is None else with_mask
        inputs = (x,) if mask is None else (x, np.asarray(mask) if type(mask) is bool else mask)
        if scale is None:
            return signature, unscaled, inputs, (), axis
        return *calls.bound(signature, scaled, inputs, (scale,), {}), axis

    sort.__qualname__ = name  # which Python's own errors show
    op = SortingOperation(name, inspect.cleandoc(doc), unscaled, plain, sort)
    op.backward = _Backward(op)
    return op


softmax = _op(
    102,
    """e^(x · scale) over its sum along an axis. -inf gives 0; a row with NaN, +inf or only -inf gives NaN.

    Only the entries where the boolean `mask` is true take part. The others give 0.
    """,
    norms.softmax,
    norms.softmax_gradient,
)
log_softmax = _op(
    103, "The logarithm of softmax, which keeps its digits near zero.", norms.log_softmax, norms.log_softmax_gradient
)

_LOGSUMEXP = Definition(104, "logsumexp", statistics.logsumexp)
_DROPPING_AXES = root(Signature("reduced", (X,), (replace(X, lacks_axes=True),), row_value, loop=ROWS))
_KEEPING_AXES = then(_DROPPING_AXES, "shaped", ["kept"])


@sorted_by(_LOGSUMEXP, _DROPPING_AXES)
def logsumexp(x: Any, axis: Any = -1, keepdims: Any = False) -> Sorted:
    """log Σ e^x, along an axis or a tuple of them. It is -inf for a row of only -inf."""
    if not isinstance(keepdims, (bool, np.bool_)):
        raise TypeError(f"keepdims is {shown(keepdims)}; it must be True or False")
    return _KEEPING_AXES if keepdims else _DROPPING_AXES, _LOGSUMEXP, (x,), (), check_axes(axis)
