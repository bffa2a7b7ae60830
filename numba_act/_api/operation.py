"""Ops: the callable objects that users hold. Each is a definition, and the signature by which it is called."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from .._definitions.definition import Definition
from .._dispatch.call import run
from .._dispatch.signature import Signature
from .._dispatch.steps import then
from .._messages import shown
from . import calls, presentation
from .signatures import BACKWARD, BIASED, BIASED_BACKWARD, FORWARD

HIGHEST_ORDER = 6

Reduced = str | tuple[Any, ...]  # what `__reduce__` gives
Sorted = tuple[Signature, tuple[Any, ...], tuple[Any, ...]]  # with the inputs, and the parameters by position


class Operation(metaclass=presentation.ShownAsFunction):
    """An op. Activations, gates and users' formulas differ only in what they are made with.

    `definition` has the scalar maths and its parameters, and `signature` says how arrays reach it. So `silu` and
    `swiglu` share a definition, and `silu` and `gelu` a signature.
    """

    def __init__(
        self,
        name: str,
        doc: str | None,
        definition: Definition,
        signature: Signature,
        *,
        made_by: Reduced | Callable[[], Reduced] | None = None,
    ) -> None:
        """`made_by` is what it pickles as, or a function that gives that. Without it, it pickles by its name."""
        self.name = self.__name__ = self.__qualname__ = name
        self.__module__ = "numba_act"
        self.__doc__ = doc
        self.id = definition.id if definition.name == name else None
        self._definition = definition
        self._signature = signature
        self._arity = len(signature.inputs)
        self._is_elementwise = signature is FORWARD  # and of one input, so it takes a bias and has `derivative`
        self._made_by = made_by or name
        self._made: dict[Any, Operation] = {}  # from this one, such as its gate. torch.compile ignores `cache`
        takes_bias = self._is_elementwise and "bias" not in definition.shown
        self.backward = ActivationBackward(self) if takes_bias else Backward(self)

    def __call__(self, *args: Any, out: Any = None, precision: str = "default", **named: Any) -> Any:
        definition = self._definition
        if not named and len(args) == self._arity:
            return run(self._signature, definition, args, definition.default_values, precision, -1, out)
        signature, inputs, args = self._sorted(args, named)
        signature, definition, inputs, numbers = calls.bound(signature, definition, inputs, args, named)
        return run(signature, definition, inputs, numbers, precision, -1, out)

    def _sorted(self, args: tuple[Any, ...], named: dict[str, Any]) -> Sorted:
        """A call's signature, its inputs and its parameters by position. Only parameters are left in `named`."""
        signature = self._signature
        inputs = args[: self._arity]
        for name in signature.names:
            if name in named or len(args) < self._arity:
                inputs = self._with_named_inputs(inputs, named)
                break
        if "bias" in named and "bias" not in self._definition.shown and (bias := named.pop("bias")) is not None:
            if not self._is_elementwise:
                raise TypeError(f"{self.name} takes no bias; add it to {signature.names[0]} first")
            return BIASED, (inputs[0], bias), args[1:]
        return signature, inputs, args[self._arity :]

    def _with_named_inputs(self, by_position: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names = self._signature.names
        for k, name in enumerate(names):
            if (k < len(by_position)) == (name in named):
                fault = f"got {name} both by position and by name" if name in named else f"got no {name}"
                raise TypeError(f"{self.name} {fault}; it takes {', '.join(names)}, once each")
        return (*by_position, *[named.pop(name) for name in names[len(by_position) :]])

    def derivative(
        self, x: Any, *args: Any, order: Any = None, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        """The derivative by x of this order, from 0, which is the value, to 6. For example, `derivative(x, order=2)`.

        At a kink, each order takes the side that the slope takes.
        """
        if not self._is_elementwise:
            raise TypeError(f"{self.name} has no derivative, which is for elementwise ops of one input; use backward")
        if order is None and args:  # which may have been meant as the order
            raise TypeError(f"{self.name}.derivative got a parameter by position, and no order; pass order= by name")
        if "order" in list(self._definition.shown)[len(args) :]:
            raise TypeError(f"{self.name} has a parameter named order, which derivative uses too; pass it by position")
        signature = then(FORWARD, "order", [checked_order(1 if order is None else order)])
        return run(*calls.bound(signature, self._definition, (x,), args, named), precision, -1, out)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return presentation.forward_parameters(self._signature, self._definition)

    def __deepcopy__(self, memo: Any) -> Operation:
        return self

    def __reduce__(self) -> Reduced:
        return self._made_by() if callable(self._made_by) else self._made_by

    def __repr__(self) -> str:
        return f"<numba_act op {self.name}>"


class Backward(metaclass=presentation.ShownAsFunction):
    """An op's `backward`, as an object, so that it too has a true signature and can be called from compiled code."""

    def __init__(self, forward: Operation) -> None:
        signature = forward._signature
        self.name = self.__name__ = self.__qualname__ = f"{forward.name}.backward"
        self.__module__ = "numba_act"
        self.__doc__ = presentation.backward_doc(signature)
        self._forward = forward
        self._takes_output = signature.gradients_from_output is not None
        # The pass of a call that gives nothing but arrays, where those need no checks of their own.
        self._from_inputs = then(signature, "backward") if signature.gradients else None

    def __call__(
        self, dy: Any, *args: Any, y: Any = None, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        forward = self._forward
        definition = forward._definition
        has_x = y is None and args and args[0] is not None
        if self._from_inputs and has_x and len(args) == forward._arity and not named:
            return run(self._from_inputs, definition, (dy, *args), definition.default_values, precision, -1, out)
        signature, inputs, args = forward._sorted(args, named) if has_x else self._sorted(args, y, named)
        call = calls.bound(signature, definition, inputs, args, named, y is None or not self._takes_output)
        if y is not None and self._takes_output:
            return calls.run_from_output(call, dy, precision, -1, out)
        return calls.run_backward(call, dy, precision, -1, out)

    def _sorted(self, args: tuple[Any, ...], y: Any, named: dict[str, Any]) -> Sorted:
        """As for the forward call, with the output y in the place of x if that is given."""
        if not self._takes_output:  # so y is just a name, which an input may have
            if y is not None:
                named["y"] = y
            return self._forward._sorted(args, named)
        x = args[0] if args else named.pop("x", None)
        if (x is None) == (y is None):
            self._refuse_x_and_y(x)
        return self._forward._sorted((y if x is None else x, *args[1:]), named)

    def _refuse_x_and_y(self, x: Any) -> NoReturn:
        raise ValueError(f"{self.name} got {'neither x nor' if x is None else 'both x and'} y; pass exactly one")

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return presentation.backward_parameters(self._forward.__signature__, takes_output=self._takes_output)

    def __reduce__(self) -> Reduced:
        return getattr, (self._forward, "backward")

    def __repr__(self) -> str:
        return f"<numba_act op {self.name}>"


class ActivationBackward(Backward):
    """The same for an elementwise op of one input, but quicker: Python itself picks out x, y and the bias."""

    def __call__(
        self,
        dy: Any,
        x: Any = None,
        *args: Any,
        y: Any = None,
        bias: Any = None,
        out: Any = None,
        precision: str = "default",
        **named: Any,
    ) -> Any:
        if (x is None) == (y is None):
            self._refuse_x_and_y(x)
        definition = self._forward._definition
        if y is None and not args and not named:
            if bias is None:
                return run(BACKWARD, definition, (dy, x), definition.default_values, precision, -1, out)
            return run(BIASED_BACKWARD, definition, (dy, x, bias), definition.default_values, precision, -1, out)
        lead = x if y is None else y
        if bias is None:
            call = calls.bound(FORWARD, definition, (lead,), args, named, y is None)
        else:
            call = calls.bound(BIASED, definition, (lead, bias), args, named, y is None)
        if y is None:
            return calls.run_backward(call, dy, precision, -1, out)
        return calls.run_from_output(call, dy, precision, -1, out)


def checked_order(order: Any) -> int:
    if isinstance(order, bool | np.bool_) or not isinstance(order, int | np.integer):
        raise TypeError(f"order is {shown(order)}; it must be an integer from 0 to {HIGHEST_ORDER}")
    if not 0 <= order <= HIGHEST_ORDER:
        raise ValueError(f"order is {shown(order)}; it must be from 0 to {HIGHEST_ORDER}")
    return operator.index(order)
