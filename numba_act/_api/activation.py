"""The callable objects that ops are."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

from .._dispatch.arrays.lookup import library_of
from .._dispatch.call import Call, shortcut, tracers
from .._dispatch.definition import DEFINITIONS, Definition, scalar, value
from .._dispatch.runner import plain_parameters
from .._graph.accuracy import check_precision
from .._graph.derivatives import differentiable
from .._graph.real import Real, keep_nan
from .._hosts.numba import numba_type
from .parameters import matched, real_scalar

_MOST_SHORTCUTS = 512

OPS: dict[int, Activation] = {}  # by ID, users' own included


class _ShownAsFunction(type):
    """help() shows a signature only if the class has `__get__`, but a real one breaks PyTorch 2.11's Dynamo."""

    def __getattr__(cls, name: str) -> Any:
        if name == "__get__":
            return lambda self, instance, owner=None: self
        raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")


class Operation(metaclass=_ShownAsFunction):
    """What every public callable shares: a name that it pickles by, and a signature of its own."""

    __name__: str

    def __init__(self, name: str, doc: str | None, parameters: Mapping[str, Any]) -> None:
        self.name = self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__ = "numba_act", doc
        self._shown = parameters

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return signature_with(self.__call__, self._shown)

    def __call__(self, *args: Any, **named: Any) -> Any:
        raise NotImplementedError

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.name

    def __repr__(self) -> str:
        return f"<numba_act op {self.name}>"


def signature_with(method: Callable[..., Any], parameters: Mapping[str, Any]) -> inspect.Signature:
    """The method's signature, with the op's own parameters in the place of *args and **named."""
    shown = []
    for parameter in inspect.signature(method).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            shown += [inspect.Parameter(k, parameter.POSITIONAL_OR_KEYWORD, default=v) for k, v in parameters.items()]
        elif parameter.kind is not parameter.VAR_KEYWORD:
            shown.append(parameter.replace(annotation=parameter.empty))
    return inspect.Signature(shown)


class Backward(Operation):
    """An op's `backward`, as an object, so that it too has a true signature and can be called from compiled code."""

    def __init__(self, forward: Any) -> None:
        super().__init__(f"{forward.name}.backward", self.__call__.__doc__, forward._shown)
        self._forward = forward

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._forward, "backward")


class Activation(Operation):
    """An elementwise op."""

    def __init__(self, definition: Definition, defaults: Mapping[str, float], doc: str | None) -> None:
        super().__init__(definition.name, doc and inspect.cleandoc(doc), self._parameters_shown(defaults))
        DEFINITIONS[definition.id] = self._definition = definition
        self.id, self._defaults, self._default_values = definition.id, defaults, tuple(map(float, defaults.values()))
        self._shortcuts: dict[Hashable, Callable[[Any], Any]] = {}
        self._gate: Any = None  # made by `gated`, when first asked for
        self.backward = ActivationBackward(self)
        OPS[self.id] = self

    def _parameters_shown(self, defaults: Mapping[str, float]) -> Mapping[str, Any]:
        return defaults

    def __call__(
        self, x: Any, *args: Any, bias: Any = None, out: Any = None, precision: str = "default", **named: Any
    ) -> Any:
        if bias is not None or out is not None or (tracers and tracers[0].is_compiling()):
            return self._run(x, args, named, bias, out, precision)
        kind: type = type(x)
        signature = library_of(kind).plain_signature(x)
        parameters = plain_parameters(args, named) if args or named else ()
        if signature is None or parameters is None or type(precision) is not str:
            return self._run(x, args, named, bias, out, precision)
        if repeat := self._shortcuts.get(key := (kind, signature, parameters, precision)):
            return repeat(x)
        return self._run_and_remember(key, x, *self._bind(args, named), precision)

    def _run(self, x: Any, args: Sequence[Any], named: Mapping[str, Any], bias: Any, out: Any, precision: str) -> Any:
        if type(x) is Real or ((args or named) and any(type(number) is Real for number in (*args, *named.values()))):
            check_inside_formula(precision, out=out)
            return self._inside_formula("value", x if bias is None else x + bias, args, named)
        op, parameters = self._bind(args, named)
        form, inputs = ("forward", (x,)) if bias is None else ("biased", (x, bias))
        return Call(form, op.id, inputs, parameters, precision, -1, out).run()

    def _run_and_remember(
        self, key: Hashable, x: Any, op: Activation, parameters: tuple[float, ...], precision: str
    ) -> Any:
        """The commonest call, on one plain array, is checked and planned once for all the arrays that are like it."""
        call = Call("forward", op.id, (x,), parameters, precision)
        result = call.run()
        if len(self._shortcuts) >= _MOST_SHORTCUTS:
            self._shortcuts.clear()
        self._shortcuts[key] = shortcut(call)
        return result

    def _match(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Activation, list[Any]]:
        """The op that these arguments ask for, and a value for each of its parameters."""
        return self, matched(self.name, self._defaults, args, named)

    def _bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Activation, tuple[float, ...]]:
        """`_match`, with the values checked."""
        if not args and not named:
            return self, self._default_values
        op, values = self._match(args, named)
        parameters = tuple([real_scalar(name, number) for name, number in zip(op._defaults, values, strict=True)])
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
        if not any(type(number) is Real for number in values):
            self._bind(args, named)

        def slope(x: Real, *parameters: Real) -> Real:
            return keep_nan(scalar(op.id, "slope" if part == "value" else part, x, parameters), x)

        if part == "value":
            return differentiable(lambda x, *parameters: value(op.id, x, parameters), slope, name=op.name)(x, *values)
        return differentiable(slope, name=f"{op.name}.backward")(x, *values)

    @cached_property
    def _numba_type_(self) -> Any:
        return numba_type(self, backward=False)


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
        if type(x) is Real or type(y) is Real:
            check_inside_formula(precision, out=out, bias=bias)
            if x is None:
                self._forward._check_from_output()
                return dy * self._forward._inside_formula("slope_from_output", y, args, named)
            return dy * self._forward._inside_formula("slope", x, args, named)
        op, parameters = self._forward._bind(args, named)
        if x is None:
            op._check_from_output(parameters)
        form, inputs = ("from_output", (dy, y)) if x is None else ("backward", (dy, x))
        if bias is None:
            return Call(form, op.id, inputs, parameters, precision, -1, out).run()
        return Call(f"biased_{form}", op.id, (*inputs, bias), parameters, precision, -1, out).run()

    @cached_property
    def _numba_type_(self) -> Any:
        return numba_type(self._forward, backward=True)


def check_inside_formula(precision: str, **for_arrays: Any) -> None:
    check_precision(precision)
    for name, given in for_arrays.items():
        if given is not None:
            raise TypeError(f"{name} has no meaning here, inside a formula; leave it out")


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in list(inspect.signature(function).parameters.items())[1:]}
