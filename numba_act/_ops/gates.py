"""Gates: an op of one array times another, given apart or packed in one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._api.activation import Activation
from .._api.definition import product
from .._api.inner import as_one_step, inner_call
from .._api.operation import Backward, Operation
from .._api.registry import get
from .._api.several import Packed, Several, builtin_of_several, values
from .._api.unchecked import nan_unless
from .._dispatch.call import run
from .._dispatch.checks import check_axis
from .._dispatch.signature import Operand, Role, Signature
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
    return [as_one_step("value", op_id, parameters, gate) * up]


GATE = root(Signature("gate", (Operand("gate"), Operand("up")), (Operand("gate"),), _value, _gradients))
GATE_BACKWARD = then(GATE, "backward")
PACKED = then(GATE, "packed", [2])
PACKED_BACKWARD = then(PACKED, "backward")
GLU = root(replace(GATE, name="glu", inputs=(Operand("x", Role.PACKED, parts=(1, 0)),)))
GLU_BACKWARD = then(GLU, "backward")


class Gate(Several):
    _signature = GATE

    def __init__(self, op: Activation, name: str | None = None) -> None:
        doc = f"{op.name}(gate) * up, in one pass. The parameters are {op.name}'s."
        super().__init__(name or f"gated({op.name})", doc, op, GATE.names)

    def _inside_formula(self, inputs: Sequence[Real], args: Sequence[Any], named: Mapping[str, Any]) -> Real:
        return inner_call(self._op, GATE, inputs, args, named, _inner_value)[0]

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.name if self.name.isidentifier() else (gated, (self._op,))


class Glu(Operation):
    def __init__(self) -> None:
        super().__init__("glu", "The first half of x along an axis, times the sigmoid of the second half.", {})
        self.backward = GluBackward(self)

    def __call__(self, x: Any, axis: int = -1, *, out: Any = None, precision: str = "default") -> Any:
        return run(GLU, sigmoid, (x,), (), precision, check_axis(axis), out)


class GluBackward(Backward):
    def __call__(self, dy: Any, x: Any, axis: int = -1, *, out: Any = None, precision: str = "default") -> Any:
        """The gradient of x, both halves."""
        return run(GLU_BACKWARD, sigmoid, (dy, x), (), precision, check_axis(axis), out)


_NAMED_GATES = {silu.id: "swiglu", gelu.id: "geglu", relu.id: "reglu"}


def gated(op: int | str | Activation) -> Gate:
    """The gate of any elementwise op: `gated(op)(gate, up)` is op(gate) * up, in one pass.

    >>> gate, up = np.random.rand(2, 3, 8)
    >>> y = na.gated(na.mish)(gate, up)
    >>> dgate, dup = na.gated("mish").backward(np.ones_like(y), gate, up)
    """
    found = get(op)
    if found._gate is None:  # kept on the op, because torch.compile ignores `functools.cache`
        found._gate = Gate(found, _NAMED_GATES.get(found.id))
    return found._gate


swiglu, geglu, reglu = gated(silu), gated(gelu), gated(relu)
silu_and_mul, gelu_and_mul, gelu_tanh_and_mul = (
    Packed(gated(op), 2, False, f"{op.name}_and_mul") for op in (silu, gelu, gelu_tanh)
)
glu = Glu()


@step
def whole(gate: Signature) -> Signature:
    """The op is the whole gate, and not only what is applied to its first input."""
    return replace(gate, trace=values, gradients=None)


def _check_limit(limit: float, *_: float) -> None:
    if limit < 0:
        raise ValueError(f"limit is {limit}; it must not be negative")


@builtin_of_several(1000, then(GATE, "whole"), check=_check_limit)
def clamped_swiglu(gate: Real, up: Real, limit: Number = 7.0, beta: Number = 1.0, shift: Number = 0.0) -> Number:
    """silu(min(gate, limit), β) · (clip(up, -limit, limit) + shift). Gradients pass at the limits.

    gpt-oss's gate is `packed(clamped_swiglu, interleaved=True)(x, limit=7, beta=1.702, shift=1)`.
    """
    clipped = where(up > limit, limit, where(up < -limit, -limit, up))
    result = silu(where(gate > limit, limit, gate), beta) * (clipped + shift)
    return nan_unless([limit >= 0, shift == shift], result) if wanted().unchecked else result
