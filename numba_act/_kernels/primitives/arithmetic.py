"""A graph's arithmetic as IR. Each operation is one that IEEE 754 defines, so lanes and scalars agree to the bit."""

import struct
from collections.abc import Sequence

from llvmlite import ir

from ..._graph.accuracy import DOUBLE, SINGLE, Width
from ..._graph.formula import FLOATS, ITEMSIZE
from ..._graph.primitives import PRIMITIVES
from ..._graph.real import Real, walk
from .bridge import INT16, INT32, call_named, mangled

Values = dict[bytes, ir.Value]  # those of the nodes that have been emitted, by their keys

_REALS = {SINGLE: ir.FloatType(), DOUBLE: ir.DoubleType()}
_WIDTHS = {str(real): width for width, real in _REALS.items()}


def stored_type(dtype: str) -> ir.Type:
    """How an element lies in memory. 16-bit floats travel as integers."""
    reals = {width.dtype: real for width, real in _REALS.items()}
    return reals.get(dtype) or ir.IntType(8 * ITEMSIZE[dtype])


class Emitter:
    """Emits scalars, or vectors of `lanes`."""

    def __init__(self, builder: ir.IRBuilder, lanes: int | None = None) -> None:
        self.builder = builder
        self.lanes = lanes

    def evaluate(self, roots: Sequence[Real], values: Values) -> list[ir.Value]:
        """Emit what the roots need and `values` lacks, and remember it there."""
        for node in walk(roots, values):
            operands = [values[operand.key] for operand in node.operands]
            if node.kind == "constant":
                values[node.key] = self.constant(node.detail, node.width)
            elif node.kind == "look_up":
                values[node.key] = self.look_up(node.detail, *operands)
            else:
                values[node.key] = self.emit(node.kind, *operands)
        return [values[root.key] for root in roots]

    def emit(self, kind: str, *operands: ir.Value) -> ir.Value:
        """One primitive of the graph: the instruction that its table names, or else the method of the same name."""
        instruction = PRIMITIVES[kind].llvm
        if instruction is None:
            return getattr(self, kind)(*operands)
        if instruction.startswith("llvm."):
            return self.intrinsic(instruction.removeprefix("llvm."), *operands)
        if instruction.startswith("fcmp "):
            return self.builder.fcmp_ordered(instruction.removeprefix("fcmp "), *operands)
        return getattr(self.builder, instruction)(*operands)

    # Types and constants

    def many(self, kind: ir.Type) -> ir.Type:
        """The type of one of these for each lane."""
        return ir.VectorType(kind, self.lanes) if self.lanes else kind

    def real(self, width: Width) -> ir.Type:
        return self.many(_REALS[width])

    def width_of(self, value: ir.Value) -> Width:
        return _WIDTHS[str(getattr(value.type, "element", value.type))]

    def literal(self, kind: ir.Type, value: float) -> ir.Value:
        return ir.Constant(kind, [value] * kind.count if isinstance(kind, ir.VectorType) else value)

    def constant(self, value: float, width: Width) -> ir.Value:
        return self.literal(self.real(width), value)

    def splat(self, scalar: ir.Value) -> ir.Value:
        """A vector with this in every lane."""
        first = self.builder.insert_element(ir.Constant(self.many(scalar.type), None), scalar, INT32(0))
        return self.builder.shuffle_vector(first, first, ir.Constant(self.many(INT32), None))

    def bits(self, value: ir.Value) -> ir.Value:
        return self.builder.bitcast(value, self.many(ir.IntType(self.width_of(value).size)))

    def integer(self, instruction: str, bits: ir.Value, amount: int) -> ir.Value:
        """An integer instruction whose second operand is a constant."""
        return getattr(self.builder, instruction)(bits, self.literal(bits.type, amount))

    def intrinsic(self, name: str, *args: ir.Value) -> ir.Value:
        return call_named(self.builder, f"llvm.{name}.{mangled(args[0].type)}", args[0].type, *args)

    # Primitives of several instructions, alike on every target

    def function(self, result: ir.Value, *arguments: ir.Value) -> ir.Value:
        """Such a node only labels its result."""
        return result

    def convert(self, x: ir.Value) -> ir.Value:
        if self.width_of(x) is SINGLE:
            return self.builder.fpext(x, self.real(DOUBLE))
        return self.builder.fptrunc(x, self.real(SINGLE))

    def _to_nearest(self, x: ir.Value, dtype: str) -> ir.Value:
        width = self.width_of(x)
        stored = self.narrow(x if width is SINGLE else self.convert(x), dtype)
        return self.widen(stored, dtype, width)

    def to_nearest_float16(self, x: ir.Value) -> ir.Value:
        return self._to_nearest(x, "float16")

    def to_nearest_bfloat16(self, x: ir.Value) -> ir.Value:
        """Not every NaN survives the rounding."""
        return self.builder.select(self.emit("unordered", x, x), x, self._to_nearest(x, "bfloat16"))

    def low_bits_as_exponent(self, z: ir.Value) -> ir.Value:
        return self.builder.bitcast(self.integer("shl", self.bits(z), self.width_of(z).fraction_bits), z.type)

    def _binade(self, x: ir.Value) -> ir.Value:
        """The integer e that puts x / 2**e in [√½, √2)."""
        width = self.width_of(x)
        root_half = int.from_bytes(struct.pack(">f" if width is SINGLE else ">d", 0.5**0.5))
        return self.integer("ashr", self.integer("sub", self.bits(x), root_half), width.fraction_bits)

    def exponent(self, x: ir.Value) -> ir.Value:
        return self.builder.sitofp(self.builder.trunc(self._binade(x), self.many(INT32)), x.type)

    def significand(self, x: ir.Value) -> ir.Value:
        power = self.integer("shl", self._binade(x), self.width_of(x).fraction_bits)
        return self.builder.bitcast(self.builder.sub(self.bits(x), power), x.type)

    def unscale(self, x: ir.Value, sign: ir.Value) -> ir.Value:
        width = self.width_of(x)
        return self.emit("mul", x, self.constant(2.0**-width.headroom, width))

    # Between memory and arithmetic

    def widen(self, stored: ir.Value, dtype: str, width: Width) -> ir.Value:
        """From an element as it is stored to a number of the working width."""
        builder = self.builder
        real = self.real(width)
        if width is DOUBLE and dtype in FLOATS and dtype != width.dtype:
            return self.convert(self.widen(stored, dtype, SINGLE))
        if dtype == "bfloat16":
            return builder.bitcast(self.integer("shl", builder.zext(stored, self.many(INT32)), 16), real)
        if dtype == "float16":
            return self.from_float16(stored)
        if dtype == "bool":
            return builder.uitofp(builder.icmp_unsigned("!=", stored, self.literal(stored.type, 0)), real)
        if "int" in dtype:
            return (builder.uitofp if dtype.startswith("u") else builder.sitofp)(stored, real)
        return stored

    def narrow(self, value: ir.Value, dtype: str) -> ir.Value:
        """The reverse, for a number that already has the width which carries this dtype."""
        if dtype == "bfloat16":
            return self.to_bfloat16(value)
        if dtype == "float16":
            return self.to_float16(value)
        return value

    def to_bfloat16(self, value: ir.Value) -> ir.Value:
        """Round to nearest, ties to even. A NaN survives if its low half is zero, as `keep_nan`'s is."""
        bits = self.bits(value)
        odd = self.integer("and_", self.integer("lshr", bits, 16), 1)
        rounded = self.builder.add(self.integer("add", bits, 0x7FFF), odd)  # a tie carries only into an odd high half
        return self.builder.trunc(self.integer("lshr", rounded, 16), self.many(INT16))

    def look_up(self, table: Sequence[float], number: ir.Value) -> ir.Value:
        raise NotImplementedError

    def from_float16(self, stored: ir.Value) -> ir.Value:
        raise NotImplementedError

    def to_float16(self, value: ir.Value) -> ir.Value:
        raise NotImplementedError


def bind(nodes: Sequence[Real], values: Sequence[ir.Value]) -> Values:
    return {node.key: value for node, value in zip(nodes, values, strict=True)}
