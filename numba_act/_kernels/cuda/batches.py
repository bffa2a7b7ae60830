"""The GPU's row kernel for a formula that also has sums across rows, such as the gradient of a norm's weight.

A block takes a batch of neighbouring rows, and its teams take those in turn. A member always has the same columns, so
it keeps their sums in its registers. At the end the teams add theirs up, and the block writes one row of partial sums.
If batches are few, each gets a cluster of blocks instead.

Rows are resident. Few blocks fit a multiprocessor, so each team loads its next row before it computes this one.
"""

from typing import NamedTuple

from ..._graph.formula import Formula
from ..primitives.cuda_clusters import cluster_number, cluster_size, rank_in_cluster
from ..primitives.cuda_vectors import advanced, copies, prefetcher, quotient, replaced, replacer
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .merging import add_vectors, adder_over_teams
from .passes import Along, Share, TeamsTools
from .places import Access, Compiled, Divisor, Nest, Parameters, Place, Strides, locator
from .teams import Teamwork
from .threads import WARP, cuda


class BatchGeometry(NamedTuple):
    """The layout of one launch."""

    all_batches: int
    batch_starts: Nest  # leads from a batch's number to its first row, and to its partial sums
    batches: Divisor  # that a run of neighbours is cut into
    neighbours: int
    batch_length: int
    row_strides: Strides  # from a row to its neighbour
    along: Along
    rows_ahead: int  # how far on is the row to prefetch, or 0 for none


def batches_kernel(formula: Formula, access: Access, work: Teamwork, sums: int, has_clusters: bool) -> Compiled:
    index = access.index
    as_indices = access.as_indices
    lanes = access.lanes
    tile_vectors = work.vectors
    inside = work.inside

    tools = TeamsTools(formula, access, work)
    passes = tools.passes
    locate_batch = locator(index, vectors=1)
    locate_tile = tools.locate_tile
    load_as_stored = tools.vectors.load_as_stored
    widened = tools.vectors.widened_tile
    streaming_inputs = work.streaming_inputs(passes)
    with_streaming_inputs = replacer([k in streaming_inputs for k in passes.moving_inputs])
    prefetch = prefetcher(streaming_inputs)

    first_sum = len(passes.moving_outputs) - sums
    store_unsummed = tools.vectors.storing(passes.moving_outputs[:first_sum])
    store_sums = tools.vectors.storing(passes.moving_outputs[first_sum:])
    reduce_row = tools.reducer()
    write_row_results = tools.row_writer()
    for_the_row, finish = tools.evaluators(passes.finish)
    add_over_teams = adder_over_teams(tools.real, lanes, work.launch_bounds.threads, has_clusters)
    table_slots = tools.table_slots
    real = tools.real
    zero = real(0)
    ends_in_first_table = len(passes.passes) % 2 == 1  # which the next row's first pass will overwrite

    @cuda.jit(launch_bounds=work.launch_bounds, lto=False)
    def kernel(addresses: Place, parameters: Parameters, wide_geometry: BatchGeometry) -> None:
        geometry = BatchGeometry(*as_indices(wide_geometry))
        along = Along(*geometry.along)
        table = cuda.shared.array(table_slots, real)  # for merging
        member = index(cuda.threadIdx.x)
        members = index(cuda.blockDim.x)
        team = index(cuda.threadIdx.y)
        teams = index(cuda.blockDim.y)
        number = index(cuda.blockIdx.x)  # of the batch, among all
        if has_clusters:
            team = index(rank_in_cluster() * teams + team)
            teams = index(cluster_size() * teams)
            number = index(cluster_number())

        (origin,) = locate_batch(number, 0, geometry.all_batches, addresses, geometry.batch_starts)
        batches, reciprocal, shift = geometry.batches
        batch = index(number - quotient(number, reciprocal, shift) * batches)
        rows = min(geometry.batch_length, index(geometry.neighbours - batch * geometry.batch_length))

        def share_of(row: int) -> Share:
            """A team that is past the last row gets the last row. It stays, since merging needs every thread."""
            start = advanced(origin, min(index(row), index(rows - 1)), geometry.row_strides)
            return Share(start, member, members, index(0), along.length, along)

        def places_of(row: int) -> tuple[Place, ...]:
            share = share_of(row)
            return locate_tile(share, share.start, member)

        totals = copies(copies(copies(zero, lanes), sums), tile_vectors)
        stored = load_as_stored(places_of(team))
        row = team
        while index(row - team) < rows:
            held = widened(stored)
            stored = with_streaming_inputs(stored, load_as_stored(places_of(row + teams)))
            if geometry.rows_ahead > 0:
                prefetch(places_of(row + geometry.rows_ahead))

            share = share_of(row)
            known, _ = reduce_row(share, held, parameters, table)
            outputs = finish(share, held, member, parameters + for_the_row(known, parameters))
            if row < rows:
                places = places_of(row)
                for k in range(tile_vectors):
                    if k < inside or index(member + k * members) < along.length:
                        store_unsummed(places[k], outputs[k])
                    totals = replaced(totals, k, add_vectors(totals[k], outputs[k][first_sum:]))
                unroll_loops()
                if member == 0:
                    write_row_results(share, known, parameters)
            if ends_in_first_table and members > WARP:
                cuda.syncthreads()
            row = index(row + teams)
        keep_loops_rolled()

        places = places_of(0)
        for k in range(tile_vectors):
            of_batch = totals[k]
            for each in range(sums):
                of_batch = replaced(of_batch, each, add_over_teams(of_batch[each]))
            if team == 0 and index(member + k * members) < along.length:
                store_sums(places[k], of_batch)
        unroll_loops()

    return kernel
