"""What every CPU kernel is built with: its job's words, vector access to memory, and the floating-point mode."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._graph.formula import Formula
from ..._runtime.processor import processor
from ..primitives.arithmetic import Values, call, mangled, stored_type
from ..primitives.cpu_arithmetic import CpuEmitter
from ..primitives.integers import INT32, INT64, Int

_FLUSH_AND_ROUNDING_BITS = 0xE040  # of MXCSR


def _mode_register(builder: ir.IRBuilder, instruction: str, value: ir.Value) -> ir.Value:
    with builder.goto_entry_block():
        slot = builder.alloca(INT32)
    builder.store(value, slot)
    call(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), slot)
    return builder.load(slot)


def enter_ieee_mode(builder: ir.IRBuilder) -> ir.Value:
    """Undo another library's flush-to-zero, which reaches some threads and not others. Returns the mode found."""
    if not processor().x86:
        return INT32(0)
    found = _mode_register(builder, "stmxcsr", INT32(0))
    _set_mode_if_changed(builder, found, builder.and_(found, INT32(~_FLUSH_AND_ROUNDING_BITS)))
    return found


def leave_ieee_mode(builder: ir.IRBuilder, found: ir.Value) -> None:
    if processor().x86:
        _set_mode_if_changed(builder, found, found)


def _set_mode_if_changed(builder: ir.IRBuilder, found: ir.Value, mode: ir.Value) -> None:
    with ((Int(builder, found) & _FLUSH_AND_ROUNDING_BITS) > 0).then():
        _mode_register(builder, "ldmxcsr", mode)


def kernel(emit: Callable[[Int, Int, Int], None]) -> Callable[[int, int, int], int]:
    """The task, ready for `@njit`, whose body is `emit(job, start, stop)`."""

    @intrinsic
    def body(_: Any, job: Any, start: Any, stop: Any) -> Any:
        def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            # A function apart, or Numba's C wrapper would inline a second copy and double the time to compile.
            function = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [INT64] * 3), "loops")
            function.linkage = "internal"
            function.attributes.add("noinline")
            inside = ir.IRBuilder(function.append_basic_block())
            mode = enter_ieee_mode(inside)
            emit(*(Int(inside, argument) for argument in function.args))
            leave_ieee_mode(inside, mode)
            inside.ret_void()
            builder.call(function, args)
            return INT64(0)

        return types.int64(types.int64, types.int64, types.int64), lower

    return lambda job, start, stop: body(job, start, stop)


def native_lanes(formula: Formula) -> int:
    return processor().vector_bytes // (formula.inputs[0].width.size // 8)


class Frame:
    """A kernel's view of its job: an address for each operand, the parameters, then words of the kernel's own."""

    def __init__(self, job: Int, formula: Formula, lanes: int) -> None:
        self.job, self.formula, self.lanes, self.builder = job, formula, lanes, job.builder
        self.emitter = CpuEmitter(job.builder, lanes)
        self.addresses = [self._word(k) for k in range(len(formula.dtypes))]
        self.parameters: Values = {
            node.key: self.emitter.splat(self._word(k, stored_type(node.width.dtype)).value)
            for k, node in enumerate(formula.parameters, len(self.addresses))
        }

    def _word(self, index: int, kind: ir.Type = INT64) -> Int:
        return Int(self.builder, self.builder.load((self.job + 8 * index).pointer(kind)))

    def extra(self, index: int) -> Int:
        return self._word(len(self.addresses) + len(self.formula.parameters) + index)

    def _ramp(self, kind: ir.Type) -> ir.Value:
        return ir.Constant(self.emitter.many(kind), list(range(self.lanes)))

    def first(self, count: Int) -> ir.Value:
        """A mask of the first `count` lanes."""
        limit = self.emitter.splat(count.at_most(self.lanes).to(INT32).value)
        return self.builder.icmp_signed("<", self._ramp(INT32), limit)

    def _masked(self, names: tuple[str, str], kind: ir.Type, at: Int, stride: Int | None) -> tuple[str, ir.Value]:
        if stride is None:
            return f"llvm.masked.{names[0]}.{mangled(kind)}.p0", at.pointer(kind)
        splat = self.emitter.splat
        places = self.builder.add(splat(at.value), self.builder.mul(self._ramp(INT64), splat(stride.value)))
        pointers = self.builder.inttoptr(places, self.emitter.many(kind.element.as_pointer()))
        return f"llvm.masked.{names[1]}.{mangled(kind)}.v{self.lanes}p0", pointers

    def prefetch(self, at: Int) -> None:
        """A hint, so any address will do."""
        for_reading, second_level, as_data = INT32(0), INT32(2), INT32(1)
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), at.pointer(INT32), for_reading, second_level, as_data)

    def load(self, operand: int, at: Int, mask: ir.Value | None = None, stride: Int | None = None) -> ir.Value:
        """An operand's lanes, ready for arithmetic. A stride needs a mask."""
        dtype = self.formula.dtypes[operand]
        kind = self.emitter.many(stored_type(dtype))
        if mask is None:
            stored = self.builder.load(at.pointer(kind), align=1)
        else:
            name, place = self._masked(("load", "gather"), kind, at, stride)
            stored = call(self.builder, name, kind, place, INT32(1), mask, ir.Constant(kind, None))
        return self.emitter.widen(stored, dtype, self.formula.inputs[0].width)

    def store(
        self, operand: int, at: Int, value: ir.Value, mask: ir.Value | None = None, stride: Int | None = None
    ) -> ir.Instruction:
        stored = self.emitter.narrow(value, self.formula.dtypes[operand])
        if mask is None:
            return self.builder.store(stored, at.pointer(stored.type), align=1)
        name, place = self._masked(("store", "scatter"), stored.type, at, stride)
        return call(self.builder, name, ir.VoidType(), stored, place, INT32(1), mask)
