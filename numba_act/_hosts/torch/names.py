"""What a traced program calls an op. It may be saved and run by another process, where users' ops have other IDs."""

from contextlib import suppress
from functools import cache

import torch

from ..._api.activation import OPS
from ..._dispatch.signature import formula, routine
from ..._graph.accuracy import accuracy_for


@cache
def _name(op_id: int) -> str:
    """A user's op also carries a digest of its value and slope, since two functions may well share a name."""
    op = OPS[op_id]
    if op_id >= 0:
        return op.name
    accuracy = accuracy_for("float64", "default", cuda=False)
    both = formula(routine("gate_backward", op_id), accuracy, "float64", ("float64",) * 5, 3, len(op._defaults))
    return f"{op.name}@{both.digest[:16]}"


@torch.compiler.assume_constant_result
def name_of(op_id: int) -> str:
    return _name(op_id)


@cache
def id_of(name: str) -> int:
    stem = name.partition("@")[0]
    for op in list(OPS.values()):
        with suppress(TypeError, NameError):  # a namesake that cannot be compiled is not the op that is meant
            if op.name == stem and _name(op.id) == name:
                return op.id
    raise ValueError(
        f"the program uses the op {name!r}, which this process lacks; "
        f"first define or import the activation {stem}, with the formula that it had when the program was made"
    )
