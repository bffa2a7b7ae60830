"""A call that has once succeeded, cut down to the work that other arrays with the same signatures still need."""

import marshal
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from .arrays.adapter import Library
from .arrays.layout import HOST
from .arrays.lookup import library_of
from .plan import Plan

Repeat = Callable[[Sequence[Any], Sequence[float]], Any]  # of arrays and parameters

_PLAIN_PARAMETERS = frozenset((float, int, str))


class Prepared(NamedTuple):
    plan: Plan
    allocators: list[Callable[[Any], Any]]
    likes: list[int]
    allocate_scratch: Callable[[Any], Any] | None


def plain_signatures(arrays: Sequence[Any]) -> tuple[Hashable, ...] | None:
    """None unless the arrays are of one library, share its stream, and need neither adopting nor deferring."""
    library = library_of(type(arrays[0]))
    signatures: list[Hashable] = [library]
    for value in arrays:
        if library_of(type(value)) is not library or (signature := library.plain_signature(value)) is None:
            return None
        signatures.append(signature)
    return None if library.streams_by_array else tuple(signatures)


def plain_parameters(args: Sequence[Any], named: Mapping[str, Any]) -> Hashable:
    """A key for a call's parameters, or None. It holds their bytes, since -0.0 equals 0.0 and True equals 1."""
    values = (*args, *named.values())
    return (*named, marshal.dumps(values, 2)) if _PLAIN_PARAMETERS.issuperset(map(type, values)) else None


def for_any_inputs(prepared: Prepared, library: Library) -> Repeat:
    plan, allocators, likes, allocate_scratch = prepared
    count, lead, address = len(likes), likes[0], library.address
    allocations = list(zip(allocators, likes, strict=True)) + ([(allocate_scratch, lead)] if allocate_scratch else [])

    def repeat(inputs: Sequence[Any], parameters: Sequence[float]) -> Any:
        made = [allocate(inputs[like]) for allocate, like in allocations]
        stream = 0 if plan.device == HOST else library.stream(inputs[lead])
        plan.launch([*map(address, inputs), *map(address, made)], plan.pack(*parameters), stream)
        return made[0] if count == 1 else tuple(made[:count])

    return repeat


def into_one_out(prepared: Prepared, library: Library) -> Repeat:
    """It is given the inputs and then `out`, and declines, with None, if they overlap."""
    plan, address = prepared.plan, library.address

    def repeat(arrays: Sequence[Any], parameters: Sequence[float]) -> Any:
        out, addresses = library.adopt_out("out", arrays[-1]), [*map(address, arrays)]
        for hazard in plan.hazards:
            if hazard.arises(addresses):
                return None
        plan.launch(addresses, plan.pack(*parameters), 0 if plan.device == HOST else library.stream(out))
        library.wrote(out)
        return out

    return repeat


def for_one_input(prepared: Prepared, library: Library, parameters: Sequence[float]) -> Callable[[Any], Any]:
    plan, (allocate,), *_ = prepared
    launch, packed, address, stream = plan.launch, plan.pack(*parameters), library.address, library.stream

    def on_host(x: Any) -> Any:
        y = allocate(x)
        launch([address(x), address(y)], packed, 0)
        return y

    def on_device(x: Any) -> Any:
        y = allocate(x)
        launch([address(x), address(y)], packed, stream(x))
        return y

    return on_host if plan.device == HOST else on_device
