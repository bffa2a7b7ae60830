"""The GPU's backend: it chooses the kernel and the grid for a loop nest.

A kernel moves 16-byte vectors where the strides and the addresses allow that, and single elements otherwise.
"""

from collections.abc import Sequence
from functools import partial
from math import gcd
from typing import NamedTuple

from ..._graph.formula import ITEMSIZE, Formula
from ..axes import Axis, Launch, ceiling, kept_and_summed, size_of
from ..primitives.cuda_vectors import VECTOR_BYTES
from ..recurrence import Recurrence, Time
from ..resampling import Filter, Resampling
from ..row_nests import RowNest
from . import row_choices
from .launch import Kernel, launch_by_alignment
from .map import MapGeometry, map_kernel
from .places import Access
from .resample import ResampleGeometry, resample_kernel, tile_length
from .scan import scan_backward_kernel, scan_kernel
from .scan_choices import most_lanes_across, steps_in_a_tile, steps_in_a_vector
from .scan_parts import ScanGeometry, ScanWork
from .sum import SumGeometry, sum_kernel
from .teams import LARGEST_CLUSTER
from .threads import THREADS, WARP

_LIMIT_OF_32_BIT_INDICES = 2**31 - 2**20  # leaves room for the indices of threads that are past the end
_AMPERE = 8  # the first compute capability that rounds two numbers to 16 bits at once
_HOPPER = 9  # the first that has clusters of blocks
_FEWEST_MULTIPROCESSORS_FOR_CLUSTERS = 64  # a smaller card, or a slice of one, may not fit the largest cluster

# The longer a thread computes, the more vectors it must have asked for to keep memory busy. A map takes more of them
# above these numbers of instructions for each byte that it moves. They are tuning, and follow from no formula.
_HEAVY_WITH_ONE_INPUT = 3.6
_HEAVY_WITH_SEVERAL_INPUTS = 2.0
_VERY_HEAVY_WITH_ONE_INPUT = 4.5  # these two are for float32 alone
_VERY_HEAVY_WITH_SEVERAL_INPUTS = 3.1

# A full tile of each of many inputs would take all of a thread's registers.
_MOST_INPUTS_WITH_FULL_TILES = 3
_MOST_LOADS_OF_MANY_INPUTS = 10

# Short chunks make more jobs, which fill the GPU. But each chunk's total takes scratch memory.
_TERMS_IN_WARPS_CHUNK = 8192
_TERMS_IN_THREADS_CHUNK = 16
_LARGE_SUM = 1 << 20  # elements, from which on the scratch memory is limited
_INPUT_BYTES_PER_SCRATCH_BYTE = 24  # which keeps the scratch memory under 5% of an input

_THREADS_IN_A_SCANS_BLOCK = 64  # a scan may have few threads, which small blocks spread over more multiprocessors


def _lanes(
    formula: Formula, inner: Axis, outer: Sequence[Axis], *, may_leave_over: bool = False, most: int = VECTOR_BYTES
) -> int:
    """How many elements of the inner axis a vector can have, given aligned addresses: all that fit, or else 1."""
    first_input_size = formula.itemsizes[0]
    first_output_size = formula.itemsizes[formula.reads]
    lanes = min(most, VECTOR_BYTES // max(first_input_size, first_output_size))
    if inner.size < lanes or (inner.size % lanes and not may_leave_over):
        return 1
    for k, (stride, itemsize) in enumerate(zip(inner.strides, formula.itemsizes, strict=True)):
        if stride not in (0, itemsize):  # neither broadcast nor contiguous
            return 1
        alignment = min(VECTOR_BYTES, lanes * itemsize) if stride else itemsize
        if any(axis.strides[k] % alignment for axis in outer):
            return 1
    return lanes


def _whole_vectors(axis: Axis, lanes: int) -> Axis:
    return Axis(axis.size // lanes, axis.in_steps_of(lanes).strides)


def _largest_stride(axes: Sequence[Axis]) -> int:
    return max([abs(stride) for axis in axes for stride in axis.strides], default=0)


def _vectors_for_map(formula: Formula, lanes: int) -> int:
    """How many vectors of each input a thread should have in flight."""
    instructions_per_byte = formula.cost / sum(formula.itemsizes)
    has_one_input = formula.reads == 1
    very_heavy = _VERY_HEAVY_WITH_ONE_INPUT if has_one_input else _VERY_HEAVY_WITH_SEVERAL_INPUTS
    if formula.dtypes[0] == "float32" and instructions_per_byte > very_heavy:
        return 6
    heavy = _HEAVY_WITH_ONE_INPUT if has_one_input else _HEAVY_WITH_SEVERAL_INPUTS
    if instructions_per_byte > heavy or lanes == 1:  # single elements put few bytes in flight
        return 4
    return 2


def _within_registers(vectors: int, formula: Formula, inner: Axis) -> int:
    """That many vectors of each input, or fewer if there are many inputs. A broadcast one does not count."""
    inputs = sum(stride != 0 for stride in inner.strides[: formula.reads])
    if inputs <= _MOST_INPUTS_WITH_FULL_TILES:
        return vectors
    return min(vectors, max(1, _MOST_LOADS_OF_MANY_INPUTS // inputs))


def _adds_partial_sums(formula: Formula) -> bool:
    """A sum's later launches have one input: the chunks' totals. Its first one is a backward pass, which has more."""
    return formula.reads == 1


def _inputs_to_prefetch(formula: Formula, summed: Sequence[Axis]) -> tuple[int, ...]:
    """Those that move from one term to the next."""
    if _adds_partial_sums(formula):
        return ()
    return tuple(k for k in range(formula.reads) if any(axis.strides[k] for axis in summed))


def _lanes_of_scan(op: Recurrence, axes: Sequence[Axis], time: Axis) -> int:
    *outer, inner = axes
    most = min(most_lanes_across(op, axes), VECTOR_BYTES // max(op.itemsizes))
    return _lanes(op, inner, [*outer, time], most=most)


class Gpu(NamedTuple):
    """`map`, `sum`, `rows`, `resample` and `scan` each give the launch of a formula over a loop nest.

    Each has a method such as `map_kernel`, which makes the choice, and needs no GPU. Its `aligned` says whether every
    address is a multiple of 16.
    """

    device: int
    capability: tuple[int, ...]
    multiprocessors: int = 132  # an H100's
    partial_dtype: str = "float32"  # of the chunks' totals, unless the sum is float64

    def map(self, formula: Formula, axes: Sequence[Axis]) -> Launch:
        choose = partial(self.map_kernel, formula, axes)
        return launch_by_alignment(choose, axes, self.device)

    def sum(self, formula: Formula, axes: Sequence[Axis], chunks: int, chunk_strides: Sequence[int]) -> Launch:
        choose = partial(self.sum_kernel, formula, axes, chunks, chunk_strides)
        return launch_by_alignment(choose, axes, self.device)

    def piece_length(self, formula: Formula, nest: RowNest, sweeps: int | None) -> int:
        return row_choices.piece_length(formula, nest, sweeps, self._card)

    def batch_length(self, formula: Formula, nest: RowNest, fewest: int) -> int | None:
        return row_choices.batch_length(formula, nest, fewest, self._card)

    def rows(self, formula: Formula, nest: RowNest) -> Launch:
        return launch_by_alignment(partial(self.rows_kernel, formula, nest), [*nest.axes, nest.row], self.device)

    def resampled_tile(self, resampling: Resampling) -> int:
        return tile_length(resampling)

    def resample(self, formula: Formula, filters: Sequence[Filter | None], loops: Sequence[Axis], row: Axis) -> Launch:
        kernel = self.resample_kernel(formula, filters, loops, row)  # it moves single elements, aligned or not
        in_bytes = [Axis(axis.size, axis.strides[:-1]) for axis in loops]  # a loop's last stride counts samples
        return launch_by_alignment(lambda aligned: kernel, [*in_bytes, row], self.device)

    def scan(self, op: Recurrence, axes: Sequence[Axis], time: Time) -> Launch:
        choose = partial(self.scan_kernel, op, axes, time)
        return launch_by_alignment(choose, [*axes, time.axis], self.device)

    def steps_in_a_segment(self, op: Recurrence, axes: Sequence[Axis], time: Axis) -> int:
        """From one checkpoint to the next. They are a tile's, whether or not the addresses turn out to be aligned."""
        return steps_in_a_tile(op, axes, time, _lanes_of_scan(op, axes, time))

    def chunks_for(self, formula: Formula, axes: Sequence[Axis], sums: int) -> int:
        """How many chunks the terms of each total are split into. `sums` operands will need scratch memory."""
        _, summed = kept_and_summed(list(axes))
        terms = size_of(summed)
        by_warp = axes[-1].strides[-1] == 0
        if by_warp:
            return ceiling(terms, _TERMS_IN_WARPS_CHUNK)
        if len(formula.inputs) == 1 or size_of(axes) < _LARGE_SUM:  # a later launch, or a small first one
            return max(1, terms // _TERMS_IN_THREADS_CHUNK)
        term_bytes = formula.itemsizes[0]
        total_bytes = max(term_bytes, ITEMSIZE[self.partial_dtype])
        terms_in_chunk = sums * total_bytes * _INPUT_BYTES_PER_SCRATCH_BYTE // term_bytes
        return max(1, terms // terms_in_chunk)

    def map_kernel(self, formula: Formula, axes: Sequence[Axis], aligned: bool) -> Kernel:
        *outer, inner = axes
        flat = not outer
        lanes = _lanes(formula, inner, outer, may_leave_over=flat) if aligned else 1
        access = self._access(inner, outer, lanes)
        vectors = _within_registers(_vectors_for_map(formula, lanes), formula, inner)

        in_vectors = [*outer, _whole_vectors(inner, lanes)]
        geometry = MapGeometry(
            whole_vectors=size_of(in_vectors),
            nest=access.nest(in_vectors),
            left_over=inner.size % lanes,
            element_strides=inner.strides,
        )
        blocks = ceiling(geometry.whole_vectors, THREADS * vectors)
        return Kernel(map_kernel, formula, access, (vectors, flat), blocks, (THREADS, 1), geometry)

    def sum_kernel(
        self, formula: Formula, axes: Sequence[Axis], chunks: int, chunk_strides: Sequence[int], aligned: bool
    ) -> Kernel:
        """`chunk_strides` has one stride for each sum, and those are the last operands."""
        *outer, inner = axes
        sums = len(chunk_strides)
        by_warp = inner.strides[-1] == 0
        totals_are_aligned = by_warp or gcd(VECTOR_BYTES, *chunk_strides) == VECTOR_BYTES  # a warp stores one number
        lanes = _lanes(formula, inner, outer) if aligned and totals_are_aligned else 1
        most_threads = WARP * size_of(axes) if by_warp else size_of(axes)
        access = self._access(inner, outer, lanes, also_reaches=max(most_threads, *chunk_strides))
        vectors = _within_registers(4 if _adds_partial_sums(formula) else 2, formula, inner)

        kept, summed = kept_and_summed([*outer, _whole_vectors(inner, lanes)])
        terms = size_of(summed)
        geometry = SumGeometry(
            jobs=size_of(kept) * chunks,
            terms=terms,
            terms_in_chunk=ceiling(terms, chunks),
            chunk_strides=(0,) * (len(formula.dtypes) - sums) + tuple(chunk_strides),
            jobs_in_chunk=access.divisor(size_of(kept)),
            kept=access.nest(kept),
            summed=access.nest(summed),
        )
        options = (vectors, sums, by_warp, _inputs_to_prefetch(formula, summed))
        threads = geometry.jobs * WARP if by_warp else geometry.jobs
        return Kernel(sum_kernel, formula, access, options, ceiling(threads, THREADS), (THREADS, 1), geometry)

    def rows_kernel(self, formula: Formula, nest: RowNest, aligned: bool) -> Kernel:
        return row_choices.kernel_for(formula, nest, self._access, self._card, aligned)

    def resample_kernel(
        self, formula: Formula, filters: Sequence[Filter | None], loops: Sequence[Axis], row: Axis
    ) -> Kernel:
        """`loops` lead from tile to tile, and each tile is a block's."""
        tiles = size_of(loops)
        access = self._access(row, [], lanes=1, also_reaches=max(tiles, _largest_stride(loops)))
        geometry = ResampleGeometry(tiles, access.nest(loops), row.size, row.strides)
        return Kernel(resample_kernel, formula, access, (filters,), tiles, (THREADS, 1), geometry)

    def scan_kernel(self, op: Recurrence, axes: Sequence[Axis], time: Time, aligned: bool) -> Kernel:
        """`axes` lead from lane to lane. Vectors lie along time only if they cannot lie across lanes."""
        *outer, inner = axes
        steps = time.axis
        checkpoint_strides = tuple(size_of(axes) * size for size in op.itemsizes[op.first_checkpoint :])
        also_reaches = max([size_of(axes), *checkpoint_strides])
        lanes = _lanes_of_scan(op, axes, steps) if aligned else 1
        vector_steps = steps_in_a_vector(op, axes, steps, time.segment) if aligned and lanes == 1 else 1

        along = vector_steps > 1
        if along:
            access = self._access(steps, axes, vector_steps, also_reaches)
            steps = _whole_vectors(steps, vector_steps)
        else:
            access = self._access(inner, [*outer, steps], lanes, also_reaches)
            axes = [*outer, _whole_vectors(inner, lanes)]

        direction = -1 if time.reverse else 1
        geometry = ScanGeometry(
            threads=size_of(axes),
            nest=access.nest(axes),
            length=steps.size,
            strides=tuple(direction * stride for stride in steps.strides),
            first_step=1 - steps.size if time.reverse else 0,
            checkpoint_strides=checkpoint_strides,
        )
        work = ScanWork(time.segment // vector_steps, along, last_lane_first=along and time.reverse)
        define = scan_backward_kernel if op.is_backward else scan_kernel
        blocks = ceiling(geometry.threads, _THREADS_IN_A_SCANS_BLOCK)
        return Kernel(define, op, access, (work,), blocks, (_THREADS_IN_A_SCANS_BLOCK, 1), geometry)

    @property
    def _card(self) -> row_choices.Card:
        has_clusters = self.capability[0] >= _HOPPER and self.multiprocessors >= _FEWEST_MULTIPROCESSORS_FOR_CLUSTERS
        return row_choices.Card(self.multiprocessors, LARGEST_CLUSTER if has_clusters else 1)

    def _access(self, inner: Axis, outer: Sequence[Axis], lanes: int, also_reaches: int = 0) -> Access:
        """For vectors along `inner`. An index must hold any count or stride of the nest, and `also_reaches` too."""
        elements = size_of(outer) * inner.size
        largest = max(elements, _largest_stride([*outer, inner.in_steps_of(lanes)]), also_reaches)
        return Access(
            lanes=lanes,
            repeated=tuple(lanes > 1 and stride == 0 for stride in inner.strides),
            index_bits=32 if largest < _LIMIT_OF_32_BIT_INDICES else 64,
            rounds_pairs=self.capability[0] >= _AMPERE,
        )
