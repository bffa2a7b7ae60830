"""Gates: an op of one array times another, given apart or packed in one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._api import inner
from .._api.operation import Operation
from .._api.packing import packed_as
from .._api.registry import builtin, get
from .._api.sorting import Sorted, sorted_by
from .._definitions.scalars import opaque, product, values
from .._definitions.unchecked import nan_unless
from .._dispatch.checks import check_axis
from .._dispatch.operands import Operand, Role
from .._dispatch.signature import Signature
from .._dispatch.steps import root, step, then
from .._graph.accuracy import wanted
from .._graph.real import Number, Real, where
from .gaussian import gelu, gelu_tanh
from .logistic import sigmoid, silu
from .piecewise import relu


def _value(op_id: int, parameters: Sequence[Real], gate: Real, up: Real) -> list[Real]:
    return [product(up, op_id, "value", gate, parameters)]


def _gradients(op_id: int, parameters: Sequence[Real], dy: Real, gate: Real, up: Real) -> list[Real]:
    return [product(dy * up, op_id, "slope", gate, parameters), product(dy, op_id, "value", gate, parameters)]


def _inner_value(op_id: int, parameters: Sequence[Number], gate: Number, up: Number) -> list[Real]:
    return [opaque(op_id, "value", gate, parameters) * up]


GATE = root(Signature("gate", (Operand("gate"), Operand("up")), (Operand("gate"),), _value, _gradients))
GLU = root(replace(GATE, name="glu", inputs=(Operand("x", Role.PACKED, parts=(1, 0)),)))


inner.TRACES[GATE] = _inner_value

_NAMED_GATES = {silu.id: "swiglu", gelu.id: "geglu", relu.id: "reglu"}


def gated(op: int | str | Operation) -> Operation:
    """The gate of any elementwise op: `gated(op)(gate, up)` is op(gate) * up, in one pass.

    >>> gate, up = np.random.rand(2, 3, 8)
    >>> y = na.gated(na.mish)(gate, up)
    >>> dgate, dup = na.gated("mish").backward(np.ones_like(y), gate, up)
    """
    inner_op = get(op)
    if "gated" not in inner_op._made:
        name = _NAMED_GATES.get(inner_op.id)
        doc = f"{inner_op.name}(gate) * up, in one pass. The parameters are {inner_op.name}'s."
        made_by = None if name else (gated, (inner_op,))
        gate = Operation(name or f"gated({inner_op.name})", doc, inner_op._definition, GATE, made_by=made_by)
        inner_op._made["gated"] = gate
    return inner_op._made["gated"]


swiglu = gated(silu)
geglu = gated(gelu)
reglu = gated(relu)
silu_and_mul = packed_as("silu_and_mul", swiglu, 2, interleaved=False)
gelu_and_mul = packed_as("gelu_and_mul", geglu, 2, interleaved=False)
gelu_tanh_and_mul = packed_as("gelu_tanh_and_mul", gated(gelu_tanh), 2, interleaved=False)


@sorted_by(sigmoid._definition, GLU)
def glu(x: Any, axis: Any = -1) -> Sorted:
    """The first half of x along an axis, times the sigmoid of the second half."""
    return GLU, sigmoid._definition, (x,), (), axis if type(axis) is int else check_axis(axis)


@step
def whole(gate: Signature) -> Signature:
    """The op is the whole gate, and not only what is applied to its first input."""
    return replace(gate, trace=values, gradients=None)


def _check_limit(limit: float, *_: float) -> None:
    if limit < 0:
        raise ValueError(f"limit is {limit}; it must not be negative")


@builtin(1000, signature=then(GATE, "whole"), check=_check_limit)
def clamped_swiglu(gate: Real, up: Real, limit: Number = 7.0, beta: Number = 1.0, shift: Number = 0.0) -> Number:
    """silu(min(gate, limit), β) · (clip(up, -limit, limit) + shift). Gradients pass at the limits.

    gpt-oss's gate is `packed(clamped_swiglu, interleaved=True)(x, limit=7, beta=1.702, shift=1)`.
    """
    clipped = where(up > limit, limit, where(up < -limit, -limit, up))
    result = silu(where(gate > limit, limit, gate), beta) * (clipped + shift)
    return nan_unless([limit >= 0, shift == shift], result) if wanted().unchecked else result
