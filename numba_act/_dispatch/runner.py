"""Runners: a call that has passed its checks, cut down to the work that other arrays like its own still need.

A runner allocates the results, reads the addresses and launches. Its arrays are numbered: the inputs, the results, and
any scratch array.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._definitions.definition import Definition
from .._graph.accuracy import check_precision, strain_of, strained
from .._kernels.axes import Launch
from .._runtime import cuda
from .._runtime.numba_internals import COMPILER_LOCK
from .arrays.adapter import adapter_of
from .arrays.layout import HOST, Axes, Layout
from .arrays.overlap import Hazard
from .checks import check_inputs, check_out, named_outs, refuse_overlap
from .memo import new_memo
from .plan import Plan, backend_for
from .signature import Signature
from .templates import Guards, Run, Streams, Template, launching

_runners = new_memo()  # each list holds one runner, once that is made


class Runner:
    """`run(inputs, out, parameters)` gives the results. It declines, with None, if an out partly overlaps an input."""

    def __init__(self, template: Template, values: tuple[Any, ...]) -> None:
        self._template = template
        self._values = values
        self.run = template.function(values)

    def guarded(self, guards: Guards) -> Run:
        """`run`, which also declines a call that fails the guards."""
        return self._template.function(self._values, guards)


def runner_for(
    signature: Signature,
    op: Definition,
    inputs: tuple[Any, ...],
    parameters: tuple[float, ...],
    precision: str,
    axis: Axes,
    out: Any,
) -> Runner:
    """For a call whose arrays have been adopted. Only the first with their types and layouts is checked and planned."""
    precision = strained(check_precision(precision), strain_of(op, parameters))
    arrays = inputs + as_tuple(out)
    layouts = [array if array is None else adapter_of(type(array)).layout(array) for array in arrays]
    known = _runners(signature, op, precision, axis, *map(type, arrays), *layouts)
    if not known:
        with COMPILER_LOCK:  # a fork waits for it, and so never copies a half-finished import
            known[:] = [new_runner(signature, op, len(parameters), precision, axis, inputs, out, layouts)]
    return known[0]


def as_tuple(arrays: Any) -> tuple[Any, ...]:
    """A call's `out`, or its results: None, one array, or a tuple already."""
    if arrays is None:
        return ()
    return arrays if isinstance(arrays, tuple) else (arrays,)


def new_runner(
    signature: Signature,
    op: Definition,
    parameters: int,
    precision: str,
    axis: Axes,
    inputs: Sequence[Any],
    out: Any,
    given_layouts: Sequence[Any],
) -> Runner:
    """Check and plan a call. `given_layouts` are those of the inputs, and then of any outs."""
    lead = signature.lead
    layouts = list(given_layouts[: len(inputs)])
    adapters = [adapter_of(type(array)) for array in inputs]
    outs = named_outs(out, len(signature.results))
    results = check_inputs(signature, layouts, axis)
    device = layouts[lead].device

    likes = {}  # for each array that must be allocated, the input that it is like
    out_names = {}  # for each of the other results, what messages call it
    for (name, array), result, like in zip(outs, results, signature.likes, strict=True):
        k = len(layouts)
        if array is None:
            likes[k] = like
            layouts.append(result)
            adapters.append(adapters[like])
        else:
            check_out(name, given_layouts[k], result)
            out_names[k] = name
            layouts.append(given_layouts[k])
            adapters.append(adapter_of(type(array)))

    backend = backend_for(device, adapters[lead].team)
    # These come before the plan, because they refuse a result that is too large to plan for.
    allocators = [adapters[k].allocator(inputs[like], layouts[k]) for k, like in likes.items()]
    plan = Plan(signature, op, parameters, precision, axis, layouts, backend)
    if plan.scratch_bytes:
        scratch = Layout("uint8", "uint8", (plan.scratch_bytes,), (1,), device)
        likes[len(layouts)] = lead
        adapters.append(adapters[lead])
        allocators.append(adapters[lead].allocator(inputs[lead], scratch))

    launch: Callable[..., Any] = plan.launch
    if device == HOST:
        streams = Streams.NONE
    elif len(set(adapters)) == 1 and not adapters[lead].streams_by_array:
        streams = Streams.OF_THE_LEAD
    else:
        streams = Streams.OF_EACH_ARRAY
        launch = _among_streams(plan.launch, device, lead)

    hazards = plan.hazards(fresh=likes)
    outs_given = len(given_layouts) - len(inputs)
    template = launching(
        signature, tuple(adapters), tuple(likes.items()), parameters > 0, outs_given, len(hazards), streams
    )
    values = [launch, plan.encode, *allocators]
    if hazards:
        values += [partial(_decline, hazards, out_names), *[hazard.arises for hazard in hazards]]
    return Runner(template, tuple(values))


def _decline(hazards: list[Hazard], out_names: dict[int, str], addresses: list[int]) -> None:
    """An out that overlaps an input can be written by way of a fresh array. Two that overlap are an error."""
    for hazard in hazards:
        if hazard.other.array in out_names and hazard.arises(addresses):
            refuse_overlap(out_names[hazard.other.array], out_names[hazard.written.array])


def _among_streams(launch: Launch, device: int, lead: int) -> Callable[[list[int], bytes, list[int]], None]:
    """It launches on the lead's stream, in order with the work on the other arrays' streams."""

    def launch_among(addresses: list[int], parameters: bytes, streams: list[int]) -> None:
        with cuda.joining(device, streams[lead], streams):
            launch(addresses, parameters, streams[lead])

    return launch_among
