"""The map kernel: a formula over contiguous operands.

It is written in vectors, not left to the vectoriser, which gives up when an output is also an input. All of an
element's inputs are read before any of its outputs is written. If it prefetches, its job ends with how many bytes
ahead to do so for each operand.
"""

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from ..._graph.formula import Formula
from ..._runtime.processor import processor
from ..primitives.arithmetic import bind
from ..primitives.integers import INT32, Int, loop
from ..primitives.tails import evaluate_around_tails
from ..tasks import task
from .frame import Frame, kernel, native_lanes

_CACHE_LINE = 64
_WORTH_ALIGNING = 1024
_REGISTERS_IN_FLIGHT = 4  # independent chains, to hide the latency of a polynomial


def _apply(frame: Frame, index: Int, mask: ir.Value | None = None, *, with_tails: bool = False) -> list[ir.Instruction]:
    formula = frame.formula
    places = [address + index * size for address, size in zip(frame.addresses, formula.itemsizes, strict=True)]
    inputs = [frame.load(k, places[k], mask) for k in range(len(formula.inputs))]
    evaluate = partial(evaluate_around_tails, frame.emitter) if with_tails else frame.emitter.evaluate
    outputs = evaluate(formula.outputs, frame.parameters | bind(formula.inputs, inputs))
    return [frame.store(k, places[k], value, mask) for k, value in enumerate(outputs, len(inputs))]


def _emit(formula: Formula, streaming: bool, prefetching: bool, job: Int, start: Int, stop: Int) -> None:
    edge = Frame(job, formula, native_lanes(formula))
    bulk = Frame(job, formula, edge.lanes * _REGISTERS_IN_FLIGHT)
    for holds in edge.emitter.either_way(formula.branch, edge.parameters):
        for frame in (edge, bulk):
            frame.parameters |= frame.emitter.assuming(formula.branch, holds)
        _emit_loops(edge, bulk, streaming, prefetching, start, stop, with_tails=not holds)  # a shortcut spares them


def _emit_loops(
    edge: Frame, bulk: Frame, streaming: bool, prefetching: bool, start: Int, stop: Int, *, with_tails: bool
) -> None:
    formula, builder, written = edge.formula, edge.builder, len(edge.formula.inputs)

    # The bulk starts where the first output meets a cache line, so that no store straddles two.
    address, itemsize = edge.addresses[written], formula.itemsizes[written]
    head = ((start.like(0) - address - start * itemsize) & (_CACHE_LINE - 1)) // itemsize
    first = (start + (head if streaming else head.only_if(stop - start > _WORTH_ALIGNING, 0))).at_most(stop)
    last = first + ((stop - first) & -bulk.lanes)

    cached = bulk.addresses[:written] if streaming else bulk.addresses
    ahead = [address + bulk.extra(k) for k, address in enumerate(cached) if prefetching]
    with loop(first, last, bulk.lanes) as index:
        for place, size in zip(ahead, formula.itemsizes, strict=False):
            for line in range(0, bulk.lanes * size, _CACHE_LINE):
                bulk.prefetch(place + index * size + line)
        store, *_ = _apply(bulk, index, with_tails=with_tails)
        if streaming:
            store.align = min(_CACHE_LINE, bulk.lanes * itemsize)
            store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))
    with loop(0, start.like(2)) as side:
        low, high = start.only_if(side.equals(0), last), first.only_if(side.equals(0), stop)
        with loop(low, high, edge.lanes) as index:
            _apply(edge, index, edge.first(high - index))
    if streaming and processor().x86:
        builder.fence("seq_cst")


def define(formula: Formula, streaming: bool = False, prefetching: bool = False) -> Callable[[int, int, int], int]:
    return kernel(partial(_emit, formula, streaming, prefetching))


def map_task(formula: Formula, *, streaming: bool = False, prefetching: bool = False) -> int:
    """`streaming` writes past the caches, and needs the first output aligned to its itemsize."""
    options = streaming, prefetching
    return task(formula.name, partial(define, formula, *options), "map", formula.digest, options)
