"""Chooses the kernel and grid for a loop nest: with 16-byte accesses where it and the addresses allow, else without."""

from collections.abc import Callable, Sequence
from functools import partial

from ..._dispatch.arrays.layout import Axis, size_of
from ..._graph.formula import Formula
from ..._runtime import cuda
from ..entry import Launch
from .frame import VECTOR_BYTES, WARP, Access, axis_words
from .launch import Kernel
from .map import THREADS, Map, Sum
from .rows import LARGEST_TEAM, LARGEST_TEAM_ACROSS, VECTORS, Rows

PARTIAL_DTYPE = "float32"
_LARGEST_NARROW = 2**31 - 2**20  # leaves room for the indices of threads that are past the end
_ELEMENTS_PER_WARP = 8192
_PREFETCH_BYTES = 1 << 23  # beyond the rows that are running, and well within the L2 cache
_LARGE = 1 << 20


def _ceiling(a: int, b: int) -> int:
    return -(-a // b)


def _lanes(formula: Formula, inner: Axis, outer: Sequence[Axis], *, ragged: bool = False) -> int:
    """How many elements of the inner axis can be taken at once, given aligned addresses."""
    lanes = VECTOR_BYTES // max(formula.itemsizes[0], formula.itemsizes[len(formula.inputs)])
    fits = inner.size >= lanes and (ragged or inner.size % lanes == 0)
    for k, (stride, size) in enumerate(zip(inner.strides, formula.itemsizes, strict=True)):
        boundary = min(VECTOR_BYTES, lanes * size) if stride else size
        fits = fits and stride in (0, size) and all(axis.strides[k] % boundary == 0 for axis in outer)
    return lanes if fits else 1


def _in_vectors(inner: Axis, outer: Sequence[Axis], lanes: int, *more: int) -> tuple[Axis, Access]:
    vectors = Axis(inner.size // lanes, tuple(stride * lanes for stride in inner.strides))
    largest = max(size_of([*outer, inner]), *more, *(abs(s) for axis in (*outer, vectors) for s in axis.strides))
    repeated = tuple(lanes > 1 and stride == 0 for stride in inner.strides)
    return vectors, Access(lanes, repeated, 32 if largest < _LARGEST_NARROW else 64)


def _unroll(formula: Formula, lanes: int) -> int:
    """Vectors for each thread. The longer it computes, the more it must have asked for to keep memory busy."""
    instructions_per_byte = formula.cost / sum(formula.itemsizes)
    if len(formula.inputs) == 1:
        return 4 if lanes == 1 or instructions_per_byte > 3.6 else 2
    if formula.dtypes[0] == "float32" and instructions_per_byte > 3.1:
        return 6
    return 4 if lanes == 1 or instructions_per_byte > 2 else 2


def map_kernel(formula: Formula, axes: Sequence[Axis], aligned: bool) -> Kernel:
    *outer, inner = axes
    lanes = _lanes(formula, inner, outer, ragged=not outer) if aligned else 1
    vectors, access = _in_vectors(inner, outer, lanes)
    count, unroll = size_of([*outer, vectors]), _unroll(formula, lanes)
    geometry = [count, inner.size % lanes, *axis_words([*outer, vectors], access.index_bits)]
    return Kernel(formula, Map(len(axes), unroll), access, _ceiling(count, THREADS * unroll), (THREADS, 1), geometry)


def chunks_for(formula: Formula, axes: Sequence[Axis]) -> int:
    """How many partial sums each total is first split into: enough to fill the GPU, within 5% of the input's bytes."""
    terms = size_of([axis for axis in axes if not axis.strides[-1]])
    if not axes[-1].strides[-1]:
        return _ceiling(terms, _ELEMENTS_PER_WARP)
    first_pass_is_large = len(formula.outputs) > 1 and size_of(axes) >= _LARGE
    return max(1, terms // (max(24, 96 // formula.itemsizes[0]) if first_pass_is_large else 16))


def sum_kernel(formula: Formula, axes: Sequence[Axis], chunks: int, chunk_stride: int, aligned: bool) -> Kernel:
    *outer, inner = axes
    by_warp = not inner.strides[-1]
    lanes = _lanes(formula, inner, outer) if aligned and (by_warp or chunk_stride % VECTOR_BYTES == 0) else 1
    vectors, access = _in_vectors(inner, outer, lanes, WARP * size_of(axes) if by_warp else 0, chunk_stride)
    kept, summed = ([axis for axis in (*outer, vectors) if bool(axis.strides[-1]) is keep] for keep in (True, False))
    jobs, steps, bits = size_of(kept) * chunks, size_of(summed), access.index_bits
    geometry = [jobs, steps, _ceiling(steps, chunks), chunk_stride, *axis_words([Axis(size_of(kept), ())], bits)]
    geometry += axis_words(kept, bits) + axis_words(summed, bits)
    scheme = Sum(len(kept), len(summed), by_warp, 2 if len(formula.outputs) > 1 else 4)
    return Kernel(formula, scheme, access, _ceiling(jobs * (WARP if by_warp else 1), THREADS), (THREADS, 1), geometry)


def rows_kernel(formula: Formula, axes: Sequence[Axis], row: Axis, aligned: bool) -> Kernel:
    lanes = _lanes(formula, row, axes) if aligned else 1
    vectors, access = _in_vectors(row, axes, lanes)
    across = lanes == 1 and axes[-1].size >= 8 and abs(axes[-1].strides[-1]) < abs(row.strides[-1])
    needed = _ceiling(vectors.size, VECTORS)
    if across:
        team = min(needed, LARGEST_TEAM_ACROSS)
        rows_in_block, block = WARP, (WARP, team)
    else:
        team = 1 << (needed - 1).bit_length() if needed <= WARP else min(_ceiling(needed, WARP) * WARP, LARGEST_TEAM)
        rows_in_block = THREADS // team if team <= WARP else 1
        block = (team, rows_in_block)
    scheme = Rows(len(axes), lanes > 1 and needed <= team, across, LARGEST_TEAM)
    ahead = _PREFETCH_BYTES // (row.size * formula.itemsizes[0]) if team > WARP else 0
    geometry = [size_of(axes), ahead, vectors.size, *vectors.strides, *axis_words(axes, access.index_bits)]
    return Kernel(formula, scheme, access, _ceiling(size_of(axes), rows_in_block), block, geometry)


def _by_alignment(kernel: Callable[[bool], Kernel], formula: Formula, axes: Sequence[Axis], device: int) -> Launch:
    cuda.require()
    launchers: dict[bool, Launch] = {}

    def check_whole_items(offsets: Sequence[int]) -> None:
        if any(offset % size for offset, size in zip(offsets, formula.itemsizes, strict=True)):
            raise ValueError("a GPU array's address and strides must be multiples of its itemsize; pass a copy")

    def launch(addresses: Sequence[int], parameters: bytes, stream: int) -> None:
        low_bits = 0
        for address in addresses:
            low_bits |= address
        aligned = not low_bits % VECTOR_BYTES
        if not aligned:
            check_whole_items(addresses)
        if aligned not in launchers:
            launchers[aligned] = kernel(aligned).launcher(device)
        if status := launchers[aligned](addresses, parameters, stream):
            cuda.check(status, f"launching {formula.name}")

    for axis in axes:
        check_whole_items(axis.strides)
    return launch


def prepare_map(formula: Formula, axes: Sequence[Axis], device: int) -> Launch:
    return _by_alignment(partial(map_kernel, formula, axes), formula, axes, device)


def prepare_sum(formula: Formula, axes: Sequence[Axis], device: int, chunks: int, chunk_stride: int) -> Launch:
    return _by_alignment(partial(sum_kernel, formula, axes, chunks, chunk_stride), formula, axes, device)


def prepare_rows(formula: Formula, axes: Sequence[Axis], device: int, row: Axis) -> Launch:
    return _by_alignment(partial(rows_kernel, formula, axes, row), formula, [*axes, row], device)
