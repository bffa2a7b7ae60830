"""The walker: runs a kernel over any layout, a tile at a time.

An operand with gaps goes through a buffer on the stack, so one kernel for each formula serves every layout. A step of
the walk is one row of up to TILE elements. Short rows share a tile.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numba import njit

from ..._graph.formula import Formula
from ..._runtime.numba_internals import BARE
from ..axes import Axis
from ..primitives.memory import call, read, stack, words
from ..tasks import packed, task
from .copies import copy_task

TILE = 1024
BUFFER = 8 * TILE  # bytes
_LONG_ROW = 128  # from here, a call for each row costs less than copying it


class Route(NamedTuple):
    """The order of a walk: `loops` run around a `row`, and `tiles` is the one of them that steps along it."""

    row: Axis
    loops: list[Axis]
    tiles: Axis

    @classmethod
    def along(cls, axes: Sequence[Axis], cut: int) -> "Route":
        tiles = axes[cut].in_steps_of(TILE)
        loops = [axis for axis in (*axes[:cut], tiles, *axes[cut + 1 :]) if axis.size > 1]
        return cls(axes[cut], loops or [tiles], tiles)

    @property
    def rows_in_a_tile(self) -> int:
        return TILE // self.row.size if self.row.size < _LONG_ROW else 1

    def ahead(self, op: Formula) -> bytes:
        """How far each operand's next tile is, for the map kernel to prefetch. One with gaps lies in a buffer."""
        operands = zip(self.loops[-1].strides, self.row.strides, op.itemsizes, strict=True)
        return packed(*(pitch * self.rows_in_a_tile if stride == size else 0 for pitch, stride, size in operands))

    def words(self, kernel: int, op: Formula, own: bytes, *, sums: int = 0, buffered: bool = True) -> bytes:
        """What goes before the kernel's job, which ends with `own`.

        After the fixed words come each operand's itemsize, stride and copier. Then come the loops, from the innermost
        out: each its size, the columns that a step advances, and each operand's stride.
        """
        operands, rows = len(op.dtypes), self.rows_in_a_tile if buffered else 1
        job_bytes = 8 * (operands + len(op.parameters)) + len(own)
        body = [task("run_tile", lambda: run_tile), operands, job_bytes, kernel, op.reads, sums]
        body += [len(self.loops), self.row.size, rows]
        for k, (size, stride) in enumerate(zip(op.itemsizes, self.row.strides, strict=True)):
            dense = stride == size and (rows == 1 or self.loops[-1].strides[k] == self.row.size * size)
            copied = buffered and not dense and k < operands - sums
            body += [size, stride, copy_task(size, stride, self.row.size) if copied else 0]
        for axis in reversed(self.loops):
            body += [axis.size, TILE if axis is self.tiles else 0, *axis.strides]
        return packed(8 * len(body) + 8, *body)


@njit(**BARE)
def run_tile(route: int, buffers: int, step: int, most_steps: int) -> int:
    """Run the tile that starts at this step, and return rows · BUFFER + width. The terms of sums stay in buffers."""
    ((length, _, operands, _, kernel, inputs, sums, rank, columns, rows),) = read(route, 10)
    traits, loops, after_buffers = route + 80, route + 80 + 24 * operands, buffers + operands * BUFFER
    places, held, tile_job = words(after_buffers), words(after_buffers + 8 * operands), after_buffers + 24 * operands

    for k in range(operands):
        places[k] = words(route + length)[k]
    rows = min(min(rows, most_steps), words(loops)[0] - step % words(loops)[0]) if rows > 1 else 1
    for depth in range(rank):
        loop = words(loops + 8 * depth * (operands + 2))
        step, index = step // loop[0], step % loop[0]
        columns -= index * loop[1]
        for k in range(operands):
            places[k] += index * loop[2 + k]
    width, pitches = min(TILE, columns), words(loops + 16)
    shape = rows * BUFFER + width

    for k in range(operands):
        ((size, stride, copy),) = read(traits + 24 * k, 3)
        buffer = buffers + k * BUFFER
        words(tile_job)[k] = buffer if (copy != 0) | (k >= operands - sums) else places[k]
        if (copy != 0) & (k < inputs) & ((held[2 * k] != places[k]) | (held[2 * k + 1] != shape)):
            call(copy, buffer, size, width * size, places[k], stride, pitches[k], rows, width)
            held[2 * k], held[2 * k + 1] = places[k], shape  # so that a bias is copied once for many tiles
    call(kernel, tile_job, 0, rows * width)
    for k in range(inputs, operands):
        ((size, stride, copy),) = read(traits + 24 * k, 3)
        if copy:
            call(copy, places[k], stride, pitches[k], buffers + k * BUFFER, size, width * size, rows, width)
    return shape


@njit(inline="always", **BARE)
def new_workspace(route: int) -> int:
    """Each operand's buffer, then their places, then what the buffers hold, then a copy of the kernel's job."""
    ((length, _, operands, job_bytes),) = read(route, 4)
    buffers = stack(operands * (BUFFER + 24) + job_bytes)
    call("memset", buffers + operands * BUFFER, 0, 24 * operands)
    call("memcpy", buffers + operands * (BUFFER + 24), route + length, job_bytes)
    return buffers


@njit(**BARE)
def walk(route: int, start: int, stop: int) -> int:
    buffers = new_workspace(route)
    while start < stop:
        start += call(words(route)[1], route, buffers, start, stop - start) // BUFFER
    return 0
