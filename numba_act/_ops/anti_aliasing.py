"""Anti-aliased activations: an op at twice the rate of its input, between two low-pass filters."""

from collections.abc import Sequence
from dataclasses import replace

from .._api.operation import Operation
from .._api.registry import get
from .._api.signatures import FORWARD
from .._dispatch.loops.resample import RESAMPLE, Signal, Taps
from .._dispatch.signature import Signature
from .._dispatch.steps import step, then
from .._graph.real import Real
from .._kernels.resampling import Filter
from .._math.coefficients import LOW_PASS


@step
def resampled(forward: Signature) -> Signature:
    """x is upsampled by 2 along its last axis, and the result is decimated."""
    x = Signal("x", filter=Filter(tuple(2 * tap for tap in LOW_PASS), upsamples=True))
    y = Signal("x", filter=Filter(LOW_PASS, upsamples=False))
    return replace(forward, inputs=(x,), results=(y,), gradients_from_output=None, loop=RESAMPLE)


@step
def given_taps(forward: Signature) -> Signature:
    """The taps of the two filters come as the last inputs, and may be any. The kernel reads them at each call."""
    x = Signal("x", filter=Filter(None, upsamples=True))
    y = Signal("x", filter=Filter(None, upsamples=False))
    taps = (Taps("up_taps"), Taps("down_taps"))
    backward = then(forward, "backward")

    def trace(op_id: int, numbers: Sequence[Real], *operands: Real) -> Sequence[Real]:
        return forward.trace(op_id, numbers, *operands[: -len(taps)])

    def gradients(op_id: int, numbers: Sequence[Real], *operands: Real) -> Sequence[Real]:
        return backward.trace(op_id, numbers, *operands[: -len(taps)])

    return replace(forward, inputs=(x, *forward.inputs[1:], *taps), results=(y,), trace=trace, gradients=gradients)


RESAMPLED = then(FORWARD, "resampled")


def anti_aliased(op: int | str | Operation) -> Operation:
    """BigVGAN's form of any elementwise op: upsample x by 2 along its last axis, apply the op, filter and decimate.

    It is one pass, and the doubled signal never reaches memory. An array parameter must not vary along that axis.

    >>> x, alpha = np.random.rand(3, 100), np.ones((3, 1))  # channels and time, and an alpha for each channel
    >>> y = na.anti_aliased(na.snake)(x, alpha)
    >>> dx, dalpha = na.anti_aliased(na.snake).backward(np.ones_like(y), x, alpha)
    """
    inner_op = get(op)
    if "anti_aliased" not in inner_op._made:
        name = inner_op.name
        doc = f"{name} at twice the rate of x's last axis, filtered and decimated. The parameters are {name}'s."
        made = Operation(
            f"anti_aliased({name})", doc, inner_op._definition, RESAMPLED, made_by=(anti_aliased, (inner_op,))
        )
        inner_op._made["anti_aliased"] = made
    return inner_op._made["anti_aliased"]
