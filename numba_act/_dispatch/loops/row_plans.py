"""The launches for a formula along rows. `_graph/sweeps.py` cuts the formula, and this file lays out the loops.

The row kernel runs along one axis. If a row has more, or if rows are long and few, each run of that axis is a piece.
Scratch arrays have a slot for each piece, and the slots of one row lie together.
"""

import struct
from itertools import groupby
from math import prod
from operator import itemgetter

from ..._graph.accuracy import DOUBLE
from ..._graph.formula import ITEMSIZE, Formula, copying
from ..._graph.passes import working_width
from ..._graph.sweeps import Over, Result, Sweep, lengths_of, sweeps_in_pieces, sweeps_of, unused_inputs
from ..._kernels.axes import Axis, ceiling, merged, size_of
from ..._kernels.row_nests import Cut, RowNest
from ..arrays.layout import View, dense_strides, listed
from ..planner import Planner

Nest = list[tuple[Axis, bool]]  # each axis, and whether a row runs along it

_LONG_AXIS = 64  # a shorter one would need a slot for every few elements
_LARGE_INPUT = 1 << 20  # elements, from which on partial sums are limited
_INPUT_BYTES_PER_SCRATCH_BYTE = 22  # which keeps them under 5% of an input


def has_one_number_for_each_row(planner: Planner, result: View) -> bool:
    operand = planner.operands[result.array]
    return (operand.per_row or operand.lacks_axes) and result not in planner.sums


def add_lengths(planner: Planner, formula: Formula, nest: Nest) -> None:
    """The formula's last parameters are the length of a row, and those of any of its axes that it asks for."""
    lengths = [prod(axis.size for axis, is_along in nest if is_along)]
    for position in lengths_of(formula):
        lengths.append(planner.shape[listed(planner.axis)[position]] if planner.shape else 1)
    code = "d" if working_width(formula) is DOUBLE else "f4x"
    planner.constants = struct.pack(code * len(lengths), *lengths)


class RowPlan:
    """Its axes have a stride for each of the call's views, and later one more, for the scratch arrays."""

    def __init__(self, planner: Planner, formula: Formula, nest: Nest) -> None:
        self._planner = planner
        self._formula = formula
        self._views = planner.reads + planner.writes
        self._scratch_dtype = working_width(formula).dtype
        self._slot_bytes = ITEMSIZE[self._scratch_dtype]

        self._nest = _merged_nest(nest, len(self._views))
        self._position = _kernels_axis(self._nest)
        self._row, _ = self._nest[self._position]
        self._others = self._nest[: self._position] + self._nest[self._position + 1 :]

    def add_launches(self) -> None:
        planner = self._planner
        results = self._results()
        unused = unused_inputs(self._formula)
        row = Axis(self._row.size, tuple(0 if k in unused else stride for k, stride in enumerate(self._row.strides)))
        whole = _row_nest([axis for axis, _ in self._others], row, self._formula)

        has_one_axis = not any(is_along for _, is_along in self._others)
        sweeps = sweeps_in_pieces(self._formula, results) if has_one_axis else None
        self._piece = min(planner.backend.piece_length(self._formula, whole, sweeps), self._row.size)
        in_pieces = self._piece < self._row.size or not has_one_axis
        if not in_pieces and Result.SUMMED_LATER in results:
            results = self._with_sums_across(results, whole)
        planner.works_in_place = all(result is Result.ELEMENTS for result in results)

        launches, scratch_arrays, summed_along = sweeps_of(self._formula, results, in_pieces=in_pieces)
        self._add_slots(scratch_arrays)
        across = [k for k, result in enumerate(results, self._formula.reads) if result is Result.SUMMED_ACROSS]
        for sweep in launches:
            if sweep.over is Over.DATA and across:
                self._add_in_batches(sweep, len(across))
            else:
                self._add(sweep)
        for operand, array in summed_along.items():
            axes = [axis.of((-1, operand)) for axis, _ in self._others]
            self._add_up([*axes, Axis(self._pieces, (self._slot_bytes, 0))], self._views[array], self._views[operand])

    def _results(self) -> tuple[Result, ...]:
        results = []
        for k, view in enumerate(self._planner.writes, self._formula.reads):
            if view in self._planner.sums:
                results.append(Result.SUMMED_LATER if self._row.strides[k] else Result.SUMMED_ALONG)
            else:
                results.append(Result.ROWS if has_one_number_for_each_row(self._planner, view) else Result.ELEMENTS)
        return tuple(results)

    def _with_sums_across(self, results: tuple[Result, ...], whole: RowNest) -> tuple[Result, ...]:
        """The row kernel takes on the sums over neighbouring rows, if it can, and if there are enough of those."""
        neighbours = whole.axes[-1]
        first = self._formula.reads
        chosen = [k for k, result in enumerate(results) if result is Result.SUMMED_LATER]
        chosen = [k for k in chosen if neighbours.strides[first + k] == 0]
        fewest_rows = 1
        if prod(self._planner.shape) >= _LARGE_INPUT:
            input_bytes = ITEMSIZE[self._planner.layouts[self._planner.lead].real]
            fewest_rows = len(chosen) * self._slot_bytes * _INPUT_BYTES_PER_SCRATCH_BYTE // input_bytes
        if not chosen or neighbours.size < fewest_rows:
            return results
        batch = self._planner.backend.batch_length(self._formula, whole._replace(sums=len(chosen)), fewest_rows)
        if batch is None:
            return results
        self._batch = batch
        return tuple(Result.SUMMED_ACROSS if k in chosen else result for k, result in enumerate(results))

    def _add_slots(self, arrays: int) -> None:
        """Allocate the scratch arrays, and give every axis their stride."""
        self._pieces = ceiling(self._row.size, self._piece)
        sizes = [*[axis.size for axis, _ in self._others], self._pieces]
        rows_first = sorted(range(len(self._others)), key=lambda k: self._others[k][1])
        strides = dense_strides(sizes, [*rows_first, len(self._others)], self._slot_bytes)
        self._others = [
            (axis.with_stride(stride), along) for (axis, along), stride in zip(self._others, strides, strict=False)
        ]
        self._row = self._row.with_stride(0)
        self._first_scratch = len(self._views)
        self._views += [
            self._planner.scratch(self._scratch_dtype, prod(sizes) * self._slot_bytes) for _ in range(arrays)
        ]

    def _columns(self, sweep: Sweep) -> list[int]:
        """Where each of its operands has its stride."""
        return [min(k, self._first_scratch) for k in sweep.operands]

    def _add(self, sweep: Sweep) -> None:
        planner = self._planner
        over, formula, operands = sweep
        views = [self._views[k] for k in operands]
        columns = self._columns(sweep)
        row = self._row.of(columns)
        others = [axis.of(columns) for axis, _ in self._others]
        from_row_to_row = [axis.of(columns) for axis, is_along in self._others if not is_along]

        if over is Over.DATA:
            nest = _row_nest(others, row, formula)
            if self._pieces > 1:
                strides = (*self._row.in_steps_of(self._piece).strides[:-1], self._slot_bytes)
                nest = nest._replace(pieces=Cut(self._piece, tuple(strides[k] for k in columns)))
            planner.add(planner.backend.rows(formula, nest), views)
        elif over is Over.PIECES:
            slots = self._pieces * size_of(axis for axis, is_along in self._others if is_along)
            nest = _row_nest(from_row_to_row, Axis(slots, formula.itemsizes), formula)
            planner.add(planner.backend.rows(formula, nest), views)
        elif over is Over.ROWS:
            planner.add(planner.backend.map(formula, merged(from_row_to_row, len(views))), views)
        else:
            others.insert(self._position, row)
            planner.add_sums(formula, merged(others, len(views)), views, 1)

    def _add_in_batches(self, sweep: Sweep, sums: int) -> None:
        """In the place of each sum, the kernel writes a dense scratch array that has a row for each batch."""
        planner = self._planner
        _, formula, operands = sweep
        columns = self._columns(sweep)
        *outer, neighbours = merged([axis for axis, _ in self._others], len(self._row.strides))
        loops = [*outer, neighbours.in_steps_of(self._batch), self._row]
        partial_strides = dense_strides([loop.size for loop in loops], range(len(loops)), self._slot_bytes)
        partials = [planner.scratch(self._scratch_dtype, size_of(loops) * self._slot_bytes) for _ in range(sums)]

        def with_partials(axis: Axis, stride: int) -> Axis:
            return Axis(axis.size, axis.of(columns[:-sums]).strides + (stride,) * sums)

        *outer, batches, row = map(with_partials, loops, partial_strides)
        nest = RowNest([*outer, with_partials(neighbours, 0)], row, None, Cut(self._batch, batches.strides), sums)
        planner.add(planner.backend.rows(formula, nest), [self._views[k] for k in operands[:-sums]] + partials)

        for operand, partial in zip(operands[-sums:], partials, strict=True):
            axes = [
                Axis(loop.size, (stride, loop.strides[operand]))
                for loop, stride in zip(loops, partial_strides, strict=True)
            ]
            self._add_up(axes, partial, self._views[operand])

    def _add_up(self, axes: list[Axis], partial: View, result: View) -> None:
        copy = copying(partial.dtype, result.dtype)
        axes = merged(axes, 2)
        if any(axis.is_summed and axis.size > 1 for axis in axes):
            self._planner.add_sums(copy, axes, [partial, result], 1)
        else:
            self._planner.add(self._planner.backend.map(copy, axes), [partial, result])


def _merged_nest(nest: Nest, operands: int) -> Nest:
    """In as few axes as will do, and with at least one along the row."""
    result: Nest = []
    for is_along, run in groupby([each for each in nest if each[0].size > 1], key=itemgetter(1)):
        result += [(axis, is_along) for axis in merged(map(itemgetter(0), run), operands)]
    if not any(is_along for _, is_along in result):
        result.append((Axis(1, (0,) * operands), True))
    return result


def _kernels_axis(nest: Nest) -> int:
    """The position of the innermost long axis along the row, or else of the longest."""
    along = [k for k, (_, is_along) in enumerate(nest) if is_along]
    return max(along, key=lambda k: (min(nest[k][0].size, _LONG_AXIS), k))


def _row_nest(others: list[Axis], row: Axis, formula: Formula) -> RowNest:
    if row.size == 1:  # it counts as contiguous, whatever its strides
        row = Axis(1, formula.itemsizes)
    return RowNest(merged(others, len(row.strides)), row)
