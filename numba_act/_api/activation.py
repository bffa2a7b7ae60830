"""Elementwise ops as callable objects, with the signatures of their calls."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._dispatch.call import run
from .._dispatch.signature import Operand, Role, Signature, X
from .._dispatch.steps import root, step, then
from .._formulas.symbol import Symbol, is_traced
from .._graph.accuracy import check_precision
from .._graph.real import Number, Real
from .._messages import shown
from .defined import Defined, run_backward
from .definition import Definition, Scalar, derivative, product, value
from .inner import as_one_step, inner_call
from .operation import Backward
from .registry import register

_HIGHEST_ORDER = 6


def _value(op_id: int, parameters: Sequence[Real], x: Real, bias: Real | None = None) -> list[Real]:
    return [value(op_id, x if bias is None else x + bias, parameters)]


def _gradients(op_id: int, parameters: Sequence[Real], dy: Real, x: Real, *bias: Real) -> list[Real]:
    return [product(dy, op_id, "slope", sum(bias, x), parameters)] * (1 + len(bias))


def _gradients_from_output(op_id: int, parameters: Sequence[Real], dy: Real, y: Real, *bias: Real) -> list[Real]:
    return [product(dy, op_id, "slope_from_output", y, parameters)] * (1 + len(bias))


def _inner_value(op_id: int, parameters: Sequence[Number], x: Number) -> list[Real]:
    return [as_one_step("value", op_id, parameters, x)]


def _inner_gradient(part: str, op_id: int, parameters: Sequence[Number], dy: Number, x: Number) -> list[Real]:
    return [dy * as_one_step(part, op_id, parameters, x)]


FORWARD = root(Signature("forward", (X,), (X,), _value, _gradients, _gradients_from_output))
BACKWARD = then(FORWARD, "backward")
FROM_OUTPUT = then(FORWARD, "from_output")
BIASED = root(replace(FORWARD, name="biased", inputs=(X, Operand("bias", Role.BROADCAST, may_be_wider=True))))
BIASED_BACKWARD = then(BIASED, "backward")
BIASED_FROM_OUTPUT = then(BIASED, "from_output")


@step
def order(forward: Signature, count: str) -> Signature:
    """It gives the derivative of this order, in the place of the value."""
    return Signature(forward.name, (X,), (X,), lambda op_id, numbers, x: [derivative(op_id, int(count), x, numbers)])


@step
def with_copy(forward: Signature) -> Signature:
    """It gives a copy of x too, for the backward pass of a call that overwrites x."""
    return Signature(forward.name, (X,), (X, X), lambda op_id, numbers, x: [*forward.trace(op_id, numbers, x), x])


WITH_COPY = then(FORWARD, "with_copy")


class Activation(Defined):
    """An elementwise op of one input."""

    def __init__(self, definition: Definition, defaults: Mapping[str, float], doc: str | None) -> None:
        super().__init__(definition, defaults, doc)
        self._gate: Any = None  # made by `gated`, when first asked for
        self._anti_aliased: Any = None  # likewise
        self.backward = ActivationBackward(self)

    def __call__(
        self, x: Any, *args: Any, bias: Any = None, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        if not (args or named) and bias is None and type(x) is not Symbol and type(x) is not Real:
            return run(FORWARD, self, (x,), self._default_values, precision, -1, out)
        if is_traced(x, bias, *args, *named.values()):
            check_inside_formula(precision, out=out)
            return inner_call(self, FORWARD, [x if bias is None else x + bias], args, named, _inner_value)[0]
        signature, inputs = (FORWARD, (x,)) if bias is None else (BIASED, (x, bias))
        return run(*self._call(signature, inputs, args, named, precision, out))

    def derivative(
        self, x: Any, *args: Any, order: Any = None, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        """The derivative by x of this order, from 0, which is the value, to 6. For example, `derivative(x, order=2)`.

        At a kink, each order takes the side that the slope takes.
        """
        if order is None and args:  # which may have been meant as the order
            raise TypeError(f"{self.name}.derivative got a parameter by position, and no order; pass order= by name")
        if "order" in list(self._shown)[len(args) :]:
            raise TypeError(f"{self.name} has a parameter named order, which derivative uses too; pass it by position")
        signature = then(FORWARD, "order", [checked_order(1 if order is None else order)])
        if is_traced(x, *args, *named.values()):
            check_inside_formula(precision, out=out)
            return inner_call(self, signature, [x], args, named)[0]
        return run(*self._call(signature, (x,), args, named, precision, out))

    def _check_from_output(self, parameters: Sequence[float] = ()) -> None:
        if not self._definition.slope_from_output:
            raise ValueError(f"{self.name}'s slope cannot be told from its output y; pass x instead")
        if self._definition.output_needs_positive_parameters and min(parameters, default=1) <= 0:
            given = dict(zip(self._defaults, parameters, strict=True))
            raise ValueError(
                f"{self.name}'s backward from y needs positive parameters, but got {given}; pass x instead"
            )


class ActivationBackward(Backward):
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
        """dy times the op's slope at x, or at the x that gave y where that can be told.

        With a bias, or parameters that are arrays, it is a tuple: dx, and then the gradient of each of those.
        """
        if (x is None) == (y is None):
            raise ValueError(f"{self.name} got {'neither x nor' if x is None else 'both x and'} y; pass exactly one")
        if is_traced(dy, x, y) or ((args or named) and is_traced(*args, *named.values())):
            check_inside_formula(precision, out=out, bias=bias)
            if x is None:
                self._forward._check_from_output()
            part, at = ("slope_from_output", y) if x is None else ("slope", x)
            return inner_call(self._forward, BACKWARD, [dy, at], args, named, partial(_inner_gradient, part))[0]
        if bias is None and y is None and not (args or named):
            return run(BACKWARD, self._forward, (dy, x), self._forward._default_values, precision, -1, out)
        signature, inputs = (FORWARD, (x,)) if bias is None else (BIASED, (x, bias))
        op, parameters, arrays = self._forward._bind(args, named)
        if arrays and x is None:
            raise ValueError(f"{self.name} needs x for the gradient of a parameter that is an array; pass x, not y")
        if arrays:
            return run_backward(dy, self._forward._call(signature, inputs, args, named, precision, out))
        if x is None:
            op._check_from_output(parameters)
            signature, x = FROM_OUTPUT if bias is None else BIASED_FROM_OUTPUT, y
        else:
            signature = BACKWARD if bias is None else BIASED_BACKWARD
        return run(signature, op, (dy, x) if bias is None else (dy, x, bias), parameters, precision, -1, out)


def checked_order(order: Any) -> int:
    if isinstance(order, bool | np.bool_) or not isinstance(order, int | np.integer):
        raise TypeError(f"order is {shown(order)}; it must be an integer from 0 to {_HIGHEST_ORDER}")
    if not 0 <= order <= _HIGHEST_ORDER:
        raise ValueError(f"order is {shown(order)}; it must be from 0 to {_HIGHEST_ORDER}")
    return operator.index(order)


def check_inside_formula(precision: str, **for_arrays: Any) -> None:
    check_precision(precision)
    for name, given in for_arrays.items():
        if given is not None:
            raise TypeError(f"{name} has no meaning here, inside a formula; leave it out")


def builtin(
    op_id: int, slope: Scalar, *, aliases: Sequence[str] = (), kind: type[Activation] = Activation, **traits: Any
) -> Callable[[Scalar], Activation]:
    """Make a formula a built-in op. It states its slope, because a derived one fails at the infinities."""

    def define(value: Scalar) -> Activation:
        defaults = {name: p.default for name, p in list(inspect.signature(value).parameters.items())[1:]}
        op = kind(Definition(op_id, value.__name__, value, slope, **traits), defaults, value.__doc__)
        register(op, [op.name, *aliases])
        return op

    return define
