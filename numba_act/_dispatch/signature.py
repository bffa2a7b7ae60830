"""Signatures: what a kind of call takes and gives, declared once for the checks, the planner and every host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from .._definitions.definition import Definition
from .._graph.accuracy import accuracy_for, wanting
from .._graph.formula import Formula, unwoven
from .._graph.real import argument
from .arrays.layout import Axes, Layout, Shape, listed, without_axes
from .loops.loop import Loop, Trace
from .loops.map import MAP
from .operands import Operand, Role, X

_STEPS_IN_A_LABEL = 3  # enough to tell kernels apart in a profile


class Resumption(NamedTuple):
    """A way to spare the backward pass a reduction: autograd keeps what the forward pass found for each row."""

    saving: Signature  # it gives the one result, and then those statistics
    resumed: Signature  # it takes the inputs, and then the statistics


@dataclass(eq=False)  # not frozen, which PyTorch 2.11's Dynamo would hash by its fields
class Signature:
    """A kind of call, such as "with a bias". Any op of the right kind can be called by it."""

    name: str
    inputs: tuple[Operand, ...]
    results: tuple[Operand, ...]
    trace: Trace
    gradients: Trace | None = None  # the backward pass's trace, which is otherwise derived
    gradients_from_output: Trace | None = None  # the same, with y in the place of the lead
    resumption: Resumption | None = None
    is_linear: bool = False  # in the first input, which its own gradient then does not read
    takes_op: bool = True  # if not, the trace is the whole formula
    loop: Loop = MAP
    lead: int = 0  # the input that decides the call's device, dtype and shape
    likes: tuple[int, ...] = ()  # for each result, the input whose library, dtype and memory order it has; or the lead

    def __post_init__(self) -> None:
        self.names = [operand.name for operand in self.inputs]
        self.likes = self.likes or (self.lead,) * len(self.results)
        self.parts = len(self.inputs[self.lead].parts)  # how many times longer than the loop the lead is
        self.works_from_output_alone = self.gradients_from_output is not None and self.gradients is None

    def whole_axes(self, axis: Axes) -> tuple[int, ...]:
        """The axes that the call needs the whole of: those of its loop, and one that it splits into parts."""
        of_loop = self.loop.whole_axes(axis)
        return (*of_loop, *listed(axis)) if self.parts > 1 else of_loop

    def result_shape(self, k: int, shapes: Sequence[Shape], axis: Axes) -> Shape:
        """Of result k, from those of the inputs. The sizes may be symbolic."""
        result = self.results[k]
        if result.role is Role.BROADCAST:
            return shapes[self.likes[k]]
        looped = self.inputs[self.lead].shape_of_part(shapes[self.lead], axis)
        return result.largest_shape(looped, axis)

    def result_model(self, k: int, layouts: Sequence[Layout], axis: Axes) -> Layout:
        """A layout with result k's rank, device and memory order, whose `real` is its dtype."""
        result = self.results[k]
        model = layouts[self.likes[k]]
        if result.lacks_axes and result.role is not Role.BROADCAST:
            lead = layouts[self.lead]
            model = without_axes(lead, result.lacked(axis, len(lead.shape)))._replace(
                dtype=model.dtype, real=model.real
            )
        if result.is_wider and model.real.endswith("16"):
            model = model._replace(real="float32")
        return model

    def op_for(self, op: Definition, dtypes: Sequence[str]) -> Definition:
        """What a kernel is made from, if the inputs have these dtypes. A user's formula may ask for them."""
        if not self.takes_op:
            return op
        return op.for_arrays(dtypes[self.lead], dict(zip(self.names, dtypes, strict=True)))

    def label(self, op: Definition) -> str:
        """What kernels and Dask's tasks are called, such as "gelu biased backward"."""
        steps = self.name.removeprefix("forward, ").split(", ")
        words = " ".join(step.split()[0] for step in steps[:_STEPS_IN_A_LABEL])
        return f"{op.name} {words}" if self.takes_op else words


COPY = Signature("copy", (X,), (X,), lambda op, parameters, x: [x], takes_op=False)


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
    loop = signature.loop
    accuracy = accuracy_for(*loop.accurate_as(real, precision), cuda=cuda, avx512=avx512)
    width = loop.operand_width(real, accuracy)
    reads = sum(len(operand.parts) for operand in signature.inputs)
    operands = tuple(argument(f"operand {k}", width) for k in range(reads))
    numbers = tuple(argument(f"parameter {k}", accuracy.width) for k in range(parameters))
    op = signature.op_for(op, _dtypes_of_inputs(signature, dtypes))
    with wanting(accuracy._replace(unchecked=op.policy.calls_ops)):
        trace = loop.trace_for(signature.trace, signature.inputs, signature.results)
        outputs = tuple(trace(op.id, numbers, *operands))
    return Formula(f"{signature.label(op)} {real}", operands, numbers, outputs, dtypes)


def _dtypes_of_inputs(signature: Signature, dtypes: Sequence[str]) -> list[str]:
    """From those of a kernel's operands. Each part of an input is an operand, unless they are woven into one."""
    found = []
    position = 0
    for operand in signature.inputs:
        dtype, parts_in_an_item = unwoven(dtypes[position])
        found.append(dtype)
        position += len(operand.parts) // parts_in_an_item
    return found
