"""Ops over more than one element at a time: gates, prelu and softmax."""

import operator
from typing import Any

from .._dispatch.call import Call
from .._dispatch.checks import check_axis
from .._dispatch.signature import NO_OP
from .._graph.real import Real
from .._ops.gaussian import gelu, gelu_tanh
from .._ops.logistic import sigmoid, silu
from .._ops.piecewise import relu
from .activation import Activation, Backward, Operation
from .registry import get


def _axis(axis: Any) -> int:
    """Under torch.compile an int may be symbolic, until `index` pins it."""
    return operator.index(axis) if type(axis) is int else check_axis(axis)


class Gate(Operation):
    def __init__(self, op: Activation, name: str | None = None) -> None:
        doc = f"{op.name}(gate) * up, in one pass. The parameters are {op.name}'s."
        super().__init__(name or f"gated({op.name})", doc, op._shown)
        self._op, self.backward = op, GateBackward(self)

    def __call__(
        self, gate: Any, up: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        if type(gate) is Real:
            return self._op(gate, *args, out=out, precision=precision, **named) * up
        op, parameters = self._op._bind(args, named)
        return Call("gate", op.id, (gate, up), parameters, precision, -1, out).run()

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.name if self.name.isidentifier() else (gated, (self._op,))


class GateBackward(Backward):
    def __call__(
        self, dy: Any, gate: Any, up: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        """(dgate, dup), in one pass."""
        op, parameters = self._forward._op._bind(args, named)
        return Call("gate_backward", op.id, (dy, gate, up), parameters, precision, -1, out).run()


class Packed(Operation):
    def __init__(self, op: Activation) -> None:
        doc = f"{op.name}(gate) * up, where the last axis of x is [gate | up]. The parameters are {op.name}'s."
        super().__init__(f"{op.name}_and_mul", doc, op._shown)
        self._op, self.backward = op, PackedBackward(self)

    def __call__(self, x: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any) -> Any:
        op, parameters = self._op._bind(args, named)
        return Call("packed", op.id, (x,), parameters, precision, -1, out).run()


class PackedBackward(Backward):
    def __call__(self, dy: Any, x: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any) -> Any:
        """The gradient of x, packed as [dgate | dup]."""
        op, parameters = self._forward._op._bind(args, named)
        return Call("packed_backward", op.id, (dy, x), parameters, precision, -1, out).run()


class Glu(Operation):
    def __init__(self) -> None:
        super().__init__("glu", "The first half of x along an axis, times the sigmoid of the second half.", {})
        self.backward = GluBackward(self)

    def __call__(self, x: Any, axis: int = -1, *, out: Any = None, precision: str = "default") -> Any:
        return Call("glu", sigmoid.id, (x,), (), precision, _axis(axis), out).run()


class GluBackward(Backward):
    def __call__(self, dy: Any, x: Any, axis: int = -1, *, out: Any = None, precision: str = "default") -> Any:
        """The gradient of x, both halves."""
        return Call("glu_backward", sigmoid.id, (dy, x), (), precision, _axis(axis), out).run()


class Prelu(Operation):
    def __init__(self) -> None:
        doc = "x if x > 0, else weight * x. Weights broadcast from the last axis: channels-first is w[:, None, None]."
        super().__init__("prelu", doc, {})
        self.backward = PreluBackward(self)

    def __call__(self, x: Any, weight: Any, *, out: Any = None, precision: str = "default") -> Any:
        return Call("prelu", NO_OP, (x, weight), (), precision, -1, out).run()


class PreluBackward(Backward):
    def __call__(self, dy: Any, x: Any, weight: Any, *, out: Any = None, precision: str = "default") -> Any:
        """(dx, dweight), in one pass. The slope at 0 is the weight."""
        return Call("prelu_backward", NO_OP, (dy, x, weight), (), precision, -1, out).run()


class Softmax(Operation):
    def __init__(self, name: str, doc: str) -> None:
        super().__init__(name, doc, {})
        self.backward = SoftmaxBackward(self)

    def __call__(self, x: Any, axis: int = -1, *, out: Any = None, precision: str = "default") -> Any:
        return Call(self.name, NO_OP, (x,), (), precision, _axis(axis), out).run()


class SoftmaxBackward(Backward):
    def __call__(
        self, dy: Any, x: None = None, axis: int = -1, *, y: Any = None, out: Any = None, precision: str = "default"
    ) -> Any:
        """The gradient of x, from the output y."""
        if x is not None or y is None:
            raise ValueError(f"{self.name} works from the output alone; pass y={self._forward.name}(x), and no x")
        return Call(f"{self._forward.name}_backward", NO_OP, (dy, y), (), precision, _axis(axis), out).run()


_NAMED_GATES = {silu.id: "swiglu", gelu.id: "geglu", relu.id: "reglu"}


def gated(op: int | str | Activation) -> Gate:
    """The gate of any elementwise op: `gated(op)(gate, up)` is op(gate) * up, in one pass."""
    found = get(op)
    if found._gate is None:  # kept on the op, because torch.compile ignores `functools.cache`
        found._gate = Gate(found, _NAMED_GATES.get(found.id))
    return found._gate


gated.__module__ = "numba_act"  # a pickle names it, and so must not name this private module
swiglu, geglu, reglu = gated(silu), gated(gelu), gated(relu)
silu_and_mul, gelu_and_mul, gelu_tanh_and_mul = Packed(silu), Packed(gelu), Packed(gelu_tanh)
glu, prelu = Glu(), Prelu()
softmax = Softmax(
    "softmax", "e^x over its sum along an axis. -inf gives 0; a row with NaN, +inf or only -inf gives NaN."
)
log_softmax = Softmax("log_softmax", "The logarithm of softmax, which keeps its digits near zero.")
