"""The CPU's sum kernel: a map whose last outputs are terms, which it adds up in float64.

The walker runs the map kernel on a tile, and leaves the terms in buffers. Each column of those is added to a running
total of its own. The loops that are summed come innermost, so the segments that share their totals form one group of
successive numbers. A group is cut into chunks, and each chunk writes a result. The shape alone decides the chunks, so
the bits never vary.
"""

from collections.abc import Sequence
from functools import cache

from numba import njit

from ..._graph.formula import Formula, copying
from ..._runtime.numba_internals import BARE, Jitted
from ..primitives.cpu_vectors import Vectors
from ..primitives.functions import on_cpu_vectors
from ..primitives.memory import call, doubles, floats, stack
from ..primitives.pointers import pointer_to
from ..records import Rest, encoded, record
from ..tasks import task
from .walker import BUFFER_BYTES, new_workspace, slots_at, walker_job_at, workspace_at

_TOTAL_BYTES = 8  # a float64


@record
class _Sum:
    """One of the outputs that are summed."""

    stride: int  # bytes from one column's result to the next; 0 if the row is summed too
    chunk_stride: int  # bytes from one chunk's results to the next's
    write: int  # the task that rounds totals to this output's dtype, and stores them


@record
class _SumJob:
    segments_in_a_group: int
    chunks_in_a_group: int
    add_terms: int  # a task that adds the formula's terms to totals
    add_totals: int  # one that adds other totals to them
    sums: list[_Sum]
    walker_job: Rest = 0


_job_at = pointer_to(_SumJob)


def sum_job(
    formula: Formula, segments: int, chunks: int, strides: Sequence[int], chunk_strides: Sequence[int]
) -> bytes:
    """The job to go in front of the walker's. `strides` has every operand's, and `chunk_strides` only the sums'."""
    sums = []
    for k, chunk_stride in enumerate(chunk_strides, len(strides) - len(chunk_strides)):
        sums.append(_Sum(stride=strides[k], chunk_stride=chunk_stride, write=_write_task(formula.dtypes[k])))
    job = _SumJob(
        segments_in_a_group=segments,
        chunks_in_a_group=chunks,
        add_terms=_add_task(formula.outputs[-1].width.dtype),
        add_totals=_add_task("float64"),
        sums=sums,
    )
    return encoded(job)


@njit(**BARE)
def add_up(job_address: int, start: int, stop: int) -> int:
    """The task: sum the chunks from `start` to `stop`, which are numbered through all the groups."""
    job = _job_at(job_address)
    sums = job.sums
    segments = job.segments_in_a_group
    chunks = job.chunks_in_a_group
    walker_job_address = job.walker_job
    walker_job = walker_job_at(walker_job_address)
    workspace_address = new_workspace(walker_job)
    workspace = workspace_at(workspace_address)
    slots = slots_at(workspace.slots)
    first_sum = len(walker_job.operands) - len(sums)
    all_totals = stack(len(sums) * BUFFER_BYTES)

    for number in range(start, stop):
        group, chunk = divmod(number, chunks)
        segment = group * segments + segments * chunk // chunks
        end = group * segments + segments * (chunk + 1) // chunks
        columns_in_use = 0  # the totals beyond these hold rubbish, and are zeroed when a wider tile comes
        while segment < end:
            call(walker_job.run_tile, walker_job_address, workspace_address, segment, end)
            rows = workspace.rows
            columns = workspace.columns
            for k in range(len(sums)):
                totals = all_totals + k * BUFFER_BYTES
                if columns > columns_in_use:
                    call("memset", totals + columns_in_use * _TOTAL_BYTES, 0, (columns - columns_in_use) * _TOTAL_BYTES)
                call(job.add_terms, totals, slots[first_sum + k].buffer, rows, columns)
            columns_in_use = max(columns_in_use, columns)
            segment += rows

        for k in range(len(sums)):
            totals = all_totals + k * BUFFER_BYTES
            count = columns_in_use
            if sums[k].stride == 0:  # fold the row into one number, pairwise
                while count > 1:
                    half = count // 2
                    count -= half
                    call(job.add_totals, totals, totals + count * _TOTAL_BYTES, 1, half)
            results = slots[first_sum + k].address + chunk * sums[k].chunk_stride
            call(sums[k].write, results, sums[k].stride, totals, count)
    return 0


def _add_kernel(dtype: str) -> Jitted:
    numbers = floats if dtype == "float32" else doubles

    @njit(**BARE)
    def add(totals: int, terms: int, rows: int, columns: int) -> int:
        for row in range(rows):
            for k in range(columns):
                doubles(totals)[k] += numbers(terms)[row * columns + k]
        return 0

    return add


def _write_kernel(dtype: str) -> Jitted:
    rounding = copying("float64", dtype)
    rounded = on_cpu_vectors(rounding)
    vectors = Vectors(rounding, 1)
    load = vectors.load
    store = vectors.store

    @njit(**BARE)
    def write(results: int, stride: int, totals: int, count: int) -> int:
        for k in range(count):
            places = totals + _TOTAL_BYTES * k, results + stride * k
            store(places, rounded(load(places), ()))
        return 0

    return write


@cache
def _add_task(dtype: str) -> int:
    return task("add", lambda: _add_kernel(dtype), dtype)


@cache
def _write_task(dtype: str) -> int:
    return task("write", lambda: _write_kernel(dtype), dtype)
