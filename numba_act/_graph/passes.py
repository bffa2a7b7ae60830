"""A formula with reductions, cut into the passes that a row kernel makes.

An operand is moving if it varies along the row, and fixed if it does not. What is known of a row at first is the
length of the kernel's piece of it, and the fixed inputs. Each pass adds the results of its folds to that.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

from .accuracy import TRUTH, Width
from .folds import Folds, State
from .formula import Formula
from .real import Real, argument, rebuilt, walk
from .reductions import COLUMN, PIECE_LENGTH, in_rounds, varying, within_an_element

_ANY_NUMBER = 1 << 30


class Stage(NamedTuple):
    """Some values at each element of the row."""

    for_the_row: Formula  # from what is known, to all that the elements share. It is computed once
    for_an_element: Formula  # from the moving inputs and the column. Its parameters are the op's, and then the shared


class Pass(NamedTuple):
    folds: Folds
    terms: Stage  # one for each fold


class Passes(NamedTuple):
    width: Width  # of the folds, the column and the length
    moving_inputs: tuple[int, ...]  # these four are numbers of operands
    fixed_inputs: tuple[int, ...]
    moving_outputs: tuple[int, ...]
    fixed_outputs: tuple[int, ...]
    passes: list[Pass]
    read_by_passes: frozenset[int]  # the moving inputs that are needed before the finish
    finish: Stage  # the moving outputs
    from_terms: Stage | None  # `finish`, from the last pass's one term instead of the inputs, if it needs nothing else
    row_results: Formula  # the fixed outputs, from all that is known


@cache
def working_width(formula: Formula) -> Width:
    """That of its reductions and lengths, which may be wider than its operands."""
    leaves = [node for node in walk(formula.outputs) if node.kind in ("reduction", "argument")]
    return max([node.width for node in (*leaves, *formula.inputs)], key=lambda width: width.size)


@cache
def passes_of(formula: Formula, moves: tuple[bool, ...], most_parts: int = _ANY_NUMBER) -> Passes:
    """`moves` says of each operand whether it varies along the row. A pass's closed state has up to `most_parts`."""
    width = working_width(formula)
    inputs = formula.inputs
    outputs = dict(enumerate(formula.outputs, formula.reads))
    moving_inputs = tuple(k for k in range(formula.reads) if moves[k])
    fixed_inputs = tuple(k for k in range(formula.reads) if not moves[k])
    moving_outputs = tuple(k for k in outputs if moves[k])
    fixed_outputs = tuple(k for k in outputs if not moves[k])

    moving = [inputs[k] for k in moving_inputs]
    known = [argument(PIECE_LENGTH, width), *[inputs[k] for k in fixed_inputs]]
    passes = []
    terms: list[Real] = []
    for reductions in chain.from_iterable(_in_groups(each, most_parts) for each in in_rounds(formula.outputs)):
        terms = [parts[0].operands[0] for parts in reductions]
        folds = Folds([parts[0].detail.reduction.fold for parts in reductions])
        passes.append(Pass(folds, _stage(formula, terms, moving, known, width)))
        known += chain.from_iterable(reductions)

    of_elements = [outputs[k] for k in moving_outputs]
    of_row = [outputs[k] for k in fixed_outputs]
    in_terms = {node.key for node in walk(node for node in known if node.kind == "reduction")}
    return Passes(
        width=width,
        moving_inputs=moving_inputs,
        fixed_inputs=fixed_inputs,
        moving_outputs=moving_outputs,
        fixed_outputs=fixed_outputs,
        passes=passes,
        read_by_passes=frozenset(k for k in moving_inputs if inputs[k].key in in_terms),
        finish=_stage(formula, of_elements, moving, known, width),
        from_terms=_stage(formula, of_elements, terms, known, width)
        if _needs_only(terms, of_elements, moving)
        else None,
        row_results=_function_of(formula, known, formula.parameters, of_row),
    )


def _in_groups(reductions: Sequence[State], most_parts: int) -> list[list[State]]:
    groups: list[list[State]] = [[]]
    for parts in reductions:
        if sum(map(len, groups[-1])) + len(parts) > most_parts:
            groups.append([])
        groups[-1].append(parts)
    return groups


def _needs_only(terms: Sequence[Real], roots: Sequence[Real], moving: Sequence[Real]) -> bool:
    """Whether there is one term, which took some work, and the roots need it and no moving input."""
    if len(terms) != 1:
        return False
    (term,) = terms
    needed = {node.key for node in walk(roots, operands=within_an_element)}
    needed_besides = {node.key for node in walk(roots, {term.key}, within_an_element)}
    return term.kind != "argument" and term.key in needed and all(node.key not in needed_besides for node in moving)


def _stage(
    formula: Formula, roots: Sequence[Real], moving: Sequence[Real], known: Sequence[Real], width: Width
) -> Stage:
    of_elements = varying(roots, {node.key for node in moving})
    known_keys = {node.key for node in known}
    from_known = set(known_keys)
    for node in walk(roots, known_keys):
        if any(operand.key in from_known for operand in node.operands):
            from_known.add(node.key)
    moving_keys = {node.key for node in moving}

    def is_shared(node: Real) -> bool:
        """A condition stays with its `where`, since it may have a mark that a kernel looks for."""
        return node.key in from_known and node.key not in of_elements and node.width is not TRUTH

    nodes = walk(roots, moving_keys, lambda node: () if is_shared(node) else node.operands)
    shared = [node for node in nodes if is_shared(node)]
    return Stage(
        for_the_row=_function_of(formula, known, formula.parameters, shared),
        for_an_element=_function_of(formula, [*moving, argument(COLUMN, width)], [*formula.parameters, *shared], roots),
    )


def _function_of(
    formula: Formula, inputs: Sequence[Real], parameters: Sequence[Real], roots: Sequence[Real]
) -> Formula:
    """The roots, with an argument in the place of each of these nodes."""
    arguments = [argument(f"given {k}", node.width) for k, node in enumerate([*inputs, *parameters])]
    by_key = {node.key: given for node, given in zip([*inputs, *parameters], arguments, strict=True)}
    outputs = rebuilt(roots, lambda node, _: by_key.get(node.key))
    count = len(inputs)
    return replace(
        formula, inputs=tuple(arguments[:count]), parameters=tuple(arguments[count:]), outputs=tuple(outputs)
    )
