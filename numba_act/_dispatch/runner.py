"""Runners: a call that has passed its checks, cut down to the work that other arrays like its own still need.

On small arrays Python's loops would cost more than the kernel, so a runner is written out as straight-line code.
"""

import builtins
from collections.abc import Callable, Sequence
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from .._graph.accuracy import strain_of
from .._runtime import cuda
from .arrays.adapter import adapter_of
from .arrays.layout import HOST, Layout
from .checks import check_inputs, check_out, named_outs, refuse_overlap
from .plan import Plan, backend_for
from .signature import Op, Signature

_BODY = """
    {allocations}
    addresses = [{addresses}]
    if {overlaps}:
        return decline(addresses)
    launch(addresses, pack(*parameters), {stream})
    {written}
    return {results}
"""


_FUNCTION = """
def run(inputs, out, parameters):
    if {other_out}:
        return None
    {inputs}, = inputs
    {outs} = out
    if not ({tests}):
        return None
    {body}
"""


@cache
def _compiled(source: str) -> CodeType:
    exec(compile(source, "<numba_act runner>", "exec"), scope := {})  # type: ignore[var-annotated]
    return scope["run"].__code__


class Runner:
    """A `body` of source code that works on a call's operands x0, x1, ..., with the names in `scope`.

    `run(inputs, out, parameters)` declines, with None, if an out partly overlaps an input.
    """

    def __init__(self, body: str, scope: dict[str, Any], inputs: int, out: Any) -> None:
        self._body, self._scope, self._inputs = body, scope, inputs
        self._outs = len(out) if isinstance(out, tuple) else int(out is not None)
        self.run = self._function(["True"], {})

    def guarded(self, arrays: Sequence[Any], op: Op, parameters: tuple[float, ...]) -> Callable[..., Any] | None:
        """`run`, which also declines any call that can be told from this one, if each array has a quick test."""
        tests = [f"strain_of(op, parameters) == {strain_of(op, parameters):d}"] if parameters else []
        names: dict[str, Any] = {"strain_of": strain_of, "op": op}
        for k, x in enumerate(arrays):
            if x is None or (first := [other is x for other in arrays].index(True)) < k:
                tests.insert(0, f"x{k} is {'None' if x is None else f'x{first}'}")
            else:
                tests.append(f"guard_{k}(x{k})")
                written = any(out is x for out in arrays[self._inputs :])
                names[f"guard_{k}"] = adapter_of(type(x)).guard(x, written=written)
        return self._function(tests, names) if all(names.values()) else None

    def _function(self, tests: list[str], names: dict[str, Any]) -> Callable[..., Any]:
        operands, scope = [f"x{k}" for k in range(self._inputs + self._outs)], self._scope | names
        scope["__builtins__"] = builtins.__dict__  # Python would supply them, but Dynamo does not
        source = _FUNCTION.format(
            other_out=f"type(out) is not tuple or len(out) != {self._outs}" if self._outs > 1 else "False",
            inputs=", ".join(operands[: self._inputs]),
            outs=", ".join(operands[self._inputs :]) or "_",
            tests=" and ".join(tests),
            body=self._body,
        )
        return FunctionType(_compiled(source).replace(), scope)  # a copy, which Python can specialise for this scope


def new_runner(
    signature: Signature,
    op: Op,
    parameters: int,
    precision: str,
    axis: int,
    inputs: Sequence[Any],
    out: Any,
) -> Runner:
    """Check and plan a call. Its operands are numbered: the inputs, the results, and any scratch array."""
    layouts, outs = [adapter_of(type(x)).layout(x) for x in inputs], named_outs(out, len(signature.results))
    results = check_inputs(signature, layouts, axis)
    for (name, x), result in zip(outs, results, strict=True):
        layouts.append(result if x is None else adapter_of(type(x)).layout(x))
        if x is not None:
            check_out(name, layouts[-1], result)
    arrays, lead, device = [*inputs, *(x for _, x in outs)], signature.lead, results[0].device
    backend = backend_for(device, adapter_of(type(inputs[lead])).team)
    likes = {k: like for k, like in enumerate(signature.likes, len(inputs)) if arrays[k] is None}  # to be allocated

    def allocator(k: int) -> Callable[[Any], Any]:
        return adapter_of(type(arrays[likes[k]])).allocator(arrays[likes[k]], layouts[k])

    allocators = {k: allocator(k) for k in likes}  # they refuse a result that is too large to plan for
    plan = Plan(signature, op, parameters, precision, axis, layouts, backend)
    if plan.scratch_bytes:
        likes[scratch := len(layouts)] = lead
        layouts.append(Layout("uint8", "uint8", (plan.scratch_bytes,), (1,), device))
        allocators[scratch] = allocator(scratch)
    operands = range(len(layouts))
    adapters = [adapter_of(type(arrays[likes.get(k, k)])) for k in operands]
    hazards = [hazard for hazard in plan.hazards if not likes.keys() & {hazard.written.array, hazard.other.array}]

    names = {k: name for k, (name, _) in enumerate(outs, len(inputs))}

    def decline(addresses: list[int]) -> None:
        for hazard in hazards:
            if hazard.other.array in names and hazard.arises(addresses):
                refuse_overlap(names[hazard.other.array], names[hazard.written.array])

    def launch_among(addresses: list[int], parameters: bytes, streams: list[int]) -> None:
        with cuda.joining(device, streams[lead], streams):
            plan.launch(addresses, parameters, streams[lead])

    scope: dict[str, Any] = {"launch": plan.launch, "pack": plan.pack, "decline": decline}
    scope |= {f"hazard_{k}": hazard.arises for k, hazard in enumerate(hazards)}
    scope |= {f"new_{k}": new for k, new in allocators.items()}
    scope |= {f"{name}_{k}": getattr(adapters[k], name) for name in ("address", "stream", "wrote") for k in operands}
    stream = "0" if device == HOST else f"stream_{lead}(x{lead})"
    if device != HOST and (len(set(adapters)) > 1 or adapters[lead].streams_by_array):
        scope["launch"], stream = launch_among, f"[{', '.join(f'stream_{k}(x{k})' for k in operands)}]"
    body = _BODY.format(
        allocations="; ".join(f"x{k} = new_{k}(x{like})" for k, like in likes.items()),
        addresses=", ".join(f"address_{k}(x{k})" for k in operands),
        overlaps=" or ".join(f"hazard_{k}(addresses)" for k in range(len(hazards))) or "False",
        stream=stream,
        written="; ".join(f"wrote_{k}(x{k})" for k in names if k not in likes),
        results=", ".join(f"x{k}" for k in names),
    )
    return Runner(body, scope, len(inputs), out)
