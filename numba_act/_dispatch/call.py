"""The way from a call to its results. Every call of an op, from Python, comes through `run`.

A first call goes the long way, which has three ends:

1. A tracer takes it: it is a line of a formula, or of a program that PyTorch compiles. Nothing is computed.
2. A host takes it: autograd must record it, or Dask will make it later. The host comes back with `Call.compute`.
3. It is computed: its arrays are adopted, and checked, and a runner allocates the results and launches the kernels.

The last two leave a shortcut: a function that tests whether a later call is just like this one, and if so sends it
straight to the same host or runner. Otherwise it gives None. The tests are the guards. Shortcuts are tried first, so
a guard must fail for any value that a tracer, or another host, would take.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .._definitions.definition import Definition
from .arrays.adapter import TakeOver, adapter_of
from .arrays.layout import Axes
from .arrays.numpy import NUMBERS, is_scalar
from .checks import named_outs
from .guards import guards_for
from .memo import new_memo
from .runner import as_tuple, runner_for
from .signature import COPY, Signature
from .templates import Guards, Run, handing_over


class Call(NamedTuple):
    """All that a call is. Tracers and hosts are handed one, and `run(*call)` makes it."""

    signature: Signature
    op: Definition
    inputs: tuple[Any, ...]  # as the caller gave them: arrays of any library, lists or numbers
    parameters: tuple[float, ...] = ()
    precision: str = "default"
    axis: Axes = -1
    out: Any = None  # an array; or, if there are several results, a tuple with an array or None for each

    def compute(self) -> Any:
        """Run the kernels now. No host is offered the call."""
        return run(*self, may_delegate=False)

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The inputs, and then the outs."""
        return self.inputs + as_tuple(self.out)

    def has_out(self) -> bool:
        return any(out is not None for out in as_tuple(self.out))


class Compiler(Protocol):
    """A tracer that turns calls into nodes of a program. There is one: PyTorch's."""

    def is_reading(self) -> bool:
        """Whether it is reading this Python code instead of running it. Every call asks, so it is quick."""

    def sees(self, value: Any) -> bool:
        """Whether it is tracing this input, which it also does while the code really runs."""

    def capture(self, call: Call) -> Any:
        """Add the call to the program, and give what stands for its results."""

    def with_python_numbers(self, parameters: list[Any], gives_gradients: bool) -> list[Any]:
        """Replace NumPy's scalars with Python's numbers, since it takes them for arrays while it reads."""


@dataclass(eq=False)
class Tracers:
    """They live in layers that this one may not import, so each puts itself here."""

    formula: Callable[[Call], Any]  # from `_api/inner.py`. It takes a call inside a formula, and gives None for others
    compiler: Compiler | None  # once `numba_act.torch` is imported


tracers = Tracers(formula=lambda call: None, compiler=None)

# Lists of shortcuts, newest first, under a key that is quick to make. Their guards test all that the key leaves out.
# Calling it with a key gives that key's own list, which starts empty.
_shortcuts_for = new_memo()
_MOST_UNDER_ONE_KEY = 8  # a call tries them in turn, so the list stays short


def run(
    signature: Signature,
    op: Definition,
    inputs: tuple[Any, ...],
    parameters: tuple[float, ...] = (),
    precision: str = "default",
    axis: Axes = -1,
    out: Any = None,
    may_delegate: bool = True,
) -> Any:
    """The results: one array, or a tuple of several. Without `may_delegate`, only a compiler that is reading gets it.

    It takes the fields of a `Call` one by one, because making one would slow a shortcut down.
    """
    compiler = tracers.compiler
    if compiler is not None and compiler.is_reading():  # it could not read the rest of this function
        return compiler.capture(Call(signature, op, inputs, parameters, precision, axis, out))

    first = inputs[0]
    try:
        shortcuts = _shortcuts_for(signature, op, precision, axis, may_delegate, out is None, type(first), first.shape)
    except Exception:  # the input has no shape, or a setting cannot be hashed. The long way copes, or says why not
        shortcuts = []
    for shortcut in shortcuts:
        results = shortcut(inputs, out, parameters)
        if results is not None:
            return results

    return _the_long_way(Call(signature, op, inputs, parameters, precision, axis, out), may_delegate, shortcuts)


def _the_long_way(call: Call, may_delegate: bool, shortcuts: list[Run]) -> Any:
    """`shortcuts` is the memo's own list for calls like this one, so what is added to it is remembered."""
    if may_delegate:
        results = tracers.formula(call)
        if results is not None:
            return results

        compiler = tracers.compiler
        if compiler is not None and any(map(compiler.sees, call.inputs)):
            return compiler.capture(call)

        for array in call.arrays:
            take_over = adapter_of(type(array)).host_for(array)
            if take_over is not None:
                return _hand_over(call, take_over, shortcuts)

    return _compute(call, shortcuts)


def _hand_over(call: Call, take_over: TakeOver, shortcuts: list[Run]) -> Any:
    """Give the call to a host."""
    # A call with an out gets no shortcut, since a host refuses it or copies to it. `out` may still be a tuple of Nones.
    guards = None if call.has_out() else _guards_for(call)
    if guards is None or not _is_unchanged(call, _adopted(call)):
        return take_over(call)

    # Kernels can use these very arrays. So the host gets their runner too, as an optional second argument:
    # `compute(inputs, out, parameters)` is quicker than `Call.compute`.
    compute = runner_for(*call._replace(out=None)).run
    results = take_over(call, compute)

    # The shortcut does the same for later calls: `if the guards pass: return take_over(Call(...), compute)`.
    template = handing_over(Call, len(call.inputs), len(as_tuple(call.out)))
    values = (take_over, compute, call.signature, call.op, call.precision, call.axis)
    _remember(template.function(values, guards), shortcuts)
    return results


def _compute(call: Call, shortcuts: list[Run]) -> Any:
    adopted = _adopted(call)
    runner = runner_for(*adopted)
    results = runner.run(adopted.inputs, adopted.out, call.parameters)
    if results is None:  # an out partly overlaps an input, which the kernel would overwrite before it had read it
        return _compute_and_copy(call)

    if _is_unchanged(call, adopted):  # a shortcut adopts nothing
        guards = _guards_for(call)
        if guards is not None:
            _remember(runner.guarded(guards), shortcuts)
    return _as_asked(call, results)


def _compute_and_copy(call: Call) -> Any:
    """Compute into fresh arrays, and copy those to the outs."""
    results = call._replace(out=None).compute()
    for result, out in zip(as_tuple(results), as_tuple(call.out), strict=True):
        if out is not None:
            Call(COPY, call.op, (result,), out=out).compute()
    return _as_asked(call, results)


def _adopted(call: Call) -> Call:
    """The same call, on arrays that a kernel can use. Most are that already, but a list, for one, is converted."""
    signature, op, given, parameters, precision, axis, out = call
    lead = given[signature.lead]
    lead = adapter_of(type(lead)).adopt(signature.names[signature.lead], lead)

    inputs = []
    for k, value in enumerate(given):
        if k == signature.lead:
            inputs.append(lead)
        elif type(value) in NUMBERS:  # it takes the lead's dtype and device
            inputs.append(adapter_of(type(lead)).scalar(value, lead))
        else:
            inputs.append(adapter_of(type(value)).adopt(signature.names[k], value))

    if out is not None:
        outs = []
        for name, value in named_outs(out, len(signature.results)):
            outs.append(None if value is None else adapter_of(type(value)).adopt_out(name, value))
        out = tuple(outs) if isinstance(out, tuple) else outs[0]
    return Call(signature, op, tuple(inputs), parameters, precision, axis, out)


def _is_unchanged(call: Call, adopted: Call) -> bool:
    return all(map(operator.is_, call.arrays, adopted.arrays))


def _as_asked(call: Call, results: Any) -> Any:
    """Undo the adoption: the caller gets its own outs back, and a scalar where it gave a scalar."""
    likes = call.signature.likes
    outs = as_tuple(call.out) or (None,) * len(likes)
    asked = []
    for result, out, like in zip(as_tuple(results), outs, likes, strict=True):
        if out is not None:
            asked.append(out)
        elif is_scalar(call.inputs[like], result):
            asked.append(result[()])
        else:
            asked.append(result)
    return tuple(asked) if len(asked) > 1 else asked[0]


def _guards_for(call: Call) -> Guards | None:
    """They test each array, and that the parameters need the same kernel. None if an array has no quick test."""
    return guards_for(call.op, call.parameters, call.arrays, len(call.inputs))


def _remember(shortcut: Run, shortcuts: list[Run]) -> None:
    shortcuts[:] = [shortcut, *shortcuts][:_MOST_UNDER_ONE_KEY]  # in one step, since other threads read the list
