"""The primitives of a formula on the GPU.

They are inline PTX, because NVVM would fuse a*b + c unasked, which breaks arithmetic on high and low parts.
"""

from llvmlite import ir

from ..._graph.accuracy import SINGLE
from ..._graph.primitives import PRIMITIVES
from .arithmetic import Emitter
from .bridge import INT16

_REGISTERS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


def ptx(builder: ir.IRBuilder, instruction: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """One PTX instruction that has no effect but its result."""
    kinds = [arg.type for arg in args]
    text = f"{instruction} {', '.join(f'${k}' for k in range(len(args) + 1))};"
    registers = "=" + ",".join(_REGISTERS[str(kind)] for kind in (result, *kinds))
    return builder.call(
        ir.InlineAsm(ir.FunctionType(result, kinds), text, registers), args, attrs=("readnone", "nounwind")
    )


class CudaEmitter(Emitter):
    def emit(self, kind: str, *operands: ir.Value) -> ir.Value:
        instruction = PRIMITIVES[kind].ptx
        return self._typed(instruction, *operands) if instruction else super().emit(kind, *operands)

    def _typed(self, instruction: str, *operands: ir.Value) -> ir.Value:
        return ptx(self.builder, f"{instruction}.f{self.width_of(operands[0]).size}", operands[0].type, *operands)

    def copysign(self, magnitude: ir.Value, sign: ir.Value) -> ir.Value:
        return self._typed("copysign", sign, magnitude)

    def from_float16(self, stored: ir.Value) -> ir.Value:
        return ptx(self.builder, "cvt.f32.f16", self.real(SINGLE), stored)

    def to_float16(self, value: ir.Value) -> ir.Value:
        return ptx(self.builder, "cvt.rn.f16.f32", INT16, value)

    def to_bfloat16(self, value: ir.Value) -> ir.Value:
        # A GPU's own NaN has every bit set, and would round up into the sign.
        return self.builder.select(self.emit("unordered", value, value), INT16(0x7FFF), super().to_bfloat16(value))
