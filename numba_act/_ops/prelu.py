"""prelu, which is leaky_relu with its slope as an input."""

from collections.abc import Sequence

from .._api import inner
from .._api.operation import Operation
from .._definitions.scalars import opaque
from .._dispatch.operands import Operand, Role, X
from .._dispatch.signature import Signature
from .._dispatch.steps import root
from .._graph.guards import guarded
from .._graph.real import Number, Real, lift, minimum, where
from .._graph.rules import differentiated_as
from .._math.arithmetic import times
from .piecewise import identity, leaky_relu


def _value(_: int, __: Sequence[Real], x: Real, weight: Real) -> list[Real]:
    y = where(x > 0, x, times(weight, x))
    return [guarded(y, x)]


def _gradients(_: int, __: Sequence[Real], dy: Real, x: Real, weight: Real) -> list[Real]:
    by_x = where(x > 0, 1, weight)
    by_weight = differentiated_as(minimum(x, 0), lambda: where(x > 0, 0, x))  # 0 belongs to the left side
    return [guarded(dy * by_x, x), guarded(dy * by_weight, x)]


_WEIGHT = Operand("weight", Role.BROADCAST, may_be_wider=True)
PRELU = root(Signature("prelu", (X, _WEIGHT), (X,), _value, _gradients, takes_op=False))


def _inner_value(_: int, __: Sequence[Number], x: Number, weight: Number) -> list[Real]:
    return [opaque(leaky_relu._definition.id, "value", x, lift(weight))]


inner.TRACES[PRELU] = _inner_value

prelu = Operation(
    "prelu",
    "x if x > 0, else weight * x. Weights broadcast from the last axis: channels-first is w[:, None, None].",
    identity._definition,  # the signature has the whole formula
    PRELU,
)
