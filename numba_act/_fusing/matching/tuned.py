"""The sites that match a pattern, and so get an op that was tuned by hand."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from ..._api.operation import Operation
from ..._api.packing import packed
from ..._api.users import torch_spellings
from ..._ops.anti_aliasing import anti_aliased
from ..._ops.gates import gated
from ..kinks import CLAMP_PASSES_AT_BOUNDS
from ..reading.operators import spelling_of
from . import patterns
from .patterns import Pattern
from .site import Parameters, Site, ancestors
from .terms import Term, Terms
from .wildcards import DATA, matches


class Match(NamedTuple):
    """An op that computes a term, with what it must be given."""

    op: Operation
    data: list[Term]
    parameters: Parameters


def site_of(root: Node, op: Operation, data: Sequence[Node], parameters: Parameters, **traits: Any) -> Site:
    inner = ancestors(root, stop_at=[*data, *parameters.values(), *traits.get("filters", ())])
    return Site(root, inner, op.name, op, tuple(data), parameters, **traits)


def matches_among(table: list[Pattern], term: Term) -> Iterator[Match]:
    for pattern in table:
        for bindings in matches(pattern.term, term, {}):
            data = [bindings[name] for name in DATA if name in bindings]
            parameters = {}
            for name in pattern.op._definition.parameters:  # in the order in which the op takes its arrays
                if name in bindings:
                    value = bindings[name]
                    parameters[name] = value.node if isinstance(value, Term) else value
            yield Match(pattern.op, data, parameters)


def activations_at(root: Node, terms: Terms) -> Iterator[Site]:
    for op, (x,), parameters in matches_among(patterns.activations(), terms[root]):
        yield site_of(root, op, [x.node], parameters)


def gates_at(root: Node, terms: Terms) -> Iterator[Site]:
    for op, (gate, up), parameters in _gate_matches(root, terms):
        if gate.node in ancestors(up.node) or up.node in ancestors(gate.node):
            continue  # such as squeeze and excitation, whose factors differ in shape
        for packing in patterns.packings():
            packed_op = packed(op, interleaved=packing.is_interleaved)
            for is_up_first, parts in ((False, (gate, up)), (True, (up, gate))):
                for bindings in matches(packing.parts, parts, {}):
                    x = bindings["x"].node
                    yield site_of(root, packed_op, [x], parameters, is_worth_recomputing=True, is_up_first=is_up_first)
        yield site_of(root, op, [gate.node, up.node], parameters, is_worth_recomputing=True)


def _gate_matches(root: Node, terms: Terms) -> Iterator[Match]:
    """A whole gate, or else a product of data and any activation, in either order."""
    for match in matches_among(patterns.whole_gates(), terms[root]):
        # Where `clamp` stops a gradient at a number, it shares it with a bound that is a tensor, as no op does.
        if CLAMP_PASSES_AT_BOUNDS or not isinstance(match.parameters["limit"], Node):
            yield match
    has_two_factors = len(root.args) == len(root.all_input_nodes) == 2
    if spelling_of(root) is not torch_spellings.multiply or not has_two_factors:
        return
    left, right = (terms[factor] for factor in root.args)
    for activated, up in ((left, right), (right, left)):
        if up.is_data:
            for match in matches_among(patterns.activations(), activated):
                yield match._replace(op=gated(match.op), data=[*match.data, up])


def anti_aliased_at(root: Node, terms: Terms) -> Iterator[Site]:
    """It works backwards from the root: the decimation, the activation, and the upsampling."""
    for resampling in patterns.resamplings():
        for after in matches(resampling.after, terms[root], {}):
            for op, (upsampled,), parameters in matches_among(patterns.activations(), after["x"]):
                for before in matches(resampling.before, upsampled, {}):
                    data = [before["x"].node]
                    filters = (before["up_taps"].node, after["down_taps"].node)
                    logarithms = _logarithms_of(parameters, terms)
                    whole = anti_aliased(op)
                    yield site_of(
                        root, whole, data, parameters | logarithms, filters=filters, logarithms=(*logarithms,)
                    )
                    yield site_of(root, whole, data, parameters, filters=filters)


def _logarithms_of(parameters: Parameters, terms: Terms) -> Parameters:
    """Of those that are an `exp`. Taking that in costs a tile next to nothing, and saves a launch."""
    logarithms = {}
    for name, value in parameters.items():
        if isinstance(value, Node) and terms[value].kind is torch_spellings.exp:
            logarithms[name] = terms[value].parts[0].node
    return logarithms
