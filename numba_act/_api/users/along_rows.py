"""The op of a user's formula that has reductions. The shapes of its results depend on those of its arguments."""

import inspect
import operator
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, cast

from ..._definitions.definition import DEFINITIONS
from ..._definitions.parameters import shape_of
from ..._dispatch.steps import signature_named, then
from ..._formulas.extents import FULL, Pattern
from ..._formulas.symbol import is_traced
from .. import calls, presentation, row_signatures  # noqa: F401  (for the steps `along_rows` and `shaped`)
from ..operation import Reduced
from ..sorting import Sorted, SortingOperation
from .definition import UsersDefinition


class Reducing(SortingOperation):
    def __init__(self, doc: str | None, definition: UsersDefinition, made_by: Callable[[], Reduced]) -> None:
        super().__init__(definition.name, doc, definition, definition.signature, self._arranged, made_by=made_by)

    def _arranged(self, /, *args: Any, **named: Any) -> Sorted:
        signature, inputs, args = self._sorted(args, named)
        signature, definition, inputs, numbers = calls.bound(signature, self._definition, inputs, args, named)
        if is_traced(*inputs, *numbers):  # the formula around it has the shapes
            return signature, definition, inputs, numbers, -1
        patterns = tuple([_pattern_of(array) for array in inputs])
        name, *axes = arrangement(operator.index(definition.id), signature.name, patterns)
        return signature_named(name), definition, inputs, numbers, tuple(axes) if len(axes) > 1 else axes[0]

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return presentation.forward_parameters(self._signature, self._definition)


def _pattern_of(array: Any) -> Pattern:
    """Under torch.compile, only a branch turns a test of a symbolic length into a constant."""
    return tuple([False if size == 1 else True for size in shape_of(array)])  # noqa: SIM211


def arrangement(op_id: int, signature: str, patterns: tuple[Pattern, ...]) -> tuple[Any, ...]:
    """The name of a call's signature, and then its axes. torch.compile runs this instead of reading it."""
    return _arrangement(op_id, signature, patterns)


@cache
def _arrangement(op_id: int, name: str, patterns: tuple[Pattern, ...]) -> tuple[Any, ...]:
    definition = cast(UsersDefinition, DEFINITIONS[op_id])
    signature = signature_named(name)
    if definition.row_use is None:  # an option has left the reductions out
        return name, -1
    by_name = dict(zip(signature.names, patterns, strict=True))
    names = [*definition.inputs, *definition.parameters]
    try:
        axes, forms, lacking = definition.row_use.arranged(names, [by_name.get(each, ()) for each in names])
    except ValueError as error:
        raise ValueError(f"{definition.name} cannot run on arrays of these shapes: {error}") from None
    if lacking or set(forms) != {FULL}:
        name = then(signature, "shaped", [*forms, *[signature.names.index(names[k]) for k in lacking]]).name
    return name, *axes
