"""prelu, which is leaky_relu with its slope as an input."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._api.definition import value
from .._api.several import Several
from .._dispatch.signature import Operand, Role, Signature, X
from .._dispatch.steps import stored, then
from .._graph.accuracy import wanted
from .._graph.real import Real, convert, keep_nan
from .piecewise import identity, leaky_relu


def _value(_: int, __: Sequence[Real], x: Real, weight: Real) -> list[Real]:
    y = value(leaky_relu.id, x, [convert(weight, wanted().width)])
    return [keep_nan(y, y)]


PRELU = stored(
    Signature("prelu", (X, Operand("weight", Role.BROADCAST, may_be_wider=True)), (X,), _value, takes_op=False)
)
PRELU_BACKWARD = stored(then(PRELU, "backward"), "prelu_backward")


class Prelu(Several):
    _signature = PRELU

    def _inside_formula(self, inputs: Sequence[Real], args: Sequence[Any], named: Mapping[str, Any]) -> Real:
        return leaky_relu(*inputs, *args, **named)


prelu = Prelu(
    "prelu",
    "x if x > 0, else weight * x. Weights broadcast from the last axis: channels-first is w[:, None, None].",
    identity,
    PRELU.names,
)
