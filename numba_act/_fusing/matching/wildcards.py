"""Terms with wildcards: making one from a function, and matching it against the terms of a graph."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import Any

from torch.fx import Graph
from torch.fx.proxy import GraphAppendingTracer

from .terms import NEUTRAL, Kind, Term, is_number, terms_of

Bindings = dict[str, Any]  # for each wildcard's name, the term or the number that it stands for

DATA = ("x", "gate", "up")  # the names of the wildcards that stand for data
_TOLERANCE = 1e-8  # models write constants such as √(2/π) to eight digits or more


def traced(function: Callable[..., Any]) -> Any:
    """The term of a function's result, or a tuple with the term of each. Its arguments become wildcards.

    Those named in DATA stand for data, one that starts with an underscore for anything, and the others for numbers or
    for tensors made of parameters. An argument that has a default keeps it.
    """
    graph = Graph()
    tracer = GraphAppendingTracer(graph)
    proxies = []
    wildcards = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is parameter.empty:
            proxy = tracer.create_proxy("placeholder", name, (), {})
            proxies.append(proxy)
            kind = Kind.ANYTHING if name.startswith("_") else Kind.WILDCARD
            wildcards[proxy.node] = Term(kind, (name,), is_data=name in DATA)
    result = function(*proxies)
    terms = terms_of(graph, wildcards)
    if isinstance(result, tuple):
        return tuple(terms[each.node] for each in result)
    return terms[result.node]


def matches(wanted: Any, term: Any, known: Bindings) -> Iterator[Bindings]:
    """Each way to bind the wildcards of `wanted`, beyond those `known` already, that makes it this term."""
    if isinstance(wanted, tuple | list):
        if isinstance(term, tuple | list):
            yield from _match_in_order(wanted, term, known)
    elif isinstance(wanted, slice):
        if isinstance(term, slice):
            yield from matches(_parts_of(wanted), _parts_of(term), known)
    elif not isinstance(wanted, Term):
        if _is_same_literal(wanted, term):
            yield known
    elif wanted.kind in (Kind.WILDCARD, Kind.ANYTHING):
        (name,) = wanted.parts
        if _can_stand_for(wanted, term) and known.get(name, term) == term:
            yield {name: term} | known
    elif wanted.kind in (Kind.SUM, Kind.PRODUCT):
        yield from _match_in_any_order(wanted.kind, wanted.parts, term, known)
    elif isinstance(term, Term) and term.kind is wanted.kind:
        yield from _match_in_order(wanted.parts, term.parts, known)


def _parts_of(index: slice) -> tuple[Any, ...]:
    return index.start, index.stop, index.step


def _is_same_literal(wanted: Any, term: Any) -> bool:
    if is_number(wanted) and is_number(term):
        return math.isclose(wanted, term, rel_tol=_TOLERANCE)
    return wanted == term


def _can_stand_for(wildcard: Term, term: object) -> bool:
    if wildcard.kind is Kind.ANYTHING:
        return True
    if isinstance(term, Term):  # only a node's value can be handed to an op
        return term.node is not None and term.is_data == wildcard.is_data
    return is_number(term) and not wildcard.is_data


def _match_in_order(wanted: Sequence[Any], terms: Sequence[Any], known: Bindings) -> Iterator[Bindings]:
    if not wanted and not terms:
        yield known
    elif len(wanted) == len(terms):
        for with_first in matches(wanted[0], terms[0], known):
            yield from _match_in_order(wanted[1:], terms[1:], with_first)


def _match_in_any_order(kind: Kind, wanted: Sequence[Any], term: Any, known: Bindings) -> Iterator[Bindings]:
    """For the `wanted` parts of a sum or a product. Any other term counts as a sum or a product of one part."""
    wanted_number, *wanted_others = wanted
    if isinstance(term, Term) and term.kind is kind:
        number, *others = term.parts
    elif isinstance(term, Term):
        number = NEUTRAL[kind]
        others = [term]
    else:
        number = term
        others = []
    if not is_number(number) or len(others) > len(wanted_others):
        return
    if len(others) < len(wanted_others):
        # A wildcard may take what is left of the number. So `sigmoid(beta * x)` matches `sigmoid(x)`, with a beta of 1.
        others.append(number - wanted_number if kind is Kind.SUM else number / wanted_number)
    elif not _is_same_literal(wanted_number, number):
        return
    for order in permutations(others):
        yield from _match_in_order(wanted_others, order, known)
