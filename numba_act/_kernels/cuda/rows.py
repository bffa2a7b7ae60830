"""The GPU's row kernel: a formula with one or two sums or maxima along one axis, such as softmax.

`passes_of` cuts the formula at its reductions. The kernel makes a pass over the row for each of them, and then writes
the outputs. Softmax finds max(x), then the sum of the terms exp(x - max), and then writes term / sum. Each pass's
result becomes one more parameter of the pieces after it. `known` is the op's own parameters and those results so far.

A team of threads shares each row (see teams.py). In a pass, each member folds its own terms into a state, and the team
then merges its states (see merging.py). If the members' registers can hold the whole row, it is resident, and is
loaded once. Otherwise it is streamed: every pass loads it again, a tile at a time. A resident row fits exactly if it
has just as many vectors as its team holds, and then nothing need test for its end.

A locator turns the numbers of vectors into places: `locate(first, spacing, count, origin, nest)`. A number past `count`
gets the last place, so a load is always safe. What is loaded there is then left out of the sums and the stores.

Across rows, a team has a row in each lane, and "a row" below means all of those together.

The functions outside `@cuda.jit` run once, to build the kernel. Their variables are constants inside it, so an `if` on
one of them costs nothing. `index(...)` is a cast. `unroll_loops()` and `keep_loops_rolled()` are hints, each for every
earlier loop in its function that has no hint yet.
"""

from typing import NamedTuple

import numpy as np

from ..._graph import reductions
from ..._graph.formula import Formula
from ..._graph.real import Real
from ..._graph.reductions import Reduction, passes_of
from ..primitives.cuda_vectors import advanced, copies, prefetcher, replaced
from ..primitives.functions import on_cuda_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .merging import States, team_merger
from .places import Access, Compiled, Nest, Parameters, Place, Strides, Tile, locator
from .teams import Teamwork
from .threads import cuda

# In vectors. Along a longer row, the roundings of a sum's low part would add up, so it is settled after every tile.
_LONGEST_UNSETTLED_ROW = 4096


class RowGeometry(NamedTuple):
    """The layout of one launch."""

    rows: int
    row_starts: Nest  # leads from a row's number to its start
    length: int  # of a row, in vectors
    along_row: Nest  # leads from a row's start to one of its vectors
    team_strides: Strides  # from one of a member's vectors to its next
    rows_ahead: int  # how far on is the row to prefetch, or 0 for none


class Share(NamedTuple):
    """One thread's share of the work: the vectors numbered member, member + members and so on, of one row."""

    start: Place  # of the row
    member: int  # this thread's number in its team
    members: int  # the size of the team
    geometry: RowGeometry


def rows_kernel(formula: Formula, access: Access, work: Teamwork) -> Compiled:
    index = access.index
    as_indices = access.as_indices
    is_across = work.is_across
    tile_vectors = work.vectors
    resident = work.resident
    fits_exactly = work.full

    locate_row = locator(index, vectors=1)
    locate_tile = _tile_locator(access, work)
    load = access.vectors(formula).load
    store = access.vectors(formula).store
    prefetch = prefetcher(range(len(formula.inputs)))

    passes = passes_of(formula)
    each_pass = [_pass(reduction, term, access, work, locate_tile) for reduction, term in passes.reductions]
    assert len(each_pass) <= 2, "the row kernel makes one or two passes"
    has_two_passes = len(each_pass) == 2
    first_pass = each_pass[0]
    last_pass = each_pass[-1]

    # Softmax's outputs need only the last pass's terms. A resident row still has them, and need not compute them again.
    from_terms = passes.from_terms if resident else None
    reuses_terms = from_terms is not None
    finish = on_cuda_vectors(from_terms or passes.finish)

    @cuda.jit(launch_bounds=work.launch_bounds, lto=False)
    def kernel(addresses: Place, parameters: Parameters, wide_geometry: RowGeometry) -> None:
        geometry = RowGeometry(*as_indices(wide_geometry))  # in 32 bits, if those will do

        # Find this thread's row. Along rows, a block's x counts members and its y teams; across rows, the reverse.
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        width, height = cuda.blockDim.x, cuda.blockDim.y
        member = index(y if is_across else x)
        members = index(height if is_across else width)
        team = x if is_across else y
        teams = width if is_across else height
        row = index(index(cuda.blockIdx.x) * teams + team)
        # A team that is past the last row gets the last row's start. It stays, since merging needs every thread.
        (start,) = locate_row(row, 0, geometry.rows, addresses, geometry.row_starts)
        share = Share(start, member, members, geometry)

        def write(first: int, places: tuple[Place, ...], outputs: Tile) -> None:
            """Stores a tile that begins at vector `first`, but nothing past the row's end or past the last row."""
            for k in range(tile_vectors):
                if (fits_exactly or index(first + k * members) < geometry.length) and row < geometry.rows:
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

        if has_two_passes:
            known_so_far, _ = first_pass(share, held, parameters)
        else:
            known_so_far = parameters
        known, last_terms = last_pass(share, held, known_so_far)

        if resident:
            write(member, places, finish(last_terms if reuses_terms else held, known))
        else:
            first = member
            while first < geometry.length:
                places = locate_tile(share, start, first)
                write(first, places, finish(load(places), known))
                first = index(first + members * tile_vectors)
        keep_loops_rolled()  # the `while` loop above

    return kernel


def _pass(reduction: Reduction, term: Formula, access: Access, work: Teamwork, locate_tile: Compiled) -> Compiled:
    """Makes `run_pass`, which reduces the values of `term` along the row."""
    index = access.index
    tile_vectors = work.vectors
    resident = work.resident
    fits_exactly = work.full
    rows_in_vector = access.lanes if work.is_across else 1

    real = np.dtype(term.outputs[0].width.dtype).type
    empty = tuple(map(real, reduction.start))
    load = access.vectors(term).load
    terms_of = on_cuda_vectors(term)
    merge_team = team_merger(reduction, real, access.lanes, work)

    # `on_values` traces a function of `Real`s into device code. A tile is indexed as tile[vector][operand][lane].
    @on_values
    def add(states: list[reductions.State], tile: list[list[list[Real]]]) -> list[reductions.State]:
        """Along a row, all lanes go to the one state. Across rows, lane k of each vector goes to state k."""
        terms = tuple(lane for (vector,) in tile for lane in vector)  # a term is one operand
        return [reduction.add(state, terms[k::rows_in_vector]) for k, state in enumerate(states)]

    @on_values
    def settle(states: list[reductions.State]) -> list[reductions.State]:
        return [reduction.settle(state) for state in states]

    @on_values
    def as_parameters(states: list[reductions.State]) -> list[tuple[Real, ...]]:
        """Each part of the state becomes a parameter, with a lane for each row."""
        return list(zip(*states, strict=True))

    @cuda.jit(device=True)
    def run_pass(share: Share, held: Tile, known: Parameters) -> tuple[Parameters, Tile]:
        """Gives the tuple `known` with the row's result appended, and the terms of the tile that is held."""
        length = share.geometry.length

        def add_within_row(states: States, terms: Tile, first: int) -> States:
            """Leaves out the vectors that are past the row's end."""
            for k in range(tile_vectors):
                added = add(states, (terms[k],))
                states = added if index(first + k * share.members) < length else states
            unroll_loops()
            return states

        states = copies(empty, rows_in_vector)
        held_terms = terms_of(held, known)
        if fits_exactly:
            states = add(states, held_terms)
        elif resident:
            states = add_within_row(states, held_terms, share.member)
        else:
            first = share.member
            while first < length:
                tile = load(locate_tile(share, share.start, first))
                states = add_within_row(states, terms_of(tile, known), first)
                if length > _LONGEST_UNSETTLED_ROW:
                    states = settle(states)
                first = index(first + share.members * tile_vectors)
        keep_loops_rolled()  # the `while` loop above

        merged = merge_team(states, share.member, share.members)
        return known + as_parameters(merged), held_terms

    return run_pass


def _tile_locator(access: Access, work: Teamwork) -> Compiled:
    """Makes `locate_tile(share, start, first)`: the places of a tile of the row at `start`, from vector `first` on."""
    index = access.index
    tile_vectors = work.vectors
    locate = locator(index, 1 if work.full else tile_vectors)

    @cuda.jit(device=True)
    def locate_each(share: Share, start: Place, first: int) -> tuple[Place, ...]:
        return locate(first, share.members, share.geometry.length, start, share.geometry.along_row)

    @cuda.jit(device=True)
    def locate_from_first(share: Share, start: Place, first: int) -> tuple[Place, ...]:
        """No vector of a full tile is past the row's end, so each is just a stride beyond the one before."""
        (place,) = locate(first, share.members, share.geometry.length, start, share.geometry.along_row)
        places = copies(place, tile_vectors)
        for k in range(1, tile_vectors):
            places = replaced(places, k, advanced(places[k - 1], index(1), share.geometry.team_strides))
        unroll_loops()
        return places

    return locate_from_first if work.full else locate_each
