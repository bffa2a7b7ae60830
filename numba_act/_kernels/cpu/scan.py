"""The task that runs a recurrence over arrays of any layout. It is compiled once for all ops.

A thread takes a tile of neighbouring lanes through all of time, a segment of steps at a call of the step kernel. That
needs each step's lanes to be contiguous, so an operand whose lanes are not is staged through a buffer, as in the
walker. The fixed inputs and the carried numbers have a buffer each, which holds one step.

`scan_job.py` writes the job.
"""

from numba import njit

from ..._runtime.numba_internals import BARE
from ..primitives.memory import call, stack, words
from ..primitives.pointers import pointer_to
from ..records import WORD, Rest, record

IN_BUFFER = -1  # in the place of an operand's number


@record
class Transfer:
    """A copy between an array and a buffer. Strides lead from lane to lane, and pitches from step to step."""

    copy: int  # the task (`copies.py`)
    operand: int
    stride: int
    pitch: int
    buffer: int  # its offset in the thread's workspace
    buffer_stride: int
    buffer_pitch: int


@record
class Source:
    """Where the step kernel finds one of its operands: in an array, or else in a buffer."""

    operand: int
    buffer: int = 0
    pitch: int = 0


@record
class Level:
    """One of the nested loops that count out the tiles."""

    size: int
    strides: list[int]


@record
class ScanJob:
    length: int  # of time
    segment: int  # its steps
    row_length: int  # the lanes on the innermost loop, which is cut into tiles
    tile: int  # its lanes
    operand_count: int
    parameter_count: int
    workspace_bytes: int
    zeroed_bytes: int  # at its start, for the carried numbers that begin as 0
    step: int  # the step kernels. Only a backward pass has the second
    step_back: int
    loops: list[Level]  # from the innermost out
    first_step: list[int]  # each operand's bytes from its start in memory to the step that comes first
    step_sources: list[Source]
    step_back_sources: list[Source]
    beginnings: list[Transfer]
    inputs: list[Transfer]
    replayed_inputs: list[Transfer]  # those that the states depend on
    checkpoint_saves: list[Transfer]
    checkpoint_loads: list[Transfer]
    outputs: list[Transfer]
    ends: list[Transfer]
    kernel_job: Rest = 0  # the address of each operand, and then the parameters


_job_at = pointer_to(ScanJob)


@njit(**BARE)
def run_scan(job_address: int, start: int, stop: int) -> int:
    """The task: take the tiles from `start` to `stop` through all of time."""
    job = _job_at(job_address)
    segment = job.segment
    segments = -(-job.length // segment)
    workspace = stack(job.workspace_bytes)
    places = stack(WORD * job.operand_count)  # of the tile's first step, in each array
    most_sources = max(len(job.step_sources), len(job.step_back_sources))
    steps_job = stack(WORD * (2 * most_sources + job.parameter_count))

    for tile in range(start, stop):
        lanes = _locate_tile(job, tile, places)
        at = places, workspace, lanes
        call("memset", workspace, 0, job.zeroed_bytes)
        _copy_in(job.beginnings, at, 0, 1)

        if job.step_back:
            for number in range(segments - 1):
                _copy_out(job.checkpoint_saves, at, number, 1)
                _copy_in(job.replayed_inputs, at, number * segment, segment)
                _run_steps(job, False, steps_job, at, number * segment, segment)

        for turn in range(segments):
            number = segments - 1 - turn if job.step_back else turn
            first = number * segment
            steps = min(segment, job.length - first)
            if turn > 0:  # the first pass has left the last segment's states in their buffers
                _copy_in(job.checkpoint_loads, at, number, 1)
            _copy_in(job.inputs, at, first, steps)
            _run_steps(job, False, steps_job, at, first, steps)
            if job.step_back:
                _run_steps(job, True, steps_job, at, first, steps)
            _copy_out(job.outputs, at, first, steps)

        _copy_out(job.ends, at, 0, 1)
    return 0


Tile = tuple[int, int, int]  # the address of its places, that of the workspace, and its lanes


@njit(**BARE)
def _locate_tile(job: ScanJob, tile: int, places: int) -> int:
    """Set the places, and give the number of lanes."""
    loops = job.loops
    first_step = job.first_step
    addresses = words(job.kernel_job)
    for k in range(job.operand_count):
        words(places)[k] = addresses[k] + first_step[k]
    remaining = tile
    for depth in range(len(loops)):
        remaining, index = divmod(remaining, loops[depth].size)
        strides = loops[depth].strides
        for k in range(job.operand_count):
            words(places)[k] += index * strides[k]
    return min(job.tile, job.row_length - tile % loops[0].size * job.tile)


@njit(**BARE)
def _copy_in(transfers: list[Transfer], tile: Tile, first: int, steps: int) -> None:
    places, workspace, lanes = tile
    for k in range(len(transfers)):
        each = transfers[k]
        in_array = words(places)[each.operand] + first * each.pitch, each.stride, each.pitch
        in_buffer = workspace + each.buffer, each.buffer_stride, each.buffer_pitch
        call(each.copy, *in_buffer, *in_array, steps, lanes)


@njit(**BARE)
def _copy_out(transfers: list[Transfer], tile: Tile, first: int, steps: int) -> None:
    places, workspace, lanes = tile
    for k in range(len(transfers)):
        each = transfers[k]
        in_array = words(places)[each.operand] + first * each.pitch, each.stride, each.pitch
        in_buffer = workspace + each.buffer, each.buffer_stride, each.buffer_pitch
        call(each.copy, *in_array, *in_buffer, steps, lanes)


@njit(**BARE)
def _run_steps(job: ScanJob, back: bool, steps_job: int, tile: Tile, first: int, steps: int) -> None:
    """Write a `StepsJob` for a segment, and run its kernel. Going `back`, that starts at the segment's last step."""
    places, workspace, lanes = tile
    sources = job.step_back_sources if back else job.step_sources
    parameters = steps_job + WORD * len(sources)
    pitches = parameters + WORD * job.parameter_count
    call("memcpy", parameters, job.kernel_job + WORD * job.operand_count, WORD * job.parameter_count)
    for k in range(len(sources)):
        source = sources[k]
        if source.operand == IN_BUFFER:
            address = workspace + source.buffer
        else:
            address = words(places)[source.operand] + first * source.pitch
        words(steps_job)[k] = address + (steps - 1) * source.pitch if back else address
        words(pitches)[k] = -source.pitch if back else source.pitch
    call(job.step_back if back else job.step, steps_job, steps, lanes)
