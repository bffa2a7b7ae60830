"""A call's one way from arrays to results: hand it to a host or adopt its arrays, find its runner, and run that."""

from typing import Any, NamedTuple, Protocol

from .._graph.accuracy import check_precision, is_extreme
from .._runtime.numba_internals import COMPILER_LOCK
from .arrays.adapter import adapter_of
from .arrays.numpy import NUMBERS, is_scalar
from .checks import named_outs
from .runner import Runner, new_runner
from .signature import COPY, Signature

_MOST_RUNNERS = 4096

_runners: dict[Any, Runner] = {}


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
    """Arrays with a fingerprint need no adopting and no host, so a call on ones like them finds its runner at once."""
    outs, key = () if out is None else out if type(out) is tuple else (out,), None
    if type(precision) is str and not (compilers and compilers[0].is_reading()):  # noqa: SIM102
        if fingerprint := adapter_of(type(inputs[0])).fingerprint(inputs, outs):
            key = signature, op, precision, parameters and is_extreme(parameters), axis, type(out), fingerprint
            if (runner := _runners.get(key)) and (results := runner(inputs + outs, parameters)) is not None:
                return results

    call = Call(signature, op, inputs, parameters, precision, axis, out)
    if hosted:
        if compilers and any(map(compilers[0].sees, inputs)):
            return compilers[0].capture(call)
        for array in inputs + (out if isinstance(out, tuple) else outs):
            if take_over := adapter_of(type(array)).deferral(array):
                return take_over(call)
    return _adopt_and_run(call, key)


def adopted_inputs(signature: Signature, inputs: tuple[Any, ...]) -> list[Any]:
    """A Python number beside the lead takes its dtype and device."""
    names, lead = signature.names, signature.lead
    x = adapter_of(type(inputs[lead])).adopt(names[lead], inputs[lead])

    def adopted(name: str, value: Any) -> Any:
        if type(value) in NUMBERS:
            return adapter_of(type(x)).scalar(value, x)
        return adapter_of(type(value)).adopt(name, value)

    return [x if k == lead else adopted(names[k], value) for k, value in enumerate(inputs)]


def _remember(key: Any, runner: Runner) -> Runner:
    if len(_runners) >= _MOST_RUNNERS:
        _runners.clear()
    _runners[key] = runner
    return runner


def _adopt_and_run(call: Call, fingerprinted: Any) -> Any:
    signature, op, _, parameters, precision, axis, out = call
    inputs, given = adopted_inputs(signature, call.inputs), named_outs(out, len(signature.results))
    outs = [(name, a if a is None else adapter_of(type(a)).adopt_out(name, a)) for name, a in given]
    precision = check_precision(precision)
    precision = "wide" if is_extreme(parameters) else precision

    arrays = (*inputs, *(array for _, array in outs))
    kinds = [a if a is None else (type(a), adapter_of(type(a)).layout(a)) for a in arrays]
    if not (runner := _runners.get(key := (signature, op, precision, axis, *kinds))):
        with COMPILER_LOCK:  # a fork waits for it, and so never copies a half-finished import
            runner = _remember(key, new_runner(signature, op, len(parameters), precision, axis, inputs, outs))
    if fingerprinted:
        _remember(fingerprinted, runner)

    made = runner(tuple(array for array in arrays if array is not None), parameters)
    overlapped = made is None
    if overlapped:  # an out partly overlaps an input, so the results go by way of fresh arrays
        made = call._replace(out=None).compute()
    results = list(made) if len(given) > 1 else [made]
    for k, ((_, array), like) in enumerate(zip(given, signature.likes, strict=True)):
        if array is not None:
            results[k] = Call(COPY, op, (results[k],), out=array).compute() if overlapped else array
        elif is_scalar(call.inputs[like], results[k]):
            results[k] = results[k][()]
    return tuple(results) if len(results) > 1 else results[0]
