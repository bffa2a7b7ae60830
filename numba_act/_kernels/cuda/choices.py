"""Chooses the kernel and grid for a loop nest: with 16-byte accesses where it and the addresses allow, else without."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import gcd
from typing import NamedTuple

from ..._graph.formula import ITEMSIZE, Formula, unwoven
from ..._runtime import cuda
from ..axes import Axis, Launch, ceiling, kept_and_summed, size_of
from ..primitives.cuda_vectors import VECTOR_BYTES
from ..resampling import Filter
from . import resample
from .launch import Kernel
from .map import map_kernel
from .places import THREADS, WARP, Access
from .rows import rows_kernel
from .sum import sum_kernel
from .teams import across, along

_LARGEST_NARROW = 2**31 - 2**20  # leaves room for the indices of threads that are past the end
_ELEMENTS_PER_WARP = 8192
_LARGE = 1 << 20
_MOST_LOADS = 10  # that a thread has in flight, in an op of many arrays


def _lanes(formula: Formula, inner: Axis, outer: Sequence[Axis], *, ragged: bool = False, most: int = 16) -> int:
    """How many elements of the inner axis can be taken at once, given aligned addresses."""
    lanes = min(most, VECTOR_BYTES // max(formula.itemsizes[0], formula.itemsizes[formula.reads]))
    fits = inner.size >= lanes and (ragged or inner.size % lanes == 0)
    for k, (stride, size) in enumerate(zip(inner.strides, formula.itemsizes, strict=True)):
        boundary = min(VECTOR_BYTES, lanes * size) if stride else size
        fits = fits and stride in (0, size) and all(axis.strides[k] % boundary == 0 for axis in outer)
    return lanes if fits else 1


def _within_registers(unroll: int, formula: Formula, inner: Axis) -> int:
    """Fewer vectors of each input, if there are so many inputs that they would take all of a thread's registers."""
    streams = sum(map(bool, inner.strides[: formula.reads]))
    return unroll if streams <= 3 else min(unroll, max(1, _MOST_LOADS // streams))


def _unroll(formula: Formula, lanes: int) -> int:
    """Vectors for each thread. The longer it computes, the more it must have asked for to keep memory busy."""
    instructions_per_byte = formula.cost / sum(formula.itemsizes)
    if formula.reads == 1:
        return 4 if lanes == 1 or instructions_per_byte > 3.6 else 2
    if formula.dtypes[0] == "float32" and instructions_per_byte > 3.1:
        return 6
    return 4 if lanes == 1 or instructions_per_byte > 2 else 2


class Gpu(NamedTuple):
    device: int
    capability: tuple[int, ...]
    partial_dtype: str = "float32"
    resampled_tile: int = resample.TILE

    def _in_vectors(self, inner: Axis, outer: Sequence[Axis], lanes: int, *more: int) -> tuple[Axis, Access]:
        vectors = inner.in_steps_of(lanes)._replace(size=inner.size // lanes)
        largest = max(size_of([*outer, inner]), *more, *(abs(s) for axis in (*outer, vectors) for s in axis.strides))
        repeated = tuple(lanes > 1 and stride == 0 for stride in inner.strides)
        return vectors, Access(lanes, repeated, 32 if largest < _LARGEST_NARROW else 64, self.capability[0] >= 8)

    def map_kernel(self, formula: Formula, axes: Sequence[Axis], aligned: bool) -> Kernel:
        *outer, inner = axes
        lanes = _lanes(formula, inner, outer, ragged=not outer) if aligned else 1
        vectors, access = self._in_vectors(inner, outer, lanes)
        count, unroll = size_of([*outer, vectors]), _within_registers(_unroll(formula, lanes), formula, inner)
        geometry = count, access.nest([*outer, vectors]), inner.size % lanes, inner.strides
        blocks = ceiling(count, THREADS * unroll)
        return Kernel(map_kernel, formula, access, (unroll, not outer), blocks, (THREADS, 1), geometry)

    def chunks_for(self, formula: Formula, axes: Sequence[Axis], sums: int) -> int:
        """How many partial sums each total is first split into: enough to fill the GPU, within 5% of the input."""
        terms = size_of(kept_and_summed(list(axes))[1])
        if not axes[-1].strides[-1]:
            return ceiling(terms, _ELEMENTS_PER_WARP)
        first_pass_is_large = len(formula.inputs) > 1 and size_of(axes) >= _LARGE
        return max(1, terms // (sums * max(24, 96 // formula.itemsizes[0]) if first_pass_is_large else 16))

    def sum_kernel(
        self, formula: Formula, axes: Sequence[Axis], chunks: int, chunk_strides: Sequence[int], aligned: bool
    ) -> Kernel:
        *outer, inner = axes
        by_warp, sums, inputs = not inner.strides[-1], len(chunk_strides), range(formula.reads)
        in_step = by_warp or gcd(VECTOR_BYTES, *chunk_strides) == VECTOR_BYTES
        lanes = _lanes(formula, inner, outer) if aligned and in_step else 1
        vectors, access = self._in_vectors(inner, outer, lanes, WARP * size_of(axes) * by_warp, *chunk_strides)
        kept, summed = kept_and_summed([*outer, vectors])
        jobs, steps = size_of(kept) * chunks, size_of(summed)
        counts = jobs, steps, ceiling(steps, chunks), (0,) * (len(formula.dtypes) - sums) + (*chunk_strides,)
        geometry = *counts, access.divisor(size_of(kept)), access.nest(kept), access.nest(summed)
        moving = tuple(k for k in inputs if len(inputs) > 1 and any(axis.strides[k] for axis in summed))
        unroll = _within_registers(2 if len(inputs) > 1 else 4, formula, inner)
        options, blocks = (unroll, sums, by_warp, moving), ceiling(jobs * WARP**by_warp, THREADS)
        return Kernel(sum_kernel, formula, access, options, blocks, (THREADS, 1), geometry)

    def rows_kernel(self, formula: Formula, axes: Sequence[Axis], row: Axis, aligned: bool) -> Kernel:
        *outer, neighbours = axes
        lanes = _lanes(formula, row, axes) if aligned else 1
        span = row.size * max(map(abs, row.strides))
        if lanes == 1 and neighbours.size >= 8 and abs(neighbours.strides[-1]) < abs(row.strides[-1]):
            most = 2 if formula.uses_float64 else 4  # each lane has a state
            lanes = _lanes(formula, neighbours, [*outer, row], most=most) if aligned else 1
            vectors, access = self._in_vectors(neighbours, [*outer, row], lanes, span)
            axes, teams = [*outer, vectors], across(formula, row.size, lanes)
        else:
            row, access = self._in_vectors(row, axes, lanes, span)
            teams = along(formula, row.size, lanes)
        rows, leaps = size_of(axes), row.in_steps_of(teams.members).strides
        ahead = teams.ahead(formula, row.size * lanes * formula.itemsizes[0])
        geometry = rows, access.nest(axes), row.size, (access.nest([row]), leaps), ahead
        return Kernel(rows_kernel, formula, access, (teams.work,), ceiling(rows, teams.in_block), teams.block, geometry)

    def resample_kernel(
        self, formula: Formula, filters: Sequence[Filter | None], loops: Sequence[Axis], row: Axis
    ) -> Kernel:
        _, access = self._in_vectors(row, [], 1, size_of(loops), *(abs(s) for axis in loops for s in axis.strides))
        geometry = size_of(loops), access.nest(loops), row.size, row.strides
        return Kernel(resample.resample_kernel, formula, access, (filters,), size_of(loops), (THREADS, 1), geometry)

    def _by_alignment(self, kernel: Callable[[bool], Kernel], formula: Formula, axes: Sequence[Axis]) -> Launch:
        launcher = cache(lambda aligned: kernel(aligned).launcher(self.device, 1))

        def check_whole_items(offsets: Sequence[int]) -> None:
            if any(at % ITEMSIZE[unwoven(dtype)[0]] for at, dtype in zip(offsets, formula.dtypes, strict=True)):
                raise ValueError("a GPU array's address and strides must be multiples of its itemsize; pass a copy")

        def carefully(addresses: list[int], parameters: bytes, stream: int) -> None:
            if not (aligned := gcd(VECTOR_BYTES, *addresses) == VECTOR_BYTES):
                check_whole_items(addresses)
            if status := launcher(aligned)(addresses, parameters, stream):
                cuda.check(status, f"launching {formula.name}")

        for axis in axes:
            check_whole_items(axis.strides)
        return kernel(True).launcher(self.device, VECTOR_BYTES, carefully)

    def map(self, formula: Formula, axes: Sequence[Axis]) -> Launch:
        return self._by_alignment(partial(self.map_kernel, formula, axes), formula, axes)

    def sum(self, formula: Formula, axes: Sequence[Axis], chunks: int, chunk_strides: Sequence[int]) -> Launch:
        return self._by_alignment(partial(self.sum_kernel, formula, axes, chunks, chunk_strides), formula, axes)

    def rows(self, formula: Formula, axes: Sequence[Axis], row: Axis) -> Launch:
        return self._by_alignment(partial(self.rows_kernel, formula, axes, row), formula, [*axes, row])

    def resample(self, formula: Formula, filters: Sequence[Filter | None], loops: Sequence[Axis], row: Axis) -> Launch:
        axes = [*(axis._replace(strides=axis.strides[:-1]) for axis in loops), row]
        return self._by_alignment(lambda _: self.resample_kernel(formula, filters, loops, row), formula, axes)
