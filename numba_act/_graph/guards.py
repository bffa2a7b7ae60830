"""Guards, which make a result NaN where an input is. The functions of `_math` may lose a NaN, as when they clamp x."""

import math
from collections.abc import Sequence
from functools import reduce

from .accuracy import TRUTH
from .primitives import PRIMITIVES, Fate
from .real import Real, keep_nan, rebuilt, walk
from .rules import differentiated_as

_ARITHMETIC = {"add", "sub", "mul", "div", "fma", "neg", "abs", "sqrt", "convert"}
_ARITHMETIC |= {"rough_div", "rough_sqrt", "rough_reciprocal", "to_nearest_float16", "to_nearest_bfloat16"}


def guarded(result: Real, *sources: Real) -> Real:
    """`result` with the one NaN that every dtype keeps, and NaN if any source is.

    Its slopes look at the sources alone, or a backward pass would compute `result` only to look for NaN in it.
    """
    if not sources:
        return differentiated_as(keep_nan(result, result), lambda: result)
    probe = sources[0]
    for k in range(1, len(sources), 2):  # one comparison looks at two numbers
        probe = keep_nan(probe, *sources[k : k + 2])
    return differentiated_as(keep_nan(result, probe, result), lambda: keep_nan(result, probe))


def hands_on_nan(result: Real, x: Real) -> bool:
    """Whether NaN in x surely reaches the result, which then needs no guard."""
    fates = {x.key: Fate.NAN}
    for node in walk([result], fates):
        of_operands = [fates[operand.key] for operand in node.operands]
        if all(fate is Fate.SPARED for fate in of_operands):
            fates[node.key] = Fate.SPARED
        else:
            fates[node.key] = PRIMITIVES[node.kind].nan(*of_operands)
    return fates[result.key] is Fate.NAN


def is_nan_with(result: Real, source: Real) -> bool:
    """Whether plain arithmetic and sums make the result NaN, of any bits, wherever the source is."""
    spoiled = {source.key}
    for node in walk([result], spoiled):
        if node.kind in _ARITHMETIC or (node.kind == "reduction" and node.detail.is_sum):
            passed_on: Sequence[Real] = node.operands
        else:
            passed_on = _sources(node) if is_guard(node) else ()
        if any(operand.key in spoiled for operand in passed_on):
            spoiled.add(node.key)
    return result.key in spoiled


def is_guard(node: Real) -> bool:
    """Whether it is what `keep_nan` makes."""
    if node.kind != "select":
        return False
    condition, if_nan, _ = node.operands
    return condition.kind == "unordered" and if_nan.kind == "constant" and math.isnan(if_nan.detail)


def _sources(number: Real) -> list[Real]:
    """The numbers whose NaN a chain of guards hands on."""
    if not is_guard(number):
        return [number]
    condition, _, value = number.operands
    distinct = {each.key: each for each in (*condition.operands, value)}
    return list({source.key: source for each in distinct.values() for source in _sources(each)}.values())


def streamlined(roots: Sequence[Real], *, on_gpu: bool) -> tuple[Real, ...]:
    """Without the chain rule's wrappers, and without needless guards."""

    def bare(node: Real, operands: tuple[Real, ...]) -> Real | None:
        is_wrapper = node.kind == "function" and (node.width is not TRUTH or len(operands) > 1)
        if is_wrapper:
            return operands[0]
        if on_gpu and node.kind == "mul" and operands[0].kind == "constant" and operands[0].detail == -1:
            return -operands[1]  # which the next instruction does for nothing
        rebuilt_node = Real(node.kind, operands, node.width, node.detail)
        return _without_needless_tests(rebuilt_node, has_one_nan=on_gpu) if is_guard(rebuilt_node) else None

    return tuple(rebuilt(roots, bare))


def _without_needless_tests(guard: Real, *, has_one_nan: bool) -> Real:
    """The same guard, less the sources that reach its value anyway.

    It may also be there to give a NaN its usual bits, unless the device `has_one_nan`.
    """
    condition, _, value = guard.operands
    tested = {source.key: source for operand in condition.operands for source in _sources(operand)}
    needed = [source for source in tested.values() if not is_nan_with(value, source)]
    if value.key in {operand.key for operand in condition.operands} and not has_one_nan:
        if is_guard(value) and value.operands[2].key in {operand.key for operand in value.operands[0].operands}:
            return reduce(keep_nan, needed, value)  # which has done that already
        needed.append(value)
    pairs = [needed[k : k + 2] for k in range(0, len(needed), 2)]  # one comparison looks at two numbers
    return reduce(lambda result, pair: keep_nan(result, *pair), pairs, value)


def only_sets_bits(node: Real) -> bool:
    """Whether it is a guard that looks at nothing but its own value."""
    return is_guard(node) and {each.key for each in node.operands[0].operands} == {node.operands[2].key}
