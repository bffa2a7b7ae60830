"""Ops whose first inputs are the parts of one array."""

import operator

from .._dispatch.loops.map import MAP
from .._dispatch.steps import then
from .._messages import shown
from .operation import Operation


def packed_as(name: str, op: Operation, parts: int, *, interleaved: bool) -> Operation:
    """It pickles by its name if that is one, and otherwise by how it was made."""
    signature = then(op._signature, "interleaved" if interleaved else "packed", [parts])
    names = op._signature.names[:parts]
    layout = ", ".join(names) + ", ..." if interleaved else " | ".join(names)
    doc = f"{op.name}, where the last axis of {signature.names[0]} is [{layout}]. So is its gradient's."
    made_by = None if name.isidentifier() else (packed, (op, parts, interleaved))
    return Operation(name, doc, op._definition, signature, made_by=made_by)


def packed(op: Operation, parts: int | None = None, interleaved: bool = False) -> Operation:
    """`op`, with its first `parts` inputs, or all of them, as equal parts of one array's last axis.

    They lie side by side, or with `interleaved`, part k is `x[..., k::parts]`. The gradient comes back packed too.

    >>> x = np.random.rand(3, 8)
    >>> np.array_equal(na.packed(na.swiglu)(x), na.swiglu(x[:, :4], x[:, 4:]))
    True
    """
    if not isinstance(op, Operation) or op._signature.parts > 1 or op._arity < 2:
        raise TypeError(f"op is {shown(op)}; it must be an op of several inputs, such as swiglu, and not yet packed")
    if op._signature.loop is not MAP:
        raise TypeError(f"{op.name} {op._signature.loop.why_not_on_scalars}, so it cannot be packed; pass it slices")
    if parts is not None and (isinstance(parts, bool) or not hasattr(parts, "__index__")):
        raise TypeError(f"parts is {shown(parts)}; it must be an integer, or None for all the inputs")
    if not isinstance(interleaved, bool):
        raise TypeError(f"interleaved is {shown(interleaved)}; it must be True or False")
    parts = op._arity if parts is None else operator.index(parts)
    if not 2 <= parts <= op._arity:
        allowed = f"2 to {op._arity}".removesuffix(" to 2")
        raise ValueError(f"parts is {parts}, but {op.name} has {op._arity} inputs; use {allowed}")
    if (parts, interleaved) not in op._made:
        op._made[parts, interleaved] = packed_as(f"packed({op.name})", op, parts, interleaved=interleaved)
    return op._made[parts, interleaved]
