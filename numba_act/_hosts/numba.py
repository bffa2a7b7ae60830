"""Ops inside the user's own `@njit` and `@cuda.jit` code."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from numba import errors, typeof, types
from numba.extending import NativeValue, box, infer_getattr, lower_builtin, lower_getattr, models, register_model, unbox

from .._api.calls import given_dys
from .._api.operation import Backward, Operation
from .._api.signatures import BIASED, FROM_OUTPUT
from .._definitions.definition import DEFINITIONS, Definition
from .._dispatch.signature import Signature
from .._dispatch.steps import backward_of, signature_named
from .._graph.accuracy import DOUBLE, Width, accuracy_for, carrier, check_precision, wanting
from .._graph.formula import Formula
from .._graph.real import Real, argument, lift
from .._kernels.primitives.bridge import is_for_cuda
from .._kernels.primitives.scalar_calls import call_in_own_module
from .._runtime.numba_internals import AttributeTemplate, save_with_cpu_code, save_with_gpu_code
from .._runtime.processor import processor
from .numba_cache import Stamp, Whereabouts, whereabouts


class _Slot(NamedTuple):
    """The place of one of a call's numbers: an argument, or an item of one that is a tuple."""

    position: int
    item: int | None
    kind: types.Type
    constant: Any = None  # its value, if that is written into the code

    def as_constant(self, name: str) -> Any:
        if self.constant is None:
            raise TypeError(f"{name} is an option, so it must be a constant")
        return self.constant

    def __repr__(self) -> str:
        return f"the number in argument {self.position}" + ("" if self.item is None else f", item {self.item}")


class _Use(NamedTuple):
    """What typing found out about one call."""

    op_id: int
    signature: str
    dtype: str
    precision: str
    operands: tuple[_Slot, ...]
    parameters: tuple[Any, ...]
    returned: tuple[bool, ...]  # for each result, whether it is a number; a mask's gradient is None
    op: Whereabouts


class _Site(types.Dummy):
    """Carries a `_Use` to lowering, as the call's receiver."""

    def __init__(self, use: _Use) -> None:
        self.use = use
        wide = [_stays_wide(use, parameter) for parameter in use.parameters]
        super().__init__(f"numba_act call {tuple(use)} {wide}")


class _OpType(types.Callable, types.Dummy):
    """Numba's view of an op, or of its backward."""

    def __init__(self, op: Operation, backward: bool) -> None:
        self.op = op
        self.backward = backward
        super().__init__(f"numba_act.{op.name}{'.backward' if backward else ''}#{op._definition.id}")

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

    def _signature(self, args: Sequence[types.Type], kws: dict[str, types.Type]) -> Any:
        """Numba's signature of a call with these types. It carries the `_Use`, and has Numba convert each number."""
        given = [*args, *kws.values()]
        seen = [_as_seen(kind, k) for k, kind in enumerate(given)]
        use = self._use(tuple(seen[: len(args)]), dict(zip(kws, seen[len(args) :], strict=True)))
        real = getattr(types, use.dtype)
        results = [real if is_number else types.none for is_number in use.returned]
        result = types.BaseTuple.from_types(results) if len(results) > 1 else real
        converted = [_converted(use, slot, kind) for slot, kind in zip(seen, given, strict=True)]
        names = [*(f"_{k}" for k in range(len(args))), *kws]
        shape = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
        return result(*converted).replace(recvr=_Site(use), pysig=shape)

    def _use(self, args: tuple[Any, ...], named: dict[str, Any]) -> _Use:
        precision = named.pop("precision", "default")
        if isinstance(precision, _Slot):
            raise TypeError("precision must be a constant string")
        if named.pop("out", None) is not None:
            raise TypeError("out is for arrays; use the returned value")
        op, signature, operands, parameters = _matched(self.op, args, named, backward=self.backward)
        for number in (*operands, *parameters):
            if not isinstance(number, _Slot | float | int):
                raise TypeError(f"a number is missing, or is {number!r}")
        dtype = "float32" if operands[signature.lead].kind == types.float32 else "float64"  # x alone decides
        masks = [signature.inputs[k].may_be_mask and operands[k].kind == types.boolean for k in signature.likes]
        return _Use(
            op_id=_compiled(op, signature, dtype, operands).id,
            signature=signature.name,
            dtype=dtype,
            precision=check_precision(precision),
            operands=tuple(operands),
            parameters=tuple(parameters),
            returned=tuple(not is_mask for is_mask in masks),
            op=whereabouts(op),
        )


def _converted(use: _Use, slot: Any, kind: types.Type) -> types.Type:
    """The type in which an argument reaches the formula."""
    if type(slot) is tuple:
        return types.BaseTuple.from_types([_converted(use, *item) for item in zip(slot, kind, strict=True)])
    if slot in use.parameters and not _stays_wide(use, slot):
        return getattr(types, accuracy_for(use.dtype, use.precision, cuda=False).width.dtype)
    return getattr(types, use.dtype) if slot in use.operands else kind


def _compiled(op: Definition, signature: Signature, dtype: str, operands: Sequence[Any]) -> Definition:
    """The op for these operands. Every number but a mask takes x's type."""
    pairs = zip(signature.names, operands, strict=True)
    masks = {name: "bool" for name, number in pairs if getattr(number, "kind", None) == types.boolean}
    return op.for_arrays(dtype, masks) if signature.takes_op else op


def _matched(
    op: Operation, args: tuple[Any, ...], named: dict[str, Any], *, backward: bool
) -> tuple[Definition, Signature, list[Any], list[Any]]:
    """With the operands and the parameters."""
    if backward:
        dy = args[0] if args else named.pop("dy", None)
        y = named.pop("y", None)
        signature, inputs, args = op.backward._sorted(args[1:], y, named)
    else:
        signature, inputs, args = op._sorted(args, named)
    if signature is BIASED:
        raise TypeError("bias is for arrays; add the bias to x")
    if signature.parts > 1:
        raise TypeError("it splits an array; pass the parts, as numbers, to the op that was packed")
    if reason := signature.loop.why_not_on_scalars:
        raise TypeError(f"it {reason}; call it on the array, outside compiled code")
    definition, parameters = op._definition.match(args, named)
    if not backward:
        return definition, signature, list(inputs), parameters
    if y is not None and op.backward._takes_output:
        definition.check_from_output()
        return definition, FROM_OUTPUT, [dy, *inputs], parameters
    dys = given_dys(dy, len(signature.results))
    return definition, backward_of(signature, list(dys), range(len(inputs))), [*dys.values(), *inputs], parameters


def _as_seen(kind: types.Type, position: int, item: int | None = None) -> Any:
    """A constant string or None as itself, and a number as its place."""
    if isinstance(kind, types.StringLiteral):
        return kind.literal_value
    if kind == types.none:
        return None
    if isinstance(kind, types.BaseTuple) and item is None:
        return tuple(_as_seen(each, position, k) for k, each in enumerate(kind))
    if isinstance(kind, types.UnicodeType):
        raise TypeError("precision, approximate and other options must be constant strings")
    if not isinstance(kind, types.Float | types.Integer | types.Boolean):
        raise TypeError(f"it takes real scalars there, but got {kind}; loop over an array's elements, as in op(x[i])")
    return _Slot(position, item, types.unliteral(kind), getattr(kind, "literal_value", None))


@cache
def numba_type(op: Operation, backward: bool) -> _OpType:
    return _OpType(op, backward)


# numba-cuda has a `typeof` of its own, but both ask for this attribute.
Operation._numba_type_ = property(lambda op: numba_type(op, False))  # type: ignore[attr-defined]
Backward._numba_type_ = property(lambda op: numba_type(op._forward, True))  # type: ignore[attr-defined]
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


def _formula(use: _Use, cuda: bool) -> Formula:
    accuracy = accuracy_for(use.dtype, use.precision, cuda=cuda, avx512=processor().avx512)
    unchecked = DEFINITIONS[use.op_id].policy.calls_ops or any(isinstance(p, _Slot) for p in use.parameters)
    with wanting(accuracy._replace(unchecked=unchecked)):
        operands = [_as_real(number, carrier(use.dtype)) for number in use.operands]
        parameters = [_as_real(p, DOUBLE if _stays_wide(use, p) else accuracy.width) for p in use.parameters]
        results = signature_named(use.signature).trace(use.op_id, parameters, *operands)
    return Formula("numba_act", _arguments_among(operands), _arguments_among(parameters), tuple(results), ())


def _arguments_among(numbers: Sequence[Real]) -> tuple[Real, ...]:
    """The others are defaults, which are compiled in."""
    return tuple(number for number in numbers if number.kind == "argument")


def _stays_wide(use: _Use, parameter: Any) -> bool:
    """A built-in activation takes a float64 parameter as it is, since float32 may have no room for it."""
    is_float64 = isinstance(parameter, _Slot) and parameter.kind == types.float64
    definition = DEFINITIONS[use.op_id]
    return is_float64 and definition.policy.handles_extremes and len(definition.inputs) == 1


def _digest_now(use: _Use, cuda: bool) -> str:
    """For a use that may come from another process, where a user's op had another ID."""
    op = _compiled(use.op.find(), signature_named(use.signature), use.dtype, use.operands)
    return _formula(use._replace(op_id=op.id), cuda).digest


def _as_real(number: Any, width: Width) -> Real:
    return argument(str(number), width) if isinstance(number, _Slot) else lift(number, argument("", width))[0]


@lower_builtin(numba_type, _Site, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    def number(slot: _Slot) -> Any:
        given = args[1 + slot.position]  # after the receiver
        return given if slot.item is None else builder.extract_value(given, slot.item)

    use = signature.args[0].use
    cuda = is_for_cuda(builder)
    formula = _formula(use, cuda)
    stamp = Stamp(formula.digest, partial(_digest_now, use, cuda))
    if cuda:
        save_with_gpu_code(context, stamp)
    else:
        save_with_cpu_code(context, builder.module, stamp)
    values = [number(slot) for slot in (*use.operands, *use.parameters) if isinstance(slot, _Slot)]
    results = [  # a function for each, which share their work once they are inlined
        call_in_own_module(context, builder, replace(formula, outputs=(output,)), values)
        if is_number
        else context.get_dummy_value()
        for output, is_number in zip(formula.outputs, use.returned, strict=True)
    ]
    return context.make_tuple(builder, signature.return_type, results) if len(results) > 1 else results[0]
