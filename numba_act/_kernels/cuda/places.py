"""How a GPU thread finds its vectors in any layout, without a division.

A vector is the neighbouring elements of one operand that a thread moves with one instruction, and those are its lanes.
A place says where a vector lies: it has an address for each operand. A tile is all that a thread loads at once: for
each of a few places, a vector of each input.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numba import int32, int64, types

from ..._graph.formula import Formula
from ..axes import Axis
from ..primitives.cuda_vectors import Vectors, advanced, copies, narrower, quotient, replaced
from ..primitives.loops import unroll_loops
from .threads import cuda

Place = tuple[int, ...]
Strides = tuple[int, ...]  # in bytes, one for each operand
Vector = tuple[float, ...]
Tile = tuple[tuple[Vector, ...], ...]
Parameters = tuple[float | Vector, ...]  # of a formula: each is a number, or has one for each lane
Table = Any  # an array in shared memory
Compiled = Callable[..., Any]  # a kernel, a device function or a primitive


class Divisor(NamedTuple):
    """Dividing by a size is multiplying by its reciprocal, rounded up, and shifting. `quotient` does that."""

    size: int
    reciprocal: int
    shift: int


Nest = tuple[tuple[Divisor, Strides], ...]  # a loop nest as a kernel takes it: its axes, from the innermost out


class Access(NamedTuple):
    """How a kernel reaches its operands. Fixed while it compiles."""

    lanes: int  # in a vector
    repeated: tuple[bool, ...]  # for each operand, whether all its lanes are one element, as a broadcast one's may be
    index_bits: int  # 32 or 64
    rounds_pairs: bool  # the GPU can round two numbers to 16 bits with one instruction

    @property
    def index(self) -> types.Integer:
        """The type of an index. Numba widens all arithmetic to 64 bits, so kernels cast back, as in `index(i + 1)`."""
        return int32 if self.index_bits == 32 else int64

    @property
    def as_indices(self) -> Compiled:
        """A function that casts all of a kernel's geometry to `index`."""
        return narrower(self.index_bits)

    def vectors(self, op: Formula, inputs: Sequence[int] | None = None) -> Vectors:
        """The loads and stores of this formula's operands. It loads those among `inputs`, or else all."""
        return Vectors(op, self.lanes, self.repeated, self.rounds_pairs, inputs)

    def divisor(self, size: int) -> Divisor:
        shift = (size - 1).bit_length()  # log2 of the size, rounded up
        magnitude_bits = self.index_bits - 1
        reciprocal = 2 ** (magnitude_bits + shift) // size + 1
        return Divisor(size, reciprocal, shift)

    def nest(self, axes: Sequence[Axis]) -> Nest:
        """It has at least one axis."""
        if not axes:
            axes = [Axis(1, (0,) * len(self.repeated))]
        return tuple((self.divisor(size), strides) for size, strides in reversed(axes))


def locator(index: types.Integer, vectors: int) -> Compiled:
    """Makes `locate`, for this many vectors."""

    @cuda.jit(device=True)
    def locate(first: int, spacing: int, count: int, origin: Place, nest: Nest) -> tuple[Place, ...]:
        """The places of the vectors numbered first, first + spacing and so on, in a nest that has `count` of them.

        One that is past the end gets the last one's place, so it is safe to load.
        """
        places = copies(origin, vectors)
        for k in range(vectors):
            number = min(index(first + k * spacing), index(count - 1))
            place = origin
            for depth in range(len(nest) - 1):
                (size, reciprocal, shift), strides = nest[depth]
                outer = quotient(number, reciprocal, shift)
                place = advanced(place, index(number - outer * size), strides)
                number = outer
            _, outermost_strides = nest[-1]
            places = replaced(places, k, advanced(place, number, outermost_strides))
        unroll_loops()
        return places

    return locate
