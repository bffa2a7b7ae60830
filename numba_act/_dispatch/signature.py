"""Signatures: what a kind of call takes and gives, declared once for the checks, the planner and every host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple, Protocol

from .._graph.accuracy import accuracy_for, carrier, wanting
from .._graph.formula import Formula
from .._graph.real import Real, argument

Trace = Callable[..., Sequence[Real]]  # (op ID, parameters, *each input's parts) gives each result's parts


class Op(Protocol):
    id: int
    name: str

    def __hash__(self) -> int: ...


class Role(Enum):
    """How an array's shape relates to the shape that a call loops over."""

    FULL = auto()
    BROADCAST = auto()  # as a result, it is the sum over the axes that it would be stretched along
    PACKED = auto()  # several full parts, side by side along the call's axis


class Operand(NamedTuple):
    """An input, or a result. A result has the library, dtype and memory order of the input that it is named after."""

    name: str
    role: Role = Role.FULL
    parts: tuple[int, ...] = (0,)  # in the order that the formula takes them
    may_be_wider: bool = False  # float32 beside 16-bit data


@dataclass(eq=False)  # not frozen, which PyTorch 2.11's Dynamo would hash by its fields
class Signature:
    name: str
    inputs: tuple[Operand, ...]
    results: tuple[Operand, ...]
    trace: Trace
    takes_op: bool = True
    along_rows: bool = False  # the formula has sums or maxima along the call's axis
    lead: int = 0  # the input that decides the call's device, dtype and shape
    backwards: dict[str, Signature] = field(default_factory=dict)  # by what they read: "inputs" or "output"

    def __post_init__(self) -> None:
        self.names = [operand.name for operand in self.inputs]
        self.likes = [self.names.index(result.name) for result in self.results]  # the input that each result is like
        self.parts = len(self.inputs[self.lead].parts)  # how many times longer than the loop the lead is

    def backward(self, name: str, trace: Trace, reads: str = "inputs") -> Signature:
        """Derive a backward pass. It takes a dy for each result and then the inputs, and gives each input's gradient.

        One that reads the output has y in the place of the lead.
        """
        inputs = [x._replace(name="y") if reads == "output" and x is self.inputs[self.lead] else x for x in self.inputs]
        stem = f"d{self.names[0]}" if self.lead else "dy"  # a backward pass has a dy already
        names = [stem] if len(self.results) == 1 else [f"{stem}[{k}]" for k in range(len(self.results))]
        dys = [
            result._replace(name=dy, role=Role.BROADCAST if result.role is Role.FULL else result.role)
            for dy, result in zip(names, self.results, strict=True)
        ]
        shapes = {"inputs": (*dys, *inputs), "results": tuple(inputs), "lead": len(dys) + self.lead}
        self.backwards[reads] = replace(self, name=name, trace=trace, backwards={}, **shapes)  # type: ignore[arg-type]
        return self.backwards[reads]

    def label(self, op: Op) -> str:
        return f"{op.name} {self.name}" if self.takes_op else self.name


X = Operand("x")
COPY = Signature("copy", (X,), (X,), lambda op, parameters, x: [x], takes_op=False)


@cache
def traced(
    signature: Signature, op: Op, parameters: int, precision: str, cuda: bool, real: str, dtypes: tuple[str, ...]
) -> Formula:
    """The scalar function for a kernel. `real` is the dtype that the call computes as, and `dtypes` are as stored."""
    dtype = real
    if signature.along_rows and real != "float64":  # a row's bound is float32's for 16-bit data too, and never looser
        dtype, precision = "float32", "high" if (real, precision) == ("float32", "high") else "default"
    accuracy, reads = accuracy_for(dtype, precision, cuda=cuda), sum(len(x.parts) for x in signature.inputs)
    operands = tuple(argument(f"operand {k}", carrier(real)) for k in range(reads))
    given = tuple(argument(f"parameter {k}", accuracy.width) for k in range(parameters))
    with wanting(accuracy):
        outputs = tuple(signature.trace(op.id, given, *operands))
    return Formula(f"{signature.label(op)} {real}", operands, given, outputs, dtypes)
