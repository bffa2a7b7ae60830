"""A hint about loops, for which Python has no syntax."""

from llvmlite import ir

from .bridge import primitive


@primitive
def unroll_fixed_loops(builder: ir.IRBuilder) -> None:
    """Unroll each loop above this call if its length is a constant, as `#pragma unroll` does, and no other.

    A tuple that such a loop indexes then stays in registers.
    """
    module, earlier = builder.module, set()
    for block in builder.function.blocks:
        earlier.add(block)
        if block.terminator and earlier.intersection(block.terminator.operands):
            hint = module.add_metadata(["llvm.loop.unroll.full"])
            itself = ir.values.MDValue(module, [hint], name=str(len(module.metadata)))
            itself.operands = (itself, hint)
            block.terminator.set_metadata("llvm.loop", itself)
