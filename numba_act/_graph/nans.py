"""Whether a formula already hands a NaN on, and so needs no guard."""

from .real import Real, walk

_NAN, _SPARED, _UNKNOWN = "nan", "spared", "unknown"
_ARITHMETIC = ("add", "sub", "mul", "div", "fma", "neg", "abs", "sqrt", "convert")


def hands_on_nan(result: Real, x: Real) -> bool:
    """Whether NaN in x surely reaches the result, and by one route: where two meet, the compiler picks the bits."""
    fates: dict[bytes, str | bool] = {x.key: _NAN}
    for node in walk([result], fates):
        fates[node.key] = _fate(node.kind, [fates[operand.key] for operand in node.operands])
    return fates[result.key] == _NAN


def _fate(kind: str, operands: list[str | bool]) -> str | bool:
    """What a node is when x is NaN. A condition may also be known to be True or False."""
    touched = [fate for fate in operands if fate != _SPARED]
    if not touched:
        return _SPARED
    if kind == "function":
        return operands[0]
    if kind in ("<", "<=", "==") and _NAN in operands:
        return False
    if kind == "unordered" and _NAN in operands:
        return True
    if kind == "select":
        condition, a, b = operands
        return (a if condition else b) if isinstance(condition, bool) else a if a == b else _UNKNOWN
    if kind in ("min", "max") and operands == [_NAN, _SPARED]:
        return _SPARED
    return _NAN if kind in _ARITHMETIC and touched == [_NAN] else _UNKNOWN
