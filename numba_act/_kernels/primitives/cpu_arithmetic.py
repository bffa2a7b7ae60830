"""The primitives of a formula that the CPU has its own way of doing."""

from collections.abc import Sequence

from llvmlite import ir

from ..._graph.accuracy import SINGLE, Width
from ..._runtime.processor import processor
from .arithmetic import Emitter
from .bridge import INT16, INT32, call_named, joined, picked

TABLE_LANES = 16  # of an AVX-512 register

# For converting float16 without an instruction for it
_HALF_SIGN = 0x8000
_HALF_MAGNITUDE = 0x7FFF
_HALF_NAN = 0x7E00
_HALF_OVERFLOW = 2.0**16  # the least power of two that float16 cannot hold
_HALF_SMALLEST_NORMAL = 2.0**-14
_SINGLE_EXPONENT = 0x7F800000
_EXTRA_FRACTION_BITS = 13  # that float32 has
_EXTRA_BIAS = 112  # that its exponent has


class CpuEmitter(Emitter):
    """Emits scalars or vectors for the processor that Numba compiles for."""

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
        builder = self.builder
        register = ir.VectorType(ir.FloatType(), TABLE_LANES)
        low = ir.Constant(register, list(table[:TABLE_LANES]))
        high = ir.Constant(register, list(table[TABLE_LANES:]))
        entries = []
        for first in range(0, number.type.count, TABLE_LANES):
            indices = picked(builder, self.bits(number), range(first, first + TABLE_LANES))
            entries.append(call_named(builder, "llvm.x86.avx512.vpermi2var.ps.512", register, low, indices, high))
        return joined(builder, entries)

    def from_float16(self, stored: ir.Value) -> ir.Value:
        builder = self.builder
        real = self.real(SINGLE)
        if processor().converts_float16:
            return builder.fpext(builder.bitcast(stored, self.many(ir.HalfType())), real)

        # With its fields shifted to float32's places, the number is right but for the exponent's bias.
        bits = builder.sext(stored, self.many(INT32))
        shifted = self.integer("shl", self.integer("and_", bits, _HALF_MAGNITUDE), _EXTRA_FRACTION_BITS)
        finite = self.emit("mul", builder.bitcast(shifted, real), self.constant(2.0**_EXTRA_BIAS, SINGLE))
        infinite_or_nan = builder.bitcast(self.integer("or_", shifted, _SINGLE_EXPONENT), real)
        is_finite = builder.fcmp_ordered("<", finite, self.constant(_HALF_OVERFLOW, SINGLE))
        magnitude = builder.select(is_finite, finite, infinite_or_nan)
        return self.copysign(magnitude, builder.bitcast(bits, real))

    def to_float16(self, value: ir.Value) -> ir.Value:
        builder = self.builder
        stored = self.many(INT16)
        if processor().converts_float16:
            return builder.bitcast(builder.fptrunc(value, self.many(ir.HalfType())), stored)

        # Adding 2**13 times the value's own power of two rounds it to eleven bits, subnormals included.
        magnitude = self.min(self.emit("abs", value), self.constant(_HALF_OVERFLOW, SINGLE))
        normal = self.max(magnitude, self.constant(_HALF_SMALLEST_NORMAL, SINGLE))
        power = self.integer("and_", self.bits(normal), _SINGLE_EXPONENT)
        adder = builder.bitcast(self.integer("add", power, _EXTRA_FRACTION_BITS << SINGLE.fraction_bits), value.type)
        rounded = self.emit("sub", self.emit("add", magnitude, adder), adder)

        rebiased = self.emit("mul", rounded, self.constant(2.0**-_EXTRA_BIAS, SINGLE))
        bits = self.integer("lshr", self.bits(rebiased), _EXTRA_FRACTION_BITS)
        bits = builder.select(self.emit("unordered", value, value), self.literal(bits.type, _HALF_NAN), bits)
        sign = self.integer("and_", self.integer("lshr", self.bits(value), 16), _HALF_SIGN)
        return builder.trunc(builder.or_(bits, sign), stored)
