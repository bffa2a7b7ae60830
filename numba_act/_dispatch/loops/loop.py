"""What a kind of loop decides. The checks, the planner and the hosts ask it, and never ask which kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from ..._graph.accuracy import Accuracy, Width, carrier
from ..._graph.formula import Formula
from ..._graph.real import Real
from ..arrays.layout import Axes, Layout
from ..operands import Operand
from ..planner import Planner

Trace = Callable[..., Sequence[Real]]  # (op ID, parameters, *each input's parts) gives each result's parts


class Loop(ABC):
    """A way to run a formula over arrays. The answers here are those of a loop whose elements are independent."""

    why_not_on_scalars: str | None = None  # it continues the sentence "This op ...", in an error
    why_no_derivative: str | None = None  # the message of the error
    reduces = False  # its formula may have reductions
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
