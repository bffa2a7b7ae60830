"""The primitives of a formula on the GPU.

They are inline PTX, because NVVM would fuse a*b + c unasked, which breaks arithmetic on high and low parts.
"""

from llvmlite import ir

from ..._graph.accuracy import SINGLE
from ..._graph.primitives import PRIMITIVES
from .arithmetic import Emitter
from .bridge import BYTE, INT16, INT32, call_named, either

_REGISTERS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}  # inline PTX's letter for each type
_BFLOAT16_NAN = INT16(0x7FFF)
_AMPERE = INT32(800)
_CONSTANT_MEMORY = 4  # LLVM's number for that address space


def ptx(builder: ir.IRBuilder, instruction: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """One PTX instruction that has no effect but its result."""
    kinds = [arg.type for arg in args]
    placeholders = ", ".join(f"${k}" for k in range(1 + len(args)))  # $0 is the result
    constraints = "=" + ",".join(_REGISTERS[str(kind)] for kind in (result, *kinds))
    assembly = ir.InlineAsm(ir.FunctionType(result, kinds), f"{instruction} {placeholders};", constraints)
    return builder.call(assembly, args, attrs=("readnone", "nounwind"))


def ptx_statement(builder: ir.IRBuilder, instructions: str, *args: ir.Value) -> None:
    """PTX that gives no result, and that no access to memory may be moved across."""
    kinds = [arg.type for arg in args]
    constraints = ",".join([*[_REGISTERS[str(kind)] for kind in kinds], "~{memory}"])
    builder.asm(ir.FunctionType(ir.VoidType(), kinds), instructions, constraints, args, side_effect=True)


def _architecture(builder: ir.IRBuilder) -> ir.Value:
    """That which the code is compiled for. NVVM turns this into a constant, before it looks at any branch."""
    name = "numba_act_architecture"
    if (question := builder.module.globals.get(name)) is None:
        text = bytearray(b"__CUDA_ARCH\0")
        question = ir.GlobalVariable(builder.module, ir.ArrayType(BYTE, len(text)), name, _CONSTANT_MEMORY)
        question.initializer = ir.Constant(question.value_type, text)
        question.global_constant = True
        question.linkage = "internal"
    first_letter = question.gep([INT32(0), INT32(0)])
    return call_named(builder, "__nvvm_reflect", INT32, builder.addrspacecast(first_letter, BYTE.as_pointer()))


class CudaEmitter(Emitter):
    """Emits a primitive as the PTX instruction that the table of primitives names, if it names one."""

    def emit(self, kind: str, *operands: ir.Value) -> ir.Value:
        instruction = PRIMITIVES[kind].ptx
        if instruction:
            return self._typed(instruction, *operands)
        return super().emit(kind, *operands)

    def _typed(self, instruction: str, *operands: ir.Value) -> ir.Value:
        """With the suffix of the operands' type: .f32 or .f64."""
        bits = self.width_of(operands[0]).size
        return ptx(self.builder, f"{instruction}.f{bits}", operands[0].type, *operands)

    def copysign(self, magnitude: ir.Value, sign: ir.Value) -> ir.Value:
        return self._typed("copysign", sign, magnitude)

    def from_float16(self, stored: ir.Value) -> ir.Value:
        return ptx(self.builder, "cvt.f32.f16", self.real(SINGLE), stored)

    def to_float16(self, value: ir.Value) -> ir.Value:
        return ptx(self.builder, "cvt.rn.f16.f32", INT16, value)

    def to_nearest_bfloat16(self, x: ir.Value) -> ir.Value:
        """From Ampere on, one instruction rounds a pair. With 0 as the low half, its bits are the float32 result."""
        builder = self.builder
        if self.width_of(x) is not SINGLE:
            return self._to_nearest(x, "bfloat16")

        def in_one_step() -> list[ir.Value]:
            pair = ptx(builder, "cvt.rn.bf16x2.f32", INT32, x, self.constant(0, SINGLE))
            return [builder.bitcast(pair, x.type)]

        is_older = builder.icmp_signed("<", _architecture(builder), _AMPERE)
        (rounded,) = either(builder, is_older, lambda: [self._to_nearest(x, "bfloat16")], in_one_step)
        return rounded

    def to_bfloat16(self, value: ir.Value) -> ir.Value:
        # A GPU's own NaN has every bit set, and would round up into the sign.
        is_nan = self.emit("unordered", value, value)
        return self.builder.select(is_nan, _BFLOAT16_NAN, super().to_bfloat16(value))
