"""Guards, which make a result NaN where an input is. The functions of `_math` may lose a NaN, as when they clamp x."""

from .primitives import PRIMITIVES, Fate
from .real import Real, keep_nan, walk
from .rules import differentiated_as

_ARITHMETIC = ("add", "sub", "mul", "div", "fma", "neg", "abs", "convert", "to_nearest_float16", "to_nearest_bfloat16")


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
    """Whether plain arithmetic makes the result NaN, of any bits, wherever the source is."""
    spoiled = {source.key}
    for node in walk([result], spoiled):
        if node.kind in _ARITHMETIC and any(operand.key in spoiled for operand in node.operands):
            spoiled.add(node.key)
    return result.key in spoiled
