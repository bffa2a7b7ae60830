"""rotary: the rotary position embedding, which turns pairs of an array's last axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._api.row_signatures import as_result, in_working_width
from .._api.sorting import Sorted, sorted_by
from .._definitions.parameters import shape_of
from .._dispatch.operands import Operand, Role
from .._dispatch.signature import Signature
from .._dispatch.steps import root
from .._graph.real import Real, fma
from .._messages import shown
from .piecewise import identity

_PAIR = (0, 1)


def _signature(*, interleaved: bool, cos_varies: bool, sin_varies: bool) -> Signature:
    """x is packed. So are cos and sin, if they vary along its last axis; otherwise one number serves both parts."""

    def trace(_: int, __: Sequence[Real], *operands: Real) -> list[Real]:
        a, b, *angles = in_working_width(*operands)
        cos = angles[: 1 + cos_varies]
        sin = angles[1 + cos_varies :]
        turned = fma(a, cos[0], -(b * sin[0])), fma(b, cos[-1], a * sin[-1])
        return [as_result(part, operands[0]) for part in turned]

    def factor(name: str, varies: bool) -> Operand:
        operand = Operand(name, Role.BROADCAST, may_be_wider=True)
        return replace(operand, parts=_PAIR, interleaved=interleaved) if varies else operand

    x = Operand("x", Role.PACKED, _PAIR, interleaved)
    inputs = (x, factor("cos", cos_varies), factor("sin", sin_varies))
    name = "rotary" + "_interleaved" * interleaved + "_one_cos" * (not cos_varies) + "_one_sin" * (not sin_varies)
    return root(Signature(name, inputs, (x,), trace, takes_op=False, is_linear=True))


_BOTH = (False, True)
_SIGNATURES = {
    (interleaved, cos, sin): _signature(interleaved=interleaved, cos_varies=cos, sin_varies=sin)
    for interleaved in _BOTH
    for cos in _BOTH
    for sin in _BOTH
}


def _varies(factor: Any) -> bool:
    shape = shape_of(factor)
    return bool(len(shape) > 0 and shape[-1] != 1)


@sorted_by(identity._definition, _SIGNATURES[False, True, True])
def rotary(x: Any, cos: Any, sin: Any, interleaved: Any = False) -> Sorted:
    """x · cos + turned(x) · sin, where turned makes (-b, a) of the halves (a, b) of x's last axis.

    With `interleaved`, it does that to each neighbouring pair. cos and sin broadcast to x.
    """
    if not isinstance(interleaved, (bool, np.bool_)):
        raise TypeError(f"interleaved is {shown(interleaved)}; it must be True or False")
    signature = _SIGNATURES[bool(interleaved), _varies(cos), _varies(sin)]
    return signature, identity._definition, (x, cos, sin), (), -1
