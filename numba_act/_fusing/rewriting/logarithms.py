"""The step by which an op takes the exponentials of its log-scale parameters itself."""

from collections.abc import Sequence
from dataclasses import replace

from ..._api.registry import get
from ..._dispatch.signature import Signature
from ..._dispatch.steps import step, then
from ..._graph.real import Real

_exp = get("exp")


def with_logarithms(signature: Signature, names: Sequence[str]) -> Signature:
    return then(signature, "logarithms", names) if names else signature


@step
def logarithms(signature: Signature, *names: str) -> Signature:
    """These inputs come as their logarithms."""
    are_logarithms = [name in names for name in signature.names]
    backward = then(signature, "backward")

    def inputs_from(operands: Sequence[Real]) -> list[Real]:
        return [_exp(x) if is_log else x for x, is_log in zip(operands, are_logarithms, strict=True)]

    def trace(op_id: int, numbers: Sequence[Real], *operands: Real) -> Sequence[Real]:
        return signature.trace(op_id, numbers, *inputs_from(operands))

    def gradients(op_id: int, numbers: Sequence[Real], dy: Real, *operands: Real) -> Sequence[Real]:
        """Derived ones would guard each element against an infinite factor."""
        inputs = inputs_from(operands)
        by_inputs = backward.trace(op_id, numbers, dy, *inputs)
        return [dx * x if is_log else dx for dx, x, is_log in zip(by_inputs, inputs, are_logarithms, strict=True)]

    return replace(signature, trace=trace, gradients=gradients)
