"""Chooses the CPU's kernels for a loop nest, and returns the function that launches them on given addresses."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from math import prod
from typing import NamedTuple

from ..._graph.formula import Formula
from ..._runtime.threads import Team, most_for
from ..axes import Axis, Launch, kept_and_summed, size_of
from ..entry import launcher
from ..primitives.cpu_vectors import spacing_of
from ..records import encoded
from ..recurrence import Recurrence, Time
from ..resampling import Filter, Resampling
from ..row_nests import RowNest
from ..tasks import task
from . import resample, row_choices, table
from .map import LONG_FORMULA, MapJob, map_task
from .par_ford import spread
from .rows import rows_kernel
from .scan import run_scan
from .scan_job import scan_job, tiling_of
from .sum import add_up, sum_job
from .walker import TILE, Route, run_tiles

# Maps
_GRAIN = 256  # elements. Threads meet at multiples of this, and so on whole cache lines
_STREAMING_BYTES = 1 << 26  # more than a cache would keep
_SHORT_ROW = 12  # up to here, it is better to gather along a longer axis
_SMALL_TILE = 64  # elements. Fewer do not repay the calls that a tile takes

# Sums
_LEAST_TOTALS_IN_A_ROW = 4  # fewer do not fill a vector of float64
_TERMS_IN_A_CHUNK = 96  # at least, which keeps float64 partial sums under 5% of 16-bit data
_TERMS_IN_A_CHUNK_OF_ROWS = 1 << 16  # where a row is summed too. Folding it into one number ends each chunk
_REMEMBERED_SUMS = 512  # many shapes merge to the same axes, and yet more share their pass over the partial sums

# A rough model of one thread's time, which decides only how many threads and pieces a loop gets
_NANOSECONDS_PER_BYTE = 0.01
_NANOSECONDS_PER_INSTRUCTION = 0.016
_NANOSECONDS_PER_SLOW_INSTRUCTION = 0.2
_ELEMENTS_PER_RESAMPLED_SAMPLE = 3  # the formula runs twice, and the filters count as a third


def _along_last_axis(axes: Sequence[Axis]) -> Route:
    return Route.along(axes, len(axes) - 1)


def _along_long_axis(axes: Sequence[Axis]) -> Route:
    """Along the innermost axis that is not short, if there is one."""
    for k in reversed(range(len(axes))):
        if axes[k].size > _SHORT_ROW:
            return Route.along(axes, k)
    return _along_last_axis(axes)


def _route_of_map(axes: Sequence[Axis]) -> Route:
    return _along_last_axis(axes) if size_of(axes[-2:]) >= _SMALL_TILE else _along_long_axis(axes)


def _route_of_sum(axes: Sequence[Axis]) -> Route:
    """Short rows can share a tile only if they add to the same totals: the last axis is kept, and the next summed."""
    rows_share_totals = len(axes) > 1 and not axes[-1].is_summed and axes[-2].is_summed
    if rows_share_totals and axes[-1].size >= _LEAST_TOTALS_IN_A_ROW:
        return _route_of_map(axes)
    return _along_long_axis(axes)


@cache
def _nanoseconds_per_element(formula: Formula) -> float:
    return (
        _NANOSECONDS_PER_BYTE * sum(formula.itemsizes)
        + _NANOSECONDS_PER_INSTRUCTION * formula.cost
        + _NANOSECONDS_PER_SLOW_INSTRUCTION * formula.slow_steps
    )


def _job_on_route(route: Route, formula: Formula) -> bytes:
    """The map kernel's job, for prefetching the tile that the walker visits next."""
    return encoded(MapJob(prefetch_distances=route.prefetch_distances(formula)))


@cache
def _contiguous_job(itemsizes: tuple[int, ...]) -> bytes:
    """The same for contiguous operands. It also suits any kernel that does not prefetch."""
    return encoded(MapJob(prefetch_distances=tuple(TILE * itemsize for itemsize in itemsizes)))


def _launch_under(
    count: int, outer_jobs: bytes, operands: int, parameters: int, kernel_job: bytes, parallel_loop: int, its_job: bytes
) -> Launch:
    return launcher(parallel_loop, count, its_job + outer_jobs, operands, parameters, kernel_job)


class Cpu(NamedTuple):
    team: Team
    partial_dtype: str = "float64"

    def _launch(
        self,
        outermost: int,
        formula: Formula,
        kernel_job: bytes,
        *,
        count: int,
        elements: int,
        grain: int = 1,
        outer_jobs: bytes = b"",
    ) -> Launch:
        """Of a task, from 0 to `count`: a kernel, or one that runs a kernel and whose jobs are `outer_jobs`."""
        operands = len(formula.dtypes)
        parameters = len(formula.parameters)
        launch_under = partial(_launch_under, count, outer_jobs, operands, parameters, kernel_job)
        nanoseconds = elements * _nanoseconds_per_element(formula)
        return spread(outermost, count, grain, nanoseconds, launch_under, team=self.team)

    def _launch_walker(self, route: Route, kernel: int, formula: Formula, kernel_job: bytes, elements: int) -> Launch:
        walker = task("run_tiles", lambda: run_tiles)
        walker_job = route.job(kernel, formula, kernel_job)
        segments = size_of(route.loops)
        return self._launch(walker, formula, kernel_job, count=segments, elements=elements, outer_jobs=walker_job)

    def map(self, formula: Formula, axes: Sequence[Axis]) -> Launch:
        elements = size_of(axes)
        prefetching = formula.cost >= LONG_FORMULA
        is_contiguous = len(axes) == 1 and (elements <= 1 or axes[0].strides == formula.itemsizes)
        if not is_contiguous:
            route = _route_of_map(axes)
            kernel = map_task(formula, prefetching=prefetching)
            job = _job_on_route(route, formula) if prefetching else _contiguous_job(formula.itemsizes)
            return self._launch_walker(route, kernel, formula, job, elements)
        if table.is_worthwhile(formula, elements):
            return table.through_table(formula, self._look_up(elements))
        return self._contiguous_map(formula, elements, prefetching)

    def _look_up(self, elements: int) -> Launch:
        def launch_under(parallel_loop: int, its_job: bytes) -> Launch:
            return launcher(parallel_loop, elements, its_job, table.OPERANDS, 0, b"")

        look_up = task("look_up", lambda: table.look_up)
        return spread(look_up, elements, _GRAIN, elements * table.NANOSECONDS_PER_ELEMENT, launch_under, team=self.team)

    def _contiguous_map(self, formula: Formula, elements: int, prefetching: bool) -> Launch:
        def new_launch(streaming: bool) -> Launch:
            kernel = map_task(formula, streaming=streaming, prefetching=prefetching)
            job = _contiguous_job(formula.itemsizes)
            return self._launch(kernel, formula, job, count=elements, elements=elements, grain=_GRAIN)

        output = formula.reads
        itemsize = formula.itemsizes[output]
        if elements * itemsize < _STREAMING_BYTES:
            return new_launch(streaming=False)
        launch_for = cache(new_launch)

        def launch(addresses: list[int], parameters: bytes, stream: int) -> None:
            # A streamed store must be aligned, and gains nothing on a line that an input has brought into the cache.
            streaming = addresses[output] % itemsize == 0 and addresses[output] not in addresses[:output]
            launch_for(streaming)(addresses, parameters, stream)

        return launch

    def chunks_for(self, formula: Formula, axes: Sequence[Axis], sums: int) -> int:
        """How many partial sums each total is first split into. The number of threads has no say."""
        route = _route_of_sum(axes)
        _, summed = kept_and_summed(route.loops)
        segments = size_of(summed)
        if route.row.is_summed:
            terms = segments * min(route.row.size, TILE)
            return max(1, terms // _TERMS_IN_A_CHUNK_OF_ROWS)
        return max(1, segments // (_TERMS_IN_A_CHUNK * sums))

    def sum(self, formula: Formula, axes: Sequence[Axis], chunks: int, chunk_strides: Sequence[int]) -> Launch:
        """The last operands, one for each of `chunk_strides`, are sums along the same axes."""
        return self._sum(formula, tuple(axes), chunks, tuple(chunk_strides))

    @lru_cache(_REMEMBERED_SUMS)  # noqa: B019
    def _sum(self, formula: Formula, axes: tuple[Axis, ...], chunks: int, chunk_strides: tuple[int, ...]) -> Launch:
        sums = len(chunk_strides)
        route = _route_of_sum(axes)
        kept, summed = kept_and_summed(route.loops)
        route = Route(route.row, kept + summed, route.along_row, route.rows_in_a_tile)

        terms = formula.storing_last_as(formula.outputs[-1].width.dtype, sums)
        kernel = map_task(terms, prefetching=True)
        kernel_job = _job_on_route(route, formula)
        outer_jobs = sum_job(formula, size_of(summed), chunks, route.row.strides, chunk_strides)
        outer_jobs += route.job(kernel, terms, kernel_job, sums=sums)
        adder = task("add_up", lambda: add_up)
        all_chunks = size_of(kept) * chunks
        return self._launch(adder, formula, kernel_job, count=all_chunks, elements=size_of(axes), outer_jobs=outer_jobs)

    def piece_length(self, formula: Formula, nest: RowNest, sweeps: int | None) -> int:
        """Into how many columns rows are cut. That takes so many sweeps; or with None, there is no other way."""
        return row_choices.piece_length(formula, nest, sweeps)

    def batch_length(self, formula: Formula, nest: RowNest, fewest: int) -> int | None:
        """Over how many rows the row kernel takes the nest's sums, or None if it cannot."""
        return row_choices.batch_length(formula, nest, fewest)

    def rows(self, formula: Formula, nest: RowNest) -> Launch:
        how = row_choices.arrangement_of(formula, nest)
        kernel = task(formula.name, lambda: rows_kernel(formula, how), formula.digest, how)
        job = row_choices.job_of(nest, along=how.along)
        blocks = prod(level.size for level in job.levels)
        return self._launch(kernel, formula, encoded(job), count=blocks, elements=size_of(nest.axes) * nest.row.size)

    def resampled_tile(self, resampling: Resampling) -> int:
        return resample.TILE

    def resample(self, formula: Formula, filters: Sequence[Filter | None], loops: Sequence[Axis], row: Axis) -> Launch:
        """`loops` run over the tiles of all rows. After the operands' strides, each has its stride in samples."""
        tasks = resample.tasks_for(formula, tuple(filters), spacing_of(row.strides, formula.itemsizes))
        job = resample.resample_job(tasks, loops, row)
        tiles = size_of(loops)
        elements = _ELEMENTS_PER_RESAMPLED_SAMPLE * tiles * min(row.size, resample.TILE)
        return self._launch(tasks.kernel, formula, job, count=tiles, elements=elements)

    def steps_in_a_segment(self, op: Recurrence, axes: Sequence[Axis], time: Axis) -> int:
        """From one checkpoint to the next."""
        return tiling_of(op, axes, time, most_for(self.team)).segment

    def scan(self, op: Recurrence, axes: Sequence[Axis], time: Time) -> Launch:
        """`axes` lead from lane to lane."""
        tiling = tiling_of(op, axes, time.axis, most_for(self.team))._replace(segment=time.segment)
        job = scan_job(op, tiling, time)
        elements = size_of(axes) * time.axis.size
        scanner = task("run_scan", lambda: run_scan)
        return self._launch(scanner, op, b"", count=size_of(tiling.loops), elements=elements, outer_jobs=job)
