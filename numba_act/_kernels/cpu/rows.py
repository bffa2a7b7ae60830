"""The CPU's row kernel: a formula with sums and maxima along one axis. It makes its passes, and then one to write.

A vector's lanes lie either along a row, so that it holds neighbouring columns, or across rows, so that it holds one
column of neighbouring rows. The kernel follows strides by itself, and needs no buffers. Its loop is over blocks: a
block is one piece of each of a few neighbouring rows.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from numba import int64, njit, uint64

from ..._graph.folds import LONG_RUN
from ..._graph.formula import Formula
from ..._graph.passes import Pass, Passes, passes_of
from ..._graph.real import Real
from ..._runtime.numba_internals import BARE, INNER, Jitted
from ..primitives.cpu_vectors import (
    Spacing,
    Vectors,
    advanced,
    constants,
    counter,
    exchanged,
    only_first,
    prefetcher,
)
from ..primitives.functions import on_cpu_vectors, on_several_registers, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from ..primitives.memory import call
from ..primitives.pointers import pointer_to
from ..records import record
from ..tasks import KernelJob

Words = tuple[int, ...]  # an address or a stride for each operand
Numbers = tuple[Any, ...]  # vectors, or the bits of parameters

# LLVM inlines such a function, in half the time that Numba would take.
_PART_OF_THE_KERNEL = {**INNER, "forceinline": True}


@record
class Level:
    """One of the nested loops that count out the blocks."""

    size: int
    rows: int  # how far a turn of it moves among the neighbours
    columns: int  # and along the row
    strides: tuple[int, ...]


@record
class RowsJob(KernelJob):
    row_length: int
    piece_length: int
    neighbours: int
    rows_in_a_block: int
    row_strides: tuple[int, ...]  # each operand's bytes from one row to the next
    column_strides: tuple[int, ...]  # and from one column to the next
    levels: list[Level]  # from the innermost out


class Arrangement(NamedTuple):
    """What is fixed about a kernel's loops while it compiles."""

    along: bool  # the lanes lie along a row, and not across rows
    spacing: Spacing  # of the operands, from lane to lane
    lanes: int
    moves: tuple[bool, ...]  # whether each operand varies along the row
    is_common: tuple[bool, ...]  # and whether neighbouring rows have the same, as they have a weight
    is_long: bool  # a row that is not gains nothing from prefetching
    has_long_formula: bool
    sums: int  # the last operands, which are summed over the rows of a block. They are contiguous

    @property
    def step(self) -> int:
        """The columns in a vector."""
        return self.lanes if self.along else 1


class Piece(NamedTuple):
    """Of one row, or of a vector's worth of rows."""

    starts: Words
    first_column: int
    length: int
    lanes: int  # that a whole vector uses
    column_strides: Words
    lane_strides: Words
    next_starts: Words  # of the piece that comes next
    parameters: Numbers


def _prefetcher(passes: Passes, how: Arrangement, stage: int) -> Jitted:
    """`prefetch(piece, column)`, for a pass or the finish. They work from the cache, so memory can fetch the next row.

    Along a row, each stage fetches its share of it. With no more stages than inputs, memory is never idle anyway,
    unless the formula is long. Across rows, the last pass fetches it all.
    """
    stages = len(passes.passes) + bool(passes.moving_outputs)
    shares = stages if how.along else 1
    if how.along:
        inputs = sum(not how.is_common[k] for k in passes.moving_inputs)
        is_its_turn = how.is_long and (stages > max(inputs, 1) or how.has_long_formula)
    else:
        is_its_turn = stage == len(passes.passes) - 1
    share = stage if how.along else 0
    spans = [how.lanes * (gap or 0) // shares for gap in how.spacing]
    streams = [
        is_its_turn and moves and not is_common for moves, is_common in zip(how.moves, how.is_common, strict=True)
    ]
    ask = prefetcher([span if is_wanted else 0 for span, is_wanted in zip(spans, streams, strict=True)])

    @njit(inline="always", **BARE)
    def prefetch(piece: Piece, column: int) -> None:
        ask(
            advanced(
                piece.next_starts, int64(uint64(share * piece.length + column) // uint64(shares)), piece.column_strides
            )
        )

    return prefetch


def _pass(each: Pass, passes: Passes, vectors: Vectors, how: Arrangement, *, stores_terms: bool) -> Jitted:
    """A function that reduces a piece, and appends the results to what is `known`.

    It `stores_terms` in the output if the pass that writes can start from those.
    """
    along = how.along
    lanes = how.lanes
    step = how.step
    load = vectors.loading(passes.moving_inputs)
    store = vectors.storing(passes.moving_outputs)
    columns = counter(passes.width, lanes, counts_lanes=along)
    for_the_row = on_cpu_vectors(each.terms.for_the_row)
    terms_of = on_several_registers(each.terms.for_an_element)

    prefetch = _prefetcher(passes, how, passes.passes.index(each))

    folds = each.folds
    empty = constants(folds.start, passes.width, lanes)
    idle_terms = constants(folds.idle_terms, passes.width, lanes)
    add = on_values(lambda state, terms: folds.add(state, [[term] for term in terms]))
    merge = on_values(folds.merge)
    settle = on_values(folds.settle)
    close = on_values(folds.close)
    join = on_values(folds.join)
    run_columns = folds.run * step
    unsettled_columns = LONG_RUN * step
    levels = lanes.bit_length() - 1 if along else 0

    @njit(**_PART_OF_THE_KERNEL)
    def run_pass(piece: Piece, known: Numbers) -> Numbers:
        shared = piece.parameters + for_the_row(known, piece.parameters)

        def terms_at(column: int, count: int) -> Numbers:
            places = advanced(piece.starts, column, piece.column_strides)
            prefetch(piece, column)
            terms = terms_of(load(places, count, piece.lane_strides) + columns(piece.first_column + column), shared)
            if stores_terms:
                store(places, terms, count, piece.lane_strides)
            return terms

        length = piece.length
        whole = length - length % step  # the columns that fill whole vectors
        state = empty()
        for first in range(0, whole, run_columns):
            run = empty()
            for column in range(first, min(first + run_columns, whole), step):
                run = add(run, terms_at(column, lanes if along else piece.lanes))
            state = merge(state, run) if first else run
            if first and first % unsettled_columns == 0:
                state = settle(state)
        if along and whole < length:
            state = add(state, only_first(length - whole, terms_at(whole, length - whole), idle_terms()))
        keep_loops_rolled()

        closed = close(state)
        for level in range(levels):  # a butterfly leaves the row's results in every lane
            closed = join(closed, exchanged(closed, lanes >> (level + 1)))
        unroll_loops()
        return known + closed

    return run_pass


@njit(inline="always", **BARE)
def _no_pass(piece: Piece, known: Numbers) -> Numbers:
    return known


def _in_turn(earlier: Jitted, later: Jitted) -> Jitted:
    @njit(inline="always", **BARE)
    def both(piece: Piece, known: Numbers) -> Numbers:
        return later(piece, earlier(piece, known))

    return both


def _finish(passes: Passes, vectors: Vectors, how: Arrangement, *, from_terms: bool) -> Jitted:
    """A function that writes a piece's moving outputs, and adds to its sums."""
    if not passes.moving_outputs:
        return _no_pass
    along, lanes, moves, sums = how.along, how.lanes, how.moves, how.sums
    step = how.step
    stage = passes.from_terms if passes.from_terms and from_terms else passes.finish
    load = vectors.loading(passes.moving_outputs if from_terms else passes.moving_inputs)
    load_sums = vectors.loading(range(len(moves) - sums, len(moves)))
    store = vectors.storing(passes.moving_outputs)
    columns = counter(passes.width, lanes, counts_lanes=along)
    for_the_row = on_cpu_vectors(stage.for_the_row)
    prefetch = _prefetcher(passes, how, len(passes.passes))
    outputs_of = on_several_registers(stage.for_an_element)

    @on_values
    def with_sums(outputs: list[Real], sums_so_far: list[Real]) -> list[Real]:
        first_sum = len(outputs) - sums
        return [*outputs[:first_sum], *map(Real.__add__, outputs[first_sum:], sums_so_far)]

    @njit(**_PART_OF_THE_KERNEL)
    def finish(piece: Piece, known: Numbers) -> Numbers:
        shared = piece.parameters + for_the_row(known, piece.parameters)

        def write(column: int, count: int) -> None:
            places = advanced(piece.starts, column, piece.column_strides)
            prefetch(piece, column)
            inputs = load(places, count, piece.lane_strides) + columns(piece.first_column + column)
            outputs = with_sums(outputs_of(inputs, shared), load_sums(places, count, piece.lane_strides))
            store(places, outputs, count, piece.lane_strides)

        whole = piece.length - piece.length % step
        for column in range(0, whole, step):
            write(column, lanes if along else piece.lanes)
        if along and whole < piece.length:
            write(whole, piece.length - whole)
        keep_loops_rolled()
        return known

    return finish


def _keeps_terms_in_output(formula: Formula, passes: Passes, how: Arrangement) -> bool:
    """Softmax's last terms are its exponentials. If the output can hold them exactly, they are computed only once."""
    dtypes = [formula.dtypes[k] for k in passes.moving_outputs]
    return passes.from_terms is not None and not how.sums and dtypes == [passes.width.dtype]


def rows_kernel(formula: Formula, how: Arrangement) -> Jitted:
    along, lanes, moves, sums = how.along, how.lanes, how.moves, how.sums
    operands = len(moves)
    job_at = pointer_to(
        RowsJob,
        addresses=operands,
        parameters=len(formula.parameters),
        row_strides=operands,
        column_strides=operands,
        strides=operands,
    )
    vectors = Vectors(formula, lanes, how.spacing)
    passes = passes_of(formula, moves)

    from_terms = _keeps_terms_in_output(formula, passes, how)
    stages: list[Callable[..., Any]] = [
        _pass(each, passes, vectors, how, stores_terms=from_terms and each is passes.passes[-1])
        for each in passes.passes
    ]
    run_stages = reduce(_in_turn, [*stages, _finish(passes, vectors, how, from_terms=from_terms)])

    as_number = counter(passes.width, lanes, counts_lanes=False)
    load_fixed = vectors.loading(passes.fixed_inputs)
    store_fixed = vectors.storing(passes.fixed_outputs)
    row_results = on_cpu_vectors(passes.row_results)
    rows_in_a_vector = 1 if along else lanes
    sum_bytes = formula.itemsizes[-1]

    @njit(**BARE)
    def kernel(job_address: int, start: int, stop: int) -> int:
        job = job_at(job_address)
        parameters = job.parameters
        levels = job.levels
        row_strides = job.row_strides
        column_strides = job.column_strides
        lane_strides = column_strides if along else row_strides

        for block in range(start, stop):
            # A block's number is unravelled into an index for each loop, as a flat index is into a shape.
            origin = job.addresses
            first_row = 0
            first_column = 0
            remaining = block
            for depth in range(len(levels)):
                level = levels[depth]
                remaining, index = divmod(remaining, level.size)
                origin = advanced(origin, index, level.strides)
                first_row += index * level.rows
                first_column += index * level.columns
            rows = min(job.rows_in_a_block, job.neighbours - first_row)
            length = min(job.piece_length, job.row_length - first_column)

            for k in range(operands - sums, operands):
                call("memset", origin[k], 0, length * sum_bytes)
            keep_loops_rolled()

            for row in range(0, rows, rows_in_a_vector):
                starts = advanced(origin, row, row_strides)
                next_starts = advanced(starts, rows_in_a_vector, row_strides)
                if along and length < job.row_length:
                    next_starts = advanced(starts, length, column_strides)
                count = lanes if along else rows - row
                piece = Piece(
                    starts, first_column, length, count, column_strides, lane_strides, next_starts, parameters
                )
                known = run_stages(piece, as_number(length) + load_fixed(starts, count, lane_strides))
                store_fixed(starts, row_results(known, parameters), 1 if along else count, lane_strides)
        keep_loops_rolled()
        return 0

    return kernel
