"""How the CPU's row kernel takes a nest: which way its lanes lie, and how rows are cut into pieces and blocks."""

from ..._graph.formula import Formula
from ..axes import Axis, ceiling, size_of
from ..primitives.cpu_vectors import spacing_of
from ..row_nests import Cut, RowNest
from .map import LONG_FORMULA, native_lanes
from .rows import Arrangement, Level, RowsJob

_FEW_ROWS = 8  # fewer do not fill a vector across rows
_FEW_LOADS_IN_A_ROW = 24  # with fewer, joining the lanes of each row costs more than gathering across rows
_LONG_ROW = 128  # from here, a second vector in flight repays the longer join of their lanes
_VERY_LONG_ROW = 1024  # and from here, four do, unless several inputs need the registers
_MOST_ROWS_IN_A_VECTOR = 32
_ELEMENTS_IN_A_BLOCK = 2048  # at least, which repays finding where it starts

# Pieces give threads work where rows are few. Each stays in a core's nearest cache for all its passes.
_ENOUGH_FOR_THREADS = 16  # rows, or vectors of them
_PIECE_ALONG = 1 << 12
_PIECE_ACROSS = 512
_FEWEST_PIECES = 16
_MOST_SWEEPS_ALONG = 2  # with more, as softmax has, one thread would lose more than a few would gain

_SHORTEST_BATCH = 16  # rows, whose partial sums take one row of scratch memory


def _cost_of_lanes(nest: RowNest, itemsizes: tuple[int, ...], axis: Axis) -> tuple[int, int]:
    """To compare axes by: first how many operands must be gathered, and then how far apart the items lie."""
    moving = nest.moving(axis)
    return spacing_of(moving.strides, itemsizes).count(None), sum(map(abs, moving.strides))


def lanes_lie_along(formula: Formula, nest: RowNest) -> bool:
    """Lanes go the way that fills a vector; if both do, the cheaper way.

    Across short rows each input is gathered, so with two inputs a row counts as long enough sooner.
    """
    row = nest.row
    across = nest.axes[-1]
    if row.size * sum(nest.moves[: formula.reads]) < _FEW_LOADS_IN_A_ROW or across.size < _FEW_ROWS:
        return row.size >= across.size
    gathered_along, distance_along = _cost_of_lanes(nest, formula.itemsizes, row)
    gathered_across, distance_across = _cost_of_lanes(nest, formula.itemsizes, across)
    return (gathered_along, distance_along) <= (gathered_across, distance_across)


def piece_length(formula: Formula, nest: RowNest, sweeps: int | None) -> int:
    along = lanes_lie_along(formula, nest)
    piece = _PIECE_ALONG if along else _PIECE_ACROSS
    if sweeps is not None:
        units = size_of(nest.axes) // (1 if along else _MOST_ROWS_IN_A_VECTOR)
        is_long = nest.row.size >= _FEWEST_PIECES * piece
        if units >= _ENOUGH_FOR_THREADS or not is_long or (along and sweeps > _MOST_SWEEPS_ALONG):
            return nest.row.size
    return piece


def batch_length(formula: Formula, nest: RowNest, fewest: int) -> int | None:
    return max(fewest, _SHORTEST_BATCH) if lanes_lie_along(formula, nest) else None


def _registers_for(formula: Formula, nest: RowNest, *, along: bool) -> int:
    row = nest.row
    streams = sum(nest.moves[k] and not nest.is_common[k] for k in range(formula.reads))
    if along and row.size >= _VERY_LONG_ROW and streams <= 1:
        return 4
    return 1 if along and row.size < _LONG_ROW else 2


def arrangement_of(formula: Formula, nest: RowNest) -> Arrangement:
    along = nest.sums > 0 or lanes_lie_along(formula, nest)
    axis = nest.row if along else nest.axes[-1]
    gathers = None in spacing_of(nest.moving(axis).strides, formula.itemsizes)
    lanes = native_lanes(formula) * (1 if gathers else _registers_for(formula, nest, along=along))
    return Arrangement(
        along,
        spacing_of(axis.strides, formula.itemsizes),
        lanes,
        nest.moves,
        nest.is_common,
        nest.row.size >= _LONG_ROW,
        formula.cost >= LONG_FORMULA,
        nest.sums,
    )


def job_of(nest: RowNest, *, along: bool) -> RowsJob:
    """Its blocks follow the order of memory."""
    *outer, across = nest.axes
    pieces = nest.pieces or Cut(nest.row.size, nest.row.strides)
    batches = nest.batches
    if not batches:
        in_a_vector = 1 if along else _MOST_ROWS_IN_A_VECTOR
        rows = ceiling(_ELEMENTS_IN_A_BLOCK, pieces.length * in_a_vector) * in_a_vector
        batches = Cut(rows, across.in_steps_of(rows).strides)

    def level(axis: Axis, rows: int = 0, columns: int = 0) -> Level:
        return Level(size=axis.size, rows=rows, columns=columns, strides=axis.strides)

    inner = [level(pieces.of(nest.row), columns=pieces.length), level(batches.of(across), rows=batches.length)]
    levels = [*(inner if along else reversed(inner)), *map(level, reversed(outer))]
    return RowsJob(
        row_length=nest.row.size,
        piece_length=pieces.length,
        neighbours=across.size,
        rows_in_a_block=batches.length,
        row_strides=across.strides,
        column_strides=nest.row.strides,
        levels=[each for each in levels if each.size > 1],
    )
