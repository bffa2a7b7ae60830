"""A call's one way from arrays to results: hand it to a host or adopt its arrays, find its runner, and run that."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._graph.accuracy import check_precision, strain_of, strained
from .._runtime.numba_internals import COMPILER_LOCK
from .arrays.adapter import adapter_of
from .arrays.numpy import NUMBERS, is_scalar
from .checks import named_outs
from .runner import Runner, new_runner
from .signature import COPY, Signature

_MOST_REMEMBERED = 2048
_MOST_ALIKE = 8
_HANDING_OVER = "return take_over(new(Call, (signature, op, inputs, parameters, precision, axis, out)), compute)"

_runners: dict[Any, Runner] = {}  # by the layouts of a call's arrays
_shortcuts: dict[Any, tuple[Callable[..., Any], ...]] = {}  # the same ones behind guards, by what is quicker to ask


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
        key = signature, op, precision, axis, hosted, out is None, type(inputs[0]), inputs[0].shape
        shortcuts = _shortcuts.get(key, ())
    except Exception:  # it is no array, or a strange one
        key, shortcuts = None, ()
    for shortcut in shortcuts:
        if (results := shortcut(inputs, out, parameters)) is not None:
            return results
    return _the_long_way(Call(signature, op, inputs, parameters, precision, axis, out), hosted, key)


def _the_long_way(call: Call, hosted: bool, key: Any) -> Any:
    if hosted and compilers and any(map(compilers[0].sees, call.inputs)):
        return compilers[0].capture(call)
    arrays = call.arrays
    take_over = hosted and next(filter(None, (adapter_of(type(x)).deferral(x) for x in arrays)), None)
    if take_over:
        results = take_over(call)
        if not all(adapter_of(type(x)).guard(x, written=False) for x in arrays):
            return results
    adopted = _adopted(call)
    runner = _runner_for(adopted)
    if take_over:
        names = {"take_over": take_over, "new": tuple.__new__, "Call": Call, "compute": runner.run}
        names |= call._replace(inputs=(), out=None)._asdict()
        runner = Runner(_HANDING_OVER, names, len(call.inputs), call.out)
    else:
        results = _as_asked(call, made := runner.run(adopted.inputs, adopted.out, call.parameters))
        key = made is not None and key
    as_given = all(map(operator.is_, arrays, adopted.arrays))
    if key and as_given and (shortcut := runner.guarded(arrays, call.op, call.parameters)):
        _remember(_shortcuts, key, (shortcut, *_shortcuts.get(key, ()))[:_MOST_ALIKE])
    return results


def _adopted(call: Call) -> Call:
    """With arrays that a kernel can use. A Python number beside the lead takes its dtype and device."""
    names, k = call.signature.names, call.signature.lead
    lead = adapter_of(type(call.inputs[k])).adopt(names[k], call.inputs[k])

    def adopted(name: str, value: Any) -> Any:
        if type(value) in NUMBERS:
            return adapter_of(type(lead)).scalar(value, lead)
        return adapter_of(type(value)).adopt(name, value)

    inputs = tuple(lead if j == k else adopted(names[j], value) for j, value in enumerate(call.inputs))
    given = named_outs(call.out, len(call.signature.results))
    outs = tuple(x if x is None else adapter_of(type(x)).adopt_out(name, x) for name, x in given)
    return call._replace(inputs=inputs, out=outs if isinstance(call.out, tuple) else outs[0])


def _remember(memo: dict[Any, Any], key: Any, found: Any) -> Any:
    if len(memo) >= _MOST_REMEMBERED:
        memo.clear()
    memo[key] = found
    return found


def _runner_for(call: Call) -> Runner:
    signature, op, inputs, parameters, precision, axis, out = call
    precision = strained(check_precision(precision), strain_of(op, parameters))
    kinds = [x if x is None else (type(x), adapter_of(type(x)).layout(x)) for x in call.arrays]
    if runner := _runners.get(key := (signature, op, precision, axis, *kinds)):
        return runner
    with COMPILER_LOCK:  # a fork waits for it, and so never copies a half-finished import
        return _remember(_runners, key, new_runner(signature, op, len(parameters), precision, axis, inputs, out))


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
