"""Signatures: what a kind of call takes and gives, declared once for the checks, the planner and every host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from math import inf
from typing import NamedTuple

from .._definitions.definition import Definition
from .._graph.accuracy import accuracy_for, carrier, wanting
from .._graph.formula import Formula, unwoven
from .._graph.real import Real, argument
from .._kernels.resampling import Filter

Trace = Callable[..., Sequence[Real]]  # (op ID, parameters, *each input's parts) gives each result's parts


class Role(Enum):
    """How an array's shape relates to the shape that a call loops over."""

    FULL = auto()
    BROADCAST = auto()  # as a result, it is the sum over the axes that it would be stretched along
    PACKED = auto()  # several full parts along the call's axis
    TAPS = auto()  # those of a filter, which every element reads. They have no gradient


class Operand(NamedTuple):
    """An input, or a result."""

    name: str
    role: Role = Role.FULL
    parts: tuple[int, ...] = (0,)  # in the order that the formula takes them
    interleaved: bool = False  # the parts take turns, instead of lying side by side
    may_be_wider: bool = False  # float32 beside 16-bit data
    may_be_mask: bool = False
    filter: Filter | None = None  # between it and the formula, which runs at twice its rate along the last axis


@dataclass(eq=False)  # not frozen, which PyTorch 2.11's Dynamo would hash by its fields
class Signature:
    name: str
    inputs: tuple[Operand, ...]
    results: tuple[Operand, ...]
    trace: Trace
    gradients: Trace | None = None  # the backward pass's trace, which is otherwise derived
    gradients_from_output: Trace | None = None  # the same, with y in the place of the lead
    takes_op: bool = True
    along_rows: bool = False  # the formula has sums or maxima along the call's axis
    derivatives: float = inf  # how many times it can be differentiated
    lead: int = 0  # the input that decides the call's device, dtype and shape
    likes: tuple[int, ...] = ()  # for each result, the input whose library, dtype and memory order it has; or the lead

    def __post_init__(self) -> None:
        self.names = [operand.name for operand in self.inputs]
        self.likes = self.likes or (self.lead,) * len(self.results)
        self.parts = len(self.inputs[self.lead].parts)  # how many times longer than the loop the lead is
        self.resamples = self.inputs[self.lead].filter is not None

    def op_for(self, op: Definition, dtypes: Sequence[str]) -> Definition:
        """What a kernel is made from, if the inputs have these dtypes. A user's formula may ask for them."""
        return op.for_arrays(dtypes[self.lead], dict(zip(self.names, dtypes, strict=True))) if self.takes_op else op

    def label(self, op: Definition) -> str:
        steps = self.name.removeprefix("forward, ").split(", ")
        words = " ".join(step.split()[0] for step in steps[:3])
        return f"{op.name} {words}" if self.takes_op else words


X = Operand("x")
COPY = Signature("copy", (X,), (X,), lambda op, parameters, x: [x], takes_op=False)


def _dtypes_of_inputs(signature: Signature, dtypes: Sequence[str]) -> list[str]:
    """From those of a kernel's operands. Each part of an input is an operand, unless they are woven into one."""
    found, start = [], 0
    for operand in signature.inputs:
        dtype, woven = unwoven(dtypes[start])
        found.append(dtype)
        start += len(operand.parts) // woven
    return found


@cache
def traced(
    signature: Signature,
    op: Definition,
    parameters: int,
    precision: str,
    cuda: bool,
    real: str,
    dtypes: tuple[str, ...],
    avx512: bool = False,
) -> Formula:
    """The scalar function for a kernel. `real` is the dtype that the call computes as, and `dtypes` are as stored."""
    dtype = real
    if signature.along_rows and real != "float64":  # a row's bound is float32's for 16-bit data too, and never looser
        dtype, precision = "float32", "high" if (real, precision) == ("float32", "high") else "default"
    accuracy = accuracy_for(dtype, precision, cuda=cuda, avx512=avx512)
    reads = sum(len(x.parts) for x in signature.inputs)
    width = accuracy.width if signature.resamples else carrier(real)  # filters work in the formula's own width
    operands = tuple(argument(f"operand {k}", width) for k in range(reads))
    given = tuple(argument(f"parameter {k}", accuracy.width) for k in range(parameters))
    op = signature.op_for(op, _dtypes_of_inputs(signature, dtypes))
    with wanting(accuracy._replace(unchecked=op.policy.calls_ops)):
        outputs = tuple(signature.trace(op.id, given, *operands))
    return Formula(f"{signature.label(op)} {real}", operands, given, outputs, dtypes)
