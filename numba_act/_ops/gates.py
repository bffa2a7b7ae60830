"""Gates: an op of one array times another, given apart or packed in one."""

from collections.abc import Sequence
from typing import Any

from .._api.activation import Activation
from .._api.definition import product
from .._api.operation import Backward, Operation
from .._api.registry import get
from .._dispatch.call import run
from .._dispatch.checks import check_axis
from .._dispatch.signature import Operand, Role, Signature, X
from .._graph.real import Real, has_reals, lift
from .gaussian import gelu, gelu_tanh
from .logistic import sigmoid, silu
from .piecewise import relu


def _value(op_id: int, parameters: Sequence[Real], gate: Real, up: Real) -> list[Real]:
    return [product(up, op_id, "value", gate, parameters)]


def _gradients(op_id: int, parameters: Sequence[Real], dy: Real, gate: Real, up: Real) -> list[Real]:
    return [product(dy * up, op_id, "slope", gate, parameters), product(dy, op_id, "value", gate, parameters)]


GATE = Signature("gate", (Operand("gate"), Operand("up")), (Operand("gate"),), _value)
GATE_BACKWARD = GATE.backward("gate_backward", _gradients)
PACKED = Signature("packed", (Operand("x", Role.PACKED, parts=(0, 1)),), (X,), _value)
PACKED_BACKWARD = PACKED.backward("packed_backward", _gradients)
GLU = Signature("glu", (Operand("x", Role.PACKED, parts=(1, 0)),), (X,), _value)
GLU_BACKWARD = GLU.backward("glu_backward", _gradients)


class Gate(Operation):
    def __init__(self, op: Activation, name: str | None = None) -> None:
        doc = f"{op.name}(gate) * up, in one pass. The parameters are {op.name}'s."
        super().__init__(name or f"gated({op.name})", doc, op._shown)
        self._op, self.backward = op, GateBackward(self)

    def __call__(
        self, gate: Any, up: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        if type(gate) is Real or type(up) is Real or ((args or named) and has_reals(*args, *named.values())):
            return self._op(*lift(gate), *args, out=out, precision=precision, **named) * up
        op, parameters = self._op._bind(args, named)
        return run(GATE, op, (gate, up), parameters, precision, -1, out)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.name if self.name.isidentifier() else (gated, (self._op,))


class GateBackward(Backward):
    def __call__(
        self, dy: Any, gate: Any, up: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        """(dgate, dup), in one pass."""
        if has_reals(dy, gate, up) or ((args or named) and has_reals(*args, *named.values())):
            dgate = self._forward._op.backward(dy * up, *lift(gate), *args, out=out, precision=precision, **named)
            return dgate, self._forward(*lift(gate), dy, *args, **named)
        op, parameters = self._forward._op._bind(args, named)
        return run(GATE_BACKWARD, op, (dy, gate, up), parameters, precision, -1, out)


class Packed(Operation):
    def __init__(self, op: Activation) -> None:
        doc = f"{op.name}(gate) * up, where the last axis of x is [gate | up]. The parameters are {op.name}'s."
        super().__init__(f"{op.name}_and_mul", doc, op._shown)
        self._op, self.backward = op, PackedBackward(self)

    def __call__(self, x: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any) -> Any:
        op, parameters = self._op._bind(args, named)
        return run(PACKED, op, (x,), parameters, precision, -1, out)


class PackedBackward(Backward):
    def __call__(self, dy: Any, x: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any) -> Any:
        """The gradient of x, packed as [dgate | dup]."""
        op, parameters = self._forward._op._bind(args, named)
        return run(PACKED_BACKWARD, op, (dy, x), parameters, precision, -1, out)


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
    """The gate of any elementwise op: `gated(op)(gate, up)` is op(gate) * up, in one pass."""
    found = get(op)
    if found._gate is None:  # kept on the op, because torch.compile ignores `functools.cache`
        found._gate = Gate(found, _NAMED_GATES.get(found.id))
    return found._gate


swiglu, geglu, reglu = gated(silu), gated(gelu), gated(relu)
silu_and_mul, gelu_and_mul, gelu_tanh_and_mul = Packed(silu), Packed(gelu), Packed(gelu_tanh)
glu = Glu()
