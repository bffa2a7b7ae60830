"""Casts, and new values in the dtype of another."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._graph.accuracy import TRUTH
from .._graph.formula import FLOATS
from .._graph.real import Number, Real, as_condition, lift, narrowed
from .dtypes import SCALAR_TYPES, UNSURE, asked, dtype_name, label_of
from .gradient_modes import are_gradients_off
from .nan import spoiled, spoilers_of
from .recorder import unsupported
from .symbol import METHODS, TORCH, Symbol, Value, detach, expression_of, has_symbols, recorded, result_of, untrained


def _as_number(x: Number) -> Real:
    return lift(x)[0]


def as_stored(x: Value) -> Any:
    """x as an array would hold it, for a test of infinity or NaN: 16 bits overflow early, and a spoiler gives NaN."""
    if type(x) is not Symbol or x._expression.position is not None:
        return x
    expression = expression_of(x)
    if expression.dtype in FLOATS and asked(expression.dtype) in ("float16", "bfloat16"):
        expression = expression_of(cast(x, expression.dtype))
    return Symbol(replace(spoiled(expression), dtype=expression.dtype))


def truth(x: Value) -> Symbol:
    """x != 0. Like any test of equality, it gives an answer for NaN."""
    expression = recorded(as_condition, x)
    source = expression_of(x)
    is_condition = label_of(source) == "bool" or (type(x) is Symbol and source.key == expression.key)
    dtype = label_of(source) and "bool"
    return Symbol(replace(expression, dtype=dtype, spoilers=spoilers_of(source) if is_condition else ()))


def _cast_to(name: str, x: Value) -> Symbol:
    memory = x._memory if type(x) is Symbol else None  # a cast that changes nothing gives the same array
    label = label_of(expression_of(x))
    if name == "bool":
        return Symbol(replace(expression_of(truth(x)), dtype=name), memory)
    if are_gradients_off() and label and asked(label) == name:
        return same(x)  # which keeps its gradient
    if name in ("float16", "bfloat16"):
        return result_of(replace(recorded(lambda x: narrowed(x, name), x), dtype=name), memory)
    is_whole = type(x) is Symbol and (label == "bool" or x._expression.sample.width is TRUTH)
    if name in ("float32", "float64") or ("int" in name and is_whole):
        return result_of(replace(recorded(_as_number, x), dtype=name), memory)
    if "int" in name:
        raise unsupported("a cast to integers", "Use floor, ceil, trunc or round to get whole numbers")
    raise unsupported(f"a cast to {name}", "Cast to float16, bfloat16, float32, float64 or bool")


def cast(x: Value, dtype: Any) -> Symbol:
    return _cast_to(dtype_name(dtype), x)


def cast_like(x: Value, other: Any) -> Symbol:
    return _cast_to(asked(other._expression.dtype) if type(other) is Symbol else dtype_name(other.dtype), x)


def same(x: Any, memory_format: Any = None) -> Symbol:
    return Symbol(expression_of(x), x._memory)


def copy(x: Symbol, order: Any = None, *, memory_format: Any = None) -> Symbol:
    return result_of(expression_of(x))


def as_array(x: Value, dtype: Any = None, device: Any = None) -> Symbol:
    if type(x) is not Symbol:
        raise unsupported("making an array of several values")
    return same(x) if dtype is None else cast(x, dtype)


def _to(x: Value, *args: Any, dtype: Any = None, **flags: Any) -> Symbol:
    """Devices and flags change nothing."""
    if flags.get("copy"):
        return copy(_to(x, *args, dtype=dtype))
    first = args[0] if args else None
    if type(first) is Symbol or type(first).__name__ in ("Tensor", "Parameter"):
        return cast_like(x, first)
    if isinstance(first, int | float):
        raise unsupported("a cast to the type of a number", "Name the dtype")
    named = [
        arg for arg in args if not isinstance(arg, str | bool) and type(arg).__name__ not in ("device", "NoneType")
    ]
    return as_array(x, named[0] if named else dtype)


def full_like(input: Value, fill_value: Value, dtype: Any = None, **placement: Any) -> Symbol:
    filling = expression_of(_filling(input, fill_value, dtype, placement))
    extent = expression_of(input).extent if type(input) is Symbol else frozenset()
    return Symbol(replace(filling, extent=filling.extent | extent))


def _filling(input: Value, fill_value: Value, dtype: Any, placement: dict[str, Any]) -> Symbol:
    if unknown := placement.keys() - {"device", "memory_format", "layout", "order", "requires_grad"}:
        raise unsupported(f"the argument {min(unknown)}", "Leave it out")
    if dtype is not None:
        return cast(fill_value, dtype)
    label = label_of(expression_of(input))
    may_be_integers = label == UNSURE or "int" in str(label)
    if may_be_integers and (has_symbols(fill_value) or fill_value % 1):
        raise unsupported("a fraction in what may be an array of integers", "Give the dtype")
    if label == "bool":
        return cast(fill_value, bool)
    return result_of(replace(recorded(_as_number, fill_value), dtype=label))


def zeros_like(input: Value, dtype: Any = None, **placement: Any) -> Symbol:
    return full_like(input, 0, dtype, **placement)


def ones_like(input: Value, dtype: Any = None, **placement: Any) -> Symbol:
    return full_like(input, 1, dtype, **placement)


class _ScalarType(type):
    """Stands in for `float` or one of NumPy's floats. It casts a symbol, and is still a dtype."""

    original: type

    def __call__(cls, value: Any = 0) -> Any:
        return copy(cast(value, cls.original)) if type(value) is Symbol else cls.original(untrained(value))

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.original)


def _stand_in(kind: type) -> type:
    dtype: np.dtype[Any] = np.dtype(kind)
    return _ScalarType(kind.__name__, (), {"original": kind, "dtype": dtype, "__numpy_dtype__": dtype})


SCALAR_TYPES.update({kind: _stand_in(kind) for kind in (float, np.float16, np.float32, np.float64)})
METHODS.update(
    float=lambda x: _cast_to("float32", x),
    double=lambda x: _cast_to("float64", x),
    half=lambda x: _cast_to("float16", x),
    bfloat16=lambda x: _cast_to("bfloat16", x),
    bool=truth,
    long=lambda x: _cast_to("int64", x),
    int=lambda x: _cast_to("int32", x),
    to=_to,
    type=lambda x, dtype, non_blocking=False: cast(x, dtype),
    type_as=cast_like,
    astype=lambda x, dtype, copy=True: cast(x, dtype),
    new_tensor=lambda x, data: cast_like(detach(data), x),
    contiguous=same,
    copy=copy,
)
TORCH.update(clone=copy, full_like=full_like, zeros_like=zeros_like, ones_like=ones_like)
TORCH["is_floating_point"] = lambda input: asked(input._expression.dtype) in FLOATS
