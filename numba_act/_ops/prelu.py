"""prelu, whose negative slope is an array."""

from collections.abc import Sequence
from typing import Any

from .._api.operation import Backward, Operation
from .._dispatch.call import run
from .._dispatch.signature import Operand, Role, Signature, X
from .._graph.real import Real, keep_nan, minimum, where
from .._math.arithmetic import times
from .piecewise import identity, leaky_relu


def _value(_: int, __: Sequence[Real], x: Real, weight: Real) -> list[Real]:
    y = where(x > 0, x, times(weight, x))
    return [keep_nan(y, x, y)]


def _gradients(_: int, __: Sequence[Real], dy: Real, x: Real, weight: Real) -> list[Real]:
    return [keep_nan(term, x, term) for term in (dy * where(x > 0, 1, weight), dy * minimum(x, 0))]


PRELU = Signature("prelu", (X, Operand("weight", Role.BROADCAST, may_be_wider=True)), (X,), _value, takes_op=False)
PRELU_BACKWARD = PRELU.backward("prelu_backward", _gradients)


class Prelu(Operation):
    def __init__(self) -> None:
        doc = "x if x > 0, else weight * x. Weights broadcast from the last axis: channels-first is w[:, None, None]."
        super().__init__("prelu", doc, {})
        self.backward = PreluBackward(self)

    def __call__(self, x: Any, weight: Any, *, out: Any = None, precision: str = "default") -> Any:
        if type(x) is Real or type(weight) is Real:
            return leaky_relu(x, weight, out=out, precision=precision)
        return run(PRELU, identity, (x, weight), (), precision, -1, out)


class PreluBackward(Backward):
    def __call__(self, dy: Any, x: Any, weight: Any, *, out: Any = None, precision: str = "default") -> Any:
        """(dx, dweight), in one pass. The slope at 0 is the weight."""
        return run(PRELU_BACKWARD, identity, (dy, x, weight), (), precision, -1, out)


prelu = Prelu()
