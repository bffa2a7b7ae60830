"""The CPU's row kernel: a formula with sums and maxima along one axis. It makes a pass for each, and one to write.

A vector's lanes lie either along a row, so that it holds neighbouring columns, or across rows, so that it holds one
column of neighbouring rows. The kernel follows strides by itself, and needs no buffers.
"""

from typing import Any

from numba import njit

from ..._graph.formula import Formula
from ..._graph.reductions import Reduction, passes_of
from ..._runtime.numba_internals import BARE, Jitted
from ..primitives.cpu_vectors import Spacing, Vectors, advanced, constants, exchanged, only_first, prefetcher
from ..primitives.functions import on_cpu_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..primitives.pointers import pointer_to
from ..records import record
from ..tasks import KernelJob

Words = tuple[int, ...]  # an address or a stride for each operand
Numbers = tuple[Any, ...]  # vectors, or the bits of parameters

_BLOCK = 512  # terms that a lane adds before they join its total, which bounds the rounding of a long row


@record
class RowsJob(KernelJob):
    row_length: int
    row_strides: tuple[int, ...]  # each operand's bytes from one row to the next
    column_strides: tuple[int, ...]  # and from one column to the next


def _reduction_pass(
    reduction: Reduction,
    term: Formula,
    vectors: Vectors,
    along: bool,
    *,
    stores_terms: bool = False,
    prefetched_bytes: Words = (),
) -> Jitted:
    """A function that reduces a row, or a vector's worth of rows, and appends the result to what is `known`.

    It `stores_terms` in the output if the pass that writes can start from those.
    """
    lanes = vectors.lanes
    load = vectors.load
    store = vectors.store
    prefetch = prefetcher(prefetched_bytes)
    term_of = on_cpu_vectors(term)
    empty = constants(reduction.start, term.outputs[0].width, lanes)
    add = on_values(reduction.add)
    merge = on_values(reduction.merge)
    settle = on_values(reduction.settle)
    step = lanes if along else 1  # the columns in a vector
    levels = lanes.bit_length() - 1 if along else 0

    @njit(inline="always", **BARE)
    def reduce(
        starts: Words, length: int, column_strides: Words, rows_left: int, lane_strides: Words, known: Numbers
    ) -> Numbers:
        def terms_at(column: int, count: int) -> Numbers:
            places = advanced(starts, column, column_strides)
            prefetch(advanced(places, lanes, lane_strides))
            terms = term_of(load(places, count, lane_strides), known)
            if stores_terms:
                store(places, terms, count, lane_strides)
            return terms

        state = empty()
        whole = length - length % step  # the columns that fill whole vectors
        for first in range(0, whole, _BLOCK * step):
            block = empty()
            for column in range(first, min(first + _BLOCK * step, whole), step):
                block = add(block, terms_at(column, lanes if along else rows_left))
            state = settle(merge(state, block)) if first else block
        if along and whole < length:
            state = add(state, only_first(length - whole, terms_at(whole, length - whole), empty()))
        keep_loops_rolled()

        for level in range(levels):  # a butterfly leaves the row's total in every lane
            state = merge(state, exchanged(state, lanes >> (level + 1)))
        unroll_loops()
        return known + state

    return reduce


@njit(inline="always", **BARE)
def _no_pass(
    starts: Words, length: int, column_strides: Words, rows_left: int, lane_strides: Words, known: Numbers
) -> Numbers:
    return known


def rows_kernel(formula: Formula, along: bool, spacing: Spacing, lanes: int) -> Jitted:
    """For a formula with one or two reductions. Its loop is over rows."""
    operands = len(formula.dtypes)
    job_at = pointer_to(
        RowsJob, addresses=operands, parameters=len(formula.parameters), row_strides=operands, column_strides=operands
    )
    vectors = Vectors(formula, lanes, spacing)
    passes = passes_of(formula)
    *earlier, (last_reduction, last_term) = passes.reductions

    # Softmax's last terms are its exponentials. If the output can hold them exactly, they are computed only once.
    if passes.from_terms and last_term.outputs[0].width.dtype == formula.dtypes[-1]:
        stores_terms = True
        load = vectors.load_outputs
        finish = on_cpu_vectors(passes.from_terms)
    else:
        stores_terms = False
        load = vectors.load
        finish = on_cpu_vectors(passes.finish)
    store = vectors.store

    # Across rows, a pass hops too far for the processor to follow, so the second asks for the next rows' items.
    prefetched_bytes = () if along else tuple(lanes * (stride or 0) for stride in spacing)
    first_pass = _reduction_pass(*earlier[0], vectors, along) if earlier else _no_pass
    second_pass = _reduction_pass(
        last_reduction, last_term, vectors, along, stores_terms=stores_terms, prefetched_bytes=prefetched_bytes
    )
    step = lanes if along else 1  # the columns in a vector
    rows_in_a_vector = 1 if along else lanes

    @njit(**BARE)
    def kernel(job_address: int, start: int, stop: int) -> int:
        job = job_at(job_address)
        addresses = job.addresses
        parameters = job.parameters
        length = job.row_length
        row_strides = job.row_strides
        column_strides = job.column_strides
        lane_strides = column_strides if along else row_strides
        whole = length - length % step

        def write(places: Words, count: int, known: Numbers) -> None:
            store(places, finish(load(places, count, lane_strides), known), count, lane_strides)

        for row in range(start, stop, rows_in_a_vector):
            starts = advanced(addresses, row, row_strides)
            rows_left = stop - row
            known_at_first = first_pass(starts, length, column_strides, rows_left, lane_strides, parameters)
            known = second_pass(starts, length, column_strides, rows_left, lane_strides, known_at_first)
            for column in range(0, whole, step):
                write(advanced(starts, column, column_strides), lanes if along else rows_left, known)
            if along and whole < length:
                write(advanced(starts, whole, column_strides), length - whole, known)
        keep_loops_rolled()
        return 0

    return kernel
