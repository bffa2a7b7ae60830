"""Cells: elementwise ops that are taken as one step of a scan. This file has the scan's signature and its derivatives.

Each derivative is a scan too. A tangent carries a tangent beside each state. A backward pass carries each state's
adjoint, which is its gradient so far, from the last step to the first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain

from .._graph.real import Real, argument, where
from .loops.loop import Loop, Trace
from .loops.scan import Scan
from .operands import Operand, Role
from .signature import Signature
from .steps import step, terms_of, total_of

_NO_SECOND_DERIVATIVE = "a scan has first derivatives only; write the loop in PyTorch for a second"


@dataclass(frozen=True)
class _Numbered(Operand):
    """It knows its place among the cell's inputs, or among its results. So do its gradient and its tangent."""

    number: int = field(kw_only=True)


def _numbered(operands: Sequence[Operand]) -> list[_Numbered]:
    names = [each.name for each in fields(Operand)]
    return [_Numbered(**{name: getattr(each, name) for name in names}, number=k) for k, each in enumerate(operands)]


def _numbers_of(operands: Sequence[Operand]) -> list[int]:
    return [operand.number for operand in operands if isinstance(operand, _Numbered)]


class _Forward(Scan):
    def __init__(self, cell: Signature, state_inputs: range, *, reverse: bool) -> None:
        super().__init__(len(state_inputs), reverse=reverse)
        self.cell = cell
        self.state_inputs = state_inputs
        self.state_results = range(len(cell.results) - self.states, len(cell.results))

    def differentiated(self, *, backward: bool) -> Loop:
        kind = _Backward if backward else _Tangent
        return kind(self.cell, self.state_inputs, reverse=self.reverse)

    def trace_for(self, usual: Trace, inputs: Sequence[Operand], results: Sequence[Operand]) -> Trace:
        def trace(op_id: int, parameters: Sequence[Real], *operands: Real) -> list[Real]:
            outputs = self.cell.trace(op_id, parameters, *operands)
            states = [operands[k] for k in self.state_inputs]
            return [*outputs[: -self.states], *states, *_in_pairs(states, outputs[-self.states :])]

        return trace

    def _states_in_pairs(self, op_id: int, parameters: Sequence[Real], inputs: Sequence[Real]) -> list[Real]:
        following = self.cell.trace(op_id, parameters, *inputs)[-self.states :]
        return _in_pairs([inputs[k] for k in self.state_inputs], following)


class _Backward(_Forward):
    is_backward = True
    why_no_derivative = _NO_SECOND_DERIVATIVE

    def trace_for(self, usual: Trace, inputs: Sequence[Operand], results: Sequence[Operand]) -> Trace:
        given = _numbers_of(inputs[: -len(self.cell.inputs)])
        wanted = _numbers_of(results)

        def trace(op_id: int, parameters: Sequence[Real], *operands: Real) -> list[Real]:
            dys = _Seeds(given, operands[: len(given)], self.state_results)
            xs = operands[len(given) :]
            term = terms_of(self.cell, op_id, parameters, xs, sorted({*wanted, *self.state_inputs}))

            def gradient(x: int) -> Real:
                return dys.total([(y, term(dy, y, x)) for y, dy in dys.by_number.items()])

            adjoints = dict(zip(self.state_inputs, dys.carried, strict=True))
            gradients = [adjoints[x] if x in adjoints else gradient(x) for x in wanted]
            earlier = [gradient(x) for x in self.state_inputs]
            return [*gradients, *self._states_in_pairs(op_id, parameters, xs), *_in_pairs(dys.carried, earlier)]

        return trace


class _Tangent(_Forward):
    why_no_derivative = _NO_SECOND_DERIVATIVE

    def trace_for(self, usual: Trace, inputs: Sequence[Operand], results: Sequence[Operand]) -> Trace:
        given = _numbers_of(inputs[: -len(self.cell.inputs)])

        def trace(op_id: int, parameters: Sequence[Real], *operands: Real) -> list[Real]:
            dxs = _Seeds(given, operands[: len(given)], self.state_inputs)
            xs = operands[len(given) :]
            term = terms_of(self.cell, op_id, parameters, xs, list(dxs.by_number))

            def tangent(y: int) -> Real:
                return dxs.total([(x, term(dx, y, x)) for x, dx in dxs.by_number.items()])

            stacked = [tangent(y) for y in range(self.state_results.start)]
            following = [tangent(y) for y in self.state_results]
            states = self._states_in_pairs(op_id, parameters, xs)
            return [*stacked, *dxs.carried, *states, *_in_pairs(dxs.carried, following)]

        return trace


class _Seeds:
    """What a step's slopes are multiplied by: the dys or tangents that are given, and always one for each state."""

    def __init__(self, numbers: Sequence[int], given: Sequence[Real], states: range) -> None:
        self._from_zero = {k: argument(f"seed {k}", given[0].width) for k in states if k not in numbers}
        seeds = dict(zip(numbers, given, strict=True)) | self._from_zero
        self.by_number = {k: seeds[k] for k in sorted(seeds)}  # so a seed of zeros, given or not, adds up alike
        self.carried = [self.by_number[k] for k in states]

    def total(self, terms: Sequence[tuple[int, Real | None]]) -> Real:
        """Each term comes with its seed's number. A seed that nobody gave must not make NaN of an infinite slope."""
        kept = []
        for number, term in terms:
            if term is not None and number in self._from_zero:
                term = where(self._from_zero[number] == 0, 0, term)
            kept.append(term)
        return total_of(kept, like=self.carried[0])


def _in_pairs(values: Sequence[Real], following: Sequence[Real]) -> list[Real]:
    return list(chain.from_iterable(zip(values, following, strict=True)))


@step
def scanned(cell: Signature, first: str, count: str, direction: str) -> Signature:
    """So many inputs, from the `first`, are states, and the last results take their place. It runs "up" or "down"."""
    loop = _Forward(cell, range(int(first), int(first) + int(count)), reverse=direction == "down")
    inputs = _numbered(cell.inputs)
    results = _numbered(cell.results)
    likes = list(cell.likes)
    for k in range(len(inputs)):
        if k != cell.lead:
            inputs[k] = replace(inputs[k], role=Role.BROADCAST)
    for x, y in zip(loop.state_inputs, loop.state_results, strict=True):
        inputs[x] = replace(inputs[x], lacks_axes=True, may_be_wider=True, may_be_mask=False)
        results[y] = replace(results[y], name=inputs[x].name, lacks_axes=True, may_be_wider=True)
        likes[y] = x
    return Signature(
        cell.name, tuple(inputs), tuple(results), cell.trace, takes_op=cell.takes_op, loop=loop, likes=tuple(likes)
    )
