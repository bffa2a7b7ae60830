"""Chooses the kernels for a loop nest, and returns the function that launches them on given addresses."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..._dispatch.arrays.layout import Axis, size_of
from ..._graph import real
from ..._graph.formula import ITEMSIZE, Formula, copying
from ..entry import Launch, launcher
from . import par_ford as spread
from . import rows, table, walk
from .map import map_task

PARTIAL_DTYPE = "float64"
_GRAIN = 256  # threads meet at multiples of this, and so on whole cache lines
_SHORT_ROW = 12
_TERMS_IN_A_CHUNK = 96  # at least, which keeps float64 partial sums under 5% of 16-bit data
_STREAMING_BYTES = 1 << 26  # more than a cache would keep
_LONG_FORMULA = 14  # from this cost the processor cannot look far enough ahead by itself; below it, prefetching loses


def _spread(inner: int, count: int, grain: int, nanoseconds: float, before: bytes, *rest_of_job: Any) -> Launch:
    def launching(task: int, start_of_job: bytes) -> Launch:
        return launcher(task, count, start_of_job + before, *rest_of_job)

    if count > grain and spread.is_worthwhile(nanoseconds):
        return spread.over_threads(inner, grain, launching)
    return launching(inner, b"")


def _launch(
    inner: int, formula: Formula, count: int, grain: int, elements: int, before: bytes = b"", after: bytes = b""
) -> Launch:
    slow_steps = sum(node.kind in ("div", "sqrt") for node in real.walk(formula.outputs))
    nanoseconds = elements * (0.01 * sum(formula.itemsizes) + 0.016 * formula.cost + 0.2 * slow_steps)
    return _spread(inner, count, grain, nanoseconds, before, len(formula.dtypes), len(formula.parameters), after)


def _tiled(axes: Sequence[Axis]) -> tuple[Axis, list[Axis], Axis]:
    """The axis to cut into tiles, the loops around a tile, and the one of those that steps from tile to tile."""
    cut = next((k for k in reversed(range(len(axes))) if axes[k].size > _SHORT_ROW), len(axes) - 1)
    inner = axes[cut]
    tiles = Axis(-(-inner.size // walk.TILE), tuple(stride * walk.TILE for stride in inner.strides))
    return inner, [*axes[:cut], tiles, *axes[cut + 1 :]], tiles


def _job_words(formula: Formula, own: bytes) -> int:
    return len(formula.dtypes) + len(formula.parameters) + len(own) // 8


def _ahead(formula: Formula, inner: Axis, loops: Sequence[Axis]) -> bytes:
    """How far each operand's next tile is, for the map kernel to prefetch. One with gaps lies in a buffer."""
    step = next((axis for axis in reversed(loops) if axis.size > 1), loops[-1])
    operands = zip(step.strides, inner.strides, formula.itemsizes, strict=True)
    return struct.pack(f"{len(formula.dtypes)}q", *(far if near == size else 0 for far, near, size in operands))


def prepare_map(formula: Formula, axes: Sequence[Axis], device: int) -> Launch:
    elements = size_of(axes)
    inner, outer, tiles = _tiled(axes)
    ahead, prefetching = _ahead(formula, inner, outer), formula.cost >= _LONG_FORMULA
    if len(axes) > 1 or (elements > 1 and axes[0].strides != formula.itemsizes):
        kernel, words = map_task(formula, prefetching=prefetching), _job_words(formula, ahead)
        plan = walk.header(kernel, words, len(formula.inputs), formula.itemsizes, inner, outer, tiles)
        return _launch(walk.walk_task(), formula, size_of(outer), 1, elements, plan, ahead)
    if table.is_worthwhile(formula, elements):
        look_up = _spread(table.look_up_task(), elements, _GRAIN, 0.4 * elements, b"", 3, 0, b"")
        return table.through_table(formula, look_up)
    written = len(formula.inputs)
    itemsize = formula.itemsizes[written]

    @cache
    def contiguous(streaming: bool) -> Launch:
        kernel = map_task(formula, streaming=streaming, prefetching=prefetching)
        return _launch(kernel, formula, elements, _GRAIN, elements, after=ahead)

    if elements * itemsize < _STREAMING_BYTES:
        return contiguous(False)

    def launch(addresses: Sequence[int], parameters: bytes, stream: int) -> None:
        streaming = addresses[written] % itemsize == 0 and addresses[written] not in addresses[:written]
        contiguous(streaming)(addresses, parameters, stream)

    return launch


def chunks_for(formula: Formula, axes: Sequence[Axis]) -> int:
    """How many partial sums each total is first split into. The number of threads has no say, so bits never vary."""
    steps = size_of([axis for axis in _tiled(axes)[1] if not axis.strides[-1]])
    return max(1, steps // _TERMS_IN_A_CHUNK)


def prepare_sum(formula: Formula, axes: Sequence[Axis], device: int, chunks: int, chunk_stride: int) -> Launch:
    inner, outer, tiles = _tiled(axes)
    kept, summed = ([axis for axis in outer if bool(axis.strides[-1]) is keep] for keep in (True, False))
    terms, ahead = formula.outputs[-1].width.dtype, _ahead(formula, inner, kept + summed)
    plan = walk.header(
        map_task(formula.storing_last_as(terms), prefetching=True),
        _job_words(formula, ahead),
        len(formula.inputs),
        formula.itemsizes,
        inner,
        kept + summed,
        tiles,
        steps=size_of(summed),
        chunks=chunks,
        term_size=ITEMSIZE[terms],
        chunk_stride=chunk_stride,
        convert=map_task(copying(PARTIAL_DTYPE, formula.dtypes[-1])),
    )
    return _launch(walk.walk_task(), formula, size_of(kept) * chunks, 1, size_of(axes), plan, ahead)


def prepare_rows(formula: Formula, axes: Sequence[Axis], device: int, row: Axis) -> Launch:
    *outer, inner = axes
    contiguous = formula.itemsizes
    mode = rows.ALONG if row.strides == contiguous else rows.ACROSS if inner.strides == contiguous else rows.SCATTERED
    kernel, elements = rows.rows_task(formula, mode), size_of(axes) * row.size
    geometry = struct.pack(f"{1 + 2 * len(contiguous)}q", row.size, *inner.strides, *row.strides)
    if not outer:
        return _launch(kernel, formula, inner.size, 1 if mode == rows.ALONG else 32, elements, after=geometry)
    tiles = Axis(-(-inner.size // walk.TILE), tuple(stride * walk.TILE for stride in inner.strides))
    # With its strides as itemsizes, the walker takes each row for one item of a contiguous array, and copies nothing.
    words = _job_words(formula, geometry)
    plan = walk.header(kernel, words, len(formula.inputs), inner.strides, inner, [*outer, tiles], tiles)
    return _launch(walk.walk_task(), formula, size_of([*outer, tiles]), 1, elements, plan, geometry)
