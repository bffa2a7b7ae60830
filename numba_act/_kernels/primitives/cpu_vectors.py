"""A CPU's vectors: loading and storing them, and moving values between their lanes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from llvmlite import ir

from ..._graph.accuracy import Width
from ..._graph.formula import Formula, unwoven
from .arithmetic import stored_type
from .bridge import BIT, INT32, INT64, Primitive, call_named, either, mangled, picked, primitive
from .cpu_arithmetic import CpuEmitter
from .memory import CACHE_LINE

Each = Sequence[ir.Value]  # a value for each operand, or for each input or output

# For each operand, the bytes from one lane to the next: its itemsize, 0 if it is broadcast, or None if it has gaps.
Spacing = tuple[int | None, ...]

_UNALIGNED = INT32(1)  # as the alignment of a masked access

# The arguments of `llvm.prefetch`
_FOR_READING = INT32(0)
_INTO_SECOND_LEVEL = INT32(2)
_AS_DATA = INT32(1)


def spacing_of(strides: Sequence[int], itemsizes: Sequence[int]) -> Spacing:
    """For vectors whose lanes lie along an axis with these strides."""
    return tuple([stride if stride in (0, size) else None for stride, size in zip(strides, itemsizes, strict=True)])


def _lane_numbers(emitter: CpuEmitter, kind: ir.Type) -> ir.Value:
    return ir.Constant(emitter.many(kind), list(range(emitter.lanes or 1)))


def _every_lane(emitter: CpuEmitter) -> ir.Value:
    return emitter.literal(emitter.many(BIT), True)


def _first_lanes(emitter: CpuEmitter, count: ir.Value) -> ir.Value:
    """A mask of the first `count` lanes."""
    limit = emitter.splat(emitter.builder.trunc(count, INT32))
    return emitter.builder.icmp_signed("<", _lane_numbers(emitter, INT32), limit)


def _deinterleaved(emitter: CpuEmitter, items: ir.Value, dtype: str, parts: int) -> list[ir.Value]:
    """A vector for each of the elements that an item holds."""
    if parts == 1:
        return [items]
    count = items.type.count * parts
    elements = emitter.builder.bitcast(items, ir.VectorType(stored_type(dtype), count))
    return [picked(emitter.builder, elements, range(part, count, parts)) for part in range(parts)]


def _interleaved(builder: ir.IRBuilder, parts: Each) -> ir.Value:
    """Interleaving the even parts with the odd ones interleaves them all."""
    if len(parts) == 1:
        return parts[0]
    even = _interleaved(builder, parts[0::2])
    odd = _interleaved(builder, parts[1::2])
    count = even.type.count
    in_turn = [lane for k in range(count) for lane in (k, count + k)]
    return picked(builder, even, in_turn, odd)


def _as_stored(emitter: CpuEmitter, outputs: Each, dtype: str) -> ir.Value:
    """A vector of an operand's items, from the outputs that it takes."""
    element_dtype, _ = unwoven(dtype)
    elements = _interleaved(emitter.builder, [emitter.narrow(output, element_dtype) for output in outputs])
    return emitter.builder.bitcast(elements, emitter.many(stored_type(dtype)))


class Vectors:
    """`load(places)` gives a vector for each input, ready for arithmetic, and `store(places, outputs)` is its reverse.

    `places` has an address for each operand. Both also take a `count`, to use only the first lanes, and then `strides`
    between the lanes, which matter only for the operands that have gaps. Without a `spacing`, all are contiguous.
    """

    def __init__(self, formula: Formula, lanes: int, spacing: Spacing = (), *, streaming: bool = False) -> None:
        self.lanes = lanes
        self._formula = formula
        self._streaming = streaming
        self._spacing = spacing or formula.itemsizes
        self.load = self.loading(range(formula.reads))
        self.store = self.storing(range(formula.reads, len(formula.dtypes)))

    def loading(self, operands: Sequence[int]) -> Primitive:
        """A `load` of only these operands, which may be outputs."""
        return primitive(lambda builder, *where: self._load(operands, builder, *where))

    def storing(self, operands: Sequence[int]) -> Primitive:
        """A `store` of only these."""
        return primitive(lambda builder, *what: self._store(operands, builder, *what))

    def _whole_or_part(
        self, emitter: CpuEmitter, count: ir.Value | None, access: Callable[[ir.Value | None], list[ir.Value]]
    ) -> list[ir.Value]:
        """`access(mask)`. A masked access is slow on some processors, so whole vectors go without."""
        if count is None:
            return access(None)
        is_part = emitter.builder.icmp_signed("<", count, INT64(self.lanes))
        return either(emitter.builder, is_part, lambda: access(_first_lanes(emitter, count)), lambda: access(None))

    def _lane_pointers(
        self, builder: ir.IRBuilder, kind: ir.VectorType, place: ir.Value, stride: ir.Value
    ) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Each lane's number and pointer. Most processors' gathers and scatters are slower than going lane by lane."""
        for lane in range(self.lanes):
            yield INT32(lane), builder.inttoptr(place, kind.element.as_pointer())
            place = builder.add(place, stride)

    def _vector_of_pointers(
        self, emitter: CpuEmitter, kind: ir.VectorType, place: ir.Value, stride: ir.Value
    ) -> ir.Value:
        builder = emitter.builder
        starts = emitter.splat(place)
        offsets = builder.mul(_lane_numbers(emitter, INT64), emitter.splat(stride))
        return builder.inttoptr(builder.add(starts, offsets), emitter.many(kind.element.as_pointer()))

    def _load_items(self, emitter: CpuEmitter, k: int, places: Each, strides: Each, mask: ir.Value | None) -> ir.Value:
        """A vector of operand k's items, as they are stored. The lanes that a mask leaves out are 0."""
        builder = emitter.builder
        kind = emitter.many(stored_type(self._formula.dtypes[k]))
        zeros = ir.Constant(kind, None)
        if self._spacing[k] == 0:
            pointer = builder.inttoptr(places[k], kind.element.as_pointer())
            return emitter.splat(builder.load(pointer, align=1))
        if self._spacing[k] is not None:
            pointer = builder.inttoptr(places[k], kind.as_pointer())
            name = f"llvm.masked.load.{mangled(kind)}.p0"
            return call_named(builder, name, kind, pointer, _UNALIGNED, mask or _every_lane(emitter), zeros)
        if mask is not None:
            pointers = self._vector_of_pointers(emitter, kind, places[k], strides[k])
            name = f"llvm.masked.gather.{mangled(kind)}.v{self.lanes}p0"
            return call_named(builder, name, kind, pointers, _UNALIGNED, mask, zeros)
        vector = zeros
        for lane, pointer in self._lane_pointers(builder, kind, places[k], strides[k]):
            vector = builder.insert_element(vector, builder.load(pointer, align=1), lane)
        return vector

    def _store_items(
        self, emitter: CpuEmitter, k: int, vector: ir.Value, places: Each, strides: Each, mask: ir.Value | None
    ) -> None:
        builder = emitter.builder
        kind = vector.type
        if self._streaming and k == self._formula.reads:  # which is contiguous, aligned, and stored whole
            pointer = builder.inttoptr(places[k], kind.as_pointer())
            store = builder.store(vector, pointer, align=min(CACHE_LINE, self.lanes * self._formula.itemsizes[k]))
            store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))
        elif self._spacing[k]:
            pointer = builder.inttoptr(places[k], kind.as_pointer())
            name = f"llvm.masked.store.{mangled(kind)}.p0"
            call_named(builder, name, ir.VoidType(), vector, pointer, _UNALIGNED, mask or _every_lane(emitter))
        elif self._spacing[k] is None and mask is None:
            for lane, pointer in self._lane_pointers(builder, kind, places[k], strides[k]):
                builder.store(builder.extract_element(vector, lane), pointer, align=1)
        else:
            pointers = self._vector_of_pointers(emitter, kind, places[k], strides[k])
            name = f"llvm.masked.scatter.{mangled(kind)}.v{self.lanes}p0"
            call_named(builder, name, ir.VoidType(), vector, pointers, _UNALIGNED, mask or _every_lane(emitter))

    def _load(
        self,
        operands: Sequence[int],
        builder: ir.IRBuilder,
        places: Each,
        count: ir.Value | None = None,
        strides: Each = (),
    ) -> list[ir.Value]:
        emitter = CpuEmitter(builder, self.lanes)

        def load_all(mask: ir.Value | None) -> list[ir.Value]:
            return [self._load_items(emitter, k, places, strides, mask) for k in operands]

        inputs = []
        for k, items in zip(operands, self._whole_or_part(emitter, count, load_all), strict=True):
            dtype, parts = unwoven(self._formula.dtypes[k])
            for part in _deinterleaved(emitter, items, dtype, parts):
                inputs.append(emitter.widen(part, dtype, self._formula.width_of(k)))
        return inputs

    def _store(
        self,
        operands: Sequence[int],
        builder: ir.IRBuilder,
        places: Each,
        outputs: Each,
        count: ir.Value | None = None,
        strides: Each = (),
    ) -> None:
        emitter = CpuEmitter(builder, self.lanes)
        remaining = iter(outputs)
        vectors = {}
        for k in operands:
            dtype = self._formula.dtypes[k]
            vectors[k] = _as_stored(emitter, list(islice(remaining, unwoven(dtype)[1])), dtype)

        def store_all(mask: ir.Value | None) -> list[ir.Value]:
            for k, vector in vectors.items():
                self._store_items(emitter, k, vector, places, strides, mask)
            return []

        self._whole_or_part(emitter, count, store_all)


@primitive
def advanced(builder: ir.IRBuilder, places: Each, steps: ir.Value, strides: Each) -> list[ir.Value]:
    """Each place, that many of its strides further on."""
    return [builder.add(place, builder.mul(steps, stride)) for place, stride in zip(places, strides, strict=True)]


@primitive
def at_offsets(builder: ir.IRBuilder, address: ir.Value, offsets: Each) -> list[ir.Value]:
    """The place at each of these offsets from one address."""
    return [builder.add(offset, address) for offset in offsets]


def prefetcher(spans: Sequence[int]) -> Primitive:
    """`prefetch(places)` asks for that many bytes at each. It is a hint, so any address will do."""

    def prefetch(builder: ir.IRBuilder, places: Each) -> None:
        for place, span in zip(places, spans, strict=False):
            for line in range(0, span, CACHE_LINE):
                pointer = builder.inttoptr(builder.add(place, INT64(line)), INT32.as_pointer())
                call_named(
                    builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _FOR_READING, _INTO_SECOND_LEVEL, _AS_DATA
                )

    return primitive(prefetch)


def constants(numbers: Sequence[float], width: Width, lanes: int) -> Primitive:
    """A function that gives a vector full of each number."""
    return primitive(lambda builder: [CpuEmitter(builder, lanes).constant(number, width) for number in numbers])


def counter(width: Width, lanes: int, *, counts_lanes: bool) -> Primitive:
    """A function from an integer to a tuple of one vector. Each lane has that number, perhaps plus the lane's own."""

    def count(builder: ir.IRBuilder, first: ir.Value) -> list[ir.Value]:
        emitter = CpuEmitter(builder, lanes)
        kind = stored_type(width.dtype)
        firsts = emitter.splat(builder.sitofp(first, kind))
        return [builder.fadd(firsts, _lane_numbers(emitter, kind)) if counts_lanes else firsts]

    return primitive(count)


@primitive
def only_first(builder: ir.IRBuilder, count: ir.Value, vectors: Each, fillers: Each) -> list[ir.Value]:
    """The first `count` lanes of each vector, and its filler's other ones."""
    mask = _first_lanes(CpuEmitter(builder, vectors[0].type.count), count)
    return [builder.select(mask, vector, filler) for vector, filler in zip(vectors, fillers, strict=False)]


@primitive
def exchanged(builder: ir.IRBuilder, vectors: Each, distance: ir.Value) -> Each:
    """Each lane gets the value of the one whose number differs by this bit. A constant distance leaves one shuffle."""
    lanes = vectors[0].type.count
    results = vectors
    for level in range(lanes.bit_length() - 1):
        bit = 1 << level
        partners = [lane ^ bit for lane in range(lanes)]
        chosen = builder.icmp_signed("==", distance, INT64(bit))
        pairs = zip(vectors, results, strict=True)
        results = [builder.select(chosen, picked(builder, vector, partners), so_far) for vector, so_far in pairs]
    return results


def square_transposer(itemsize: int, side: int) -> Primitive:
    """`transpose(target, target_pitch, source, source_pitch)` moves a square of items. Its side is a power of two."""
    kind = ir.VectorType(ir.IntType(8 * itemsize), side)

    def transpose(
        builder: ir.IRBuilder, target: ir.Value, target_pitch: ir.Value, source: ir.Value, source_pitch: ir.Value
    ) -> None:
        def pointer(address: ir.Value, pitch: ir.Value, row: int) -> ir.Value:
            return builder.inttoptr(builder.add(address, builder.mul(pitch, INT64(row))), kind.as_pointer())

        rows = [builder.load(pointer(source, source_pitch, row), align=1) for row in range(side)]
        for level in range(side.bit_length() - 1):  # each swaps one bit of an item's row with that bit of its column
            bit = 1 << level
            low_lanes = [side + lane - bit if lane & bit else lane for lane in range(side)]
            for low in (row for row in range(side) if not row & bit):
                pair = rows[low], rows[low + bit]
                rows[low] = picked(builder, pair[0], low_lanes, pair[1])
                rows[low + bit] = picked(builder, pair[0], [lane + bit for lane in low_lanes], pair[1])
        for row, items in enumerate(rows):
            builder.store(items, pointer(target, target_pitch, row), align=1)

    return primitive(transpose)
