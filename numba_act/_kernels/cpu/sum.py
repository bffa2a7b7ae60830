"""The CPU's sum kernel: it walks like any map, and adds up the last outputs in float64.

A total's steps are cut into chunks, and each chunk gives one result. The shape alone decides that, so bits never vary.
"""

from collections.abc import Sequence
from typing import Any

from numba import njit

from ..._graph.formula import Formula, copying
from ..._runtime.numba_internals import BARE
from ..primitives.cpu_vectors import Vectors
from ..primitives.functions import on_cpu_vectors
from ..primitives.memory import call, doubles, floats, read, stack, words
from ..tasks import packed, task
from .walk import BUFFER, new_workspace


@njit(**BARE)
def add_up(job: int, start: int, stop: int) -> int:
    """The job starts with `sum_words`, and goes on as the walker's."""
    ((sums, steps, chunks, add_terms, add_totals),) = read(job, 5)
    route = job + 40 + 24 * sums
    ((_, run_tile, operands),) = read(route, 3)
    buffers, totals, first_sum = new_workspace(route), stack(sums * BUFFER), operands - sums
    terms, places = buffers + first_sum * BUFFER, words(buffers + operands * BUFFER + 8 * first_sum)

    for unit in range(start, stop):
        group, chunk = unit // chunks, unit % chunks
        step, end, used = steps * chunk // chunks, steps * (chunk + 1) // chunks, 0
        while step < end:
            shape = call(run_tile, route, buffers, group * steps + step, end - step)
            rows, width = shape // BUFFER, shape % BUFFER
            for k in range(sums):
                if width > used:
                    call("memset", totals + k * BUFFER + 8 * used, 0, 8 * (width - used))
                call(add_terms, totals + k * BUFFER, terms + k * BUFFER, rows, width)
            step, used = step + rows, width if width > used else used

        for k in range(sums):
            ((stride, chunk_stride, write),) = read(job + 40 + 24 * k, 3)
            total, count = totals + k * BUFFER, used
            while (stride == 0) & (count > 1):  # the row itself is summed too, pairwise
                half = count // 2
                count -= half
                call(add_totals, total, total + 8 * count, 1, half)
            call(write, places[k] + chunk * chunk_stride, stride, total, count)
    return 0


def _add_kernel(dtype: str) -> Any:
    numbers = floats if dtype == "float32" else doubles

    @njit(**BARE)
    def add(totals: int, terms: int, rows: int, width: int) -> int:
        for row in range(rows):
            for k in range(width):
                doubles(totals)[k] += numbers(terms)[row * width + k]
        return 0

    return add


def _write_kernel(dtype: str) -> Any:
    rounding = copying("float64", dtype)
    vectors, rounded = Vectors(rounding, 1), on_cpu_vectors(rounding)
    load, store = vectors.load, vectors.store

    @njit(**BARE)
    def write(target: int, stride: int, totals: int, count: int) -> int:
        for k in range(count):
            places = totals + 8 * k, target + stride * k
            store(places, rounded(load(places), ()))
        return 0

    return write


def _adder(dtype: str) -> int:
    return task("add", lambda: _add_kernel(dtype), dtype)


def _writer(dtype: str) -> int:
    return task("write", lambda: _write_kernel(dtype), dtype)


def sum_words(op: Formula, steps: int, chunks: int, strides: Sequence[int], chunk_strides: Sequence[int]) -> bytes:
    """Five words, and then each sum's stride along a row, its stride between chunks, and its writer."""
    sums = len(chunk_strides)
    each = zip(strides[-sums:], chunk_strides, map(_writer, op.dtypes[-sums:]), strict=True)
    fixed = sums, steps, chunks, _adder(op.outputs[-1].width.dtype), _adder("float64")
    return packed(*fixed, *(word for words_of_one in each for word in words_of_one))
