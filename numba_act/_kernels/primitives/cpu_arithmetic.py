"""The primitives of a formula that the CPU has its own way of doing."""

from collections.abc import Sequence

from llvmlite import ir

from ..._graph.accuracy import SINGLE, Width
from ..._runtime.processor import processor
from .arithmetic import Emitter
from .bridge import INT16, INT32, call_named, joined, picked

TABLE_LANES = 16  # of an AVX-512 register


class CpuEmitter(Emitter):
    def copysign(self, magnitude: ir.Value, sign: ir.Value) -> ir.Value:
        return self.intrinsic("copysign", magnitude, sign)

    def min(self, x: ir.Value, limit: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered("<", x, limit), x, limit)

    def max(self, x: ir.Value, limit: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered(">", x, limit), x, limit)

    def unscale(self, x: ir.Value, sign: ir.Value) -> ir.Value:
        """x / 2**headroom, without a multiplication, since a subnormal product costs up to 150 cycles.

        Adding the scaled image of the smallest normal number rounds a small x onto the subnormals' grid. The larger
        bit pattern of that and x is then the result's, but for the exponent.
        """
        width = self.width_of(x)
        half_smallest = self.constant(2.0 ** (width.headroom - width.bias), width)
        gridded = self.emit("fma", x, self.constant(0.5, width), self.copysign(half_smallest, sign))
        return self.without_headroom(self.intrinsic("umax", self.bits(gridded), self.bits(x)), width)

    def without_headroom(self, bits: ir.Value, width: Width) -> ir.Value:
        return self.builder.bitcast(self.integer("sub", bits, width.headroom << width.fraction_bits), self.real(width))

    def look_up(self, table: Sequence[float], number: ir.Value) -> ir.Value:
        """The entry that each lane's five low bits choose. It needs AVX-512, and a scalar or whole registers."""
        if not self.lanes:
            wide = CpuEmitter(self.builder, TABLE_LANES)
            return self.builder.extract_element(wide.look_up(table, wide.splat(number)), INT32(0))
        builder, register = self.builder, ir.VectorType(ir.FloatType(), TABLE_LANES)
        low, high = (ir.Constant(register, list(half)) for half in (table[:TABLE_LANES], table[TABLE_LANES:]))
        firsts = range(0, number.type.count, TABLE_LANES)
        parts = (picked(builder, self.bits(number), range(first, first + TABLE_LANES)) for first in firsts)
        permute = "llvm.x86.avx512.vpermi2var.ps.512"
        return joined(builder, [call_named(builder, permute, register, low, part, high) for part in parts])

    def from_float16(self, stored: ir.Value) -> ir.Value:
        builder, real = self.builder, self.real(SINGLE)
        if processor().converts_float16:
            return builder.fpext(builder.bitcast(stored, self.many(ir.HalfType())), real)
        bits = builder.sext(stored, self.many(INT32))
        shifted = self.integer("shl", self.integer("and_", bits, 0x7FFF), 13)
        finite = self.emit("mul", builder.bitcast(shifted, real), self.constant(2.0**112, SINGLE))
        special = builder.bitcast(self.integer("or_", shifted, 0x7F800000), real)
        magnitude = self.builder.select(
            builder.fcmp_ordered("<", finite, self.constant(2.0**16, SINGLE)), finite, special
        )
        return self.copysign(magnitude, builder.bitcast(bits, real))

    def to_float16(self, value: ir.Value) -> ir.Value:
        builder, stored = self.builder, self.many(INT16)
        if processor().converts_float16:
            return builder.bitcast(builder.fptrunc(value, self.many(ir.HalfType())), stored)
        # Adding 2**13 times the value's own power of two rounds it to eleven bits, subnormals included.
        magnitude = self.min(self.emit("abs", value), self.constant(2.0**16, SINGLE))
        power = self.integer("and_", self.bits(self.max(magnitude, self.constant(2.0**-14, SINGLE))), 0x7F800000)
        adder = builder.bitcast(self.integer("add", power, 13 << 23), value.type)
        on_grid = self.emit("sub", self.emit("add", magnitude, adder), adder)
        bits = self.integer("lshr", self.bits(self.emit("mul", on_grid, self.constant(2.0**-112, SINGLE))), 13)
        bits = self.builder.select(self.emit("unordered", value, value), self.literal(bits.type, 0x7E00), bits)
        sign = self.integer("and_", self.integer("lshr", self.bits(value), 16), 0x8000)
        return builder.trunc(builder.or_(bits, sign), stored)
