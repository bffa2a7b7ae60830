"""The walker: runs a kernel over arrays of any layout, a tile at a time.

A map kernel needs each of its operands, whether input or output, to be contiguous. So that one kernel for each formula
serves every layout, the walker cuts the arrays into tiles of at most TILE elements, and calls the kernel on each. An
operand that is contiguous within a tile is used where it lies. Any other is staged: it is copied through a buffer on
the stack, an input before the kernel runs and an output after.

One axis is chosen as the row, and each row is cut into segments of at most TILE columns. A tile is one segment or, if
rows are short, several whole rows. Segments are numbered in the order of the loops, so that threads can share them out.

For example, a strided x of shape (3, 2500) has 9 segments: each row has two of 1,024 columns and one of 452. For each,
x's elements are gathered into its buffer, and the kernel reads that and writes straight to the contiguous result.

The first half of this file runs in Python, once for each layout, and writes a job. The second half is compiled once for
all ops, and follows that job at each call. By then, `par_ford` has put the call's own numbers after it:

    WalkerJob | each array's address | the parameters | the rest of the kernel's job
              ^ from here on it is the kernel's job

A field of the type `Rest` is not stored. It reads as the address just past its record.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numba import njit

from ..._graph.formula import Formula
from ..._runtime.numba_internals import BARE
from ..axes import Axis
from ..primitives.memory import call, stack, words
from ..primitives.pointers import pointer_to
from ..records import WORD, Rest, encoded, record, size_in_bytes
from ..tasks import task
from .copies import copy_task

TILE = 1024  # elements; few enough that the buffers stay in the nearest cache
BUFFER_BYTES = 8 * TILE  # room for a tile of the widest dtype
_LONG_ROW = 128  # from here, a call of the kernel for each row costs less than copying rows together


@record
class Operand:
    """How one input or output reaches the kernel. Only a staged one needs the last three fields."""

    is_buffered: int  # whether the kernel gets the buffer in place of the array
    copy: int = 0  # the task that copies a tile between the array and the buffer (`copies.py`)
    itemsize: int = 0
    stride: int = 0  # bytes from one column to the next, in the array


_IN_PLACE = Operand(is_buffered=False)
_IN_BUFFER = Operand(is_buffered=True)  # the terms of a sum, which are never copied to an array


@record
class Level:
    """One of the nested loops that count out the segments."""

    size: int
    columns: int  # how far a turn of it moves along the row: TILE for the loop over a row's segments, and else 0
    strides: list[int]  # how far a turn moves each operand, in bytes


@record
class WalkerJob:
    run_tile: int  # the address of `run_tile` below, so that the sum kernel need not compile a copy of it
    kernel: int  # a task, which is called with (its job, 0, the tile's number of elements)
    kernel_job_bytes: int
    row_length: int
    rows_in_a_tile: int  # at most
    input_count: int
    operands: list[Operand]  # the inputs, then the outputs
    loops: list[Level]  # from the innermost out
    kernel_job: Rest = 0  # a `KernelJob`, so it starts with the address of each operand's array


class Route(NamedTuple):
    """The order in which the walker visits the elements."""

    row: Axis
    loops: list[Axis]  # over the segments, from the outermost in
    along_row: Axis | None  # the one of `loops` that runs over a row's segments, if there is one
    rows_in_a_tile: int  # at most. They are successive turns of the innermost loop

    @classmethod
    def along(cls, axes: Sequence[Axis], row_axis: int) -> "Route":
        """The route that takes `axes[row_axis]` as the row, and keeps the order of the axes."""
        loops = list(axes)
        row = loops.pop(row_axis)
        along_row = None
        if row.size > TILE or not loops:  # there is always a loop, if only of one turn
            along_row = row.in_steps_of(TILE)
            loops.insert(row_axis, along_row)
        rows_in_a_tile = TILE // row.size if row.size < _LONG_ROW else 1
        return cls(row, loops, along_row, rows_in_a_tile)

    def prefetch_distances(self, formula: Formula) -> tuple[int, ...]:
        """The bytes from each operand's tile to its next. It is 0, for no prefetch, if a row has gaps or repeats."""
        rows = self.rows_in_a_tile
        operands = zip(formula.itemsizes, self.row.strides, self.loops[-1].strides, strict=True)
        return tuple([pitch * rows if stride == itemsize else 0 for itemsize, stride, pitch in operands])

    def job(self, kernel: int, formula: Formula, kernel_job: bytes, *, sums: int = 0) -> bytes:
        """The walker's job, to go in front of the kernel's.

        The last `sums` outputs are terms to be added up. They stay in their buffers, where `sum.py` finds them.
        """
        rows = self.rows_in_a_tile
        row_length, strides = self.row
        pitches = self.loops[-1].strides
        first_sum = len(strides) - sums
        operands = []
        for k, itemsize in enumerate(formula.itemsizes):
            is_contiguous = strides[k] == itemsize and (rows == 1 or pitches[k] == row_length * itemsize)
            if k >= first_sum:
                operands.append(_IN_BUFFER)
            elif is_contiguous:
                operands.append(_IN_PLACE)
            else:
                copy = copy_task(itemsize, strides[k], row_length)
                operands.append(Operand(is_buffered=True, copy=copy, itemsize=itemsize, stride=strides[k]))

        loops = [
            Level(size=axis.size, columns=TILE if axis is self.along_row else 0, strides=list(axis.strides))
            for axis in reversed(self.loops)
        ]
        addresses_and_parameters = WORD * (len(formula.dtypes) + len(formula.parameters))
        job = WalkerJob(
            run_tile=task("run_tile", lambda: run_tile),  # its address. The lambda is called only if it must compile
            kernel=kernel,
            kernel_job_bytes=addresses_and_parameters + len(kernel_job),
            row_length=row_length,
            rows_in_a_tile=rows,
            input_count=formula.reads,
            operands=operands,
            loops=loops,
        )
        return encoded(job)


# The compiled half. Its arguments are addresses and counts, and `call` calls a function by its address.
# `BARE` leaves out Numba's runtime, and `words(address)` is the memory there as an array of 8-byte integers.


@record
class Slot:
    """What a thread keeps for one operand."""

    buffer: int
    address: int  # of the current tile's first element, in the array
    # Which tile of an input the buffer holds. A broadcast input, such as a bias, may then be copied once for many.
    held_address: int
    held_elements: int


@record
class Workspace:
    """What a thread keeps from one tile to the next, on its own stack."""

    rows: int  # of the current tile
    columns: int
    kernel_job: int  # the address of a copy of the kernel's job, which is pointed at each tile in turn
    slots: Rest  # a `Slot` for each operand


walker_job_at = pointer_to(WalkerJob)
workspace_at = pointer_to(Workspace)
slots_at = pointer_to(Slot)
_WORKSPACE_BYTES = size_in_bytes(Workspace)
_SLOT_BYTES = size_in_bytes(Slot)


@njit(**BARE)
def run_tiles(job_address: int, start: int, stop: int) -> int:
    """The walker's task: run the kernel over the segments from `start` to `stop`. Each thread has its own range."""
    job = walker_job_at(job_address)
    workspace_address = new_workspace(job)
    segment = start
    while segment < stop:
        call(job.run_tile, job_address, workspace_address, segment, stop)
        segment += workspace_at(workspace_address).rows  # each row of a tile is one segment
    return 0


@njit(inline="always", **BARE)
def new_workspace(job: WalkerJob) -> int:
    """Its address. This is inlined, so the memory lasts until the caller returns."""
    operand_count = len(job.operands)
    address = stack(_WORKSPACE_BYTES + operand_count * _SLOT_BYTES)
    workspace = workspace_at(address)
    workspace.kernel_job = stack(job.kernel_job_bytes)
    call("memcpy", workspace.kernel_job, job.kernel_job, job.kernel_job_bytes)

    buffers = stack(operand_count * BUFFER_BYTES)
    slots = slots_at(workspace.slots)
    for k in range(operand_count):
        slots[k].buffer = buffers + k * BUFFER_BYTES
        slots[k].held_address = 0
        slots[k].held_elements = 0
    return address


@njit(**BARE)
def run_tile(job_address: int, workspace_address: int, segment: int, stop: int) -> int:
    """Run the kernel on the tile that starts at `segment`, and leave its size and addresses in the workspace."""
    job = walker_job_at(job_address)
    workspace = workspace_at(workspace_address)
    operands = job.operands
    pitches = job.loops[0].strides  # bytes from one row of a tile to the next, in each array
    slots = slots_at(workspace.slots)
    rows, columns = _locate_tile(job, slots, segment, stop)
    workspace.rows = rows
    workspace.columns = columns
    elements = rows * columns

    # Copy the staged inputs to their buffers, unless they are there already.
    for k in range(job.input_count):
        operand = operands[k]
        slot = slots[k]
        if operand.copy and (slot.held_address != slot.address or slot.held_elements != elements):
            in_array = slot.address, operand.stride, pitches[k]
            in_buffer = slot.buffer, operand.itemsize, columns * operand.itemsize
            call(operand.copy, *in_buffer, *in_array, rows, columns)  # (target, source, size)
            slot.held_address = slot.address
            slot.held_elements = elements

    # To a map kernel, the tile is one run of contiguous elements.
    addresses = words(workspace.kernel_job)
    for k in range(len(operands)):
        addresses[k] = slots[k].buffer if operands[k].is_buffered else slots[k].address
    call(job.kernel, workspace.kernel_job, 0, elements)

    # Copy the staged outputs to their arrays.
    for k in range(job.input_count, len(operands)):
        operand = operands[k]
        slot = slots[k]
        if operand.copy:
            in_array = slot.address, operand.stride, pitches[k]
            in_buffer = slot.buffer, operand.itemsize, columns * operand.itemsize
            call(operand.copy, *in_array, *in_buffer, rows, columns)
    return 0


@njit(inline="always", **BARE)
def _locate_tile(job: WalkerJob, slots: Sequence[Slot], segment: int, stop: int) -> tuple[int, int]:
    """Set each slot's address to the start of this segment, and return the rows and columns of the tile there."""
    operand_count = len(job.operands)
    loops = job.loops
    arrays = words(job.kernel_job)
    for k in range(operand_count):
        slots[k].address = arrays[k]

    # A segment's number is unravelled into an index for each loop, as a flat index is into a shape.
    remaining = segment
    first_column = 0
    for depth in range(len(loops)):
        loop = loops[depth]
        remaining, index = divmod(remaining, loop.size)
        first_column += index * loop.columns
        for k in range(operand_count):
            slots[k].address += index * loop.strides[k]
    columns = min(TILE, job.row_length - first_column)

    rows = job.rows_in_a_tile
    if rows > 1:  # a tile ends with the innermost loop, and with the caller's range
        left_in_loop = loops[0].size - segment % loops[0].size
        rows = min(rows, left_in_loop, stop - segment)
    return rows, columns
