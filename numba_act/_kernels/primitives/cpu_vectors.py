"""A CPU's vectors: loading and storing them, and moving values between their lanes."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from ..._graph.accuracy import Width
from ..._graph.formula import Formula, unwoven
from .arithmetic import stored_type
from .bridge import INT32, INT64, call_named, either, mangled, picked, primitive
from .cpu_arithmetic import CpuEmitter

CACHE_LINE = 64

# For each operand, the bytes from one lane to the next: its itemsize, 0 if it is broadcast, or None if it has gaps.
Spacing = tuple[int | None, ...]


def _ramp(emitter: CpuEmitter, kind: ir.Type) -> ir.Value:
    return ir.Constant(emitter.many(kind), list(range(emitter.lanes or 1)))


def _first(emitter: CpuEmitter, count: ir.Value) -> ir.Value:
    """A mask of the first `count` lanes."""
    return emitter.builder.icmp_signed("<", _ramp(emitter, INT32), emitter.splat(emitter.builder.trunc(count, INT32)))


def _apart(emitter: CpuEmitter, items: ir.Value, dtype: str, parts: int) -> list[ir.Value]:
    """A vector for each of the elements that an item holds."""
    if parts == 1:
        return [items]
    count = items.type.count * parts
    flat = emitter.builder.bitcast(items, ir.VectorType(stored_type(dtype), count))
    return [picked(emitter.builder, flat, range(part, count, parts)) for part in range(parts)]


def _together(emitter: CpuEmitter, parts: list[ir.Value], dtype: str) -> ir.Value:
    """A vector of items as they are stored. Interleaving the even parts with the odd ones interleaves them all."""
    if len(parts) == 1:
        return emitter.narrow(parts[0], unwoven(dtype)[0])
    even, odd = (_together(emitter, parts[first::2], dtype) for first in (0, 1))
    count = even.type.count
    flat = picked(emitter.builder, even, [k // 2 + k % 2 * count for k in range(2 * count)], odd)
    return emitter.builder.bitcast(flat, emitter.many(stored_type(dtype))) if len(parts) == unwoven(dtype)[1] else flat


class Vectors:
    """`load(places)` gives a vector for each input, ready for arithmetic, and `store(places, outputs)` is its reverse.

    `places` has an address for each operand. Both also take a `count`, to use only the first lanes, and then `strides`
    between the lanes, for the operands whose `spacing` is None; in the others it is their itemsize, or 0.
    """

    def __init__(self, formula: Formula, lanes: int, spacing: Spacing = (), *, streaming: bool = False) -> None:
        self._formula, self.lanes, self._streaming = formula, lanes, streaming
        self._spacing = spacing or formula.itemsizes
        reads, operands = formula.reads, len(formula.dtypes)
        self.load = primitive(lambda builder, *where: self._load(range(reads), builder, *where))
        self.load_outputs = primitive(lambda builder, *where: self._load(range(reads, operands), builder, *where))
        self.store = primitive(self._store)

    def _whole_or_part(self, emitter: CpuEmitter, count: ir.Value | None, access: Any) -> list[ir.Value]:
        """A masked access is slow on some processors, so whole vectors go without."""
        if count is None:
            return access(None)
        short = emitter.builder.icmp_signed("<", count, INT64(self.lanes))
        return either(emitter.builder, short, lambda: access(_first(emitter, count)), lambda: access(None))

    def _masked(
        self, emitter: CpuEmitter, names: str, k: int, places: Any, strides: Any, mask: ir.Value | None
    ) -> tuple[str, ir.Value, ir.Value, ir.Value]:
        """The intrinsic that reaches an operand's lanes, and its pointer, alignment and mask."""
        builder, kind = emitter.builder, emitter.many(stored_type(self._formula.dtypes[k]))
        mask, (together, apart) = mask or emitter.literal(emitter.many(ir.IntType(1)), True), names.split()
        if self._spacing[k]:
            pointer = builder.inttoptr(places[k], kind.as_pointer())
            return f"llvm.masked.{together}.{mangled(kind)}.p0", pointer, INT32(1), mask
        each = builder.add(emitter.splat(places[k]), builder.mul(_ramp(emitter, INT64), emitter.splat(strides[k])))
        pointers = builder.inttoptr(each, emitter.many(kind.element.as_pointer()))
        return f"llvm.masked.{apart}.{mangled(kind)}.v{self.lanes}p0", pointers, INT32(1), mask

    def _each_lane(self, builder: ir.IRBuilder, kind: ir.VectorType, place: ir.Value, stride: ir.Value) -> Any:
        for lane in range(self.lanes):
            yield INT32(lane), builder.inttoptr(place, kind.element.as_pointer())
            place = builder.add(place, stride)

    def _load(
        self, operands: range, builder: ir.IRBuilder, places: Any, count: Any = None, strides: Any = None
    ) -> list[ir.Value]:
        emitter, formula = CpuEmitter(builder, self.lanes), self._formula

        def stored(k: int, mask: ir.Value | None) -> ir.Value:
            kind = emitter.many(stored_type(formula.dtypes[k]))
            if self._spacing[k] == 0:
                return emitter.splat(builder.load(builder.inttoptr(places[k], kind.element.as_pointer()), align=1))
            if self._spacing[k] is None and mask is None:  # most processors' gathers are slower than this
                vector = ir.Constant(kind, None)
                for lane, pointer in self._each_lane(builder, kind, places[k], strides[k]):
                    vector = builder.insert_element(vector, builder.load(pointer, align=1), lane)
                return vector
            name, *where = self._masked(emitter, "load gather", k, places, strides, mask)
            return call_named(builder, name, kind, *where, ir.Constant(kind, None))

        loaded = self._whole_or_part(emitter, count, lambda mask: [stored(k, mask) for k in operands])
        width = formula.inputs[0].width
        dtypes = [unwoven(formula.dtypes[k]) for k in operands]
        pairs = zip(loaded, dtypes, strict=True)
        return [
            emitter.widen(part, dtype, width)
            for items, (dtype, n) in pairs
            for part in _apart(emitter, items, dtype, n)
        ]

    def _store(self, builder: ir.IRBuilder, places: Any, outputs: Any, count: Any = None, strides: Any = None) -> None:
        emitter, formula = CpuEmitter(builder, self.lanes), self._formula
        narrowed = {k: _together(emitter, parts, formula.dtypes[k]) for k, parts in formula.by_operand(outputs).items()}

        def write(mask: ir.Value | None) -> list[ir.Value]:
            for k, vector in narrowed.items():
                name, pointer, *rest = self._masked(emitter, "store scatter", k, places, strides, mask)
                if self._spacing[k] is None and mask is None:
                    for lane, pointer in self._each_lane(builder, vector.type, places[k], strides[k]):
                        builder.store(builder.extract_element(vector, lane), pointer, align=1)
                elif self._streaming and k == formula.reads:
                    store = builder.store(vector, pointer, align=min(CACHE_LINE, self.lanes * formula.itemsizes[k]))
                    store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))
                else:
                    call_named(builder, name, ir.VoidType(), vector, pointer, *rest)
            return []

        self._whole_or_part(emitter, count, write)


@primitive
def advanced(builder: ir.IRBuilder, places: Any, steps: ir.Value, strides: Any) -> list[ir.Value]:
    """Each place, that many of its strides further on."""
    return [builder.add(place, builder.mul(steps, stride)) for place, stride in zip(places, strides, strict=True)]


@primitive
def at_offsets(builder: ir.IRBuilder, address: ir.Value, offsets: list[ir.Value]) -> list[ir.Value]:
    """The place at each of these offsets from one address."""
    return [builder.add(offset, address) for offset in offsets]


def prefetcher(spans: Sequence[int]) -> Any:
    """`prefetch(places)` asks for that many bytes at each. It is a hint, so any address will do."""

    def prefetch(builder: ir.IRBuilder, places: Any) -> None:
        for_reading, second_level, as_data = INT32(0), INT32(2), INT32(1)
        for place, span in zip(places, spans, strict=False):
            for line in range(0, span, CACHE_LINE):
                pointer = builder.inttoptr(builder.add(place, INT64(line)), INT32.as_pointer())
                call_named(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, second_level, as_data)

    return primitive(prefetch)


def constants(numbers: Sequence[float], width: Width, lanes: int) -> Any:
    """A function that gives a vector full of each number."""
    return primitive(lambda builder: [CpuEmitter(builder, lanes).constant(number, width) for number in numbers])


@primitive
def only_first(builder: ir.IRBuilder, count: ir.Value, vectors: Any, fillers: Any) -> list[ir.Value]:
    """The first `count` lanes of each vector, and its filler's other ones."""
    mask = _first(CpuEmitter(builder, vectors[0].type.count), count)
    return [builder.select(mask, vector, filler) for vector, filler in zip(vectors, fillers, strict=False)]


@primitive
def exchanged(builder: ir.IRBuilder, vectors: Any, distance: ir.Value) -> list[ir.Value]:
    """Each lane gets the value of the one whose number differs by this bit. A constant distance leaves one shuffle."""
    lanes, results = vectors[0].type.count, vectors
    for bit in (1 << k for k in range(lanes.bit_length() - 1)):
        partners = [lane ^ bit for lane in range(lanes)]
        chosen = builder.icmp_signed("==", distance, INT64(bit))
        pairs = zip(vectors, results, strict=True)
        results = [builder.select(chosen, picked(builder, old, partners), new) for old, new in pairs]
    return results
