"""Runners: a call that has passed its checks, cut down to the work that other arrays like its own still need."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from .._runtime import cuda
from .arrays.adapter import adapter_of
from .arrays.layout import HOST, Layout
from .checks import check_inputs, check_out
from .plan import Plan, backend_for
from .signature import Op, Signature

# Of the inputs and the outs that were given, then the parameters. It declines, with None, if an out overlaps an input.
Runner = Callable[[tuple[Any, ...], tuple[float, ...]], Any]


def _any_address(array: Any) -> int:
    return adapter_of(type(array)).address(array)


def new_runner(
    signature: Signature,
    op: Op,
    parameters: int,
    precision: str,
    axis: int,
    inputs: Sequence[Any],
    outs: Sequence[tuple[str, Any]],
) -> Runner:
    """Check, and plan. A slot is a place in a runner's arrays: inputs, outs, the results that it allocates, scratch."""
    arrays = [*inputs, *(out for _, out in outs if out is not None)]
    adapters = [adapter_of(type(array)) for array in arrays]
    layouts = [adapter.layout(array) for adapter, array in zip(adapters, inputs, strict=False)]
    results, lead = check_inputs(signature, layouts, axis), signature.lead
    device, backend = results[0].device, backend_for(results[0].device)

    slots = list(range(len(inputs)))
    allocations: list[tuple[Callable[[Any], Any], int]] = []
    written: list[tuple[Callable[[Any], None], int]] = []
    for (name, out), result, like in zip(outs, results, signature.likes, strict=True):
        if out is None:
            slots.append(len(arrays) + len(allocations))
            allocations.append((adapters[like].allocator(inputs[like], result), like))
            layouts.append(result)
        else:
            slots.append(slot := len(inputs) + len(written))
            written.append((adapters[slot].wrote, slot))
            layouts.append(adapters[slot].layout(out))
            check_out(name, layouts[-1], result)
    plan = Plan(signature, op, parameters, precision, axis, layouts, slots, backend)
    if plan.scratch_bytes:
        scratch = Layout("uint8", "uint8", (plan.scratch_bytes,), (1,), device)
        allocations.append((adapters[lead].allocator(inputs[lead], scratch), lead))

    hazards = [hazard for hazard in plan.hazards if max(hazard.written.array, hazard.other.array) < len(arrays)]
    hazards.sort(key=lambda hazard: hazard.other.array < len(inputs))  # those between two outs first
    alike, stream = len(set(adapters)) == 1, adapters[lead].stream
    address, one_stream = adapters[lead].address if alike else _any_address, alike and not adapters[0].streams_by_array
    launch, pack, pick, first_out = plan.launch, plan.pack, itemgetter(*slots[len(inputs) :]), len(inputs)

    def run(arrays: tuple[Any, ...], parameters: tuple[float, ...]) -> Any:
        for allocate, like in allocations:
            arrays += (allocate(arrays[like]),)
        addresses = [*map(address, arrays)]
        for hazard in hazards:
            if hazard.arises(addresses):
                if hazard.other.array < first_out:
                    return None
                pair = " and ".join(names[view.array] for view in (hazard.other, hazard.written))
                raise ValueError(f"{pair} overlap; each result needs memory of its own")
        if device == HOST:
            launch(addresses, pack(*parameters), 0)
        elif one_stream:
            launch(addresses, pack(*parameters), stream(arrays[lead]))
        else:
            streams = [adapter_of(type(array)).stream(array) for array in arrays]
            with cuda.joining(device, streams[lead], streams):
                launch(addresses, pack(*parameters), streams[lead])
        for wrote, slot in written:
            wrote(arrays[slot])
        return pick(arrays)

    names = {slot: name for slot, (name, _) in zip(slots[len(inputs) :], outs, strict=True)}
    return run
