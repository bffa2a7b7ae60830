"""Derivatives of a formula that has reductions.

The graph is cut at its sums, and wherever a value of the whole row meets one of an element. Between the cuts, the
slopes are the chain rule's usual ones. The cuts are then swept from the last to the first, and each gets its adjoint:
the gradient of the loss by its value. What a row's elements send to a cut is summed along the row, and a sum hands
its adjoint to each of its terms.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from .arms import has_choices, through_taken_arms
from .derivatives import ChainRule, Derivative, new_variable, rescaled_derivative, unwrapped
from .primitives import differentiable_operands
from .real import Real, convert, rebuilt, walk
from .reductions import row_length, row_sum, varying
from .rules import Rule
from .tangents import zero_or_product

Function = Callable[..., Sequence[Real]]

SPREAD = Rule("spread along the row", lambda share: 1, permanent=True)  # marks an element's share of a row's gradient


class Seed(NamedTuple):
    """The gradient of the loss by one of a function's results."""

    result: int
    gradient: Real
    per_row: bool  # the result has one number for each row


class _Source(NamedTuple):
    """A node whose adjoint is known."""

    node: Real
    adjoint: Real
    per_row: bool
    may_be_unused: bool = False  # an adjoint of 0 may come from an arm that was not taken, and so beats NaN


def gradients(function: Function, arguments: Sequence[Real], seeds: Sequence[Seed]) -> list[Derivative]:
    """One for each argument, as at each element. The gradient of an argument that is broadcast is their sum."""
    inputs = [new_variable(argument) for argument in arguments]
    results = function(*inputs)
    roots, cuts = _cut([results[seed.result] for seed in seeds], inputs)
    sweep = _Sweep(has_arms=has_choices(roots))
    sweep.sources += [_Source(root, seed.gradient, seed.per_row) for root, seed in zip(roots, seeds, strict=True)]

    for cut in reversed(cuts):
        from_elements, from_row = sweep.sent_to(cut)
        adjoint = _total([None if from_elements is None else row_sum(from_elements), from_row])
        (node,) = cut.operands
        if adjoint is None:
            continue
        if node.kind != "reduction":
            sweep.sources.append(_Source(node, adjoint, per_row=True))
        elif node.detail.is_sum:
            sweep.sources.append(_Source(node.operands[0], adjoint, per_row=False, may_be_unused=sweep.has_arms))

    found = []
    for variable in inputs:
        from_elements, from_row = sweep.sent_to(variable)
        found.append(_total([from_elements, None if from_row is None else _spread(from_row)]))
    return unwrapped(found, [*inputs, *cuts])


def tangents(function: Function, arguments: Sequence[Real], moving: dict[int, Real]) -> list[Derivative]:
    """One for each result, given those of the arguments at these positions."""
    variables = {k: new_variable(arguments[k]) for k in moving}
    results = function(*[variables.get(k, argument) for k, argument in enumerate(arguments)])
    chain_rules = {k: ChainRule(seed=tangent) for k, tangent in moving.items()}
    found = [_total(chain_rules[k].derivative(result, [variables[k]]) for k in moving) for result in results]
    return unwrapped(found, list(variables.values()))


def _cut(roots: Sequence[Real], inputs: Sequence[Real]) -> tuple[list[Real], list[Real]]:
    """The graph with a variable around each cut, where the chain rule stops; and those variables, in order."""
    of_elements = varying(roots, {variable.key for variable in inputs})
    keys = {root.key for root in roots}
    for node in walk(roots, operands=differentiable_operands):
        if node.kind == "reduction":
            keys |= {node.key, node.operands[0].key}
        elif node.key in of_elements:
            keys |= {operand.key for operand in differentiable_operands(node)}
    keys -= of_elements
    cuts = []

    def with_variable(node: Real, operands: tuple[Real, ...]) -> Real | None:
        if node.key not in keys or not node.is_active:
            return None
        cuts.append(new_variable(Real(node.kind, operands, node.width, node.detail)))
        return cuts[-1]

    return rebuilt(roots, with_variable), cuts


class _Sweep:
    def __init__(self, *, has_arms: bool) -> None:
        self.has_arms = has_arms
        self.sources: list[_Source] = []
        self._chain_rule = ChainRule()

    def sent_to(self, variable: Real) -> tuple[Derivative, Derivative]:
        """What the sources so far send to a variable: at each element, and once for the whole row."""
        from_elements = [self._sent(source, variable) for source in self.sources if not source.per_row]
        from_row = [self._sent(source, variable) for source in self.sources if source.per_row]
        return _total(from_elements), _total(from_row)

    def _sent(self, source: _Source, variable: Real) -> Derivative:
        # A row's slope alone may leave the range where its product does not, as that of 1/√s does for a large s.
        chain_rule = ChainRule(seed=source.adjoint) if source.per_row else self._chain_rule
        slope = rescaled_derivative(chain_rule, source.node, [variable])
        if slope is None:
            return None
        slope = convert(slope, variable.width)
        adjoint = convert(source.adjoint, variable.width)
        if source.per_row:
            sent = slope
        elif source.may_be_unused:
            sent = zero_or_product(adjoint, slope)
        else:
            sent = adjoint * slope
        return through_taken_arms(sent, source.node, variable) if self.has_arms else sent


def _spread(gradient: Real) -> Real:
    """An argument that a row's result reads is constant along the row, so the loop sums this back up."""
    share = gradient / convert(row_length(), gradient.width)
    return SPREAD.node(share, share)


def _total(terms: Iterable[Derivative]) -> Derivative:
    present = [term for term in terms if term is not None]
    return reduce(Real.__add__, present) if present else None
