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
_HANDING_OVER = "return take_over(new(Call, (signature, op, inputs, parameters, precision, axis, out)))"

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

    def has_out(self) -> bool:
        return any(out is not None for out in (self.out if isinstance(self.out, tuple) else [self.out]))


class Compiler(Protocol):
    """A front end that turns calls into nodes of a program, instead of running them."""

    def is_reading(self) -> bool:
        """Whether it is reading this Python code instead of running it. Every call asks, so it is quick."""

    def sees(self, value: Any) -> bool: ...

    def capture(self, call: Call) -> Any: ...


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
    signature, op, inputs, parameters, precision, axis, out = call
    if hosted and compilers and any(map(compilers[0].sees, inputs)):
        return compilers[0].capture(call)
    arrays = inputs + (() if out is None else out if isinstance(out, tuple) else (out,))
    take_over = hosted and next(filter(None, (adapter_of(type(x)).deferral(x) for x in arrays)), None)
    results, runner = (take_over(call), None) if take_over else _adopt_and_run(call)
    if take_over:
        names: dict[str, Any] = {"new": tuple.__new__, "Call": Call, "take_over": take_over}
        names |= {"signature": signature, "op": op, "precision": precision, "axis": axis}
        runner = Runner(_HANDING_OVER, names, len(inputs), out)
    if key and runner and (shortcut := runner.guarded(arrays, op, parameters)):
        _remember(_shortcuts, key, (shortcut, *_shortcuts.get(key, ()))[:_MOST_ALIKE])
    return results


def _adopted_inputs(signature: Signature, inputs: tuple[Any, ...]) -> list[Any]:
    """A Python number beside the lead takes its dtype and device."""
    names, lead = signature.names, signature.lead
    x = adapter_of(type(inputs[lead])).adopt(names[lead], inputs[lead])

    def adopted(name: str, value: Any) -> Any:
        if type(value) in NUMBERS:
            return adapter_of(type(x)).scalar(value, x)
        return adapter_of(type(value)).adopt(name, value)

    return [x if k == lead else adopted(names[k], value) for k, value in enumerate(inputs)]


def _remember(memo: dict[Any, Any], key: Any, found: Any) -> Any:
    if len(memo) >= _MOST_REMEMBERED:
        memo.clear()
    memo[key] = found
    return found


def _adopt_and_run(call: Call) -> tuple[Any, Runner | None]:
    """The results, and the runner if it would do for the arrays as they were given."""
    signature, op, _, parameters, precision, axis, out = call
    inputs, given = _adopted_inputs(signature, call.inputs), named_outs(out, len(signature.results))
    outs = [x if x is None else adapter_of(type(x)).adopt_out(name, x) for name, x in given]
    out = tuple(outs) if isinstance(out, tuple) else outs[0]
    precision = strained(check_precision(precision), strain_of(op, parameters))

    arrays = (*inputs, *outs)
    kinds = [x if x is None else (type(x), adapter_of(type(x)).layout(x)) for x in arrays]
    if not (runner := _runners.get(key := (signature, op, precision, axis, out is None, *kinds))):
        with COMPILER_LOCK:  # a fork waits for it, and so never copies a half-finished import
            runner = _remember(_runners, key, new_runner(signature, op, len(parameters), precision, axis, inputs, out))

    overlapped = (made := runner.run(inputs, out, parameters)) is None
    if overlapped:  # the results go by way of fresh arrays
        made = call._replace(out=None).compute()
    results = list(made) if len(given) > 1 else [made]
    for k, ((_, x), like) in enumerate(zip(given, signature.likes, strict=True)):
        if x is not None:
            results[k] = Call(COPY, op, (results[k],), out=x).compute() if overlapped else x
        elif is_scalar(call.inputs[like], results[k]):
            results[k] = results[k][()]
    as_given = not overlapped and all(map(operator.is_, arrays, (*call.inputs, *(x for _, x in given))))
    return tuple(results) if len(results) > 1 else results[0], runner if as_given else None
