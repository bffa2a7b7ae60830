"""A hint about loops, for which Python has no syntax."""

from llvmlite import ir

from .bridge import is_for_cuda, primitive


@primitive
def unroll_fixed_loops(builder: ir.IRBuilder) -> None:
    """Of the loops above this call, unroll only those of constant length.

    A GPU must, however long they are, so that the tuples which they index stay in registers.
    """
    wish = "llvm.loop.unroll.full" if is_for_cuda(builder) else "llvm.loop.unroll.runtime.disable"
    module, earlier = builder.module, set()
    for block in builder.function.blocks:
        earlier.add(block)
        if block.terminator and earlier.intersection(block.terminator.operands):
            hint = module.add_metadata([wish])
            itself = ir.values.MDValue(module, [hint], name=str(len(module.metadata)))
            itself.operands = (itself, hint)
            block.terminator.set_metadata("llvm.loop", itself)
