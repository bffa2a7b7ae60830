"""rms_norm, layer_norm and group_norm."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from .._api import calls
from .._api.registry import get
from .._api.row_signatures import as_result, in_working_width, row_value
from .._api.signatures import FORWARD
from .._api.sorting import Sorted, sorted_by
from .._definitions.definition import DEFINITIONS, Definition
from .._definitions.parameters import real_scalar, shape_of, whole_number
from .._definitions.scalars import opaque
from .._dispatch.checks import check_axes
from .._dispatch.loops.rows import ROWS, Groups, PerChannel
from .._dispatch.operands import Role, X
from .._dispatch.signature import Signature
from .._dispatch.steps import root, step, then
from .._formulas.symbol import is_traced
from .._graph.accuracy import SMALLEST_EPSILON, Strain
from .._graph.real import Real, fma
from .._graph.rules import Rule
from .._math.norms import rms_normalised, standardised
from .piecewise import identity


def _rms_norm(x: Real, weight: Real, epsilon: Real) -> Real:
    return rms_normalised(x, epsilon) * weight


def _layer_norm(x: Real, weight: Real, bias: Real, epsilon: Real) -> Real:
    return fma(standardised(x, epsilon), weight, bias)


def _check_epsilon(epsilon: float) -> None:
    if epsilon < 0:
        raise ValueError(f"epsilon is {epsilon}; it must not be negative")


def _norm(op_id: int, name: str, value: Any, **defaults: float) -> Definition:
    """With no epsilon to speak of, tiny squares count, and so need float64."""
    return Definition(
        op_id,
        name,
        value,
        defaults=defaults,
        check=lambda *parameters: _check_epsilon(parameters[-1]),
        strain=lambda *parameters: Strain.EXTREME if parameters[-1] == 0 else Strain.NONE,
        smallest_parameter=SMALLEST_EPSILON,
    )


NORM = root(Signature("norm", (X,), (X,), row_value, loop=ROWS))
_RMS_NORM = _norm(100, "rms_norm", _rms_norm, weight=1.0, epsilon=1e-6)
_LAYER_NORM = _norm(101, "layer_norm", _layer_norm, weight=1.0, bias=0.0, epsilon=1e-5)


@sorted_by(_RMS_NORM, NORM)
def rms_norm(x: Any, weight: Any = None, epsilon: Any = 1e-6, axis: Any = -1) -> Sorted:
    """x / √(mean(x²) + ε) · weight, along an axis or a tuple of them. The weight broadcasts to x."""
    parameters = (1.0 if weight is None else weight, epsilon)
    return *calls.bound(NORM, _RMS_NORM, (x,), parameters, {}), check_axes(axis)


@sorted_by(_LAYER_NORM, NORM)
def layer_norm(x: Any, weight: Any = None, bias: Any = None, epsilon: Any = 1e-5, axis: Any = -1) -> Sorted:
    """(x - mean) / √(variance + ε) · weight + bias, along an axis or a tuple of them. Both broadcast to x."""
    parameters = (1.0 if weight is None else weight, 0.0 if bias is None else bias, epsilon)
    return *calls.bound(NORM, _LAYER_NORM, (x,), parameters, {}), check_axes(axis)


def _activated(op_id: int, x: Real) -> Real:
    """A norm's slopes are finite, so their products with the op's need no guard."""
    value, slope = (
        partial(opaque, op_id, part, parameters=DEFINITIONS[op_id].default_values) for part in ("value", "slope")
    )
    return Rule(f"activation {op_id}", slope, absorbs=False).call(value, x)


@step
def group_normed(forward: Signature, groups: str, *arrays: str) -> Signature:
    """The op follows a group norm, which has these of "weight" and "bias". Its epsilon is the last parameter."""

    def trace(op_id: int, parameters: Sequence[Real], x: Real, *others: Real) -> list[Real]:
        working_x, epsilon, *values = in_working_width(x, parameters[-1], *others)
        given = dict(zip(arrays, values, strict=True))
        y = standardised(working_x, epsilon)
        y = fma(y, given.get("weight", 1), given["bias"]) if "bias" in given else y * given.get("weight", 1)
        if op_id != identity.id:
            y = _activated(op_id, y)
        return [as_result(y, x)]

    per_channel = [PerChannel(name, Role.BROADCAST, may_be_wider=True) for name in arrays]
    return Signature(forward.name, (X, *per_channel), (X,), trace, loop=Groups(int(groups)))


@sorted_by(identity._definition, then(FORWARD, "group_normed", [1]))
def group_norm(
    x: Any, groups: Any, weight: Any = None, bias: Any = None, epsilon: Any = 1e-5, activation: Any = None
) -> Sorted:
    """layer_norm over each group of x's axis 1 and all later axes, with a weight and a bias for each channel.

    `activation` is any elementwise op of one input, or its name. It is applied in the same pass.

    >>> x, weight = np.random.rand(2, 8, 5, 5), np.ones(8)
    >>> y = na.group_norm(x, 4, weight, activation="silu")
    >>> dx, dweight = na.group_norm.backward(np.ones_like(y), x, 4, weight, activation="silu")
    """
    if is_traced(x):
        raise TypeError("group_norm works on groups of channels, which a formula does not have; call it on the array")
    groups = whole_number("groups", groups)
    shape = shape_of(x)
    if len(shape) < 2:
        raise ValueError(f"x has shape {tuple(shape)}; it needs a batch on axis 0 and channels on axis 1")
    if groups < 1 or shape[1] % groups != 0:
        raise ValueError(f"groups is {groups}, but x has {shape[1]} channels; it must divide them evenly")
    epsilon = real_scalar("epsilon", epsilon)
    _check_epsilon(epsilon)

    arrays = {name: array for name, array in (("weight", weight), ("bias", bias)) if array is not None}
    for name, array in arrays.items():
        if tuple(shape_of(array)) != (shape[1],):
            raise ValueError(
                f"{name} has shape {tuple(shape_of(array))}; it must be ({shape[1]},), as x's channels are"
            )
    definition = (identity if activation is None else get(activation))._definition
    signature = then(FORWARD, "group_normed", [groups, *arrays])
    axes = check_axes(tuple(range(1, len(shape))))
    return signature, definition, (x, *arrays.values()), (*definition.default_values, epsilon), axes
