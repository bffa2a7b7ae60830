"""Chooses the CPU's kernels for a loop nest, and returns the function that launches them on given addresses."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from ..._graph.formula import Formula
from ..._runtime.threads import Team
from ..axes import Axis, Launch, kept_and_summed, size_of
from ..entry import launcher
from ..resampling import Filter, Resampling
from ..tasks import packed, task
from . import resample, table
from .map import map_task, native_lanes
from .par_ford import spread
from .rows import rows_kernel
from .sum import add_up, sum_words
from .walk import TILE, Route, walk

_GRAIN = 256  # threads meet at multiples of this, and so on whole cache lines
_SHORT_ROW = 12
_SMALL_TILE = 64
_FEW_LANES = 8
_LONG_ROW = 128  # from here, a second vector in flight repays the longer merge of their lanes
_TERMS_IN_A_CHUNK = 96  # at least, which keeps float64 partial sums under 5% of 16-bit data
_TERMS_IN_A_CHUNK_OF_ROWS = 1 << 16  # where a row is summed too. Folding it into one number ends each chunk
_STREAMING_BYTES = 1 << 26  # more than a cache would keep
_LONG_FORMULA = 14  # from this cost the processor cannot look far enough ahead by itself; below it, prefetching loses


def _by_longer_rows(axes: Sequence[Axis]) -> Route:
    """Along the innermost axis that is not short."""
    return Route.along(axes, max((k for k, axis in enumerate(axes) if axis.size > _SHORT_ROW), default=len(axes) - 1))


def _route_of_sum(axes: Sequence[Axis]) -> Route:
    """Short rows of totals share a tile if the next axis out is summed."""
    rows_add_up = len(axes) > 1 and axes[-1].strides[-1] and not axes[-2].strides[-1]
    worthwhile = rows_add_up and axes[-1].size >= 4 and size_of(axes[-2:]) >= _SMALL_TILE
    return Route.along(axes, len(axes) - 1) if worthwhile else _by_longer_rows(axes)


def _spacing(formula: Formula, axis: Axis) -> tuple[int | None, ...]:
    """Each operand's stride, or None if its lanes must be gathered."""
    return tuple(s if s in (0, size) else None for s, size in zip(axis.strides, formula.itemsizes, strict=True))


def _lanes_lie_along(formula: Formula, row: Axis, between: Axis) -> bool:
    """Lanes go the way that fills a vector; if both do, the way with fewer gathers, and then with nearer items.

    Across short rows each input is gathered, so with two inputs a row counts as long enough sooner.
    """
    if row.size * formula.reads < 3 * _FEW_LANES or between.size < _FEW_LANES:
        return row.size >= between.size
    along, across = ((_spacing(formula, axis).count(None), sum(map(abs, axis.strides))) for axis in (row, between))
    return along <= across


class Cpu(NamedTuple):
    team: Team
    partial_dtype: str = "float64"
    resampled_tile: int = resample.TILE

    def _launch(
        self, inner: int, formula: Formula, count: int, grain: int, elements: int, before: bytes, after: bytes
    ) -> Launch:
        def launching(outer: int, start: bytes) -> Launch:
            return launcher(outer, count, start + before, len(formula.dtypes), len(formula.parameters), after)

        nanoseconds = elements * (0.01 * sum(formula.itemsizes) + 0.016 * formula.cost + 0.2 * formula.slow_steps)
        return spread(inner, count, grain, nanoseconds, launching, team=self.team)

    def _look_up(self, elements: int) -> Launch:
        def launching(outer: int, start: bytes) -> Launch:
            return launcher(outer, elements, start, 3, 0, b"")

        looking_up = task("look_up", lambda: table.look_up)
        return spread(looking_up, elements, _GRAIN, 0.4 * elements, launching, team=self.team)

    def map(self, formula: Formula, axes: Sequence[Axis]) -> Launch:
        elements, prefetching, written = size_of(axes), formula.cost >= _LONG_FORMULA, formula.reads
        route = Route.along(axes, len(axes) - 1) if size_of(axes[-2:]) >= _SMALL_TILE else _by_longer_rows(axes)
        ahead = route.ahead(formula)
        if len(axes) > 1 or (elements > 1 and route.row.strides != formula.itemsizes):
            words = route.words(map_task(formula, prefetching=prefetching), formula, ahead)
            return self._launch(task("walk", lambda: walk), formula, size_of(route.loops), 1, elements, words, ahead)
        if table.is_worthwhile(formula, elements):
            return table.through_table(formula, self._look_up(elements))
        itemsize = formula.itemsizes[written]

        def contiguous(streaming: bool) -> Launch:
            kernel = map_task(formula, streaming=streaming, prefetching=prefetching)
            return self._launch(kernel, formula, elements, _GRAIN, elements, b"", ahead)

        if elements * itemsize < _STREAMING_BYTES:
            return contiguous(False)
        once = cache(contiguous)

        def launch(addresses: list[int], parameters: bytes, stream: int) -> None:
            streaming = addresses[written] % itemsize == 0 and addresses[written] not in addresses[:written]
            once(streaming)(addresses, parameters, stream)

        return launch

    def chunks_for(self, formula: Formula, axes: Sequence[Axis], sums: int) -> int:
        """How many partial sums each total is first split into. The number of threads has no say."""
        route = _route_of_sum(axes)
        steps = size_of(kept_and_summed(route.loops)[1])
        if route.row.strides[-1]:
            return max(1, steps // (_TERMS_IN_A_CHUNK * sums))
        return max(1, steps * min(route.row.size, TILE) // _TERMS_IN_A_CHUNK_OF_ROWS)

    def sum(self, formula: Formula, axes: Sequence[Axis], chunks: int, chunk_strides: Sequence[int]) -> Launch:
        """The last operands, one for each of `chunk_strides`, are sums along the same axes."""
        route, sums = _route_of_sum(axes), len(chunk_strides)
        kept, summed = kept_and_summed(route.loops)
        route = route._replace(loops=kept + summed)
        terms, ahead = formula.storing_last_as(formula.outputs[-1].width.dtype, sums), route.ahead(formula)
        words = sum_words(formula, size_of(summed), chunks, route.row.strides, chunk_strides)
        words += route.words(map_task(terms, prefetching=True), terms, ahead, sums=sums)
        units, adding = size_of(kept) * chunks, task("add_up", lambda: add_up)
        return self._launch(adding, formula, units, 1, size_of(axes), words, ahead)

    def rows(self, formula: Formula, axes: Sequence[Axis], row: Axis) -> Launch:
        inner, route = axes[-1], Route.along(axes, len(axes) - 1)
        along, elements = _lanes_lie_along(formula, row, inner), size_of(axes) * row.size
        spacing = _spacing(formula, row if along else inner)
        lanes = native_lanes(formula) * (1 if None in spacing or (along and row.size < _LONG_ROW) else 2)
        way = along, spacing, lanes
        kernel = task(formula.name, partial(rows_kernel, formula, *way), formula.digest, way)
        geometry = packed(row.size, *inner.strides, *row.strides)
        if len(axes) == 1:
            return self._launch(kernel, formula, inner.size, 1 if along else 32, elements, b"", geometry)
        words = route.words(kernel, formula, geometry, buffered=False)
        return self._launch(task("walk", lambda: walk), formula, size_of(route.loops), 1, elements, words, geometry)

    def resample(self, formula: Formula, filters: Sequence[Filter | None], loops: Sequence[Axis], row: Axis) -> Launch:
        resampling, tiles = Resampling(formula, filters), size_of(loops)
        kernel = task(formula.name, partial(resample.resample_kernel, resampling), formula.digest, filters)
        words = resample.resample_words(resampling, loops, row, _spacing(formula, row))
        return self._launch(kernel, formula, tiles, 1, 3 * tiles * min(row.size, resample.TILE), b"", words)
