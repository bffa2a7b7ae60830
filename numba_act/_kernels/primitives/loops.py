"""Hints about loops, for which Python has no syntax. Each is for the loops above its call that have none yet."""

from llvmlite import ir

from ..._runtime.numba_internals import add_attributes
from .bridge import Primitive, primitive


def _loop_metadata(module: ir.Module, wish: str) -> ir.Value:
    """LLVM wants a node that is the loop's own, and whose first operand is that node itself."""
    hint = module.add_metadata([wish])
    node = ir.values.MDValue(module, [hint], name=str(len(module.metadata)))
    node.operands = (node, hint)
    return node


def _hint(wish: str) -> Primitive:
    def mark(builder: ir.IRBuilder) -> None:
        earlier_blocks = set()
        for block in builder.function.blocks:
            earlier_blocks.add(block)
            jump = block.terminator
            ends_a_loop = jump and earlier_blocks.intersection(jump.operands)
            if ends_a_loop and "llvm.loop" not in jump.metadata:
                jump.set_metadata("llvm.loop", _loop_metadata(builder.module, wish))

    return primitive(mark)


unroll_loops = _hint("llvm.loop.unroll.full")  # of constant length, so that the tuples they index stay in registers
keep_loops_rolled = _hint("llvm.loop.unroll.disable")  # they already have enough in flight


@primitive
def align_stack(builder: ir.IRBuilder) -> None:
    """Or a register that is spilled may straddle two pages, which can make a loop several times slower."""
    add_attributes(builder.function, "alignstack(64)")
