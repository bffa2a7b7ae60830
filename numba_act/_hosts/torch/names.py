"""What an exported program calls an op. Another process may run it, where users' ops have other IDs."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache

import torch

from ..._api.defined import Defined
from ..._api.registry import OPS
from ..._dispatch.signature import traced
from ..._graph.derivatives import as_released
from ..._ops.gates import GATE_BACKWARD


@torch.compiler.assume_constant_result
def name_of(op_id: int) -> str:
    return OPS[op_id]._identity


def _name_in_format_1(op: Defined) -> str:
    """The release 0.1.0 took a digest of the whole graph, which changes when a function in it is tuned."""
    both = traced(GATE_BACKWARD, op, len(op._defaults), "default", False, "float64", ("float64",) * 5)
    return f"{op.name}@{replace(both, outputs=tuple(as_released(both.outputs))).digest[:16]}"


@cache
def op_named(name: str) -> Defined:
    stem, namesakes = name.replace("@", "#").partition("#")[0], {}
    for op in list(OPS.values()):
        with suppress(TypeError, NameError):  # a namesake that cannot be compiled is not the op that is meant
            if op.name == stem and name == (_name_in_format_1(op) if "@" in name else op._identity):
                return op
            if op.name == stem and op.id < 0:
                namesakes[op._identity] = op
    if "@" in name and len(namesakes) == 1:
        unchecked = (
            f"this program from numba_act 0.1.0 uses {stem}, whose formula cannot be checked against the present"
        )
        warnings.warn(f"{unchecked} {stem}; if that is unchanged, export the program again", stacklevel=1)
        return namesakes.popitem()[1]
    raise ValueError(
        f"the program uses the op {name!r}, which this process lacks; "
        f"first define or import the activation {stem}, with the formula that it had when the program was made"
    )
