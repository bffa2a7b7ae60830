"""The row kernel: a formula with sums and maxima along one axis. It makes a pass for each, and one to write.

Its lanes lie along a row where rows are contiguous, and otherwise across neighbouring rows. After the parameters,
its job holds the row's length, each operand's stride between rows, and each operand's stride along a row.
"""

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from ..._graph.formula import Formula
from ..._graph.real import Real, walk
from ..._graph.reductions import Fold, folds_of
from ..primitives.arithmetic import Values, bind
from ..primitives.integers import INT32, Int, Variables, loop
from ..tasks import task
from .frame import Frame, kernel, native_lanes

ALONG, ACROSS, SCATTERED = "along", "across", "scattered"


def _worth_keeping(formula: Formula, term: Real) -> bool:
    """Whether the last pass can start from `term`, parked in the output, instead of from the inputs."""
    folded = {result.key for fold in folds_of(formula.outputs) for result in fold.results}
    needed = walk(formula.outputs, folded | {term.key})
    return term.width.dtype == formula.dtypes[-1] and not any(node.kind == "argument" for node in needed)


class _Rows:
    """One row, or one for each lane."""

    def __init__(self, frame: Frame, mode: str, row: Int, mask: ir.Value | None) -> None:
        self.frame, self.mode, self.mask, self.emitter = frame, mode, mask, frame.emitter
        count = len(frame.addresses)
        self.length = frame.extra(0)
        self.between = [frame.extra(1 + k) for k in range(count)]
        self.steps = frame.formula.itemsizes if mode == ALONG else [frame.extra(1 + count + k) for k in range(count)]
        self.starts = [address + row * stride for address, stride in zip(frame.addresses, self.between, strict=True)]
        self.known: Values = dict(frame.parameters)
        self.parked: Real | None = None

    def emit(self) -> None:
        formula = self.frame.formula
        for fold in folds_of(formula.outputs):
            self._fold(fold)
        self._each(lambda index, mask: self._store(index, mask, self._evaluate(formula.outputs[0], index, mask)))

    def _each(self, visit: Callable[[Int, ir.Value | None], None]) -> None:
        if self.mode != ALONG:
            with loop(0, self.length) as index:
                visit(index, self.mask)
            return
        whole = self.length & -self.frame.lanes
        with loop(0, whole, self.frame.lanes) as index:
            visit(index, None)
        with (whole < self.length).then():
            visit(whole, self.frame.first(self.length - whole))

    def _place(self, operand: int, index: Int) -> tuple[Int, Int | None]:
        stride = self.between[operand] if self.mode == SCATTERED else None
        return self.starts[operand] + index * self.steps[operand], stride

    def _evaluate(self, node: Real, index: Int, mask: ir.Value | None) -> ir.Value:
        inputs = self.frame.formula.inputs
        sources = [(len(inputs), self.parked)] if self.parked is not None else list(enumerate(inputs))
        values = dict(self.known)
        for operand, source in sources:
            at, stride = self._place(operand, index)
            values[source.key] = self.frame.load(operand, at, mask, stride)
        return self.emitter.evaluate([node], values)[0]

    def _store(self, index: Int, mask: ir.Value | None, value: ir.Value) -> None:
        operand = len(self.frame.formula.inputs)
        at, stride = self._place(operand, index)
        self.frame.store(operand, at, value, mask, stride)

    def _fold(self, fold: Fold) -> None:
        emitter, keep = self.emitter, _worth_keeping(self.frame.formula, fold.term)
        start = [emitter.constant(value, fold.term.width) for value in fold.start]
        state = Variables(emitter.builder, start)

        def add(index: Int, mask: ir.Value | None) -> None:
            term = self._evaluate(fold.term, index, mask)
            if keep:
                self._store(index, mask, term)
            state.set(
                emitter.apply(fold.add, *state.get(), term if mask is None else emitter.select(mask, term, start[0]))
            )

        self._each(add)
        totals, distance = state.get(), self.frame.lanes // 2
        while self.mode == ALONG and distance:  # a butterfly leaves the row's total in every lane
            partners = ir.Constant(emitter.many(INT32), [lane ^ distance for lane in range(self.frame.lanes)])
            others = [emitter.builder.shuffle_vector(total, total, partners) for total in totals]
            totals, distance = emitter.apply(fold.merge, *totals, *others), distance // 2
        self.known |= bind(fold.results, totals)
        self.parked = fold.term if keep else None


def _emit(formula: Formula, mode: str, job: Int, start: Int, stop: Int) -> None:
    frame = Frame(job, formula, native_lanes(formula) * (1 if mode == SCATTERED else 2))
    if mode == ALONG:
        with loop(start, stop) as row:
            _Rows(frame, mode, row, None).emit()
        return
    if mode == ACROSS:
        whole = start + ((stop - start) & -frame.lanes)
        with loop(start, whole, frame.lanes) as row:
            _Rows(frame, mode, row, None).emit()
        start = whole
    with loop(start, stop, frame.lanes) as row:
        _Rows(frame, mode, row, frame.first(stop - row)).emit()


def rows_task(formula: Formula, mode: str) -> int:
    return task(formula.name, lambda: kernel(partial(_emit, formula, mode)), mode, formula.digest)
