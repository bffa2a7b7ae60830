"""Generated straight-line Python for a call, because on small arrays a loop over them costs more than the kernel.

The arrays are named x0, x1, ...: the inputs, the results, and any scratch array. This is `elu(x)`, with its guards:

    def run(inputs, out, parameters, launch, encode, new_1, strain_of, guarded_op, guard_0):
        x0, = inputs
        if not (strain_of(guarded_op, parameters) == 0 and guard_0(x0)):
            return None
        x1 = new_1(x0)
        addresses = [address_0(x0), address_1(x1)]
        launch(addresses, encode(*parameters), 0)
        return x1

Calls that differ only in their shapes share a template, and so its bytecode. What differs, from `launch` on, is bound
as default arguments, which take little memory and are quick to read.
"""

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

from .arrays.adapter import Adapter
from .signature import Signature

Run = Callable[[tuple[Any, ...], Any, tuple[float, ...]], Any]  # (inputs, out, parameters) gives the results, or None


class Guards(NamedTuple):
    """Conditions that must all hold, as source code, and the names and values of what they call."""

    tests: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()


NO_GUARDS = Guards()


@dataclass(frozen=True, eq=False)
class Template:
    """The lines of a function that come after its guards."""

    body: list[str]
    constants: dict[str, Any]  # the names that mean the same in every function that is made from it
    variables: tuple[str, ...]  # those that each has its own values for
    inputs: int
    outs: int  # how many were given, counting any None in a tuple of them

    def function(self, values: tuple[Any, ...], guards: Guards = NO_GUARDS) -> Run:
        """With a value for each of the `variables`. It gives None for a call that fails the guards."""
        shared = _compiled(self, guards.tests, guards.variables)
        return FunctionType(shared.__code__, shared.__globals__, None, values + guards.values)


@cache
def _compiled(template: Template, tests: tuple[str, ...], variables_of_tests: tuple[str, ...]) -> FunctionType:
    arrays = [f"x{k}" for k in range(template.inputs + template.outs)]
    lines = [f"{', '.join(arrays[: template.inputs])}, = inputs"]
    if template.outs > 1:
        lines += [f"if type(out) is not tuple or len(out) != {template.outs}:", "    return None"]
    if template.outs:
        lines += [f"{', '.join(arrays[template.inputs :])} = out"]
    if tests:
        lines += [f"if not ({' and '.join(tests)}):", "    return None"]
    heading = f"def run(inputs, out, parameters, {', '.join(template.variables + variables_of_tests)}):"
    source = "\n    ".join([heading, *lines, *template.body])

    scope = dict(template.constants)
    scope["__builtins__"] = builtins.__dict__  # Python would supply them, but Dynamo does not
    exec(compile(source, "<numba_act runner>", "exec"), scope)
    return scope["run"]


class Streams(Enum):
    """What a launch is told about CUDA's streams."""

    NONE = auto()
    OF_THE_LEAD = auto()
    OF_EACH_ARRAY = auto()


@cache
def launching(
    signature: Signature,
    adapters: tuple[Adapter, ...],
    likes: tuple[tuple[int, int], ...],
    has_parameters: bool,
    outs: int,
    hazards: int,
    streams: Streams,
) -> Template:
    """A runner's. `likes` pairs each array that must be allocated with the input that it is like.

    Its variables are `launch`, `encode`, an allocator for each of those, and, if there are hazards, `decline` and a
    test for each.
    """
    arrays = range(len(adapters))
    inputs = len(signature.inputs)
    results = range(inputs, inputs + len(signature.results))
    allocated = dict(likes)
    variables = ["launch", "encode", *[f"new_{k}" for k in allocated]]
    constants: dict[str, Any] = {}
    for k, adapter in enumerate(adapters):
        constants |= {f"address_{k}": adapter.address, f"stream_{k}": adapter.stream, f"wrote_{k}": adapter.wrote}

    body = [f"x{k} = new_{k}(x{like})" for k, like in likes]
    body += [f"addresses = [{', '.join(f'address_{k}(x{k})' for k in arrays)}]"]
    if hazards:
        variables += ["decline", *[f"hazard_{k}" for k in range(hazards)]]
        any_arises = " or ".join(f"hazard_{k}(addresses)" for k in range(hazards))
        body += [f"if {any_arises}:", "    return decline(addresses)"]
    stream = {
        Streams.NONE: "0",
        Streams.OF_THE_LEAD: f"stream_{signature.lead}(x{signature.lead})",
        Streams.OF_EACH_ARRAY: f"[{', '.join(f'stream_{k}(x{k})' for k in arrays)}]",
    }[streams]
    encoded = "encode(*parameters)" if has_parameters else "b''"
    body += [f"launch(addresses, {encoded}, {stream})"]
    body += [f"wrote_{k}(x{k})" for k in results if k not in allocated]
    body += [f"return {', '.join(f'x{k}' for k in results)}"]
    return Template(body, constants, tuple(variables), inputs, outs)


@cache
def handing_over(call_class: type, inputs: int, outs: int) -> Template:
    """That of a shortcut to a host: `take_over(Call(...), compute)`, without the cost of a named tuple's `__new__`."""
    body = ["return take_over(new(Call, (signature, op, inputs, parameters, precision, axis, out)), compute)"]
    variables = ("take_over", "compute", "signature", "op", "precision", "axis")
    return Template(body, {"new": tuple.__new__, "Call": call_class}, variables, inputs, outs)
