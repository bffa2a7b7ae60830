"""`@primitive`, which makes a few lines of IR callable from `@njit` and `@cuda.jit` code alike."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

Primitive = Callable[..., Any]  # only compiled code can call one

BYTE, INT16, INT32, INT64 = map(ir.IntType, (8, 16, 32, 64))

_SCALARS = {
    types.boolean: ir.IntType(1),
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


def _kind_of(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return types.BaseTuple.from_types([_kind_of(item) for item in value])
    return types.none if value is None else _KINDS.get(str(value.type)) or _Opaque(value.type)


def _unpacked(builder: ir.IRBuilder, kind: Any, value: ir.Value | None) -> Any:
    """Tuples become lists, and literals constants. Without a value, it gives stand-ins."""
    if isinstance(kind, types.BaseTuple):
        return [_unpacked(builder, item, value and builder.extract_value(value, k)) for k, item in enumerate(kind)]
    if isinstance(kind, types.Literal):
        return kind.literal_value if isinstance(kind, types.StringLiteral) else INT64(kind.literal_value)
    return value or ir.Constant(kind.llvm if isinstance(kind, _Opaque) else _SCALARS[kind], ir.Undefined)


def _packed(context: Any, builder: ir.IRBuilder, value: Any) -> ir.Value:
    if isinstance(value, tuple | list):
        return context.make_tuple(builder, _kind_of(value), [_packed(context, builder, item) for item in value])
    return value or context.get_dummy_value()


def primitive(emit: Callable[..., Any]) -> Any:
    """`emit(builder, *arguments)` returns IR values, in any nest of lists. A trial run tells Numba their types."""

    def typed(_: Any, *kinds: Any) -> Any:
        given = types.StarArgTuple.from_types(kinds)
        trial = ir.IRBuilder(ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "trial").append_basic_block())

        def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            return _packed(context, builder, emit(builder, *_unpacked(builder, given, args[0])))

        return _kind_of(emit(trial, *_unpacked(trial, given, None)))(given), lower

    typed.__name__ = emit.__name__
    return intrinsic(prefer_literal=True)(typed)


def is_for_cuda(builder: ir.IRBuilder) -> bool:
    return builder.module.triple.startswith("nvptx")


def nested(function: Callable[..., Any], *nests: Any) -> Any:
    """`map`, over nests of one shape."""
    if isinstance(nests[0], tuple | list):
        return [nested(function, *items) for items in zip(*nests, strict=True)]
    return function(*nests)


def mangled(kind: ir.Type) -> str:
    return f"v{kind.count}{mangled(kind.element)}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def call_named(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic or a C function, declaring it on first use."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), args)


def picked(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int], more: ir.Value | None = None) -> ir.Value:
    """A vector of these lanes. Those of `more` are numbered after the vector's own."""
    return builder.shuffle_vector(vector, more or vector, ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes)))


def joined(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> ir.Value:
    """End to end. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = joined(builder, vectors[: len(vectors) // 2]), joined(builder, vectors[len(vectors) // 2 :])
    return picked(builder, first, range(2 * first.type.count), second)


def either(builder: ir.IRBuilder, condition: ir.Value, *arms: Callable[[], list[ir.Value]]) -> list[ir.Value]:
    """The values of the first arm if the condition holds, and else of the second, which is the likely one."""
    paths = []
    with builder.if_else(condition, likely=False) as blocks:
        for block, arm in zip(blocks, arms, strict=True):
            with block:
                paths.append((arm(), builder.block))
    merged = [builder.phi(value.type) for value in paths[0][0]]
    for values, block in paths:
        for phi, value in zip(merged, values, strict=True):
            phi.add_incoming(value, block)
    return merged
