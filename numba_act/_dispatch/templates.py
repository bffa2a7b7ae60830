"""Straight-line code for a call, because on small arrays Python's loops would cost more than the kernel.

Calls that differ only in their shapes share a template, and so its bytecode. What differs is bound as default
arguments, which take little memory and are quick to read.
"""

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

from .._definitions.definition import Definition
from .._graph.accuracy import strain_of
from .arrays.adapter import adapter_of

_FUNCTION = """
def run(inputs, out, parameters, {variables}):
    if {other_out}:
        return None
    {inputs}, = inputs
    {outs} = out
    if not ({tests}):
        return None
    {body}
"""


@dataclass(frozen=True, eq=False)
class Template:
    """A `body` that works on the operands x0, x1, ..., which are the inputs and then the outs that were given."""

    body: str
    constants: dict[str, Any]
    variables: tuple[str, ...]  # the names that each runner has its own values for
    inputs: int
    outs: int


class Guards(NamedTuple):
    """Quick tests that a call cannot be told from an earlier one."""

    tests: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()


def guards_for(arrays: tuple[Any, ...], inputs: int, op: Definition, parameters: tuple[float, ...]) -> Guards | None:
    """None if an array has no quick test. The arrays are so many inputs, and then the outs."""
    tests: list[str] = []
    values: dict[str, Any] = {}
    if parameters:
        tests.append(f"strain_of(strained_op, parameters) == {strain_of(op, parameters):d}")
        values["strained_op"] = op
    identities = [id(x) for x in arrays]
    for k, x in enumerate(arrays):
        first = identities.index(id(x))
        if x is None:
            tests.insert(0, f"x{k} is None")
        elif first < k:
            tests.insert(0, f"x{k} is x{first}")
        elif guard := adapter_of(type(x)).guard(x, written=id(x) in identities[inputs:]):
            tests.append(f"guard_{k}(x{k})")
            values[f"guard_{k}"] = guard
        else:
            return None
    return Guards(tuple(tests), tuple(values), tuple(values.values()))


@cache
def _compiled(template: Template, tests: tuple[str, ...], more_variables: tuple[str, ...]) -> FunctionType:
    operands = [f"x{k}" for k in range(template.inputs + template.outs)]
    source = _FUNCTION.format(
        variables=", ".join(template.variables + more_variables),
        other_out=f"type(out) is not tuple or len(out) != {template.outs}" if template.outs > 1 else "False",
        inputs=", ".join(operands[: template.inputs]),
        outs=", ".join(operands[template.inputs :]) or "_",
        tests=" and ".join(tests) or "True",
        body=template.body,
    )
    scope: dict[str, Any] = template.constants | {"strain_of": strain_of}
    scope["__builtins__"] = builtins.__dict__  # Python would supply them, but Dynamo does not
    exec(compile(source, "<numba_act runner>", "exec"), scope)
    return scope["run"]


class Runner:
    """`run(inputs, out, parameters)` gives the results. It declines, with None, if an out partly overlaps an input."""

    def __init__(self, template: Template, values: tuple[Any, ...]) -> None:
        self._template, self._values = template, values
        self.run = self.guarded(Guards())

    def guarded(self, guards: Guards) -> Callable[..., Any]:
        """`run`, which also declines a call that fails the guards."""
        shared = _compiled(self._template, guards.tests, guards.variables)
        return FunctionType(shared.__code__, shared.__globals__, None, self._values + guards.values)
