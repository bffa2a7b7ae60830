"""The primitives of a formula on the GPU.

They are inline PTX, because NVVM would fuse a*b + c unasked, which breaks arithmetic on high and low parts.
"""

from collections.abc import Callable

from llvmlite import ir

from ..._graph.accuracy import SINGLE
from .arithmetic import Emitter

_REGISTERS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


def ptx(builder: ir.IRBuilder, instruction: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """One PTX instruction that has no effect but its result."""
    kinds = [arg.type for arg in args]
    text = f"{instruction} {', '.join(f'${k}' for k in range(len(args) + 1))};"
    registers = "=" + ",".join(_REGISTERS[str(kind)] for kind in (result, *kinds))
    return builder.call(
        ir.InlineAsm(ir.FunctionType(result, kinds), text, registers), args, attrs=("readnone", "nounwind")
    )


def _instruction(name: str) -> Callable[..., ir.Value]:
    def emit(self: Emitter, *args: ir.Value) -> ir.Value:
        return ptx(self.builder, f"{name}.f{self.width_of(args[0]).size}", args[0].type, *args)

    return emit


class CudaEmitter(Emitter):
    add, sub, mul, div = map(_instruction, ("add.rn", "sub.rn", "mul.rn", "div.rn"))
    fma, sqrt, neg, abs, min, max = map(_instruction, ("fma.rn", "sqrt.rn", "neg", "abs", "min", "max"))
    rough_exp2, rough_reciprocal = map(_instruction, ("ex2.approx.ftz", "rcp.approx.ftz"))
    rough_div, rough_sqrt, rough_log2 = map(_instruction, ("div.full", "sqrt.approx", "lg2.approx"))
    _sign_onto = _instruction("copysign")

    def copysign(self, magnitude: ir.Value, sign: ir.Value) -> ir.Value:
        return self._sign_onto(sign, magnitude)

    def from_float16(self, stored: ir.Value) -> ir.Value:
        return ptx(self.builder, "cvt.f32.f16", self.real(SINGLE), stored)

    def to_float16(self, value: ir.Value) -> ir.Value:
        return ptx(self.builder, "cvt.rn.f16.f32", ir.IntType(16), value)

    def to_bfloat16(self, value: ir.Value) -> ir.Value:
        # A GPU's own NaN has every bit set, and would round up into the sign.
        return self.select(self.unordered(value, value), ir.IntType(16)(0x7FFF), super().to_bfloat16(value))
