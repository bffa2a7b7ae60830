"""The CPU's row kernel: a formula with sums and maxima along one axis. It makes a pass for each, and one to write.

Its lanes lie `along` a row, or else across neighbouring rows. Its job ends with the row's length, and each operand's
stride between rows and within one.
"""

from typing import Any

from numba import njit

from ..._graph.formula import Formula
from ..._graph.reductions import Reduction, passes_of
from ..._runtime.numba_internals import BARE
from ..primitives.cpu_vectors import Vectors, advanced, constants, exchanged, only_first, prefetcher
from ..primitives.functions import on_cpu_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..primitives.memory import read

_BLOCK = 512  # terms that a lane adds before they join its total


def _reducer(
    reduction: Reduction, term: Formula, vectors: Vectors, lanes: int, along: bool, parks: bool, spans: list[int]
) -> Any:
    """One pass, which `parks` its terms in the output if the last pass can start from them."""
    load, store, term_of, prefetch = vectors.load, vectors.store, on_cpu_vectors(term), prefetcher(spans)
    start = constants(reduction.start, term.outputs[0].width, lanes)
    add, merge, settle = on_values(reduction.add), on_values(reduction.merge), on_values(reduction.settle)
    step, levels = (lanes, lanes.bit_length() - 1) if along else (1, 0)

    @njit(inline="always", **BARE)
    def reduce(starts: Any, length: int, within: Any, rows: int, spread: Any, known: Any) -> Any:
        def terms_at(index: int, count: int) -> Any:
            places = advanced(starts, index, within)
            prefetch(advanced(places, lanes, spread))
            terms = term_of(load(places, count, spread), known)
            if parks:
                store(places, terms, count, spread)
            return terms

        state, whole = start(), length - length % step
        for first in range(0, whole, _BLOCK * step):
            block = start()
            for index in range(first, min(first + _BLOCK * step, whole), step):
                block = add(block, terms_at(index, lanes if along else rows))
            state = settle(merge(state, block)) if first else block
        if along and whole < length:
            state = add(state, only_first(length - whole, terms_at(whole, length - whole), start()))
        keep_loops_rolled()
        for level in range(levels):  # a butterfly leaves the row's total in every lane
            state = merge(state, exchanged(state, lanes >> level + 1))
        unroll_loops()
        return known + state

    return reduce


@njit(inline="always", **BARE)
def _no_pass(starts: Any, length: int, within: Any, rows: int, spread: Any, known: Any) -> Any:
    return known


def rows_kernel(op: Formula, along: bool, spacing: tuple[int | None, ...], lanes: int) -> Any:
    """For one or two reductions. `spacing` is each operand's stride from lane to lane, or None if it has gaps."""
    (*earlier, last), finish, from_terms = passes_of(op)
    operands, parameter_count = len(op.dtypes), len(op.parameters)
    vectors, parks = Vectors(op, lanes, spacing), bool(from_terms) and last[1].outputs[0].width.dtype == op.dtypes[-1]
    # Across rows, a pass hops too far for the processor to follow, so the second asks for the next rows' items.
    spans = [] if along else [lanes * (stride or 0) for stride in spacing]
    first_pass = _reducer(*earlier[0], vectors, lanes, along, False, []) if earlier else _no_pass
    second_pass = _reducer(*last, vectors, lanes, along, parks, spans)
    activation = on_cpu_vectors(from_terms if from_terms and parks else finish)
    load, store, step = vectors.load_outputs if parks else vectors.load, vectors.store, lanes if along else 1

    @njit(**BARE)
    def kernel(job: int, start: int, stop: int) -> int:
        addresses, parameters, (length,), between, within = read(job, operands, parameter_count, 1, operands, operands)
        spread, whole = within if along else between, length - length % step

        def write(places: Any, count: int, known: Any) -> None:
            store(places, activation(load(places, count, spread), known), count, spread)

        for row in range(start, stop, 1 if along else lanes):
            starts, rows = advanced(addresses, row, between), stop - row
            so_far = first_pass(starts, length, within, rows, spread, parameters)
            known = second_pass(starts, length, within, rows, spread, so_far)
            for index in range(0, whole, step):
                write(advanced(starts, index, within), lanes if along else rows, known)
            if along and whole < length:
                write(advanced(starts, whole, within), length - whole, known)
        keep_loops_rolled()
        return 0

    return kernel
