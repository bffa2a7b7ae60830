"""Activations with a state: `scan` takes an op as one step, and runs it along an axis."""

import inspect
import operator
from functools import cached_property
from typing import Any

import numpy as np

from .._api import calls, presentation
from .._api.operation import Backward, Operation
from .._dispatch import cells  # noqa: F401  (for the step `scanned`)
from .._dispatch.call import run
from .._dispatch.checks import check_axis
from .._dispatch.loops.map import MAP
from .._dispatch.signature import Signature
from .._dispatch.steps import then
from .._messages import shown

_KEYWORDS = {"axis": 0, "reverse": False}


class Scanned(Operation):
    """An op whose calls are its cell's, with an axis and a direction."""

    def __init__(self, cell: Operation, states: int) -> None:
        self._cell = cell
        self._states = states
        carried = ", ".join(cell._signature.names[-states:])
        doc = f"{cell.name} at each step of an axis, carrying {carried}. The last values of those end the results."
        signature = self._scanning(cell._signature, reverse=False)
        name = f"scan({cell.name})"
        super().__init__(name, doc, cell._definition, signature, made_by=(scan, (cell, states)))
        self.backward = ScannedBackward(self)

    def __call__(
        self, *args: Any, axis: Any = 0, reverse: Any = False, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        return run(*self._bound(args, named, reverse), precision, check_axis(axis), out)

    def _scanning(self, signature: Signature, *, reverse: bool) -> Signature:
        return then(signature, "scanned", [self._cell._arity - self._states, self._states, "down" if reverse else "up"])

    def _bound(self, args: tuple[Any, ...], named: dict[str, Any], reverse: Any) -> calls.Bound:
        if not isinstance(reverse, (bool, np.bool_)):
            raise TypeError(f"reverse is {shown(reverse)}; it must be True or False")
        _, inputs, args = self._sorted(args, named)
        signature, definition, inputs, numbers = calls.bound(
            self._cell._signature, self._definition, inputs, args, named
        )
        return self._scanning(signature, reverse=bool(reverse)), definition, inputs, numbers

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return presentation.with_keywords(self._cell.__signature__, _KEYWORDS)


class ScannedBackward(Backward):
    _forward: Scanned

    def __call__(
        self,
        dy: Any,
        *args: Any,
        axis: Any = 0,
        reverse: Any = False,
        out: Any = None,
        precision: str = "default",
        **named: Any,
    ) -> Any:
        return calls.run_backward(self._forward._bound(args, named, reverse), dy, precision, check_axis(axis), out)


def scan(op: Operation, states: int = 1) -> Operation:
    """Run an op along an axis, as a loop would, in one kernel. Its last `states` inputs are carried from step to step.

    Its last `states` results take their place. The others are stacked, and the states' last values come after them:

    >>> @na.activation
    ... def smooth(x, level, decay=0.9):
    ...     level = decay * level + (1 - decay) * x
    ...     return level, level
    >>> x = np.random.rand(100, 8)  # time, and channels
    >>> levels, last = na.scan(smooth)(x, 0.0, axis=0, reverse=False)
    >>> dx, dlevel = na.scan(smooth).backward((np.ones_like(x), None), x, np.zeros(8))
    """
    _check_cell(op)
    if isinstance(states, (bool, np.bool_)) or not hasattr(states, "__index__"):
        raise TypeError(f"states is {shown(states)}; it must be an integer")
    states = operator.index(states)
    results = len(op._signature.results)
    most = min(op._arity - 1, results)
    if not 1 <= states <= most:
        has = f"{op._arity} inputs, of which the first is no state, and {results} result{'s' * (results > 1)}"
        raise ValueError(f"states is {states}, but {op.name} has {has}; use {f'1 to {most}'.removesuffix(' to 1')}")
    if ("scan", states) not in op._made:
        op._made["scan", states] = Scanned(op, states)
    return op._made["scan", states]


def _check_cell(op: Any) -> None:
    if not isinstance(op, Operation):
        raise TypeError(f"op is {shown(op)}; it must be an op, such as a function under @numba_act.activation")
    signature = op._signature
    if signature.loop is not MAP or signature.parts > 1:
        fault = "splits an array" if signature.parts > 1 else signature.loop.why_not_on_scalars
        raise TypeError(f"{op.name} {fault}; a step of a scan must be elementwise")
    if op._arity < 2:
        raise TypeError(f"{op.name} has one input; a step of a scan takes x and then a state, with no default")
    for name in _KEYWORDS:
        if name in signature.names or name in op._definition.shown:
            raise TypeError(f"{op.name} has an argument named {name!r}, which calls of a scan use; rename it")
