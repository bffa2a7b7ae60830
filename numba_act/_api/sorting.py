"""Ops whose arguments a plain function sorts into a call, as those along a row need."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from .._definitions.definition import Definition
from .._dispatch.arrays.layout import Axes
from .._dispatch.call import run
from .._dispatch.signature import Signature
from . import calls, presentation
from .operation import Backward, Operation, Reduced

# The fields of a `Call` that the arguments decide: its signature, definition, inputs, numbers and axes.
Sorted = tuple[Signature, Definition, tuple[Any, ...], tuple[float, ...], Axes]
Sorter = Callable[..., Sorted]


class SortingBackward(Backward):
    _forward: "SortingOperation"

    def __call__(self, dy: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any) -> Any:
        signature, definition, inputs, numbers, axis = self._forward._sort(*args, **named)
        return calls.run_backward((signature, definition, inputs, numbers), dy, precision, axis, out)


class SortingOperation(Operation):
    """It takes the arguments of `sort`. `signature` is that of its plainest call."""

    def __init__(
        self,
        name: str,
        doc: str | None,
        definition: Definition,
        signature: Signature,
        sort: Sorter,
        *,
        made_by: Reduced | Callable[[], Reduced] | None = None,
    ) -> None:
        super().__init__(name, doc, definition, signature, made_by=made_by)
        self._sort = sort
        self.backward = SortingBackward(self)

    def __call__(self, *args: Any, out: Any = None, precision: str = "default", **named: Any) -> Any:
        signature, definition, inputs, numbers, axis = self._sort(*args, **named)
        return run(signature, definition, inputs, numbers, precision, axis, out)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return presentation.parameters_of_sorter(self._sort)


def sorted_by(definition: Definition, signature: Signature) -> Callable[[Sorter], SortingOperation]:
    """Make a built-in op, with the name and the docstring of the function that sorts its arguments."""
    return lambda sort: SortingOperation(sort.__name__, inspect.getdoc(sort), definition, signature, sort)
