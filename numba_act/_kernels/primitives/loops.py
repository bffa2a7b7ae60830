"""Hints about loops, for which Python has no syntax. Each is for the loops above its call that have none yet."""

from typing import Any

from llvmlite import ir

from ..._runtime.numba_internals import add_attributes
from .bridge import primitive


def _hint(wish: str) -> Any:
    def mark(builder: ir.IRBuilder) -> None:
        module, earlier = builder.module, set()
        for block in builder.function.blocks:
            earlier.add(block)
            jump = block.terminator
            if jump and earlier.intersection(jump.operands) and "llvm.loop" not in jump.metadata:
                hint = module.add_metadata([wish])
                itself = ir.values.MDValue(module, [hint], name=str(len(module.metadata)))
                itself.operands = (itself, hint)
                jump.set_metadata("llvm.loop", itself)

    return primitive(mark)


unroll_loops = _hint("llvm.loop.unroll.full")  # of constant length, so that the tuples they index stay in registers
keep_loops_rolled = _hint("llvm.loop.unroll.disable")  # they already have enough in flight


@primitive
def align_stack(builder: ir.IRBuilder) -> None:
    """Or a register that is spilled may straddle two pages, which can make a loop several times slower."""
    add_attributes(builder.function, "alignstack(64)")
