"""What every GPU kernel is built with: its arguments, finding an element, 16-byte accesses, talk between threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from ..._dispatch.arrays.layout import Axis
from ..._graph.formula import Formula
from ..primitives.arithmetic import Values, bind, call, stored_type
from ..primitives.cuda_arithmetic import CudaEmitter, ptx
from ..primitives.integers import INT32, INT64, Int

WARP = 32
VECTOR_BYTES = 16
_GLOBAL, _SHARED = 1, 3
_INT16 = ir.IntType(16)


class Access(NamedTuple):
    """How a kernel reaches its operands. Fixed while it compiles."""

    lanes: int  # neighbouring elements that a thread takes at once
    repeated: tuple[bool, ...]  # for each operand, whether those are all one element
    index_bits: int


def axis_words(axes: Sequence[Axis], index_bits: int) -> list[int]:
    """What `Frame.locator` reads. Dividing by a size is multiplying by its reciprocal, rounded up."""
    words = []
    for size, strides in reversed(axes):
        shift = (size - 1).bit_length()
        words += [size, (1 << (index_bits - 1 + shift)) // size + 1, shift, *strides]
    return words


class Frame:
    """A kernel's view of its arguments: an address for each operand, the parameters, then words of its own."""

    def __init__(
        self, builder: ir.IRBuilder, words: Sequence[ir.Value], formula: Formula, access: Access, packs: bool
    ) -> None:
        self.builder, self.formula, self.access, self.packs = builder, formula, access, packs
        self.emitter, self.index = CudaEmitter(builder), ir.IntType(access.index_bits)
        self._words = (Int(builder, word) for word in words)
        self.addresses = [next(self._words) for _ in formula.dtypes]
        self.parameters: Values = {}
        for node in formula.parameters:
            bits = next(self._words).to(ir.IntType(node.width.size))
            self.parameters[node.key] = builder.bitcast(bits.value, self.emitter.real(node.width))

    def take(self) -> Int:
        return next(self._words).to(self.index)

    def take_strides(self) -> list[Int]:
        return [self.take() for _ in self.addresses]

    def register(self, name: str) -> Int:
        return Int(self.builder, call(self.builder, f"llvm.nvvm.read.ptx.sreg.{name}", INT32)).to(self.index)

    def divider(self) -> Callable[[Int], tuple[Int, Int]]:
        """divmod by the size in the next three words."""
        size, reciprocal, shift = self.take(), self.take(), self.take()

        def divide(index: Int) -> tuple[Int, Int]:
            high = ptx(self.builder, f"mul.hi.u{self.index.width}", self.index, (index * 2).value, reciprocal.value)
            quotient = Int(self.builder, self.builder.lshr(high, shift.value))
            return quotient, index - quotient * size

        return divide

    def locator(self, rank: int) -> Callable[[Int, Sequence[Int]], list[Int]]:
        """From an index over the next `rank` axes, and base addresses, to each operand's address."""
        axes = [(self.divider(), self.take_strides()) for _ in range(rank)]

        def locate(index: Int, places: Sequence[Int]) -> list[Int]:
            for k, (divide, strides) in enumerate(axes, 1):
                index, position = divide(index) if k < rank else (index, index)
                places = advanced(places, position, strides)
            return list(places)

        return locate

    # Memory

    def load_stored(self, operand: int, at: Int, lanes: int) -> ir.Value:
        kind = self._vector(operand, 1 if self.access.repeated[operand] else lanes)
        return self.builder.load(at.pointer(kind, _GLOBAL), align=self._alignment(kind))

    def widened(self, operand: int, stored: ir.Value, lanes: int) -> list[ir.Value]:
        builder, dtype = self.builder, self.formula.dtypes[operand]
        items = [builder.extract_element(stored, INT32(k)) for k in range(stored.type.count)]
        if stored.type.element != stored_type(dtype):
            halves = [(pair, builder.lshr(pair, INT32(16))) for pair in items]
            items = [builder.trunc(half, _INT16) for pair in halves for half in pair]
        values = [self.emitter.widen(item, dtype, self.formula.inputs[0].width) for item in items]
        return values * (lanes // len(values))

    def store(self, operand: int, at: Int, values: Sequence[ir.Value]) -> None:
        kind, dtype = self._vector(operand, len(values)), self.formula.dtypes[operand]
        if kind.count == len(values):
            items = [self.emitter.narrow(value, dtype) for value in values]
        else:
            items = [self._pair(dtype, *values[k : k + 2]) for k in range(0, len(values), 2)]
        vector = ir.Constant(kind, None)
        for k, item in enumerate(items):
            vector = self.builder.insert_element(vector, item, INT32(k))
        self.builder.store(vector, at.pointer(kind, _GLOBAL), align=self._alignment(kind))

    def _vector(self, operand: int, lanes: int) -> ir.VectorType:
        """16-bit floats move in pairs, as the conversion instructions take them."""
        dtype = self.formula.dtypes[operand]
        paired = dtype.endswith("float16") and lanes > 1
        return ir.VectorType(INT32, lanes // 2) if paired else ir.VectorType(stored_type(dtype), lanes)

    def _alignment(self, kind: ir.VectorType) -> int:
        return min(VECTOR_BYTES, kind.count * int(kind.element.intrinsic_name[1:]) // 8)

    def _pair(self, dtype: str, low: ir.Value, high: ir.Value) -> ir.Value:
        builder = self.builder
        if self.packs:
            return ptx(builder, "cvt.rn.bf16x2.f32" if dtype == "bfloat16" else "cvt.rn.f16x2.f32", INT32, high, low)
        low, high = (builder.zext(self.emitter.narrow(value, dtype), INT32) for value in (low, high))
        return builder.or_(low, builder.shl(high, INT32(16)))

    def prefetch(self, at: Int) -> None:
        self.builder.asm(
            ir.FunctionType(ir.VoidType(), [INT64]), "prefetch.global.L2 [$0];", "l", [at.value], side_effect=True
        )

    # Elements

    def load_inputs(self, places: Sequence[Int], lanes: int) -> list[ir.Value]:
        return [self.load_stored(k, places[k], lanes) for k in range(len(self.formula.inputs))]

    def elements(self, loaded: Sequence[ir.Value], lanes: int) -> list[Values]:
        """For each lane, the values of the formula's inputs."""
        columns = [self.widened(k, stored, lanes) for k, stored in enumerate(loaded)]
        return [bind(self.formula.inputs, lane) for lane in zip(*columns, strict=True)]

    def outputs(self, elements: Sequence[Values], known: Values) -> list[Sequence[ir.Value]]:
        """For each output, its value in each lane."""
        results = [self.emitter.evaluate(self.formula.outputs, element | known) for element in elements]
        return list(zip(*results, strict=True))

    # Between threads

    def exchange(self, value: ir.Value, distance: int) -> ir.Value:
        """The value of the lane whose number differs by this bit. The whole warp must call it."""
        builder = self.builder
        parts = builder.bitcast(value, ir.VectorType(INT32, self.emitter.width_of(value).size // 32))
        for k in range(parts.type.count):
            mine = builder.extract_element(parts, INT32(k))
            theirs = call(
                builder,
                "llvm.nvvm.shfl.sync.i32",
                ir.LiteralStructType([INT32, ir.IntType(1)]),
                INT32(-1),
                INT32(3),
                mine,
                INT32(distance),
                INT32(WARP - 1),
            )
            parts = builder.insert_element(parts, builder.extract_value(theirs, 0), INT32(k))
        return builder.bitcast(parts, value.type)

    def shared(self, kind: ir.Type, count: int) -> Callable[[Int], ir.Value]:
        """New shared memory, as a function from an index to a pointer."""
        module = self.builder.module
        array = ir.GlobalVariable(
            module, ir.ArrayType(kind, count), module.get_unique_name("shared").replace(".", "_"), _SHARED
        )
        array.linkage, array.initializer = "internal", ir.Constant(array.value_type, ir.Undefined)
        return lambda index: self.builder.gep(array, [INT32(0), index.value])

    @contextmanager
    def then_barrier(self, condition: Int) -> Iterator[None]:
        with condition.then():
            yield
        call(self.builder, "llvm.nvvm.barrier0", ir.VoidType())


def advanced(places: Sequence[Int], steps: Int, strides: Sequence[Int]) -> list[Int]:
    """Left to itself, the compiler would spend five instructions on each 32-bit product, where one will do."""
    builder, instruction = steps.builder, "mad.wide.s32" if steps.value.type == INT32 else "mad.lo.s64"
    return [
        Int(builder, ptx(builder, instruction, INT64, steps.value, stride.value, place.value))
        for place, stride in zip(places, strides, strict=True)
    ]
