"""Chooses the kernels for a loop nest, and returns the function that launches them on given addresses."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

from .._arrays.layout import Axis, size_of
from .._runtime.entry import Launch, launcher
from .._scalar import real
from .._scalar.formula import ITEMSIZE, Formula, copying
from . import rows, spread, table, walk
from .map import map_task

PARTIAL_DTYPE = "float64"
_GRAIN = 256  # threads meet at multiples of this, and so on whole cache lines
_SHORT_ROW = 12
_TERMS_IN_A_CHUNK = 96  # at least, which keeps float64 partial sums under 5% of 16-bit data
_STREAMING_BYTES = 1 << 26  # more than a cache would keep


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


def _job_words(formula: Formula) -> int:
    return len(formula.dtypes) + len(formula.parameters)


def prepare_map(formula: Formula, axes: Sequence[Axis], device: int) -> Launch:
    elements = size_of(axes)
    if len(axes) > 1 or (elements > 1 and axes[0].strides != formula.itemsizes):
        inner, outer, tiles = _tiled(axes)
        plan = walk.header(
            map_task(formula), _job_words(formula), len(formula.inputs), formula.itemsizes, inner, outer, tiles
        )
        return _launch(walk.walk_task(), formula, size_of(outer), 1, elements, plan)
    if table.is_worthwhile(formula, elements):
        look_up = _spread(table.look_up_task(), elements, _GRAIN, 0.4 * elements, b"", 3, 0, b"")
        return table.through_table(formula, look_up)
    written = len(formula.inputs)
    itemsize = formula.itemsizes[written]

    @cache
    def contiguous(streaming: bool) -> Launch:
        return _launch(map_task(formula, streaming=streaming), formula, elements, _GRAIN, elements)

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
    terms = formula.outputs[-1].width.dtype
    plan = walk.header(
        map_task(formula.storing_last_as(terms)),
        _job_words(formula),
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
    return _launch(walk.walk_task(), formula, size_of(kept) * chunks, 1, size_of(axes), plan)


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
    words = _job_words(formula) + len(geometry) // 8
    plan = walk.header(kernel, words, len(formula.inputs), inner.strides, inner, [*outer, tiles], tiles)
    return _launch(walk.walk_task(), formula, size_of([*outer, tiles]), 1, elements, plan, geometry)
