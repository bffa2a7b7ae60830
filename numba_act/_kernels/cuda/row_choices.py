"""How the GPU's row kernels take a nest: which way their vectors lie, and how rows are cut into pieces and batches."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._graph.formula import Formula
from ..axes import Axis, ceiling, size_of
from ..primitives.cuda_vectors import VECTOR_BYTES
from ..row_nests import RowNest
from .batches import BatchGeometry, batches_kernel
from .launch import Kernel
from .passes import Along
from .places import Access
from .rows import RowGeometry, rows_kernel
from .teams import FEWEST_TEAMS_ACROSS, Teams, longest_resident_row, teams_across, teams_along, teams_for_sums

AccessFor = Callable[..., Access]  # of the vectors' axis, the other axes, the lanes, and what else an index must reach

# Across rows, each lane has a state of its own in the thread's registers.
_MOST_LANES_ACROSS = 4
_MOST_FLOAT64_LANES_ACROSS = 2

_VECTORS_IN_A_PIECE = 256  # along a row: what a warp holds
_ELEMENTS_IN_WHOLE_LINES = 128  # of any dtype, so that no cache line is shared between two pieces
_PIECE_ACROSS = 256
_FEWEST_PIECES_ACROSS = 16  # a team streams a shorter column as quickly
_ENOUGH_ROWS = 64  # fewer leave most of the multiprocessors idle
_ROWS_IN_A_BLOCK_ACROSS = 32  # about
_MOST_ROWS_FOR_A_TEAM = 256  # whose terms a member adds up plainly

# The limit on scratch memory can leave a few long batches.
_SHARE_THAT_CLUSTERS_FILL = 7 / 8  # of the multiprocessors, since a cluster must lie within one group of those
_FEWEST_SHARED_ROWS = 8  # for a team. Fewer do not repay the barriers of a cluster
# Beyond these two, the sum kernel is the quicker.
_MULTIPROCESSORS_FOR_EACH_BLOCK = 3
_MOST_ROWS_ON_AN_IDLE_GPU = 32


class Card(NamedTuple):
    """What these choices need to know of a GPU."""

    multiprocessors: int
    largest_cluster: int  # in blocks. It is 1 if there are no clusters

    def cluster_for(self, batches: int) -> int:
        """How many blocks share each batch, so that a few long ones still fill the card."""
        room = min(self.largest_cluster, self.multiprocessors * _SHARE_THAT_CLUSTERS_FILL / batches)
        return 2 ** math.floor(math.log2(max(room, 1)))


class _Vectors(NamedTuple):
    """How they lie."""

    are_across: bool
    lanes: int
    itemsize: int  # of the operands that fill them


def _lanes(formula: Formula, nest: RowNest, axis: Axis, others: Sequence[Axis], lanes: int) -> int:
    """So many, if each moving operand allows vectors along the axis; or else 1. Fixed ones move lane by lane."""
    if axis.size % lanes:
        return 1
    for k, (stride, itemsize) in enumerate(zip(axis.strides, formula.itemsizes, strict=True)):
        alignment = min(VECTOR_BYTES, lanes * itemsize) if stride else itemsize
        if nest.moves[k] and (stride not in (0, itemsize) or any(other.strides[k] % alignment for other in others)):
            return 1
    return lanes


def _vectors_for(formula: Formula, nest: RowNest, *, aligned: bool = True) -> _Vectors:
    """They lie across rows only if they cannot lie along them."""
    *outer, neighbours = nest.axes
    row = nest.row
    moving = [k for k, moves in enumerate(nest.moves) if moves] or [0]
    streaming = [k for k in moving if neighbours.strides[k]] or moving
    first_output = next((k for k in streaming if k >= formula.reads), streaming[0])
    itemsize = max(formula.itemsizes[streaming[0]], formula.itemsizes[first_output], 2)  # a mask alone fills none
    lanes = VECTOR_BYTES // itemsize if aligned else 1

    along = _lanes(formula, nest, row, nest.axes, lanes)
    rows_are_closer = abs(neighbours.strides[first_output]) < abs(row.strides[first_output])  # than a row's elements
    if along > 1 or nest.sums or not rows_are_closer or neighbours.size < FEWEST_TEAMS_ACROSS:
        return _Vectors(False, along, itemsize)
    lanes = min(lanes, _MOST_FLOAT64_LANES_ACROSS if formula.uses_float64 else _MOST_LANES_ACROSS)
    return _Vectors(True, _lanes(formula, nest, neighbours, [*outer, row], lanes), itemsize)


def piece_length(formula: Formula, nest: RowNest, sweeps: int | None, card: Card) -> int:
    vectors = _vectors_for(formula, nest)
    length = nest.row.size
    rows = size_of(nest.axes)
    if vectors.are_across:
        is_worth_it = length >= _FEWEST_PIECES_ACROSS * _PIECE_ACROSS and rows < _ENOUGH_ROWS * _ROWS_IN_A_BLOCK_ACROSS
        return _PIECE_ACROSS if sweeps is None or is_worth_it else length

    lanes = VECTOR_BYTES // vectors.itemsize
    blocks = card.largest_cluster if sweeps != 1 and vectors.lanes > 1 else 1  # pieces cost nothing in a single sweep
    is_long = length > longest_resident_row(formula, nest, blocks) * lanes
    if sweeps is not None and not (is_long and (sweeps == 1 or rows < _ENOUGH_ROWS)):
        return length
    pieces = ceiling(length, _VECTORS_IN_A_PIECE * lanes)
    return ceiling(length, pieces * _ELEMENTS_IN_WHOLE_LINES) * _ELEMENTS_IN_WHOLE_LINES


def batch_length(formula: Formula, nest: RowNest, fewest: int, card: Card) -> int | None:
    """One block fits a multiprocessor, so the blocks come in whole waves, and as few as will do."""
    vectors = _vectors_for(formula, nest._replace(sums=0))
    teams = teams_for_sums(formula, nest, nest.sums, VECTOR_BYTES // vectors.itemsize)
    if vectors.are_across or teams is None:
        return None
    *outer, neighbours = nest.axes
    multiprocessors = card.multiprocessors
    waves = ceiling(size_of(nest.axes), multiprocessors * teams.in_block * _MOST_ROWS_FOR_A_TEAM)
    batches = max(1, waves * multiprocessors // size_of(outer))
    rows = min(ceiling(neighbours.size, batches), teams.in_block * _MOST_ROWS_FOR_A_TEAM)
    rows_for_a_team = ceiling(max(rows, fewest), teams.in_block)
    all_batches = ceiling(size_of(nest.axes), rows_for_a_team * teams.in_block)
    cluster = card.cluster_for(all_batches)
    is_mostly_idle = all_batches * cluster * _MULTIPROCESSORS_FOR_EACH_BLOCK < multiprocessors
    if is_mostly_idle and rows_for_a_team > cluster * _MOST_ROWS_ON_AN_IDLE_GPU:
        return None
    return rows_for_a_team * teams.in_block


def _in_vectors(axis: Axis, lanes: int) -> Axis:
    return Axis(axis.size // lanes, axis.in_steps_of(lanes).strides)


def kernel_for(formula: Formula, nest: RowNest, access_for: AccessFor, card: Card, aligned: bool) -> Kernel:
    *outer, neighbours = nest.axes
    row = nest.row
    are_across, lanes, itemsize = _vectors_for(formula, nest, aligned=aligned)
    piece = nest.pieces.length if nest.pieces else row.size
    cuts = [cut for cut in (nest.pieces, nest.batches) if cut]
    reaches = max([row.size * max(map(abs, row.strides)), *[abs(stride) for cut in cuts for stride in cut.strides]])

    teams: Teams | None
    if are_across:
        access = access_for(neighbours, [*outer, row], lanes, reaches)
        axes = [*outer, _in_vectors(neighbours, lanes)]
        teams = teams_across(formula, nest, piece, lanes, itemsize)
    else:
        access = access_for(row, nest.axes, lanes, reaches)
        axes = nest.axes
        row = _in_vectors(row, lanes)
        piece //= lanes
        if nest.sums:
            teams = teams_for_sums(formula, nest, nest.sums, lanes)
        else:
            teams = teams_along(formula, nest, piece, lanes, card.largest_cluster)
        assert teams, "`batch_length` has seen that the row fits"

    along = Along(row.size, access.nest([row]), row.in_steps_of(teams.members).strides, neighbours.strides)
    if nest.batches:
        return _batches_kernel(formula, nest, access, teams, along, card)
    pieces = [nest.pieces.of(nest.row)] if nest.pieces else []
    geometry = RowGeometry(
        rows=size_of(pieces + axes),
        row_starts=access.nest(pieces + axes),
        along=along,
        rows_ahead=teams.rows_ahead(formula, row_bytes=piece * lanes * itemsize),
        piece_length=piece,
        whole_rows=access.divisor(size_of(axes)),
    )
    blocks = ceiling(geometry.rows, teams.in_block) * teams.cluster
    return Kernel(rows_kernel, formula, access, (teams.work,), blocks, teams.block, geometry, teams.cluster)


def _batches_kernel(formula: Formula, nest: RowNest, access: Access, teams: Teams, along: Along, card: Card) -> Kernel:
    *outer, neighbours = nest.axes
    assert nest.batches
    batches = nest.batches.of(neighbours)
    all_batches = size_of([*outer, batches])
    cluster = card.cluster_for(all_batches) if nest.batches.length >= _FEWEST_SHARED_ROWS * teams.in_block else 1
    geometry = BatchGeometry(
        all_batches=all_batches,
        batch_starts=access.nest([*outer, batches]),
        batches=access.divisor(batches.size),
        neighbours=neighbours.size,
        batch_length=nest.batches.length,
        row_strides=neighbours.strides,
        along=along,
        rows_ahead=teams.rows_ahead_in_batch * cluster,
    )
    options = (teams.work, nest.sums, card.largest_cluster > 1)
    return Kernel(batches_kernel, formula, access, options, all_batches * cluster, teams.block, geometry, cluster)
