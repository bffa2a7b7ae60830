"""Ops inside the user's own `@njit` and `@cuda.jit` code."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from numba import errors, typeof, types
from numba.extending import NativeValue, box, infer_getattr, lower_builtin, lower_getattr, models, register_model, unbox

from .._api.activation import Activation, ActivationBackward
from .._api.definition import product, value
from .._graph.accuracy import Strain, accuracy_for, carrier, check_precision, wanting
from .._graph.formula import Formula
from .._graph.real import argument, lift
from .._kernels.primitives.bridge import is_for_cuda
from .._kernels.primitives.functions import call_in_own_module
from .._runtime.numba_internals import AttributeTemplate


class _Slot(NamedTuple):
    """The place of one of a call's arguments."""

    position: int

    def __repr__(self) -> str:
        return f"the number in argument {self.position}"


class _Site(types.Dummy):
    """What typing found out about one call, carried to lowering as the call's receiver."""

    def __init__(
        self, op_id: int, part: str, dtype: str, precision: str, operands: tuple[Any, ...], parameters: tuple[Any, ...]
    ) -> None:
        self.op_id, self.part, self.dtype, self.precision = op_id, part, dtype, precision
        self.operands, self.parameters = operands, parameters
        super().__init__(f"numba_act call {op_id, part, dtype, precision, operands, parameters}")


class _OpType(types.Callable, types.Dummy):
    """Numba's view of an op, or of its backward."""

    def __init__(self, op: Any, backward: bool) -> None:
        self.op, self.backward = op, backward
        super().__init__(f"numba_act.{op.name}{'.backward' if backward else ''}#{op.id}")

    def __reduce__(self) -> tuple[Any, ...]:
        return typeof, (self.op.backward if self.backward else self.op,)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> Any:
        return numba_type

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Mapping[str, Any]) -> Any:
        try:
            return self._signature(args, dict(kws))
        except (TypeError, ValueError) as error:
            raise errors.TypingError(f"{self.name.partition('#')[0]} in compiled code: {error}") from None

    def _signature(self, args: Sequence[Any], kws: dict[str, Any]) -> Any:
        given = [*args, *kws.values()]
        seen = [_as_seen(kind, k) for k, kind in enumerate(given)]
        positional, named = seen[: len(args)], dict(zip(kws, seen[len(args) :], strict=True))
        precision = named.pop("precision", "default")
        if isinstance(precision, _Slot):
            raise TypeError("precision must be a constant string")
        if named.pop("bias", None) is not None or named.pop("out", None) is not None:
            raise TypeError("bias and out are for arrays; add the bias to x, and use the returned value")
        operands = [
            positional.pop(0) if positional else named.pop(name, None) for name in ("dy", "x")[not self.backward :]
        ]
        op, parameters = self.op._match(
            positional, {name: slot for name, slot in named.items() if name != "y" or not self.backward}
        )
        part = "slope" if self.backward else "value"
        if self.backward and named.get("y") is not None:
            if operands[-1] is not None:
                raise ValueError("got both x and y; pass exactly one")
            op._check_from_output()
            part, operands[-1] = "slope_from_output", named["y"]
        for number in (*operands, *parameters):
            if number is None or isinstance(number, str):
                raise TypeError(f"a number is missing, or is {number!r}")

        real = types.float32 if given[operands[-1].position] == types.float32 else types.float64  # x alone decides
        site = _Site(op.id, part, str(real), check_precision(precision), tuple(operands), tuple(parameters))
        working = getattr(types, accuracy_for(site.dtype, site.precision, cuda=False).width.dtype)
        taken = [
            real if slot in operands else working if slot in parameters else kind
            for slot, kind in zip(seen, given, strict=True)
        ]
        names = [*(f"_{k}" for k in range(len(args))), *kws]
        shape = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
        return real(*taken).replace(recvr=site, pysig=shape)


def _as_seen(kind: Any, position: int) -> Any:
    """A constant string or None as itself, and a number as its place."""
    if isinstance(kind, types.StringLiteral):
        return kind.literal_value
    if kind == types.none:
        return None
    if isinstance(kind, types.UnicodeType):
        raise TypeError("precision and approximate must be constant strings")
    if not isinstance(kind, types.Float | types.Integer | types.Boolean):
        raise TypeError(f"it takes real scalars there, but got {kind}; loop over an array's elements, as in op(x[i])")
    return _Slot(position)


@cache
def numba_type(op: Any, backward: bool) -> Any:
    return _OpType(op, backward)


# numba-cuda has a `typeof` of its own, but both ask for this attribute.
Activation._numba_type_ = property(lambda op: numba_type(op, False))  # type: ignore[attr-defined]
ActivationBackward._numba_type_ = property(lambda op: numba_type(op._forward, True))  # type: ignore[attr-defined]
register_model(_OpType)(models.OpaqueModel)
register_model(_Site)(models.OpaqueModel)


@unbox(_OpType)
def _unbox(kind: _OpType, _: Any, boxer: Any) -> NativeValue:
    """An op passed as an argument: its type says it all."""
    return NativeValue(boxer.context.get_dummy_value())


@box(_OpType)
def _box(kind: _OpType, _: Any, boxer: Any) -> Any:
    """By way of its pickle, which is good in a cached function too."""
    return boxer.pyapi.unserialize(boxer.pyapi.serialize_object(kind.op.backward if kind.backward else kind.op))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _OpType

    def resolve_backward(self, kind: _OpType) -> Any:
        return None if kind.backward else numba_type(kind.op, True)


@lower_getattr(_OpType, "backward")
def _lower_backward(context: Any, *_: Any) -> Any:
    return context.get_dummy_value()


def _formula(site: _Site, cuda: bool) -> Formula:
    accuracy = accuracy_for(site.dtype, site.precision, cuda=cuda)
    if site.op_id >= 0 and any(isinstance(p, _Slot) for p in site.parameters):
        accuracy = accuracy.under(Strain.INNER)  # whose guards change nothing for parameters that do not need them
    operands = tuple(argument(str(slot), carrier(site.dtype)) for slot in site.operands)
    with wanting(accuracy):
        parameters = [argument(str(p), accuracy.width) if isinstance(p, _Slot) else lift(p)[0] for p in site.parameters]
        if site.part == "value":
            result = value(site.op_id, operands[0], parameters)
        else:
            result = product(operands[0], site.op_id, site.part, operands[1], parameters)
    return Formula("numba_act", operands, tuple(p for p in parameters if p.kind == "argument"), (result,), ())


@lower_builtin(numba_type, _Site, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    site = signature.args[0]
    values = [args[1 + slot.position] for slot in (*site.operands, *site.parameters) if isinstance(slot, _Slot)]
    return call_in_own_module(context, builder, _formula(site, is_for_cuda(builder)), values)
