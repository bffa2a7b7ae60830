"""From a chain to an op. Its nodes become the lines of a formula, and equal formulas share one op."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from ..._api.operation import Operation
from ..._api.users.activation import activation
from ..._formulas.casts import cast
from ..._formulas.symbol import Spelling
from ..._hosts.torch.tensors import dtype_name
from ..matching.roles import is_cast, is_query
from ..matching.site import ancestors
from ..reading.operators import arguments_of, name_of, spelling_of
from .conventions import as_pytorch_has_it, has_jumps, on_rounded_operands, rounds_its_numbers, with_a_rounded_result
from .trial import Trial

_NARROW = (torch.float16, torch.bfloat16)
_ops: dict[str, Operation] = {}  # by the text of their formulas


@dataclass(frozen=True)
class _Value:
    """One of a formula's arguments, or else the result of one of its lines, which are counted after them."""

    position: int


@dataclass(frozen=True)
class _Line:
    name: str
    args: tuple[Any, ...]
    named: dict[str, Any]
    spelling: Spelling = field(repr=False)


def operands_of(graph: Graph) -> list[int]:
    """The positions of the inputs whose values a chain reads. Others may only lend a dtype."""
    read = set()
    for node in graph.nodes:
        if not is_query(node):
            read.update(node.all_input_nodes[:1] if is_cast(node) else node.all_input_nodes)
    return [k for k, node in enumerate(graph.find_nodes(op="placeholder")) if node in read]


def formula_of(
    graph: Graph,
    trial: Trial,
    inputs: Sequence[Any],
    arrays: Sequence[int],
    numbers: Sequence[int],
) -> Operation:
    """It takes the inputs at the positions of the `arrays`, and then of the `numbers`.

    The trial is of these inputs. It raises TypeError if a line is refused.
    """
    placeholders = graph.find_nodes(op="placeholder")
    values = dict(zip(placeholders, inputs, strict=True))  # those that are not replaced below are settings
    for position, k in enumerate((*arrays, *numbers)):
        values[placeholders[k]] = _Value(position)

    dtypes = trial.dtypes
    before_jumps = _before_jumps(graph)
    lines: list[_Line] = []
    (result,) = graph.output_node().args
    for node in graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        if is_query(node):  # a chain holds those of a dtype or a device
            values[node] = dtypes[node.args[0]] if node.args[1] == "dtype" else None
        elif line := _line_for(node, values, trial):
            if node in before_jumps and dtypes[node] in _NARROW and not is_cast(node):
                line = _rounded(line, dtypes[node])
            values[node] = _Value(len(arrays) + len(numbers) + len(lines))
            lines.append(line)
        else:
            values[node] = values[node.args[0]]

    text = repr((len(arrays), len(numbers), lines, values[result]))
    if text not in _ops:
        _ops[text] = activation(_function_of(lines, values[result], len(arrays), len(numbers)))
    return _ops[text]


def _before_jumps(graph: Graph) -> set[Node]:
    """These must round as the stock operators do, or a quantiser in 16 bits would land on other steps."""
    found: set[Node] = set()
    for node in graph.nodes:
        spelling = spelling_of(node)
        if spelling is not None and has_jumps(spelling):
            found.update(*map(ancestors, node.all_input_nodes))
    return found


def _rounded(line: _Line, dtype: torch.dtype) -> _Line:
    return replace(line, name=f"{line.name} to {dtype}", spelling=with_a_rounded_result(line.spelling, dtype))


def _line_for(node: Any, values: Mapping[Node, Any], trial: Trial) -> _Line | None:
    """It is None for a cast that changes nothing, or that the kernel makes as it stores the result."""
    dtypes = trial.dtypes
    if node not in dtypes:
        raise TypeError(f"its {name_of(node)} gives no tensor")
    if is_cast(node):
        source = node.args[0]
        is_stored = next(iter(node.users)).op == "output"
        if dtypes[node] == dtypes[source] or (is_stored and dtypes[source].is_floating_point):
            return None
        return _Line("cast", (values[source], dtype_name(dtypes[node])), {}, cast)

    def plain(argument: Any) -> Any:
        return values[argument] if isinstance(argument, Node) else argument

    spelling: Any = spelling_of(node)
    arguments: Any = arguments_of(node, spelling)
    positional, keywords = map_aggregate((arguments.positional, arguments.keywords), plain)
    name = f"{node.op} {name_of(node)}"
    stock = as_pytorch_has_it(spelling)
    if rounds_its_numbers(spelling) and (dtype := _promoted_dtype(node, trial)) in _NARROW:
        return _Line(f"{name} {dtype}", positional, dict(keywords), on_rounded_operands(stock, dtype))
    return _Line(name, positional, dict(keywords), stock)


def _promoted_dtype(node: Node, trial: Trial) -> torch.dtype:
    """Of its operands. A tensor that has no axes does not widen one that has."""
    floats = [each for each in node.all_input_nodes if each in trial.dtypes and trial.dtypes[each].is_floating_point]
    with_axes = [each for each in floats if each not in trial.scalars]
    return reduce(torch.promote_types, [trial.dtypes[each] for each in with_axes or floats], torch.bool)


def _function_of(lines: Sequence[_Line], result: _Value, arrays: int, numbers: int) -> Callable[..., Any]:
    def formula(*args: Any, **named: Any) -> Any:
        values = [*args, *named.values()]

        def known(argument: Any) -> Any:
            return values[argument.position] if type(argument) is _Value else argument

        for line in lines:
            values.append(line.spelling(*map_aggregate(line.args, known), **map_aggregate(line.named, known)))
        return known(result)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(f"array_{k}", kind) for k in range(arrays)]
    parameters += [inspect.Parameter(f"number_{k}", kind, default=1.0) for k in range(numbers)]
    formula.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return formula
