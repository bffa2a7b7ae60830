"""The sizes of warps and blocks, and how many registers a thread of a map or a sum may use."""

from typing import NamedTuple

from ..._graph.formula import Formula
from ..._runtime.cuda import compiler

cuda = compiler()

WARP = 32
LOG2_WARP = 5  # a shift and a mask take fewer instructions than Python's signed // and %
THREADS = 128  # in a block, unless a row's team needs more

_MOST_OUTPUTS_OF_SMALL_FORMULA = 2


class LaunchBounds(NamedTuple):
    """A promise to the assembler. It divides a multiprocessor's 65,536 registers among this many threads."""

    threads: int  # the most in a block
    blocks: int  # that must fit a multiprocessor at once


def launch_bounds(op: Formula, most_inputs: int) -> LaunchBounds | int:
    """The assembler delays loads to save registers, unless it is told that six blocks at a time will do.

    That leaves a thread 80 registers. A larger formula needs more, so it names only the size of its block.
    """
    has_few_operands = len(op.inputs) <= most_inputs and len(op.outputs) <= _MOST_OUTPUTS_OF_SMALL_FORMULA
    if has_few_operands and not op.uses_float64:
        return LaunchBounds(THREADS, blocks=6)
    return THREADS
