"""Runners: a call that has passed its checks, cut down to the work that other arrays like its own still need.

Its operands are numbered: the inputs, the results, and any scratch array.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from .._definitions.definition import Definition
from .._kernels.axes import Launch
from .._runtime import cuda
from .arrays.adapter import Adapter, adapter_of
from .arrays.layout import HOST, Layout
from .arrays.overlap import Hazard
from .checks import check_inputs, check_out, named_outs, refuse_overlap
from .plan import Plan, backend_for
from .signature import Signature
from .templates import Runner, Template

_BODY = """
    {allocations}
    addresses = [{addresses}]
    if {overlaps}:
        return decline(addresses)
    launch(addresses, pack(*parameters), {stream})
    {written}
    return {results}
"""


@cache
def _template(
    signature: Signature,
    adapters: tuple[Adapter, ...],
    likes: tuple[tuple[int, int], ...],
    outs: int,
    hazards: int,
    streams: str,
) -> Template:
    """`likes` pairs each operand that must be allocated with the input that it is like."""
    operands, inputs, allocated = range(len(adapters)), len(signature.inputs), dict(likes)
    results = range(inputs, inputs + len(signature.results))
    stream = {
        "none": "0",
        "the lead's": f"stream_{signature.lead}(x{signature.lead})",
        "each operand's": f"[{', '.join(f'stream_{k}(x{k})' for k in operands)}]",
    }
    body = _BODY.format(
        allocations="; ".join(f"x{k} = new_{k}(x{like})" for k, like in likes),
        addresses=", ".join(f"address_{k}(x{k})" for k in operands),
        overlaps=" or ".join(f"hazard_{k}(addresses)" for k in range(hazards)) or "False",
        stream=stream[streams],
        written="; ".join(f"wrote_{k}(x{k})" for k in results if k not in allocated),
        results=", ".join(f"x{k}" for k in results),
    )
    constants = {f"{name}_{k}": getattr(adapters[k], name) for name in ("address", "stream", "wrote") for k in operands}
    variables = ["launch", "pack", *(f"new_{k}" for k in allocated)]
    if hazards:
        variables += ["decline", *(f"hazard_{k}" for k in range(hazards))]
    return Template(body, constants, tuple(variables), inputs, outs)


def _decline(hazards: list[Hazard], names: dict[int, str], addresses: list[int]) -> None:
    """An out that overlaps an input can be written by way of a fresh array. Two that overlap are an error."""
    for hazard in hazards:
        if hazard.other.array in names and hazard.arises(addresses):
            refuse_overlap(names[hazard.other.array], names[hazard.written.array])


def _among_streams(launch: Launch, device: int, lead: int) -> Callable[[list[int], bytes, list[int]], None]:
    def launch_among(addresses: list[int], parameters: bytes, streams: list[int]) -> None:
        with cuda.joining(device, streams[lead], streams):
            launch(addresses, parameters, streams[lead])

    return launch_among


def new_runner(
    signature: Signature,
    op: Definition,
    parameters: int,
    precision: str,
    axis: int,
    inputs: Sequence[Any],
    out: Any,
    given_layouts: Sequence[Any],
) -> Runner:
    """Check and plan a call. `given_layouts` are those of the inputs, and then of any outs."""
    layouts, outs = list(given_layouts[: len(inputs)]), named_outs(out, len(signature.results))
    results = check_inputs(signature, layouts, axis)
    lead, device = signature.lead, results[0].device
    adapters = [adapter_of(type(x)) for x in inputs]
    likes = {}  # for each operand that must be allocated, the input that it is like
    for k, ((name, x), result, like) in enumerate(zip(outs, results, signature.likes, strict=True), len(inputs)):
        if x is None:
            likes[k] = like
        else:
            check_out(name, given_layouts[k], result)
        layouts.append(result if x is None else given_layouts[k])
        adapters.append(adapters[like] if x is None else adapter_of(type(x)))

    backend = backend_for(device, adapters[lead].team)
    # These come first, because they refuse a result that is too large to plan for.
    allocators = [adapters[k].allocator(inputs[like], layouts[k]) for k, like in likes.items()]
    plan = Plan(signature, op, parameters, precision, axis, layouts, backend)
    if plan.scratch_bytes:
        scratch = Layout("uint8", "uint8", (plan.scratch_bytes,), (1,), device)
        likes[len(layouts)] = lead
        adapters.append(adapters[lead])
        allocators.append(adapters[lead].allocator(inputs[lead], scratch))

    launch: Any = plan.launch
    streams = "none" if device == HOST else "the lead's"
    if device != HOST and (len(set(adapters)) > 1 or adapters[lead].streams_by_array):
        launch, streams = _among_streams(plan.launch, device, lead), "each operand's"
    values = [launch, plan.pack, *allocators]
    if hazards := plan.hazards(fresh=likes):
        names = {k: name for k, (name, _) in enumerate(outs, len(inputs))}
        values += [partial(_decline, hazards, names), *(hazard.arises for hazard in hazards)]
    outs_given = len(given_layouts) - len(inputs)
    template = _template(signature, tuple(adapters), tuple(likes.items()), outs_given, len(hazards), streams)
    return Runner(template, tuple(values))
