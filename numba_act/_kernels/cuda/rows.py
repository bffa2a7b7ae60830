"""The GPU's row kernel: a formula with sums or maxima along one axis, such as softmax or a norm.

`passes_of` cuts the formula at its reductions. The kernel makes its passes over the row (see passes.py), and then
writes the outputs. Softmax finds max(x), then the sum of the terms exp(x - max), and then writes term / sum.

A team of threads shares each row (see teams.py). If the members' registers can hold the whole row, it is resident, and
is loaded once. Otherwise it is streamed: every pass loads it again, a tile at a time.

A locator turns the numbers of vectors into places: `locate(first, spacing, count, origin, nest)`. A number past `count`
gets the last place, so a load is always safe. What is loaded there is then left out of the sums and the stores.

Across rows, a team has a row in each lane, and "a row" below means all of those together. If rows are cut into pieces,
it means one piece.

The functions outside `@cuda.jit` run once, to build the kernel. Their variables are constants inside it, so an `if` on
one of them costs nothing. `index(...)` is a cast. `unroll_loops()` and `keep_loops_rolled()` are hints, each for every
earlier loop in its function that has no hint yet.
"""

from typing import NamedTuple

from ..._graph.formula import Formula
from ..primitives.cuda_clusters import MAILBOX_BYTES, cluster_number, cluster_size, rank_in_cluster
from ..primitives.cuda_vectors import prefetcher, quotient, replacer
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .clusters import open_mailboxes
from .passes import Along, Share, TeamsTools
from .places import Access, Compiled, Divisor, Nest, Parameters, Place, Tile, locator
from .teams import Teamwork
from .threads import cuda


class RowGeometry(NamedTuple):
    """The layout of one launch."""

    rows: int
    row_starts: Nest  # leads from a row's number to its start
    along: Along
    rows_ahead: int  # how far on is the row to prefetch, or 0 for none
    piece_length: int  # in vectors
    whole_rows: Divisor  # their first pieces are numbered first, and then their second ones


def rows_kernel(formula: Formula, access: Access, work: Teamwork) -> Compiled:
    index = access.index
    as_indices = access.as_indices
    is_across = work.is_across
    tile_vectors = work.vectors
    resident = work.resident
    inside = work.inside
    in_cluster = work.in_cluster
    in_pieces = work.in_pieces

    tools = TeamsTools(formula, access, work)
    passes = tools.passes
    locate_row = locator(index, vectors=1)
    locate_tile = tools.locate_tile
    load = tools.vectors.load
    store = tools.vectors.storing(passes.moving_outputs)
    prefetch = prefetcher(work.streaming_inputs(passes))
    table_slots = tools.table_slots
    real = tools.real
    pass_count = len(passes.passes)
    reduce_row = tools.reducer()
    write_row_results = tools.row_writer()

    # Softmax's outputs need only the last pass's terms. A resident row still has them, and need not compute them again.
    reuses_terms = tools.keeps_terms
    for_the_row, finish = tools.evaluators(passes.from_terms if passes.from_terms and reuses_terms else passes.finish)
    has_moving_outputs = bool(passes.moving_outputs)

    # A weight comes from the cache. Loaded late, it leaves its registers free while the team waits for memory.
    with_late_inputs = replacer([k in work.late_inputs(passes) for k in passes.moving_inputs])

    @cuda.jit(launch_bounds=work.launch_bounds, lto=False)
    def kernel(addresses: Place, parameters: Parameters, wide_geometry: RowGeometry) -> None:
        geometry = RowGeometry(*as_indices(wide_geometry))  # in 32 bits, if those will do
        along = Along(*geometry.along)
        table = cuda.shared.array(table_slots, real, alignment=MAILBOX_BYTES)  # for merging

        # Find this thread's row. Along rows, a block's x counts members and its y teams; across rows, the reverse.
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        width, height = cuda.blockDim.x, cuda.blockDim.y
        member = index(y if is_across else x)
        members = index(height if is_across else width)
        team = x if is_across else y
        teams = width if is_across else height
        row = index(index(cuda.blockIdx.x) * teams + team)
        if in_cluster:
            open_mailboxes(table, pass_count)
            member = index(rank_in_cluster() * width + x)
            members = index(cluster_size() * width)
            row = index(cluster_number())
        # A team that is past the last row gets the last row's start. It stays, since merging needs every thread.
        (start,) = locate_row(row, 0, geometry.rows, addresses, geometry.row_starts)

        before = index(0)  # the vectors of earlier pieces
        length = along.length
        if in_pieces:
            _, reciprocal, shift = geometry.whole_rows
            before = index(quotient(min(row, index(geometry.rows - 1)), reciprocal, shift) * geometry.piece_length)
            length = min(geometry.piece_length, index(length - before))
        share = Share(start, member, members, before, length, along)

        def write(first: int, places: tuple[Place, ...], outputs: Tile) -> None:
            """Stores a tile that begins at vector `first`, but nothing past the row's end or past the last row."""
            for k in range(tile_vectors):
                if (k < inside or index(first + k * members) < length) and row < geometry.rows:
                    store(places[k], outputs[k])
            unroll_loops()

        # Load this member's part of a resident row. A streamed row never uses it, so the compiler drops the load.
        places = locate_tile(share, start, member)
        held = load(places)

        # Ask the cache for a row that a later block will load, so that memory works while this team computes.
        if resident and geometry.rows_ahead > 0 and index(row + geometry.rows_ahead) < geometry.rows:
            later_row = index(row + geometry.rows_ahead)
            (later_start,) = locate_row(later_row, 0, geometry.rows, addresses, geometry.row_starts)
            prefetch(locate_tile(share, later_start, member))

        known, last_terms = reduce_row(share, held, parameters, table)
        shared = parameters + for_the_row(known, parameters)

        if resident:
            inputs = last_terms if reuses_terms else with_late_inputs(held, load(places))
            write(member, places, finish(share, inputs, member, shared))
        elif has_moving_outputs:
            first = member
            while first < length:
                places = locate_tile(share, start, first)
                write(first, places, finish(share, load(places), first, shared))
                first = index(first + members * tile_vectors)
        keep_loops_rolled()  # the `while` loop above

        if member == 0 and row < geometry.rows:
            write_row_results(share, known, parameters)

    return kernel
