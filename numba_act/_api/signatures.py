"""The signatures of elementwise ops: of one input, with a bias, and of several inputs or results."""

from collections.abc import Sequence
from dataclasses import replace

from .._definitions.scalars import derivative, product, value, values
from .._dispatch.operands import Operand, Role, X
from .._dispatch.signature import Signature
from .._dispatch.steps import root, step, then
from .._graph.real import Real


def _value(op_id: int, parameters: Sequence[Real], x: Real, bias: Real | None = None) -> list[Real]:
    return [value(op_id, x if bias is None else x + bias, parameters)]


def _gradients(op_id: int, parameters: Sequence[Real], dy: Real, x: Real, *bias: Real) -> list[Real]:
    return [product(dy, op_id, "slope", sum(bias, x), parameters)] * (1 + len(bias))


def _gradients_from_output(op_id: int, parameters: Sequence[Real], dy: Real, y: Real, *bias: Real) -> list[Real]:
    return [product(dy, op_id, "slope_from_output", y, parameters)] * (1 + len(bias))


FORWARD = root(Signature("forward", (X,), (X,), _value, _gradients, _gradients_from_output))
BACKWARD = then(FORWARD, "backward")
FROM_OUTPUT = then(FORWARD, "from_output")
BIASED = root(replace(FORWARD, name="biased", inputs=(X, Operand("bias", Role.BROADCAST, may_be_wider=True))))
BIASED_BACKWARD = then(BIASED, "backward")
BIASED_FROM_OUTPUT = then(BIASED, "from_output")


@step
def order(forward: Signature, count: str) -> Signature:
    """It gives the derivative of this order, in the place of the value."""
    return Signature(forward.name, (X,), (X,), lambda op_id, numbers, x: [derivative(op_id, int(count), x, numbers)])


@step
def with_copy(forward: Signature) -> Signature:
    """It gives a copy of x too, for the backward pass of a call that overwrites x."""
    return Signature(forward.name, (X,), (X, X), lambda op_id, numbers, x: [*forward.trace(op_id, numbers, x), x])


WITH_COPY = then(FORWARD, "with_copy")


@step
def several(forward: Signature, results: str, first: str, *others: str) -> Signature:
    """The op has this many results, and inputs with these names."""
    lead = Operand(first)
    broadcast = [Operand(name, Role.BROADCAST, may_be_wider=True, may_be_mask=True) for name in others]
    return Signature(forward.name, (lead, *broadcast), (lead,) * int(results), values)
