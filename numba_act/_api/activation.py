"""Elementwise ops as callable objects, with the signatures of their calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .._dispatch.call import run
from .._dispatch.signature import Operand, Role, Signature, X
from .._graph.accuracy import check_precision, strain_of, wanted, wanting
from .._graph.derivatives import differentiable
from .._graph.real import Real, has_reals, keep_nan, lift
from .definition import Definition, Scalar, product, slope_by, value
from .operation import Backward, Operation
from .parameters import matched, real_scalar
from .registry import register


def _value(op_id: int, parameters: Sequence[Real], x: Real, bias: Real | None = None) -> list[Real]:
    return [value(op_id, x if bias is None else x + bias, parameters)]


def _gradients(op_id: int, parameters: Sequence[Real], dy: Real, x: Real, *bias: Real) -> list[Real]:
    return [product(dy, op_id, "slope", sum(bias, x), parameters)] * (1 + len(bias))


def _gradients_from_output(op_id: int, parameters: Sequence[Real], dy: Real, y: Real, *bias: Real) -> list[Real]:
    return [product(dy, op_id, "slope_from_output", y, parameters)] * (1 + len(bias))


FORWARD = Signature("forward", (X,), (X,), _value)
BACKWARD = FORWARD.backward("backward", _gradients)
FROM_OUTPUT = FORWARD.backward("from_output", _gradients_from_output, reads="output")
BIASED = Signature("biased", (X, Operand("bias", Role.BROADCAST, may_be_wider=True)), (X,), _value)
BIASED_BACKWARD = BIASED.backward("biased_backward", _gradients)
BIASED_FROM_OUTPUT = BIASED.backward("biased_from_output", _gradients_from_output, reads="output")


class Activation(Operation):
    """An elementwise op."""

    def __init__(self, definition: Definition, defaults: Mapping[str, float], doc: str | None) -> None:
        super().__init__(definition.name, doc and inspect.cleandoc(doc), self._parameters_shown(defaults))
        self.id, self._definition = definition.id, definition
        self._defaults, self._default_values = defaults, tuple(map(float, defaults.values()))
        self._gate: Any = None  # made by `gated`, when first asked for
        self.backward = ActivationBackward(self)

    def _parameters_shown(self, defaults: Mapping[str, float]) -> Mapping[str, Any]:
        return defaults

    def __call__(
        self, x: Any, *args: Any, bias: Any = None, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        if not (args or named) and bias is None and type(x) is not Real:
            return run(FORWARD, self, (x,), self._default_values, precision, -1, out)
        if has_reals(x, bias, *args, *named.values()):
            _check_inside_formula(precision, out=out)
            return self._inside_formula("value", x if bias is None else x + bias, args, named)
        op, parameters = self._bind(args, named)
        signature, inputs = (FORWARD, (x,)) if bias is None else (BIASED, (x, bias))
        return run(signature, op, inputs, parameters, precision, -1, out)

    def _match(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Activation, list[Any]]:
        """The op that these arguments ask for, and a value for each of its parameters."""
        return self, matched(self.name, self._defaults, args, named)

    def _bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Activation, tuple[float, ...]]:
        """`_match`, with the values checked."""
        if not args and not named:
            return self, self._default_values
        op, values = self._match(args, named)
        parameters = tuple(map(real_scalar, op._defaults, values))
        if op._definition.check:
            op._definition.check(*parameters)
        return op, parameters

    def _check_from_output(self, parameters: Sequence[float] = ()) -> None:
        if not self._definition.slope_from_output:
            raise ValueError(f"{self.name}'s slope cannot be told from its output y; pass x instead")
        if self._definition.output_needs_positive_parameters and min(parameters, default=1) <= 0:
            given = dict(zip(self._defaults, parameters, strict=True))
            raise ValueError(
                f"{self.name}'s backward from y needs positive parameters, but got {given}; pass x instead"
            )

    def _inside_formula(self, part: str, x: Any, args: Sequence[Any], named: Mapping[str, Any]) -> Real:
        """This op as a step of another's formula, whose call decides the precision."""
        op, values = self._match(args, named)
        literals = None if has_reals(*values) else self._bind(args, named)[1]

        def traced(by: tuple[int, ...], x: Real, *parameters: Real) -> Any:
            with wanting(wanted().under(strain_of(op, literals)) if literals else wanted()):
                parameters = lift(*literals) if literals else parameters
                if (part, by) == ("value", ()):
                    return value(op.id, x, parameters)
                result = slope_by(op.id, part, by, x, parameters)
                return None if result is None else keep_nan(result, x)

        slopes, suffix = [partial(traced, (k,)) for k in range(1 + len(values))], "" if part == "value" else ".backward"
        step = differentiable(partial(traced, ()), *slopes, name=op.name + suffix, identity=op._identity + suffix)
        return step(x, *values)

    @property
    def _identity(self) -> str:
        """What names this op in any process and any release."""
        return self.name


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
        """dy times the op's slope at x, or at the x that gave y where that can be told. With a bias, (dx, dbias)."""
        if (x is None) == (y is None):
            raise ValueError(f"{self.name} got {'neither x nor' if x is None else 'both x and'} y; pass exactly one")
        if has_reals(dy, x, y) or ((args or named) and has_reals(*args, *named.values())):
            _check_inside_formula(precision, out=out, bias=bias)
            if x is None:
                self._forward._check_from_output()
                return dy * self._forward._inside_formula("slope_from_output", y, args, named)
            return dy * self._forward._inside_formula("slope", x, args, named)
        op, parameters = self._forward._bind(args, named)
        if x is None:
            op._check_from_output(parameters)
            signature, x = FROM_OUTPUT if bias is None else BIASED_FROM_OUTPUT, y
        else:
            signature = BACKWARD if bias is None else BIASED_BACKWARD
        return run(signature, op, (dy, x) if bias is None else (dy, x, bias), parameters, precision, -1, out)


def _check_inside_formula(precision: str, **for_arrays: Any) -> None:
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
