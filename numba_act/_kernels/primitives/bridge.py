"""`@primitive`, which makes a few lines of IR callable from `@njit` and `@cuda.jit` code alike."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

Primitive = Callable[..., Any]  # only compiled code can call one
Nest = Any  # a value, or a list or tuple of nests

BIT = ir.IntType(1)
BYTE = ir.IntType(8)
INT16 = ir.IntType(16)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)

# From Numba's types, here called kinds, to LLVM's, and back.
_SCALARS = {
    types.boolean: BIT,
    types.int32: INT32,
    types.int64: INT64,
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}
_SCALARS |= {types.CPointer(kind): llvm.as_pointer() for kind, llvm in _SCALARS.items()}
_KINDS = {str(llvm): kind for kind, llvm in _SCALARS.items()}


class _Opaque(types.Type):
    """A value that Python only carries from one primitive to the next, such as a vector."""

    def __init__(self, llvm: ir.Type) -> None:
        self.llvm = llvm
        super().__init__(f"numba_act {llvm}")


@register_model(_Opaque)
class _OpaqueModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Opaque) -> None:
        super().__init__(manager, kind, kind.llvm)


def _kind_of(value: Nest) -> types.Type:
    if value is None:
        return types.none
    if isinstance(value, tuple | list):
        return types.BaseTuple.from_types([_kind_of(item) for item in value])
    return _KINDS.get(str(value.type)) or _Opaque(value.type)


def _from_numba(builder: ir.IRBuilder, kind: types.Type, value: ir.Value | None) -> Nest:
    """Tuples become lists, and literals constants. Without a value, it gives stand-ins."""
    if isinstance(kind, types.BaseTuple):
        items = []
        for k, item_kind in enumerate(kind):
            item = None if value is None else builder.extract_value(value, k)
            items.append(_from_numba(builder, item_kind, item))
        return items
    if isinstance(kind, types.StringLiteral):
        return kind.literal_value
    if isinstance(kind, types.Literal):
        return INT64(kind.literal_value)
    if value is None:
        return ir.Constant(kind.llvm if isinstance(kind, _Opaque) else _SCALARS[kind], ir.Undefined)
    return value


def _to_numba(context: Any, builder: ir.IRBuilder, value: Nest) -> ir.Value:
    if value is None:
        return context.get_dummy_value()
    if isinstance(value, tuple | list):
        return context.make_tuple(builder, _kind_of(value), [_to_numba(context, builder, item) for item in value])
    return value


def _trial_builder() -> ir.IRBuilder:
    """One whose instructions are thrown away."""
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "trial")
    return ir.IRBuilder(function.append_basic_block())


def primitive(emit: Callable[..., Nest]) -> Primitive:
    """`emit(builder, *arguments)` returns IR values, in any nest of lists. A trial run tells Numba their types."""

    def typed(typing_context: Any, *kinds: types.Type) -> Any:
        given = types.StarArgTuple.from_types(kinds)
        trial = _trial_builder()
        returned = _kind_of(emit(trial, *_from_numba(trial, given, None)))

        def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
            arguments = _from_numba(builder, given, args[0])
            return _to_numba(context, builder, emit(builder, *arguments))

        return returned(given), lower

    typed.__name__ = emit.__name__
    return intrinsic(prefer_literal=True)(typed)


def is_for_cuda(builder: ir.IRBuilder) -> bool:
    return builder.module.triple.startswith("nvptx")


def nested(function: Callable[..., Any], *nests: Nest) -> Nest:
    """`map`, over nests of one shape."""
    if isinstance(nests[0], tuple | list):
        return [nested(function, *items) for items in zip(*nests, strict=True)]
    return function(*nests)


def mangled(kind: ir.Type) -> str:
    """A type as the names of LLVM's intrinsics spell it, such as v8f32."""
    return f"v{kind.count}{mangled(kind.element)}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def call_named(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic or a C function, declaring it on first use."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, args)


def picked(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int], more: ir.Value | None = None) -> ir.Value:
    """A vector of these lanes. Those of `more` are numbered after the vector's own."""
    return builder.shuffle_vector(vector, more or vector, ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes)))


def joined(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> ir.Value:
    """End to end. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first = joined(builder, vectors[:half])
    second = joined(builder, vectors[half:])
    return picked(builder, first, range(2 * first.type.count), second)


def either(builder: ir.IRBuilder, condition: ir.Value, *arms: Callable[[], list[ir.Value]]) -> list[ir.Value]:
    """The values of the first arm if the condition holds, and else of the second, which is the likely one."""
    paths = []
    with builder.if_else(condition, likely=False) as blocks:
        for block, arm in zip(blocks, arms, strict=True):
            with block:
                paths.append((arm(), builder.block))
    first_values, _ = paths[0]
    merged = [builder.phi(value.type) for value in first_values]
    for values, block in paths:
        for phi, value in zip(merged, values, strict=True):
            phi.add_incoming(value, block)
    return merged
