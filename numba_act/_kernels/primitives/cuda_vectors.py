"""A GPU thread's vectors: finding them, and moving them 16 bytes at a time. A vector is a tuple of its lanes."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

from llvmlite import ir

from ..._graph.formula import ITEMSIZE, Formula, unwoven
from .arithmetic import stored_type
from .bridge import INT16, INT32, INT64, call_named, nested, primitive
from .cuda_arithmetic import CudaEmitter, ptx

VECTOR_BYTES = 16
_GLOBAL = 1  # the address space


class Vectors:
    """`load(places)` gives a tile of inputs, and `store(place, outputs)` writes one of a tile's vectors.

    A place has an address for each operand, and `places` has a place for each vector. An operand that is `repeated`
    has the same element in every lane. `packs` says that the GPU can round two 16-bit floats at once.
    """

    def __init__(self, formula: Formula, lanes: int, repeated: Sequence[bool], packs: bool) -> None:
        self._formula, self._lanes, self._repeated, self._packs = formula, lanes, repeated, packs
        self.load = primitive(self._load)
        self.store = self.storing(range(formula.reads, len(formula.dtypes)))

    def _pointer(self, builder: ir.IRBuilder, k: int, place: Any, lanes: int) -> tuple[ir.Value, int]:
        """With its alignment. 16-bit floats move in pairs, as the conversion instructions take them."""
        dtype, parts = unwoven(self._formula.dtypes[k])
        paired, count = dtype.endswith("float16") and lanes > 1, lanes * parts
        kind = ir.VectorType(INT32, count // 2) if paired else ir.VectorType(stored_type(dtype), count)
        alignment = min(VECTOR_BYTES, count * ITEMSIZE[dtype]) if lanes > 1 else ITEMSIZE[dtype]
        return builder.inttoptr(place[k], kind.as_pointer(_GLOBAL)), alignment

    def _load(self, builder: ir.IRBuilder, places: Any) -> Any:
        def stored(k: int, place: Any) -> ir.Value:
            pointer, alignment = self._pointer(builder, k, place, 1 if self._repeated[k] else self._lanes)
            return builder.load(pointer, align=alignment)

        def widened(vector: ir.Value, dtype: str, parts: int) -> list[list[ir.Value]]:
            items = [builder.extract_element(vector, INT32(k)) for k in range(vector.type.count)]
            if vector.type.element != stored_type(dtype):
                halves = [(pair, builder.lshr(pair, INT32(16))) for pair in items]
                items = [builder.trunc(half, INT16) for pair in halves for half in pair]
            values = [CudaEmitter(builder).widen(item, dtype, self._formula.inputs[0].width) for item in items]
            return [values[part::parts] * (self._lanes * parts // len(values)) for part in range(parts)]

        dtypes = list(map(unwoven, self._formula.dtypes))
        tile = [[stored(k, place) for k in range(self._formula.reads)] for place in places]
        return [[x for k, vector in enumerate(vectors) for x in widened(vector, *dtypes[k])] for vectors in tile]

    def storing(self, operands: range) -> Any:
        """A `store` that writes only these operands, from the first of its vectors."""

        def store(builder: ir.IRBuilder, place: Any, outputs: Any) -> None:
            rest = iter(outputs)
            for k in operands:
                dtype, parts = unwoven(self._formula.dtypes[k])
                values = [value for lane in zip(*islice(rest, parts), strict=True) for value in lane]
                pointer, alignment = self._pointer(builder, k, place, len(values) // parts)
                vector = ir.Constant(pointer.type.pointee, None)
                together = len(values) // vector.type.count
                for j in range(vector.type.count):
                    item = self._narrowed(builder, dtype, *values[j * together : (j + 1) * together])
                    vector = builder.insert_element(vector, item, INT32(j))
                builder.store(vector, pointer, align=alignment)

        return primitive(store)

    def _narrowed(self, builder: ir.IRBuilder, dtype: str, low: ir.Value, high: ir.Value | None = None) -> ir.Value:
        if high is None:
            return CudaEmitter(builder).narrow(low, dtype)
        if self._packs:
            return ptx(builder, "cvt.rn.bf16x2.f32" if dtype == "bfloat16" else "cvt.rn.f16x2.f32", INT32, high, low)
        low, high = (builder.zext(self._narrowed(builder, dtype, value), INT32) for value in (low, high))
        return builder.or_(low, builder.shl(high, INT32(16)))


def prefetcher(operands: Sequence[int]) -> Any:
    """`prefetch(places)` asks the L2 cache for these operands."""

    def prefetch(builder: ir.IRBuilder, places: Any) -> None:
        for address in (place[k] for place in places for k in operands):
            kind = ir.FunctionType(ir.VoidType(), [INT64])
            builder.asm(kind, "prefetch.global.L2 [$0];", "l", [address], side_effect=True)

    return primitive(prefetch)


def narrower(bits: int) -> Any:
    """A function that cuts any nest of words down to indices. As arguments of their own, those would be slower."""
    return primitive(lambda builder, words: nested(lambda word: builder.trunc(word, ir.IntType(bits)), words))


@primitive
def advanced(builder: ir.IRBuilder, place: Any, steps: ir.Value, strides: Any) -> list[ir.Value]:
    """Each address, that many of its strides further on. The compiler would spend five instructions, not one."""
    instruction = "mad.wide.s32" if steps.type == INT32 else "mad.lo.s64"
    return [ptx(builder, instruction, INT64, steps, stride, at) for at, stride in zip(place, strides, strict=True)]


@primitive
def quotient(builder: ir.IRBuilder, index: ir.Value, reciprocal: ir.Value, shift: ir.Value) -> ir.Value:
    """The high half of 2 · index · reciprocal, shifted down."""
    high = ptx(builder, f"mul.hi.u{index.type.width}", index.type, builder.add(index, index), reciprocal)
    return builder.lshr(high, shift)


@primitive
def copies(builder: ir.IRBuilder, item: Any, count: ir.Constant) -> Any:
    return [item] * count.constant


@primitive
def replaced(builder: ir.IRBuilder, items: Any, index: ir.Value, item: Any) -> Any:
    """The tuple with another item at this index. In a loop that is unrolled it costs nothing."""
    choices = (partial(builder.select, builder.icmp_signed("==", index, index.type(k))) for k in range(len(items)))
    return [nested(choose, item, old) for choose, old in zip(choices, items, strict=True)]


@primitive
def exchanged(builder: ir.IRBuilder, values: Any, distance: ir.Value) -> Any:
    """The values of the lane whose number differs by this bit. The whole warp must call it."""
    kind, butterfly = ir.LiteralStructType([INT32, ir.IntType(1)]), INT32(3)

    def exchange(value: ir.Value) -> ir.Value:
        parts = builder.bitcast(value, ir.VectorType(INT32, CudaEmitter(builder).width_of(value).size // 32))
        for k in map(INT32, range(parts.type.count)):
            operands = (
                INT32(-1),
                butterfly,
                builder.extract_element(parts, k),
                builder.trunc(distance, INT32),
                INT32(31),
            )
            theirs = call_named(builder, "llvm.nvvm.shfl.sync.i32", kind, *operands)
            parts = builder.insert_element(parts, builder.extract_value(theirs, 0), k)
        return builder.bitcast(parts, value.type)

    return nested(exchange, values)


@primitive
def load_now(builder: ir.IRBuilder, vectors: Any) -> None:
    """No instruction, but the compiler cannot put off the loads of these vectors until after a later branch."""
    for first, *_ in vectors:
        register = "f" if first.type == ir.FloatType() else "d"
        builder.asm(ir.FunctionType(ir.VoidType(), [first.type]), "", register, [first], side_effect=True)
