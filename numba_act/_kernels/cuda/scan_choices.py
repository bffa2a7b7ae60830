"""Chooses how the GPU's threads share the lanes of a scan, and how many steps each loads at once."""

from collections.abc import Sequence

from ..axes import Axis, size_of
from ..primitives.cuda_vectors import VECTOR_BYTES
from ..recurrence import Recurrence

_MOST_LANES = 4  # that a thread takes, each with its states in registers
_THREADS_THAT_FILL_A_GPU = 1 << 17  # with fewer, each lane had better have a thread of its own

# A thread's steps are written out, a tile of them, and it holds two tiles.
_MOST_STEPS = 16
_FEWEST_STEPS = 2
_SHORT_TIME = 4  # steps. So few get a kernel with a tile of their own length
_MOST_REGISTERS_FOR_TILES = 80
_MOST_INSTRUCTIONS_IN_A_TILE = 2400  # which bounds the time to compile

# A tile is twice as long where that covers a cache line, or where the threads are too few to hide memory's latency.
_SHORTEST_TIME_FOR_DOUBLE_TILES = 64
_MOST_THREADS_WITH_DOUBLE_TILES = 1 << 15  # which all run at once, however many registers they take


def most_lanes_across(op: Recurrence, axes: Sequence[Axis]) -> int:
    """How many neighbouring lanes a thread should take, if the layout lets it."""
    fills_the_gpu = size_of(axes) >= _MOST_LANES * _THREADS_THAT_FILL_A_GPU
    return _MOST_LANES if fills_the_gpu and _fits(op, _MOST_LANES * _FEWEST_STEPS) else 1


def steps_in_a_tile(op: Recurrence, axes: Sequence[Axis], time: Axis, lanes: int) -> int:
    """A power of two, for a thread with so many lanes."""
    is_along_time = time.strides[0] == op.itemsizes[0]
    gains = is_along_time or size_of(axes) <= _MOST_THREADS_WITH_DOUBLE_TILES
    stretch = 2 if gains and time.size >= _SHORTEST_TIME_FOR_DOUBLE_TILES else 1
    steps = _SHORT_TIME if time.size <= _SHORT_TIME else _MOST_STEPS * stretch
    while steps > _FEWEST_STEPS and not _fits(op, steps * lanes, _MOST_REGISTERS_FOR_TILES * stretch):
        steps //= 2
    return steps


def steps_in_a_vector(op: Recurrence, axes: Sequence[Axis], time: Axis, most: int) -> int:
    """How many a vector along time can have, given aligned addresses. Only the operands that move have such vectors."""
    moving = [k for k, stride in enumerate(time.strides) if stride]
    steps = min([most, *[VECTOR_BYTES // op.itemsizes[k] for k in moving]])
    if not moving or time.size % steps:
        return 1
    for k in moving:
        is_aligned = all(axis.strides[k] % (steps * op.itemsizes[k]) == 0 for axis in axes)
        if time.strides[k] != op.itemsizes[k] or not is_aligned:
            return 1
    return steps


def _fits(op: Recurrence, elements: int, most_registers: int = _MOST_REGISTERS_FOR_TILES) -> bool:
    """Whether a tile can have so many of each moving input."""
    numbers = 2 * op.moving + (len(op.states) if op.is_backward else 0)
    registers = elements * numbers * op.inputs[0].width.size // 32
    return registers <= most_registers and elements * op.cost <= _MOST_INSTRUCTIONS_IN_A_TILE
