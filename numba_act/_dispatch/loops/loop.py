"""What a kind of loop decides. The checks, the planner and the hosts ask it, and never ask which kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._graph.accuracy import Accuracy, Width, carrier
from ..._graph.formula import Formula
from ..._graph.real import Real
from ..arrays.layout import Axes, Layout
from ..operands import Operand
from ..planner import Planner

Trace = Callable[..., Sequence[Real]]  # (op ID, parameters, *each input's parts) gives each result's parts


class ArrayFunctions(NamedTuple):
    """What a host lends to an `ArrayRule`, besides its arrays' arithmetic operators."""

    sum: Callable[[Any], Any]  # along the call's axis, which stays, with length 1
    exp: Callable[[Any], Any]


class ArrayRule(NamedTuple):
    """Derivatives that have no kernel, written on whole arrays.

    A host runs them on its own arrays, and so derives all higher orders itself. Each function takes the
    `ArrayFunctions`, then its seeds, and then the call's inputs; or its output, if the backward pass works from that
    alone. All the arrays have the lead's shape, and are float32 or better.
    """

    tangent: Callable[..., Any]  # the seeds are the inputs' tangents. It gives the result's
    gradients: Callable[..., Sequence[Any]] | None = None  # from dy to each input's; None if a kernel gives them


class Loop(ABC):
    """A way to run a formula over arrays. The answers here are those of a loop whose elements are independent."""

    why_not_on_scalars: str | None = None  # it continues the sentence "This op ...", in an error
    why_no_derivative: str | None = None  # the message of the error
    array_rule: ArrayRule | None = None  # if None, derivatives are kernels, which `steps.py` derives
    works_in_place = True  # a result that is no sum may lie exactly on an input

    # Shapes

    def whole_axes(self, axis: Axes) -> tuple[int, ...]:
        """The axes along which elements depend on each other, given the call's. Dask joins its blocks along them."""
        return ()

    def as_looped_over(self, operands: Sequence[Operand], layouts: Sequence[Layout]) -> Sequence[Layout]:
        """The layouts that must fit the loop's shape, and whose strides it follows. Most are the arrays' own."""
        return layouts

    def check(self, inputs: Sequence[Operand], results: Sequence[Operand], layouts: Sequence[Layout]) -> None:  # noqa: B027
        """Raise if the inputs' layouts, which have passed the checks that all loops share, do not suit this one."""

    # The formula

    def accurate_as(self, dtype: str, precision: str) -> tuple[str, str]:
        """The dtype and the precision whose accuracy the formula must have, in a call with these."""
        return dtype, precision

    def operand_width(self, dtype: str, accuracy: Accuracy) -> Width:
        """The width in which the kernel hands its numbers to the formula."""
        return carrier(dtype)

    def trace_for(self, usual: Trace, inputs: Sequence[Operand], results: Sequence[Operand]) -> Trace:
        """What the formula of a call with these operands is traced from. `usual` is the signature's own trace."""
        return usual

    def differentiated(self, *, backward: bool) -> "Loop":
        """The loop of this one's backward pass, or else of its tangent."""
        return self

    # The kernels

    @abstractmethod
    def plan(self, planner: Planner, formula: Formula) -> None:
        """Add the launches that compute the formula. There is at least one element."""

    def plan_for_no_elements(self, planner: Planner, formula: Formula) -> None:
        """The same if the lead is empty. Some results may not be."""
        for view in planner.sums:
            planner.add_zeros(view.array)
