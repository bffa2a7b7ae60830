"""A GPU thread's vectors: finding them, moving them 16 bytes at a time, and passing them to other threads.

A vector is a tuple of its lanes. A place has an address for each operand. Inside a primitive, tuples are lists.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain, islice
from typing import TypeAlias

from llvmlite import ir

from ..._graph.formula import ITEMSIZE, Formula, unwoven
from .arithmetic import stored_type
from .bridge import INT16, INT32, INT64, Primitive, call_named, nested, primitive
from .cuda_arithmetic import CudaEmitter, ptx

Place = list[ir.Value]
Vector = list[ir.Value]
Nested: TypeAlias = ir.Value | list["Nested"]

VECTOR_BYTES = 16  # the most that one instruction of a thread loads or stores

_GLOBAL_MEMORY = 1  # LLVM's number for that address space
_ROUND_A_PAIR = {"bfloat16": "cvt.rn.bf16x2.f32", "float16": "cvt.rn.f16x2.f32"}

# The constant arguments of a shuffle.
_ALL_THREADS = INT32(-1)  # as a mask
_BUTTERFLY_MODE = INT32(3)
_LAST_THREAD = INT32(31)


class Vectors:
    """The loads and stores of a formula's operands, which convert between their dtypes and the formula's width.

    `load(places)` gives a tile: for each place, a vector of each input. `store(place, outputs)` takes a vector of each
    output. An operand of interleaved parts holds several inputs or outputs, and each of those has its own vector.

    An operand that is `repeated` has the same element in every lane. `rounds_pairs` says that the GPU can round two
    numbers to 16 bits at once.

    `load` is also there in two halves: `load_as_stored(places)`, and `widened` for what that gives of one place.
    """

    def __init__(
        self, formula: Formula, lanes: int, repeated: Sequence[bool], rounds_pairs: bool, inputs: Sequence[int] | None
    ) -> None:
        """It loads only the operands among `inputs`, unless that is None."""
        self._inputs = range(formula.reads) if inputs is None else inputs
        self._formula = formula
        self._lanes = lanes
        self._repeated = repeated
        self._rounds_pairs = rounds_pairs
        self.load = primitive(self._load)
        self.load_as_stored = primitive(self._load_as_stored)
        self.widened = primitive(self._as_inputs)
        self.widened_tile = primitive(lambda builder, tile: [self._as_inputs(builder, loaded) for loaded in tile])
        self.store = self.storing(range(formula.reads, len(formula.dtypes)))

    def storing(self, operands: Sequence[int]) -> Primitive:
        """A `store` that writes only these operands. They take the first of the outputs that it is given."""

        def store(builder: ir.IRBuilder, place: Place, outputs: list[Vector]) -> None:
            remaining = iter(outputs)
            for operand in operands:
                _, parts = unwoven(self._formula.dtypes[operand])
                self._store_operand(builder, place, operand, list(islice(remaining, parts)))

        return primitive(store)

    def _pointer(self, builder: ir.IRBuilder, place: Place, operand: int, lanes: int) -> tuple[ir.Value, int]:
        """With its alignment. 16-bit floats move in pairs of 32 bits, as the conversion instructions take them."""
        dtype, parts = unwoven(self._formula.dtypes[operand])
        elements = lanes * parts
        if lanes > 1 and dtype in _ROUND_A_PAIR:
            kind = ir.VectorType(INT32, elements // 2)
        else:
            kind = ir.VectorType(stored_type(dtype), elements)
        alignment = min(VECTOR_BYTES, elements * ITEMSIZE[dtype]) if lanes > 1 else ITEMSIZE[dtype]
        return builder.inttoptr(place[operand], kind.as_pointer(_GLOBAL_MEMORY)), alignment

    def _load(self, builder: ir.IRBuilder, places: list[Place]) -> list[list[Vector]]:
        """All the loads come before any conversion, so that they are in flight together."""
        return [self._as_inputs(builder, loaded) for loaded in self._load_as_stored(builder, places)]

    def _load_as_stored(self, builder: ir.IRBuilder, places: list[Place]) -> list[list[ir.Value]]:
        return [[self._load_operand(builder, place, operand) for operand in self._inputs] for place in places]

    def _as_inputs(self, builder: ir.IRBuilder, loaded: list[ir.Value]) -> list[Vector]:
        inputs = []
        for operand, stored in zip(self._inputs, loaded, strict=True):
            inputs += self._widened(builder, operand, stored)
        return inputs

    def _load_operand(self, builder: ir.IRBuilder, place: Place, operand: int) -> ir.Value:
        lanes = 1 if self._repeated[operand] else self._lanes
        pointer, alignment = self._pointer(builder, place, operand, lanes)
        return builder.load(pointer, align=alignment)

    def _widened(self, builder: ir.IRBuilder, operand: int, stored: ir.Value) -> list[Vector]:
        """From what was loaded of an operand, a vector for each of its parts."""
        dtype, parts = unwoven(self._formula.dtypes[operand])
        elements = [builder.extract_element(stored, INT32(k)) for k in range(stored.type.count)]
        is_in_pairs = stored.type.element != stored_type(dtype)
        if is_in_pairs:
            halves = [(pair, builder.lshr(pair, INT32(16))) for pair in elements]
            elements = [builder.trunc(half, INT16) for half in chain.from_iterable(halves)]
        width = self._formula.width_of(operand)
        values = [CudaEmitter(builder).widen(element, dtype, width) for element in elements]
        repeats = self._lanes if self._repeated[operand] else 1
        return [values[part::parts] * repeats for part in range(parts)]

    def _store_operand(self, builder: ir.IRBuilder, place: Place, operand: int, parts: list[Vector]) -> None:
        dtype, _ = unwoven(self._formula.dtypes[operand])
        values = list(chain.from_iterable(zip(*parts, strict=True)))  # in the order of memory
        pointer, alignment = self._pointer(builder, place, operand, lanes=len(parts[0]))
        stored = ir.Constant(pointer.type.pointee, None)
        is_in_pairs = stored.type.element != stored_type(dtype)
        for k in range(stored.type.count):
            if is_in_pairs:
                item = self._rounded_pair(builder, dtype, low=values[2 * k], high=values[2 * k + 1])
            else:
                item = CudaEmitter(builder).narrow(values[k], dtype)
            stored = builder.insert_element(stored, item, INT32(k))
        builder.store(stored, pointer, align=alignment)

    def _rounded_pair(self, builder: ir.IRBuilder, dtype: str, low: ir.Value, high: ir.Value) -> ir.Value:
        """Two numbers as 16-bit floats, in the low and the high half of 32 bits."""
        if self._rounds_pairs:
            return ptx(builder, _ROUND_A_PAIR[dtype], INT32, high, low)
        emitter = CudaEmitter(builder)
        low_bits = builder.zext(emitter.narrow(low, dtype), INT32)
        high_bits = builder.zext(emitter.narrow(high, dtype), INT32)
        return builder.or_(low_bits, builder.shl(high_bits, INT32(16)))


def prefetcher(operands: Sequence[int]) -> Primitive:
    """Makes `prefetch(places)`, which asks the L2 cache for these operands."""
    kind = ir.FunctionType(ir.VoidType(), [INT64])

    def prefetch(builder: ir.IRBuilder, places: list[Place]) -> None:
        for place in places:
            for operand in operands:
                builder.asm(kind, "prefetch.global.L2 [$0];", "l", [place[operand]], side_effect=True)

    return primitive(prefetch)


def replacer(is_replaced: Sequence[bool]) -> Primitive:
    """Makes `function(tile, other)`, which gives the tile with the other's vectors for the chosen operands."""

    def replace(builder: ir.IRBuilder, tile: list[list[Nested]], other: list[list[Nested]]) -> list[list[Nested]]:
        return [
            [new if is_chosen else old for is_chosen, old, new in zip(is_replaced, *vectors, strict=True)]
            for vectors in zip(tile, other, strict=True)
        ]

    return primitive(replace)


def narrower(bits: int) -> Primitive:
    """Makes a function that cuts nested tuples of words down to indices. As 32-bit arguments, those would be slower."""

    def narrow(builder: ir.IRBuilder, words: Nested) -> Nested:
        return nested(lambda word: builder.trunc(word, ir.IntType(bits)), words)

    return primitive(narrow)


@primitive
def advanced(builder: ir.IRBuilder, place: Place, count: ir.Value, strides: list[ir.Value]) -> Place:
    """Each address, `count` of its strides further on. The compiler would spend five instructions, not one."""
    multiply_add = "mad.wide.s32" if count.type == INT32 else "mad.lo.s64"
    pairs = zip(place, strides, strict=True)
    return [ptx(builder, multiply_add, INT64, count, stride, address) for address, stride in pairs]


@primitive
def quotient(builder: ir.IRBuilder, index: ir.Value, reciprocal: ir.Value, shift: ir.Value) -> ir.Value:
    """`index // size`, given the rest of that size's `Divisor`: the high half of 2 · index · reciprocal, shifted."""
    twice = builder.add(index, index)
    high = ptx(builder, f"mul.hi.u{index.type.width}", index.type, twice, reciprocal)
    return builder.lshr(high, shift)


@primitive
def copies(builder: ir.IRBuilder, item: Nested, count: ir.Constant) -> list[Nested]:
    """`(item,) * count`, which Numba cannot compile. Kernels keep their values in tuples, which stay in registers."""
    return [item] * count.constant


@primitive
def replaced(builder: ir.IRBuilder, items: list[Nested], index: ir.Value, item: Nested) -> list[Nested]:
    """The tuple with another item at this index. In a loop that is unrolled it costs nothing."""
    result = []
    for k, old in enumerate(items):
        is_chosen = builder.icmp_signed("==", index, index.type(k))
        result.append(nested(partial(builder.select, is_chosen), item, old))
    return result


@primitive
def split_lanes(builder: ir.IRBuilder, vectors: list[Vector]) -> list[list[Vector]]:
    """For each lane, the same vectors with that lane alone."""
    return [[[number] for number in lane] for lane in zip(*vectors, strict=True)]


@primitive
def joined_lanes(builder: ir.IRBuilder, lanes: list[list[Vector]]) -> list[Vector]:
    """The reverse."""
    return [list(chain.from_iterable(pieces)) for pieces in zip(*lanes, strict=True)]


@primitive
def exchanged(builder: ir.IRBuilder, values: Nested, distance: ir.Value) -> Nested:
    """A shuffle: the values of the thread whose number is this one's XOR `distance`. The whole warp must call it."""
    piece_and_validity = ir.LiteralStructType([INT32, ir.IntType(1)])

    def exchange(value: ir.Value) -> ir.Value:
        """A shuffle moves 32 bits, so a float64 takes two."""
        count = CudaEmitter(builder).width_of(value).size // 32
        pieces = builder.bitcast(value, ir.VectorType(INT32, count))
        for k in map(INT32, range(count)):
            ours = builder.extract_element(pieces, k)
            operands = (_ALL_THREADS, _BUTTERFLY_MODE, ours, builder.trunc(distance, INT32), _LAST_THREAD)
            theirs = call_named(builder, "llvm.nvvm.shfl.sync.i32", piece_and_validity, *operands)
            pieces = builder.insert_element(pieces, builder.extract_value(theirs, 0), k)
        return builder.bitcast(pieces, value.type)

    return nested(exchange, values)


@primitive
def load_now(builder: ir.IRBuilder, vectors: list[Vector]) -> None:
    """No instruction, but the compiler cannot put off the loads of these vectors until after a later branch."""
    for first_lane, *_ in vectors:
        register = "f" if first_lane.type == ir.FloatType() else "d"
        kind = ir.FunctionType(ir.VoidType(), [first_lane.type])
        builder.asm(kind, "", register, [first_lane], side_effect=True)
