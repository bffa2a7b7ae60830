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
from ..primitives.cuda_clusters import MAILBOX_BYTES
from ..primitives.cuda_vectors import advanced, copies, joined_lanes, replaced, split_lanes
from ..primitives.functions import on_cuda_vectors, on_values
from ..primitives.loops import keep_loops_rolled, unroll_loops
from .merging import States, slots_for, team_merger
from .places import Access, Compiled, Nest, Parameters, Place, Strides, Table, Tile, Vector, locator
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

        # The passes take turns with two parts of a table, so that one's barrier keeps the next from writing too early.
        sizes = [slots_for(each.folds, access.lanes, work) for each in self.passes.passes]
        first = len(sizes) * MAILBOX_BYTES // self.real().itemsize if work.in_cluster else 0
        second = first + max(sizes[0::2], default=1)
        self._table_starts = first, second
        self.table_slots = second + max(sizes[1::2], default=0)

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
        """`reduce_row(share, held, parameters, table)` gives all that is known in the end, and the finish's tile."""
        real = self.real
        step = self._columns_in_vector
        rows_in_vector = self._rows_in_vector
        load_fixed = self._fixed.load
        locate_lanes = self._locate_lanes
        runs = [self._pass(each, number) for number, each in enumerate(self.passes.passes)]
        run_passes = reduce(_in_turn, runs) if runs else _no_pass

        @cuda.jit(device=True, forceinline=True)
        def reduce_row(share: Share, held: Tile, parameters: Parameters, table: Table) -> tuple[Known, Tile]:
            length = copies(real(share.length) * real(step), rows_in_vector)
            known = (length,) + joined_lanes(load_fixed(locate_lanes(share)))  # noqa: RUF005
            return run_passes(share, held, parameters, known, table)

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

    def _pass(self, each: Pass, number: int) -> Compiled:
        """Makes `run_pass`, which reduces the terms along the row."""
        index = self._access.index
        tile_vectors = self._work.vectors
        resident = self._work.resident
        inside = self._work.inside
        lanes = self._access.lanes
        keeps_terms = self.keeps_terms and each is self.passes.passes[-1]
        rows_in_vector = self._rows_in_vector

        # Several terms for each element of a tile would not fit the registers, so those come a vector at a time.
        at_once = keeps_terms or (self._work.full and len(each.folds.idle_terms) == 1)

        load = self.vectors.load
        locate_tile = self.locate_tile
        for_the_row, terms_of = self.evaluators(each.terms)
        empty = tuple(map(self.real, each.folds.start))
        idle_term = self.real(each.folds.idle_terms[0])
        vectors_in_a_run = max(each.folds.run // tile_vectors, 1) * tile_vectors
        merge_team = team_merger(each.folds, self.real, lanes, self._work, self._table_starts[number % 2], number)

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
        def idle_past_the_end(share: Share, terms: Tile) -> Tile:
            for k in range(inside, tile_vectors):
                is_inside = index(share.member + k * share.members) < share.length
                terms = replaced(terms, k, terms[k] if is_inside else (copies(idle_term, lanes),))
            unroll_loops()
            return terms

        @cuda.jit(device=True, forceinline=True)
        def run_pass(
            share: Share, held: Tile, parameters: Parameters, known: Known, table: Table
        ) -> tuple[Known, Tile]:
            """Gives the tuple `known` with the row's results appended, and `held`, or its terms if those are kept."""
            shared = parameters + for_the_row(known, parameters)

            def add_tile(states: States, tile: Tile, first: int) -> States:
                """Leaves out the vectors that are past the row's end."""
                for k in range(tile_vectors):
                    number = index(first + k * share.members)
                    added = add(states, terms_of(share, (tile[k],), number, shared))
                    states = added if k < inside or number < share.length else states
                unroll_loops()
                return states

            states = copies(empty, rows_in_vector)
            tile = terms_of(share, held, share.member, shared) if at_once else held
            if at_once:
                states = add(states, idle_past_the_end(share, tile))
            elif resident:
                states = add_tile(states, held, share.member)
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
    inside = work.inside
    locate = locator(index, 1)

    @cuda.jit(device=True)
    def locate_tile(share: Share, start: Place, first: int) -> tuple[Place, ...]:
        places = copies(start, tile_vectors)
        place = start
        for k in range(tile_vectors):
            if 0 < k < inside:
                place = advanced(place, index(1), share.along.team_strides)
            else:
                (place,) = locate(index(first + k * share.members), 0, share.length, start, share.along.nest)
            places = replaced(places, k, place)
        unroll_loops()
        return places

    return locate_tile
