"""How a GPU thread finds its vectors in any layout, without a division."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import int32, int64

from ..._graph.formula import Formula
from ..._runtime.cuda import compiler
from ..axes import Axis
from ..primitives.cuda_vectors import Vectors, advanced, copies, narrower, quotient, replaced
from ..primitives.loops import unroll_loops

cuda = compiler()

WARP = 32
THREADS = 128


class Access(NamedTuple):
    """How a kernel reaches its operands. Fixed while it compiles."""

    lanes: int  # neighbouring elements that a thread takes at once
    repeated: tuple[bool, ...]  # for each operand, whether those are all one element
    index_bits: int
    packs: bool

    @property
    def index(self) -> Any:
        """Numba widens all arithmetic to 64 bits, so kernels cast back to this."""
        return int32 if self.index_bits == 32 else int64

    @property
    def as_indices(self) -> Any:
        return narrower(self.index_bits)

    def vectors(self, op: Formula) -> Vectors:
        return Vectors(op, self.lanes, self.repeated, self.packs)

    def divisor(self, size: int) -> tuple[int, int, int]:
        """Dividing by a size is multiplying by its reciprocal, rounded up, and shifting."""
        shift = (size - 1).bit_length()
        return size, (1 << (self.index_bits - 1 + shift)) // size + 1, shift

    def nest(self, axes: Sequence[Axis]) -> tuple[Any, ...]:
        """What `locate` reads: the axes from the innermost out, and at least one."""
        axes = axes or [Axis(1, (0,) * len(self.repeated))]
        return tuple((self.divisor(size), strides) for size, strides in reversed(axes))


def launch_bounds(op: Formula, most_inputs: int) -> Any:
    """The assembler delays loads to save registers, unless told that six blocks at a time will do. A larger formula
    needs more registers than that leaves.
    """
    few = len(op.inputs) <= most_inputs and len(op.outputs) <= 2
    small = few and not op.uses_float64
    return (THREADS, 6) if small else THREADS


def locator(index: Any, vectors: int) -> Any:
    @cuda.jit(device=True)
    def locate(first: int, step: int, count: int, bases: Any, nest: Any) -> Any:
        """The places of some vectors that are `step` apart. One that is past the end gets the last one's."""
        places = copies(bases, vectors)
        for k in range(vectors):
            rest, place = min(index(first + k * step), index(count - 1)), bases
            for depth in range(len(nest) - 1):
                (size, reciprocal, shift), strides = nest[depth]
                outer = quotient(rest, reciprocal, shift)
                rest, place = outer, advanced(place, index(rest - outer * size), strides)
            places = replaced(places, k, advanced(place, rest, nest[-1][1]))
        unroll_loops()
        return places

    return locate
