"""`Symbol`, which a user's formula gets in the place of each array and parameter."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from .._graph.arms import detached
from .._graph.branches import decide
from .._graph.real import Real
from .dtypes import asked, dtype_object, promoted
from .expressions import Expression
from .gradient_modes import Asking, are_gradients_off, refuse_asking_by_custom_function, refuse_inside_custom_function
from .nan import spoilers_of
from .recorder import GENERAL_WAY_OUT, recorder, refusal, unsupported

Spelling = Callable[..., Any]

_KEEPING_THE_GRADIENT = "Write `x + (y - x).detach()` for y with x's gradient"

# The tables of spellings. `casts` and the modules of spellings fill them, before any formula is recorded.
NUMPY: dict[str, Spelling] = {}  # by the names that Python, `math` and NumPy use
TORCH: dict[str, Spelling] = {}  # PyTorch's functions. Each is a method too, unless METHODS has that name
METHODS: dict[str, Spelling] = {}


@dataclass
class Memory:
    """What an array and its views would share."""

    is_input: bool = False
    writes: int = 0


def _operator(name: str) -> Spelling:
    return lambda self, *others: NUMPY[name](self, *others)


def _reflected(name: str) -> Spelling:
    return lambda self, other: NUMPY[name](other, self)


def _augmented(name: str) -> Spelling:
    """`y += 1` changes an array under all its names, and a number under none. So no other name may be used again."""

    def assign(self: Symbol, other: Any) -> Symbol:
        result = NUMPY[name](self, other)
        if self._expression.dtype is None:
            return result
        return Symbol(_written(self, result), self._memory)

    return assign


def _refused(name: str, way_out: str = GENERAL_WAY_OUT) -> Spelling:
    def refuse(*_: Any) -> NoReturn:
        raise unsupported(name, way_out)

    return refuse


class _AnyDevice(str):
    """It serves for new tensors and casts. One recording is for every device, so none may be told from another."""

    __eq__ = __ne__ = __hash__ = __getattr__ = __str__ = _refused("a test of the device", "Test it outside the op")


class _AnyShape:
    """Every call asks for its first input's shape. One recording is for all shapes, so it tells only a row's."""

    def __init__(self, of: Symbol) -> None:
        self._of = of

    def __getitem__(self, axis: Any) -> Any:
        return METHODS["size"](self._of, axis)

    __iter__ = __len__ = __eq__ = __ne__ = __bool__ = _refused("an array's whole shape")
    __hash__ = None  # type: ignore[assignment]


class Symbol:
    """What is done to it is looked up in the tables of spellings, and recorded."""

    __slots__ = ("_asked", "_expression", "_memory", "_writes")

    def __init__(self, expression: Expression, memory: Memory | None = None) -> None:
        self._expression = expression
        self._memory = memory or Memory()
        self._writes = self._memory.writes
        self._asked: Asking | None = None

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __sub__ = _operator("subtract")
    __rsub__ = _reflected("subtract")
    __truediv__ = _operator("divide")
    __rtruediv__ = _reflected("divide")
    __pow__ = _operator("power")
    __rpow__ = _reflected("power")
    __mod__ = _operator("remainder")
    __rmod__ = _reflected("remainder")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")
    __ne__ = _operator("not_equal")
    __neg__ = _operator("negative")
    __pos__ = _operator("positive")
    __abs__ = _operator("absolute")
    __invert__ = _operator("invert")
    __round__ = _operator("round")
    __iadd__ = _augmented("add")
    __isub__ = _augmented("subtract")
    __imul__ = _augmented("multiply")
    __itruediv__ = _augmented("divide")
    __ipow__ = _augmented("power")
    __imod__ = _augmented("remainder")
    __iand__ = _augmented("bitwise_and")
    __ior__ = _augmented("bitwise_or")
    __floordiv__ = __rfloordiv__ = _refused("//")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __getitem__ = _refused("indexing", f"To keep a reduced axis, pass keepdims=True. {GENERAL_WAY_OUT}")
    __setitem__ = _refused("assigning to elements", "Write `y = where(mask, value, y)`")
    __iter__ = __len__ = _refused("looking along an axis")
    __array__ = _refused("making an array")
    __hash__ = None  # type: ignore[assignment]

    def __bool__(self) -> bool:
        condition = expression_of(METHODS["bool"](self))
        recorder().note_decision(condition)
        return decide(condition)

    def __float__(self) -> NoReturn:
        """Not a refusal that is kept: libraries try this before they hand an argument over."""
        if self._expression.dtype is None:
            raise TypeError(
                "this needs the value of a parameter, which only the kernel will know. "
                "For a count that is fixed, make one op for each, or pass it in a tuple, which is an option"
            )
        raise TypeError("this function is not supported: it needs the value of x, which only the kernel will know")

    __index__ = __int__ = __float__

    def __format__(self, specification: str) -> str:
        """For the message of an error that the formula raises."""
        return "..."

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **keywords: Any) -> Any:
        return numpy_call(f"{function.__name__}.{method}".removesuffix(".__call__"), *args, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return numpy_call({"max": "amax", "min": "amin"}.get(function.__name__, function.__name__), *args, **keywords)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        if function.__qualname__.startswith("Tensor"):
            if function.__name__ in METHODS:  # as in `constant.to(x)`
                return METHODS[function.__name__](*args, **(keywords or {}))
            return NotImplemented  # a tensor's operator, which Python then hands to this class
        if function.__name__ not in TORCH:
            raise unsupported(f"PyTorch's function {function.__name__}")
        return TORCH[function.__name__](*args, **(keywords or {}))

    if not TYPE_CHECKING:

        @property
        def __class__(self) -> type:
            """`autograd.Function.apply` asks for it, and so is caught even if its forward pass does nothing."""
            self._asked = refuse_asking_by_custom_function(sys._getframe(1), self._asked)
            return Symbol

        @property
        def data(self) -> Symbol:
            return detach(self)

        data = data.setter(_refused("assigning to .data", _KEEPING_THE_GRADIENT))

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            if name == "device":
                return _AnyDevice("cpu")
            if name == "shape":
                return _AnyShape(self)
            if name == "values":  # of `x.max(1)`, which was taken for NumPy's
                return self
            if name == "dtype":
                return dtype_object(asked(self._expression.dtype))
            if method := METHODS.get(name) or TORCH.get(name):
                return partial(method, self)
            if name.endswith("_") and (method := TORCH.get(name[:-1])):
                return lambda *args, **named: overwrite(self, method(self, *args, **named))
            raise unsupported(f"the method {name}")  # no AttributeError, which `hasattr` would take for an answer


Value: TypeAlias = Symbol | float  # what a formula computes with. Any library's scalar may be the float


def is_traced(*values: Any) -> bool:
    """Whether a call is made inside a formula."""
    for value in values:  # noqa: SIM110
        if type(value) is Symbol or type(value) is Real:
            return True
    return False


def has_symbols(*values: Any) -> bool:
    return any(type(value) is Symbol for value in values)


def numpy_call(name: str, *args: Any, **keywords: Any) -> Any:
    if name not in NUMPY:
        raise unsupported(f"the function {name}")
    return NUMPY[name](*args, **keywords)


def untrained(value: Any) -> Any:
    """`value`, if it may be compiled in. A tensor that is trained may not: it would get no gradient, and go stale."""
    is_parameter = any(kind.__name__ == "Parameter" for kind in type(value).__mro__)
    if type(value) is not Symbol and (is_parameter or getattr(value, "requires_grad", False) is True):
        raise refusal("a tensor that the formula closes over would be compiled in", "Instead, pass it as an argument")
    return value


def expression_of(number: Any) -> Any:
    """A symbol's expression. A constant stays as it is."""
    if type(number) is not Symbol:
        if math.prod(getattr(untrained(number), "shape", ())) != 1:
            raise refusal(
                "an array that the formula closes over cannot be compiled in", "Instead, pass it as an argument"
            )
        return number
    if number._writes != number._memory.writes:
        raise refusal(
            "this value was changed in place under another name, as in `y = x; y += 1`",
            "Write `y = y + 1`, or for a change through `.data`, `x + (y - x).detach()`",
        )
    return number._expression


def plain(number: Any) -> Any:
    """A constant as a Python number, so that nothing can change it later."""
    return number.item() if type(number) is not Expression and hasattr(number, "item") else number


def recorded(function: Callable[..., Any], *numbers: Any) -> Expression:
    """A function on `Real`, as arithmetic on these symbols and constants."""
    expressions = [expression_of(number) for number in numbers]
    expression = recorder().expression(function, [plain(each) for each in expressions])
    return replace(expression, dtype=promoted(expressions), spoilers=spoilers_of(*expressions))


def result_of(expression: Expression, memory: Memory | None = None) -> Symbol:
    """The result of a spelling. Under `torch.no_grad()` it passes no gradient."""
    if are_gradients_off():
        refuse_inside_custom_function()
        expression = _without_gradient(expression)
    return Symbol(expression, memory)


def _without_gradient(expression: Expression) -> Expression:
    return replace(recorder().expression(detached, [expression]), dtype=expression.dtype, spoilers=expression.spoilers)


def detach(x: Any) -> Any:
    """x, through which no gradient passes. In a formula it is what `x.detach()` is in PyTorch.

    >>> @na.activation
    ... def rounded(x):
    ...     return x + na.detach(np.rint(x) - x)
    >>> float(rounded(0.7)), float(rounded.backward(1.0, 0.7))
    (1.0, 1.0)
    """
    if type(x) is Symbol:
        return Symbol(_without_gradient(expression_of(x)), x._memory)
    return x.detach() if hasattr(x, "detach") else x


def _written(target: Symbol, result: Symbol) -> Expression:
    if are_gradients_off():
        raise unsupported("a change in place under no_grad", _KEEPING_THE_GRADIENT)
    expression = replace(expression_of(result), dtype=target._expression.dtype)
    target._memory.writes += 1
    return expression


def overwrite(target: Symbol, result: Symbol) -> Symbol:
    """For PyTorch's operations in place."""
    if target._memory.is_input:
        raise unsupported("changing an input in place", "Use the operation that returns a new value")
    target._expression = _written(target, result)
    target._writes = target._memory.writes
    return target
