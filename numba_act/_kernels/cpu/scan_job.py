"""Cuts a scan into tiles and segments, and writes the job that `scan.py` follows."""

from collections.abc import Sequence
from typing import NamedTuple

from ..._graph.formula import ITEMSIZE
from ..._graph.real import Real
from ..axes import Axis, ceiling, size_of
from ..primitives.memory import CACHE_LINE
from ..records import encoded
from ..recurrence import Recurrence, Time, values_of
from .copies import converting_task, copy_task, transposing_task
from .scan import IN_BUFFER, Level, ScanJob, Source, Transfer
from .steps import steps_task, used_inputs

_SHORT_ROW = 12  # lanes. Up to here, it is better to gather along a longer axis
_WIDEST_TILE = 1024  # lanes; few enough that the carried numbers stay in the nearest cache
_NARROW_TILE = 32  # enough to keep the step kernel busy
_ELEMENTS_OF_FEW_STEPS = 1024  # in a tile that is transposed, so that it repays its calls
_NARROWEST_TILE = 16  # a cache line of float32, so that threads share few lines
_LONGEST_SEGMENT = 512  # steps
_WORKSPACE_BYTES = 1 << 17  # at most, for the buffers that hold segments. They are on a thread's stack


class Tiling(NamedTuple):
    lanes: int  # in all
    row: Axis  # of lanes, which is cut into tiles
    loops: list[Axis]  # over the tiles, from the outermost in
    tile: int  # its lanes
    segment: int  # its steps


def _moving_operands(op: Recurrence) -> list[int]:
    return [*range(op.moving), *range(op.reads, op.first_end)]


def _is_staged(op: Recurrence, row: Axis, k: int) -> bool:
    return row.size > 1 and row.strides[k] != op.itemsizes[k]


def _is_transposed(op: Recurrence, row: Axis, time: Axis, k: int) -> bool:
    return _is_staged(op, row, k) and row.strides[k] != 0 and abs(time.strides[k]) == op.itemsizes[k]


def tiling_of(op: Recurrence, axes: Sequence[Axis], time: Axis, threads: int) -> Tiling:
    """Lanes are independent, and a replay repeats its bits, so no result depends on this choice."""
    outer = list(axes)
    long_axes = [k for k, axis in enumerate(axes) if axis.size > _SHORT_ROW]
    row = outer.pop(long_axes[-1] if long_axes else -1)

    moving = _moving_operands(op)
    is_transposed = any(_is_transposed(op, row, time, k) for k in moving)
    widest = _WIDEST_TILE
    if is_transposed:  # long runs of steps come first, since they lie together in memory
        widest = min(widest, max(_NARROW_TILE, _ELEMENTS_OF_FEW_STEPS // max(time.size, 1)))
    threads_in_a_row = ceiling(threads, size_of(outer))
    tiles_in_a_row = ceiling(row.size, widest * threads_in_a_row) * threads_in_a_row  # the same number for each
    tile = ceiling(row.size, tiles_in_a_row * _NARROWEST_TILE) * _NARROWEST_TILE

    buffered = [op.itemsizes[k] for k in moving if _is_staged(op, row, k)] + list(op.itemsizes[op.first_checkpoint :])
    steps_that_fit = max(1, _WORKSPACE_BYTES // (tile * max(1, sum(buffered))))
    segment = 1 << (steps_that_fit.bit_length() - 1)
    segment = min(segment, _LONGEST_SEGMENT) if buffered else max(time.size, 1)
    return Tiling(size_of(axes), row, [*outer, row.in_steps_of(tile)], tile, segment)


class _Workspace:
    """Hands out a thread's buffers, and says how each operand gets to or from its own."""

    def __init__(self, op: Recurrence, tiling: Tiling, time: Time) -> None:
        self.op = op
        self.tiling = tiling
        self.time = time.axis
        self.pitches = [-pitch if time.reverse else pitch for pitch in time.axis.strides]
        self.size = 0

        # What begins as 0 comes first, so that one `memset` serves.
        given = {node.key for node in op.inputs}
        self.held = {node.key: self._buffer(node.width.dtype, 1) for node in op.held if node.key not in given}
        self.zeroed_bytes = self.size
        self.held |= {node.key: self._buffer(node.width.dtype, 1) for node in op.held if node.key in given}

        steps = min(tiling.segment, time.axis.size)
        staged = [k for k in _moving_operands(op) if _is_staged(op, tiling.row, k)]
        self.staged = {k: self._buffer(op.dtypes[k], steps) for k in staged}
        self.history = [self._buffer(dtype, steps) for dtype in op.dtypes[op.first_checkpoint :]]

    def _buffer(self, dtype: str, steps: int) -> Source:
        pitch = self.tiling.tile * ITEMSIZE[dtype]
        source = Source(operand=IN_BUFFER, buffer=self.size, pitch=pitch if steps > 1 else 0)
        self.size += ceiling(steps * pitch, CACHE_LINE) * CACHE_LINE
        return source

    def of_held(self, nodes: Sequence[Real]) -> list[Source]:
        return [self.held[node.key] for node in nodes]

    def of_moving(self, operands: range) -> list[Source]:
        return [self.staged.get(k) or Source(operand=k, pitch=self.pitches[k]) for k in operands]

    def staging(self, operands: Sequence[int]) -> list[Transfer]:
        """For those of these moving operands that need it."""
        row = self.tiling.row
        transfers = []
        for k in filter(self.staged.__contains__, operands):
            itemsize = self.op.itemsizes[k]
            if _is_transposed(self.op, row, self.time, k):
                copy = transposing_task(itemsize, self.time.size, reading=k < self.op.reads)
            else:
                copy = copy_task(itemsize, row.strides[k], min(row.size, self.tiling.tile))
            transfers.append(self._transfer(copy, k, self.pitches[k], self.staged[k], itemsize))
        return transfers

    def of_one_step(self, operands: range, *, reading: bool) -> list[Transfer]:
        """Between these operands and the numbers that a lane holds. A checkpoint's pitch leads to the next."""
        op = self.op
        row = self.tiling.row
        transfers = []
        for k in operands:
            node = (op.inputs + op.outputs)[k]
            itemsize = ITEMSIZE[node.width.dtype]
            in_array = op.dtypes[k], row.strides[k] if row.size > 1 else op.itemsizes[k]
            in_buffer = node.width.dtype, itemsize
            copy = converting_task(*in_array, *in_buffer) if reading else converting_task(*in_buffer, *in_array)
            pitch = self.tiling.lanes * itemsize
            transfers.append(self._transfer(copy, k, pitch, self.held[node.key], itemsize))
        return transfers

    def _transfer(self, copy: int, k: int, pitch: int, buffer: Source, itemsize: int) -> Transfer:
        return Transfer(
            copy=copy,
            operand=k,
            stride=self.tiling.row.strides[k],
            pitch=pitch,
            buffer=buffer.buffer,
            buffer_stride=itemsize,
            buffer_pitch=self.tiling.tile * itemsize,
        )


def scan_job(op: Recurrence, tiling: Tiling, time: Time) -> bytes:
    """The job, to go in front of the addresses and the parameters."""
    space = _Workspace(op, tiling, time)
    inputs = range(op.moving)
    outputs = range(op.reads, op.first_end)
    checkpoints = range(op.first_checkpoint, len(op.dtypes))
    fixed = space.of_held(op.fixed)
    states = space.of_held(values_of(op.states))
    adjoints = space.of_held(values_of(op.adjoints))

    given_by_step = space.history if op.is_backward else space.of_moving(outputs)
    step_sources = space.of_moving(inputs) + fixed + states + given_by_step + states
    step_back_sources = space.of_moving(inputs) + space.history + fixed + adjoints + space.of_moving(outputs) + adjoints
    is_replayed = used_inputs(op.step)
    steps_to_first = time.axis.size - 1 if time.reverse else 0

    job = ScanJob(
        length=time.axis.size,
        segment=tiling.segment,
        row_length=tiling.row.size,
        tile=tiling.tile,
        operand_count=len(op.dtypes),
        parameter_count=len(op.parameters),
        workspace_bytes=space.size,
        zeroed_bytes=space.zeroed_bytes,
        step=steps_task(op.step, op.moving, len(op.states)),
        step_back=steps_task(op.step_back, op.moving, len(op.adjoints)) if op.is_backward else 0,
        loops=[Level(size=axis.size, strides=list(axis.strides)) for axis in reversed(tiling.loops)],
        first_step=[steps_to_first * pitch for pitch in time.axis.strides],
        step_sources=step_sources,
        step_back_sources=step_back_sources if op.is_backward else [],
        beginnings=space.of_one_step(range(op.moving, op.reads), reading=True),
        inputs=space.staging(inputs),
        replayed_inputs=space.staging([k for k in inputs if is_replayed[k]]),
        checkpoint_saves=space.of_one_step(checkpoints, reading=False),
        checkpoint_loads=space.of_one_step(checkpoints, reading=True),
        outputs=space.staging(outputs),
        ends=space.of_one_step(range(op.first_end, op.first_checkpoint), reading=False),
    )
    return encoded(job)
