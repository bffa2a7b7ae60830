"""How a team of GPU threads makes a formula's passes over its row.

In a pass, each member folds its own terms into a state, and the team then joins its states (see merging.py). `known`
is what the team knows of its row so far, as a vector for each number: with one lane, or across rows one for each row.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ..._graph import folds
from ..._graph.formula import Formula
from ..._graph.passes import Pass, Stage
from ..._graph.real import Real
from ..primitives.cuda_vectors import advanced, copies, joined_lanes, replaced, split_lanes
from ..primitives.functions import on_cuda_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .merging import States, Table, slots_for, team_merger
from .places import Access, Compiled, Nest, Parameters, Place, Strides, Tile, Vector, locator
from .teams import Teamwork
from .threads import cuda

Known = tuple[Vector, ...]
RealTile = list[list[list[Real]]]  # as `on_values` shows a tile: it is indexed as tile[vector][operand][lane]


class Along(NamedTuple):
    """The layout of a row."""

    length: int  # in vectors
    nest: Nest  # leads from its start to one of its vectors
    team_strides: Strides  # from one of a member's vectors to its next
    lane_strides: Strides  # across rows, from the row of one lane to that of the next


class Share(NamedTuple):
    """One thread's share of the work: the vectors numbered member, member + members and so on, of one row."""

    start: Place  # of the row
    member: int  # this thread's number in its team
    members: int  # the size of the team
    before: int  # if the row is a piece, the vectors of the pieces before it
    length: int  # in vectors
    along: Along


class TeamsTools:
    """Makes the device functions that both row kernels are built from."""

    def __init__(self, formula: Formula, access: Access, work: Teamwork) -> None:
        self._access = access
        self._work = work
        self._rows_in_vector = access.lanes if work.is_across else 1
        self._columns_in_vector = 1 if work.is_across else access.lanes
        self.passes = work.passes_of(formula)
        self.keeps_terms = work.resident and self.passes.from_terms is not None  # the last pass's, for the finish
        self.real = np.dtype(self.passes.width.dtype).type
        self.vectors = access.vectors(formula, self.passes.moving_inputs)
        self._fixed = access._replace(lanes=1).vectors(formula, self.passes.fixed_inputs)
        self.locate_tile = _tile_locator(access, work)
        self._locate_lanes = _lane_locator(access, self._rows_in_vector)

    def evaluators(self, stage: Stage) -> tuple[Compiled, Compiled]:
        """`for_the_row(known, parameters)`, and `for_a_tile(share, tile, first, parameters and what that gave)`."""
        real = self.real
        step = self._columns_in_vector
        offsets = [0] * self._access.lanes if self._work.is_across else range(step)
        for_elements = on_cuda_vectors(stage.for_an_element)

        @on_values
        def with_columns(tile: RealTile, first: Real, spacing: Real) -> RealTile:
            starts = [first + k * spacing if k else first for k in range(len(tile))]
            columns = [[start + offset if offset else start for offset in offsets] for start in starts]
            return [[*inputs, column] for inputs, column in zip(tile, columns, strict=True)]

        @cuda.jit(device=True, forceinline=True)
        def for_a_tile(share: Share, tile: Tile, first: int, shared: Parameters) -> Tile:
            first_column = real(share.before + first) * real(step)
            return for_elements(with_columns(tile, first_column, real(share.members) * real(step)), shared)

        return on_cuda_vectors(stage.for_the_row), for_a_tile

    def reducer(self) -> Compiled:
        """`reduce_row(share, held, parameters)` gives all that is known in the end, and the tile for the finish."""
        real = self.real
        step = self._columns_in_vector
        rows_in_vector = self._rows_in_vector
        load_fixed = self._fixed.load
        locate_lanes = self._locate_lanes

        # The passes take turns with two tables, so that one's barrier also keeps the next from overwriting too early.
        each_pass = self.passes.passes
        sizes = [slots_for(each.folds, self._access.lanes, self._work) for each in each_pass]
        first_table = max(sizes[0::2], default=1)
        slots = first_table + max(sizes[1::2], default=0)
        runs = [self._pass(each, first_table if k % 2 else 0) for k, each in enumerate(each_pass)]
        run_passes = reduce(_in_turn, runs) if runs else _no_pass

        @cuda.jit(device=True, forceinline=True)
        def reduce_row(share: Share, held: Tile, parameters: Parameters) -> tuple[Known, Tile]:
            length = copies(real(share.length) * real(step), rows_in_vector)
            known = (length,) + joined_lanes(load_fixed(locate_lanes(share)))  # noqa: RUF005
            return run_passes(share, held, parameters, known, cuda.shared.array(slots, real))

        return reduce_row

    def row_writer(self) -> Compiled:
        """`write_row_results(share, known, parameters)` stores the outputs that have one number for each row."""
        rows = self._rows_in_vector if self.passes.fixed_outputs else 0
        row_results = on_cuda_vectors(self.passes.row_results)
        store = self._fixed.storing(self.passes.fixed_outputs)
        locate_lanes = self._locate_lanes

        @cuda.jit(device=True, forceinline=True)
        def write_row_results(share: Share, known: Known, parameters: Parameters) -> None:
            places = locate_lanes(share)
            results = split_lanes(row_results(known, parameters))
            for k in range(rows):
                store(places[k], results[k])
            unroll_loops()

        return write_row_results if rows else _write_nothing

    def _pass(self, each: Pass, table_start: int) -> Compiled:
        """Makes `run_pass`, which reduces the terms along the row."""
        index = self._access.index
        tile_vectors = self._work.vectors
        resident = self._work.resident
        is_full = self._work.full
        keeps_terms = self.keeps_terms and each is self.passes.passes[-1]
        rows_in_vector = self._rows_in_vector

        # Several terms for each element of a tile would not fit the registers, so those come a vector at a time.
        at_once = keeps_terms or (is_full and len(each.folds.idle_terms) == 1)

        load = self.vectors.load
        locate_tile = self.locate_tile
        for_the_row, terms_of = self.evaluators(each.terms)
        empty = tuple(map(self.real, each.folds.start))
        vectors_in_a_run = max(each.folds.run // tile_vectors, 1) * tile_vectors
        merge_team = team_merger(each.folds, self.real, self._access.lanes, self._work, table_start)

        # `on_values` traces a function of `Real`s into device code.
        @on_values
        def add(states: list[folds.State], tile: RealTile) -> list[folds.State]:
            """Along a row, all lanes go to the one state. Across rows, lane k of each vector goes to state k."""
            by_fold = [[lane for vector in vectors for lane in vector] for vectors in zip(*tile, strict=True)]
            return [
                each.folds.add(state, [terms[k::rows_in_vector] for terms in by_fold]) for k, state in enumerate(states)
            ]

        @on_values
        def merge(states: list[folds.State], others: list[folds.State]) -> list[folds.State]:
            return [each.folds.settle(each.folds.merge(*pair)) for pair in zip(states, others, strict=True)]

        @on_values
        def close(states: list[folds.State]) -> list[folds.State]:
            return list(map(each.folds.close, states))

        @on_values
        def as_vectors(states: list[folds.State]) -> list[tuple[Real, ...]]:
            """One for each part of the state, with a lane for each row."""
            return list(zip(*states, strict=True))

        @cuda.jit(device=True, forceinline=True)
        def run_pass(
            share: Share, held: Tile, parameters: Parameters, known: Known, table: Table
        ) -> tuple[Known, Tile]:
            """Gives the tuple `known` with the row's results appended, and `held`, or its terms if those are kept."""
            shared = parameters + for_the_row(known, parameters)

            def add_tile(states: States, tile: Tile, first: int) -> States:
                """Leaves out the vectors that are past the row's end. The tile has terms, if they come `at_once`."""
                for k in range(tile_vectors):
                    number = index(first + k * share.members)
                    terms = (tile[k],) if at_once else terms_of(share, (tile[k],), number, shared)
                    added = add(states, terms)
                    states = added if is_full or number < share.length else states
                unroll_loops()
                return states

            states = copies(empty, rows_in_vector)
            tile = terms_of(share, held, share.member, shared) if at_once else held
            if at_once and is_full:
                states = add(states, tile)
            elif resident:
                states = add_tile(states, tile, share.member)
            else:
                first = share.member
                while first < share.length:
                    run = copies(empty, rows_in_vector)
                    end_of_run = min(share.length, index(first + share.members * vectors_in_a_run))
                    while first < end_of_run:
                        run = add_tile(run, load(locate_tile(share, share.start, first)), first)
                        first = index(first + share.members * tile_vectors)
                    states = merge(states, run)
            keep_loops_rolled()  # the `while` loops above

            for_the_finish = tile if keeps_terms else held
            return known + as_vectors(merge_team(close(states), share.member, share.members, table)), for_the_finish

        return run_pass


@cuda.jit(device=True)
def _no_pass(share: Share, held: Tile, parameters: Parameters, known: Known, table: Table) -> tuple[Known, Tile]:
    return known, held


@cuda.jit(device=True)
def _write_nothing(share: Share, known: Known, parameters: Parameters) -> None:
    pass


def _in_turn(earlier: Compiled, later: Compiled) -> Compiled:
    @cuda.jit(device=True, forceinline=True)
    def both(share: Share, held: Tile, parameters: Parameters, known: Known, table: Table) -> tuple[Known, Tile]:
        known_so_far, _ = earlier(share, held, parameters, known, table)
        return later(share, held, parameters, known_so_far, table)

    return both


def _lane_locator(access: Access, rows_in_vector: int) -> Compiled:
    """Makes `locate_lanes(share)`: the start of each row that the team has."""
    index = access.index

    @cuda.jit(device=True)
    def locate_lanes(share: Share) -> tuple[Place, ...]:
        places = copies(share.start, rows_in_vector)
        for k in range(1, rows_in_vector):
            places = replaced(places, k, advanced(share.start, index(k), share.along.lane_strides))
        unroll_loops()
        return places

    return locate_lanes


def _tile_locator(access: Access, work: Teamwork) -> Compiled:
    """Makes `locate_tile(share, start, first)`: the places of a tile of the row at `start`, from vector `first` on."""
    index = access.index
    tile_vectors = work.vectors
    locate = locator(index, 1 if work.full else tile_vectors)

    @cuda.jit(device=True)
    def locate_each(share: Share, start: Place, first: int) -> tuple[Place, ...]:
        return locate(first, share.members, share.length, start, share.along.nest)

    @cuda.jit(device=True)
    def locate_from_first(share: Share, start: Place, first: int) -> tuple[Place, ...]:
        """No vector of a full tile is past the row's end, so each is just a stride beyond the one before."""
        (place,) = locate(first, share.members, share.length, start, share.along.nest)
        places = copies(place, tile_vectors)
        for k in range(1, tile_vectors):
            places = replaced(places, k, advanced(places[k - 1], index(1), share.along.team_strides))
        unroll_loops()
        return places

    return locate_from_first if work.full else locate_each
