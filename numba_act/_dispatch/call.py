"""A call's one way from arrays to results: hand it to a host or adopt its arrays, find its runner, and run that."""

import operator
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

from .._graph.accuracy import check_precision, strain_of, strained
from .._runtime.numba_internals import COMPILER_LOCK
from .arrays.adapter import adapter_of
from .arrays.numpy import NUMBERS, is_scalar
from .checks import named_outs
from .runner import new_runner
from .signature import COPY, Signature
from .templates import Guards, Runner, Template, guards_for

_MOST_REMEMBERED = 8192
_MOST_ALIKE = 8


def new_memo(size: int = _MOST_REMEMBERED) -> Callable[..., list[Any]]:
    """A function that gives each key a list, which starts empty. It forgets the key that has been idle longest."""
    return lru_cache(size)(lambda *key: [])


_runners = new_memo()  # by the layouts of a call's arrays
_shortcuts = new_memo()  # the same ones behind guards, by what is quicker to ask


class Call(NamedTuple):
    """All that a call is. It is what autograd, Dask and compilers are handed, and `run(*call)` makes it."""

    signature: Signature
    op: Any
    inputs: tuple[Any, ...]
    parameters: tuple[float, ...] = ()
    precision: str = "default"
    axis: int = -1
    out: Any = None

    def compute(self) -> Any:
        """Run the kernels now, unseen by autograd and compilers."""
        return run(*self, hosted=False)

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.inputs + (() if self.out is None else self.out if isinstance(self.out, tuple) else (self.out,))

    def has_out(self) -> bool:
        return any(out is not None for out in self.arrays[len(self.inputs) :])


class Compiler(Protocol):
    """A front end that turns calls into nodes of a program, instead of running them."""

    def is_reading(self) -> bool:
        """Whether it is reading this Python code instead of running it. Every call asks, so it is quick."""

    def sees(self, value: Any) -> bool: ...

    def capture(self, call: Call) -> Any: ...

    def with_python_numbers(self, parameters: list[Any]) -> list[Any]:
        """In the place of NumPy's scalars, which it takes for arrays while it reads."""


compilers: list[Compiler] = []  # at most one, added when its front end is imported
formulas: list[
    Callable[[Call], Any]
] = []  # one function, which takes over a call inside a formula, and else gives None


def run(
    signature: Signature,
    op: Any,
    inputs: tuple[Any, ...],
    parameters: tuple[float, ...] = (),
    precision: str = "default",
    axis: int = -1,
    out: Any = None,
    hosted: bool = True,
) -> Any:
    """Arrays that cannot be told from an earlier call's go straight to where that one went."""
    if compilers and compilers[0].is_reading():
        return compilers[0].capture(Call(signature, op, inputs, parameters, precision, axis, out))
    try:
        shortcuts = _shortcuts(signature, op, precision, axis, hosted, out is None, type(inputs[0]), inputs[0].shape)
    except Exception:  # it is no array, or a strange one
        shortcuts = []
    for shortcut in shortcuts:
        if (results := shortcut(inputs, out, parameters)) is not None:
            return results
    return _the_long_way(Call(signature, op, inputs, parameters, precision, axis, out), hosted, shortcuts)


def _the_long_way(call: Call, hosted: bool, shortcuts: list[Any]) -> Any:
    """It adds to the `shortcuts`, if the call can have one."""
    if hosted:
        if (results := formulas[0](call)) is not None:
            return results
        if compilers and any(map(compilers[0].sees, call.inputs)):
            return compilers[0].capture(call)
        for x in call.arrays:
            if take_over := adapter_of(type(x)).deferral(x):
                return _handed_over(call, take_over, shortcuts)
    adopted = _adopted(call)
    runner = _runner_for(adopted)
    made = runner.run(adopted.inputs, adopted.out, call.parameters)
    if made is not None and _is_as_given(call, adopted) and (guards := _guards_for(call)):
        _add(shortcuts, runner.guarded(guards))
    return _as_asked(call, made)


def _handed_over(call: Call, take_over: Callable[..., Any], shortcuts: list[Any]) -> Any:
    """If the arrays are ready for a kernel, the host also gets their runner, which spares it a search."""
    guards = None if call.has_out() else _guards_for(call)
    if not guards or not _is_as_given(call, _adopted(call)):
        return take_over(call)
    compute = _runner_for(call._replace(out=None)).run
    results = take_over(call, compute)
    template = _handing_over(len(call.inputs), len(call.arrays) - len(call.inputs))
    runner = Runner(template, (take_over, compute, call.signature, call.op, call.precision, call.axis))
    _add(shortcuts, runner.guarded(guards))
    return results


@cache
def _handing_over(inputs: int, outs: int) -> Template:
    body = "return take_over(new(Call, (signature, op, inputs, parameters, precision, axis, out)), compute)"
    variables = "take_over", "compute", "signature", "op", "precision", "axis"
    return Template(body, {"new": tuple.__new__, "Call": Call}, variables, inputs, outs)


def _guards_for(call: Call) -> Guards | None:
    return guards_for(call.arrays, len(call.inputs), call.op, call.parameters)


def _add(shortcuts: list[Any], shortcut: Callable[..., Any]) -> None:
    shortcuts[:] = [shortcut, *shortcuts][:_MOST_ALIKE]


def _is_as_given(call: Call, adopted: Call) -> bool:
    return all(map(operator.is_, call.arrays, adopted.arrays))


def _adopted(call: Call) -> Call:
    """With arrays that a kernel can use. A Python number beside the lead takes its dtype and device."""
    signature, op, given, parameters, precision, axis, out = call
    lead = given[signature.lead]
    lead = adapter_of(type(lead)).adopt(signature.names[signature.lead], lead)
    inputs = []
    for k, value in enumerate(given):
        if k == signature.lead:
            inputs.append(lead)
        elif type(value) in NUMBERS:
            inputs.append(adapter_of(type(lead)).scalar(value, lead))
        else:
            inputs.append(adapter_of(type(value)).adopt(signature.names[k], value))
    if out is not None:
        named = named_outs(out, len(signature.results))
        outs = tuple([x if x is None else adapter_of(type(x)).adopt_out(name, x) for name, x in named])
        out = outs if isinstance(out, tuple) else outs[0]
    return Call(signature, op, tuple(inputs), parameters, precision, axis, out)


def _runner_for(call: Call) -> Runner:
    signature, op, inputs, parameters, precision, axis, out = call
    precision = strained(check_precision(precision), strain_of(op, parameters))
    arrays = call.arrays
    layouts = [x if x is None else adapter_of(type(x)).layout(x) for x in arrays]
    known = _runners(signature, op, precision, axis, *map(type, arrays), *layouts)
    if not known:
        with COMPILER_LOCK:  # a fork waits for it, and so never copies a half-finished import
            known[:] = [new_runner(signature, op, len(parameters), precision, axis, inputs, out, layouts)]
    return known[0]


def _as_asked(call: Call, made: Any) -> Any:
    """A runner's results, or None if it declined, as the caller wants them: its own outs, and a scalar for a scalar."""
    given, declined = named_outs(call.out, len(call.signature.results)), made is None
    if declined:  # an out partly overlaps an input, so the results go by way of fresh arrays
        made = call._replace(out=None).compute()
    results = list(made) if len(given) > 1 else [made]
    for k, ((_, x), like) in enumerate(zip(given, call.signature.likes, strict=True)):
        if x is not None:
            results[k] = Call(COPY, call.op, (results[k],), out=x).compute() if declined else x
        elif is_scalar(call.inputs[like], results[k]):
            results[k] = results[k][()]
    return tuple(results) if len(results) > 1 else results[0]
