"""PyTorch's gradients, where they are a matter of convention and our ops have another.

An op's gradient is dy times its slope, and is NaN where x is. On a flat part, PyTorch gives 0 whatever dy is.
Models rely on that: the square root of a ReLU hands back an infinite dy at each 0.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace

import torch

from .._api.registry import get
from .._api.signatures import FORWARD
from .._definitions.definition import DEFINITIONS, Definition, Part
from .._definitions.scalars import scalar
from .._dispatch.operands import Role
from .._dispatch.signature import Signature
from .._dispatch.steps import step, then
from .._graph.guards import guarded
from .._graph.real import Real, convert, fma, where
from .._hosts.torch.internals import plain_modes
from .._math.exponential import expm1_negative

# For each op that needs one, by its name: the step below that gives it PyTorch's gradients, with that step's words.
_STEPS = {
    "hardshrink": "selected",
    "hardsigmoid": "selected",
    "hardtanh": "selected",
    "leaky_relu": "selected",
    "relu": "selected",
    "relu6": "selected",
    "softshrink": "selected",
    "threshold": "selected",
    "timm_hardsigmoid": "selected",
    "hardswish": "flat_up_to -3",
    "relu2": "flat_up_to 0",
    "star_relu": "flat_up_to 0",
    "clamped_swiglu": "flat_beyond_limit",
    "xielu": "shared_tie",
}
_PASS_AT_NAN = (get("relu").id, get("threshold").id)  # PyTorch asks whether x is below the kink, which NaN is not


def _clamp_passes_at_bounds() -> bool:
    """It does in PyTorch 2.13, and not in 2.16. Calling the node itself starts none of autograd's threads."""
    with plain_modes():
        x = torch.ones(1, device="cpu", requires_grad=True)
        return bool(x.clamp(max=1).grad_fn(torch.ones_like(x)))


CLAMP_PASSES_AT_BOUNDS = _clamp_passes_at_bounds()


def with_stock_gradients(signature: Signature, op: Definition) -> Signature:
    return then(signature, _STEPS[op.name]) if op.name in _STEPS else signature


def _select(op_id: int, part: Part, numbers: Sequence[Real], dy: Real, x: Real) -> Real:
    """dy times the slope, but 0 on a flat piece whatever dy is."""
    slope = scalar(op_id, part, x, numbers)
    if op_id in _PASS_AT_NAN:
        slope = where(x != x, 1, slope)
    return guarded(where(slope == 0, 0, dy * slope))


@step
def selected(forward: Signature) -> Signature:
    """For an op made of straight pieces, or its gate. NaN in x only chooses a piece."""
    backward = then(forward, "backward")

    def gradients(op_id: int, numbers: Sequence[Real], dy: Real, x: Real, up: Real | None = None) -> list[Real]:
        if up is None:
            return [_select(op_id, "slope", numbers, dy, x)]
        _, dup = backward.trace(op_id, numbers, dy, x, up)
        return [_select(op_id, "slope", numbers, dy * up, x), dup]

    def from_output(op_id: int, numbers: Sequence[Real], dy: Real, y: Real) -> list[Real]:
        return [_select(op_id, "slope_from_output", numbers, dy, y)]

    if forward.gradients_from_output is None:
        return replace(forward, gradients=gradients)
    return replace(forward, gradients=gradients, gradients_from_output=from_output)


@step
def flat_up_to(forward: Signature, end: str) -> Signature:
    """For an op that is flat at and below this x, or its gate."""
    backward = then(forward, "backward")

    def gradients(op_id: int, numbers: Sequence[Real], dy: Real, x: Real, *others: Real) -> list[Real]:
        dx, *rest = backward.trace(op_id, numbers, dy, x, *others)
        return [where(x <= float(end), 0, dx), *rest]

    return replace(forward, gradients=gradients)


def _parameter(name: str, forward: Signature, op_id: int, numbers: Sequence[Real], operands: Sequence[Real]) -> Real:
    """The op's parameter of this name. It is a number, or one of the arrays, which are the last operands."""
    if name in forward.names:
        from_the_end = forward.names.index(name) - len(forward.names)
        value = operands[from_the_end]
    else:
        value = numbers[DEFINITIONS[op_id].parameters.index(name)]
    return convert(value, operands[0].width)


@step
def flat_beyond_limit(forward: Signature) -> Signature:
    """For clamped_swiglu, which is flat in an input where it clamps that input."""
    backward = then(forward, "backward")

    def gradients(op_id: int, numbers: Sequence[Real], dy: Real, *operands: Real) -> list[Real]:
        gate, up, *_ = operands
        limit = _parameter("limit", forward, op_id, numbers, operands)
        dgate, dup, *rest = backward.trace(op_id, numbers, dy, *operands)
        is_within = operator.le if CLAMP_PASSES_AT_BOUNDS else operator.lt
        return [where(is_within(gate, limit), dgate, 0), where(is_within(abs(up), limit), dup, 0), *rest]

    return replace(forward, gradients=gradients)


@step
def shared_tie(forward: Signature) -> Signature:
    """For xIELU, or its gate. At x = ε the op gives the gradient of min(x, ε) to ε, and PyTorch half to each."""
    backward = then(forward, "backward")
    data_count = sum(len(operand.parts) for operand in forward.inputs if operand.role is not Role.BROADCAST)
    is_gate = data_count == 2

    def gradients(op_id: int, numbers: Sequence[Real], dy: Real, *operands: Real) -> list[Real]:
        x = operands[0]
        alpha_n = _parameter("alpha_n", forward, op_id, numbers, operands)
        epsilon = _parameter("epsilon", forward, op_id, numbers, operands)
        is_tied = (x == epsilon) & (x <= 0)
        dactivated = dy * operands[1] if is_gate else dy
        # Half of what reaches min(x, ε), which is dy · alpha_n · e^x. The slope has this expm1 already.
        half = dactivated * alpha_n * fma(expm1_negative(x), 0.5, 0.5)
        dx, *rest = backward.trace(op_id, numbers, dy, *operands)
        if "epsilon" in forward.names:  # as the last array
            rest[-1] = where(is_tied, rest[-1] * 0.5, rest[-1])
        return [guarded(where(is_tied, dx + half, dx)), *rest]

    return replace(forward, gradients=gradients)


# What `swap` runs in the place of FORWARD, by the op's name. Dynamo can read a table, but cannot make a signature.
STOCK_FORWARDS = {name: then(FORWARD, words) for name, words in _STEPS.items()}
