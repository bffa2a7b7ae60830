"""A formula with reductions, as the formulas of the launches that compute it.

If a kernel takes whole rows, that is one sweep over the data. Otherwise a row is cut into pieces, and each round of
reductions is a sweep that leaves a few numbers for each piece. A small launch then combines those, and overwrites them
with the whole row's. Such numbers lie in scratch arrays, which are numbered after the formula's own operands.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from .accuracy import carrier
from .adjoints import SPREAD
from .folds import State
from .formula import Formula
from .guards import only_sets_bits, streamlined
from .passes import working_width
from .real import Real, argument, as_real, convert, rebuilt, walk
from .reductions import AXIS_LENGTH, PIECE_LENGTH, ROW_LENGTH, in_rounds, reductions_in, row_sum


class Result(Enum):
    """How an output reaches its array."""

    ELEMENTS = auto()  # as it is
    ROWS = auto()  # it has one number for each row
    SUMMED_ALONG = auto()  # the kernel sums it along its piece, into a scratch array
    SUMMED_ACROSS = auto()  # the kernel sums it over a batch of rows, so its operand is the batches' partial sums
    SUMMED_LATER = auto()  # by the sum kernel, which reads the reductions from scratch arrays


class Over(Enum):
    """What a launch loops over."""

    DATA = auto()  # with the row kernel
    PIECES = auto()  # with the row kernel, where a row is the pieces of one
    ROWS = auto()  # with the map kernel
    ELEMENTS = auto()  # with the sum kernel


class Sweep(NamedTuple):
    over: Over
    formula: Formula
    operands: tuple[int, ...]  # the number of each of its own, among the whole formula's and the scratch arrays


class Sweeps(NamedTuple):
    launches: list[Sweep]
    scratch_arrays: int
    summed_along: dict[int, int]  # for each such output's operand, the scratch array that has its pieces' sums


@cache
def for_kernels(formula: Formula, *, on_gpu: bool) -> Formula:
    """Without the chain rule's wrappers or needless NaN guards, and with the lengths that it reads as parameters."""
    outputs = streamlined(formula.outputs, on_gpu=on_gpu)
    of_axes = [node for node in walk(outputs) if node.kind == "argument" and node.detail.startswith(AXIS_LENGTH)]
    lengths = (argument(ROW_LENGTH, working_width(formula)), *of_axes)
    return replace(formula, parameters=formula.parameters + lengths, outputs=outputs)


@cache
def lengths_of(formula: Formula) -> list[int]:
    """For each parameter that is the length of an axis, that axis's position among the call's."""
    names = [node.detail for node in formula.parameters]
    return [int(name.removeprefix(AXIS_LENGTH)) for name in names if name.startswith(AXIS_LENGTH)]


@cache
def unused_inputs(formula: Formula) -> tuple[int, ...]:
    """Such as the bias, in a backward pass."""
    used = {node.key for node in walk(formula.outputs)}
    return tuple(k for k, node in enumerate(formula.inputs) if node.key not in used)


def has_spread_gradient(formula: Formula) -> bool:
    return any(node.detail is SPREAD for node in walk(formula.outputs))


@cache
def sweeps_in_pieces(formula: Formula, results: tuple[Result, ...]) -> int:
    """How often the data would be read, if rows were cut into pieces."""
    return sum(launch.over is Over.DATA for launch in sweeps_of(formula, results, in_pieces=True).launches)


@cache
def sweeps_of(formula: Formula, results: tuple[Result, ...], *, in_pieces: bool) -> Sweeps:
    """`formula` comes from `for_kernels`, and `results` has an item for each operand that takes outputs."""
    cutter = _Cutter(formula, results)
    if in_pieces:
        cutter.in_pieces()
    else:
        cutter.in_whole_rows()
    for operand in cutter.outputs(Result.SUMMED_LATER):
        cutter.add(Over.ELEMENTS, {operand: cutter.nodes[operand]})
    return Sweeps(cutter.launches, len(cutter.dtypes) - len(formula.dtypes), cutter.summed_along)


@cache
def of_empty_rows(formula: Formula, operands: tuple[int, ...]) -> Sweep:
    """The results with one number for each row that these operands take, where the rows have no elements."""

    def of_nothing(node: Real, _: tuple[Real, ...]) -> Real | None:
        if node.kind != "reduction":
            return None
        return as_real(node.detail.reduction.fold.start[node.detail.number], like=node)

    cutter = _Cutter(formula, ())
    length = argument(ROW_LENGTH, cutter.width)
    outputs = rebuilt(_written_out([cutter.nodes[k] for k in operands], length), of_nothing)
    cutter.add(Over.ROWS, dict(zip(operands, outputs, strict=True)))
    return cutter.launches[0]


def _written_out(roots: Sequence[Real], length: Real) -> list[Real]:
    """With no reductions but a kernel's own folds."""

    def in_folds(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if node.kind != "reduction" or node.detail.reduction.fold:
            return None
        return node.detail.reduction.written_out(*operands, length)[node.detail.number]

    return rebuilt(roots, in_folds)


class _Cutter:
    def __init__(self, formula: Formula, results: Sequence[Result]) -> None:
        self._formula = formula
        self._results = dict(enumerate(results, formula.reads))
        self._inputs = dict(enumerate(formula.inputs))  # by operand, and later by scratch array too
        self._stored: dict[bytes, Real] = {}  # for each reduction that is in a scratch array, the input that reads it
        self.nodes = dict(enumerate(formula.outputs, formula.reads))
        self.width = working_width(formula)
        self.dtypes = list(formula.dtypes)
        self.launches: list[Sweep] = []
        self.summed_along: dict[int, int] = {}

    def outputs(self, *kinds: Result) -> list[int]:
        return [operand for kind in kinds for operand, result in self._results.items() if result is kind]

    def in_whole_rows(self) -> None:
        length = argument(ROW_LENGTH, self.width)
        self.nodes = dict(zip(self.nodes, _written_out(self._formula.outputs, length), strict=True))
        outputs = {k: self.nodes[k] for k in self.outputs(Result.ELEMENTS, Result.ROWS)}
        outputs |= self._sums_along(self.outputs(Result.SUMMED_ALONG))
        needed_later = reductions_in(self.nodes[k] for k in self.outputs(Result.SUMMED_LATER))
        arrays = [self._new_array() for _ in needed_later]
        outputs |= dict(zip(arrays, needed_later, strict=True))
        for operand in self.outputs(Result.SUMMED_ACROSS):  # they come last
            outputs[operand] = convert(self._as_term(operand, self.nodes[operand]), self.width)
            self.dtypes[operand] = self.width.dtype
        self.add(Over.DATA, outputs)
        self._remember(needed_later, arrays)

    def in_pieces(self) -> None:
        """A sum along the pieces joins the first sweep that knows all that its terms need."""
        waiting = self.outputs(Result.SUMMED_ALONG)
        for reductions in in_rounds(self._formula.outputs):
            ready = [k for k in waiting if all(node.key in self._stored for node in reductions_in([self.nodes[k]]))]
            waiting = [k for k in waiting if k not in ready]
            self._reduce(reductions, self._sums_along(ready))
        self.add(Over.DATA, {k: self.nodes[k] for k in self.outputs(Result.ELEMENTS)} | self._sums_along(waiting))
        self.add(Over.ROWS, {k: self.nodes[k] for k in self.outputs(Result.ROWS)})

    def _reduce(self, reductions: Sequence[State], also: dict[int, Real]) -> None:
        """One round: a sweep, and the launch that combines its pieces."""
        length = argument(PIECE_LENGTH, self.width)
        stored_length = argument("the length of each piece", self.width)
        of_pieces = dict(also)
        combined: dict[int, Real] = {}
        for parts in reductions:
            arrays = [self._new_array() for _ in parts]
            of_piece = _written_out(self._reading_scratch(parts), length)
            of_row = parts[0].detail.reduction.combined(tuple(self._inputs[k] for k in arrays), stored_length)
            of_pieces |= dict(zip(arrays, of_piece, strict=True))
            combined |= dict(zip(arrays, of_row, strict=True))
        if any(node.key == stored_length.key for node in walk(combined.values())):
            array = self._new_array()
            of_pieces[array] = length
            self._inputs = {k: node for k, node in self._inputs.items() if node.key != stored_length.key}
            self._inputs[array] = stored_length
        self.add(Over.DATA, of_pieces)
        self.add(Over.PIECES, combined)
        self._remember([node for parts in reductions for node in parts], list(combined))

    def _sums_along(self, operands: Sequence[int]) -> dict[int, Real]:
        outputs = {}
        for operand in operands:
            (term,) = self._reading_scratch([self.nodes[operand]])
            self.summed_along[operand] = array = self._new_array()
            outputs[array] = row_sum(convert(self._as_term(operand, term), self.width))
        return outputs

    def _as_term(self, operand: int, output: Real) -> Real:
        """Only the rounding to bfloat16 needs NaN to have its usual bits."""
        return output.operands[2] if only_sets_bits(output) and self.dtypes[operand] != "bfloat16" else output

    def _new_array(self) -> int:
        array = len(self.dtypes)
        self.dtypes.append(self.width.dtype)
        self._inputs[array] = argument(f"operand {array} in scratch", self.width)
        return array

    def _remember(self, nodes: Sequence[Real], arrays: Sequence[int]) -> None:
        self._stored |= {node.key: self._inputs[array] for node, array in zip(nodes, arrays, strict=True)}

    def _reading_scratch(self, roots: Sequence[Real]) -> list[Real]:
        return rebuilt(roots, lambda node, _: self._stored.get(node.key))

    def add(self, over: Over, outputs: dict[int, Real]) -> None:
        """A launch that writes these operands. It reads only those that it needs."""
        if not outputs:
            return
        nodes = self._reading_scratch(list(outputs.values()))
        used = {node.key for node in walk(nodes)}
        reads = {k: node for k, node in self._inputs.items() if node.key in used}
        if not reads:  # a kernel needs an input, so it gets an output as one
            first = next(iter(outputs))
            reads = {first: argument("unused", carrier(self.dtypes[first]))}
        operands = (*reads, *outputs)
        formula = replace(
            self._formula,
            inputs=tuple(reads.values()),
            outputs=tuple(nodes),
            dtypes=tuple(self.dtypes[k] for k in operands),
        )
        self.launches.append(Sweep(over, formula, operands))
