"""Words that several threads share. Every access is sequentially consistent."""

from llvmlite import ir

from ..._runtime.processor import processor
from .bridge import INT32, INT64, call_named, primitive

_FULL_SYSTEM = 15  # the only scope that Arm defines for its instruction barrier


def _word(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, INT64.as_pointer())


@primitive
def atomic_load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load_atomic(_word(builder, address), "seq_cst", 8)


@primitive
def atomic_swap(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> ir.Value:
    return builder.atomic_rmw("xchg", _word(builder, address), value, "seq_cst")


@primitive
def atomic_add(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> ir.Value:
    """Returns the sum."""
    return builder.add(builder.atomic_rmw("add", _word(builder, address), value, "seq_cst"), value)


@primitive
def compare_and_swap(builder: ir.IRBuilder, address: ir.Value, expected: ir.Value, value: ir.Value) -> ir.Value:
    """Returns whether the word was as expected."""
    return builder.extract_value(builder.cmpxchg(_word(builder, address), expected, value, "seq_cst"), 1)


@primitive
def pause(builder: ir.IRBuilder) -> None:
    """A few tens of nanoseconds of rest for a thread that spins."""
    if processor().x86:
        call_named(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif processor().arm:
        call_named(builder, "llvm.aarch64.isb", ir.VoidType(), INT32(_FULL_SYSTEM))
