"""Lining up the blocks of a call's inputs. Dask gives a size that it does not know as NaN."""

from collections.abc import Sequence
from math import nan, prod
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes

from ..._dispatch.arrays.layout import Axes
from ..._dispatch.signature import Signature

Chunks = tuple[tuple[float, ...], ...]  # the blocks' sizes along each axis

_ONE_BLOCK = -1  # as Dask spells it


def is_known(size: float) -> bool:
    return size == size


def lined_up(signature: Signature, arrays: Sequence[Any], axis: Axes) -> list[da.Array]:
    """The inputs as Dask arrays with the lead's chunks, so that the call can be made on each block by itself."""
    lead = arrays[signature.lead]
    if not isinstance(lead, da.Array):
        lead = _chunked_like_the_others(lead, arrays)
    if lead.ndim:
        lead = _whole_along(lead, signature.whole_axes(axis))
    lead_name = signature.names[signature.lead]
    return [
        lead if k == signature.lead else _chunked_like(lead_name, lead, signature.names[k], array)
        for k, array in enumerate(arrays)
    ]


def unverified(lead: da.Array, arrays: Sequence[da.Array]) -> tuple[tuple[int, int], ...]:
    """Each input and axis, from the last, on which only the number of blocks is known to be the lead's."""
    found = []
    for k, array in enumerate(arrays):
        for axis in range(-array.ndim, 0):
            if array.numblocks[axis] > 1 and not (is_known(array.shape[axis]) and is_known(lead.shape[axis])):
                found.append((k, axis))
    return tuple(found)


def _chunked_like_the_others(lead: Any, arrays: Sequence[Any]) -> da.Array:
    """For a lead that is in memory. Each axis takes the chunks of the first Dask array that is as long there."""
    lazy = [array for array in arrays if isinstance(array, da.Array)]
    chunks = []
    for axis in range(-lead.ndim, 0):
        as_long = [array for array in lazy if array.ndim >= -axis and array.shape[axis] == lead.shape[axis]]
        chunks.append(as_long[0].chunks[axis] if as_long else _ONE_BLOCK)
    return da.from_array(lead, tuple(chunks))


def _whole_along(array: da.Array, axes: Sequence[int]) -> da.Array:
    """With one block along each of these axes. If that makes the blocks too large, the other axes are cut finer."""
    if all(array.numblocks[axis] == 1 for axis in axes):
        return array
    joined = array
    for axis in axes:
        joined = _joined(joined, axis)
    if prod(joined.chunksize) * joined.itemsize > parse_bytes(dask.config.get("array.chunk-size")):
        whole = [axis % array.ndim for axis in axes]
        return array.rechunk(tuple(_ONE_BLOCK if k in whole else "auto" for k in range(array.ndim)))
    return joined


def _chunked_like(lead_name: str, lead: da.Array, name: str, array: Any) -> da.Array:
    if isinstance(array, da.Array) and array.size == 0:  # `rechunk` leaves an empty array as it is
        array = np.empty_like(array._meta, shape=array.shape)

    wanted = {}  # by axis, from the last
    for axis, size in enumerate(array.shape, -array.ndim):
        is_broadcast = size == 1 and lead.shape[axis] != 1
        if is_broadcast or lead.numblocks[axis] == 1:
            wanted[axis] = _ONE_BLOCK
        elif is_known(size) and is_known(lead.shape[axis]):
            wanted[axis] = lead.chunks[axis]
        elif not isinstance(array, da.Array) or array.numblocks[axis] != lead.numblocks[axis]:
            shapes = f"{name} has shape {array.shape} and {lead_name} has {lead.shape}"
            raise ValueError(f"{shapes}, so their blocks cannot be lined up; call compute_chunk_sizes() first")

    if not isinstance(array, da.Array):
        return da.from_array(array, tuple(wanted.values()))
    for axis in wanted:
        if not is_known(array.shape[axis]):
            array = _joined(array, axis)
    return array.rechunk({axis: chunks for axis, chunks in wanted.items() if is_known(array.shape[axis])})


def _joined(array: da.Array, axis: int) -> da.Array:
    """With one block along the axis. `rechunk` cannot do that where sizes are unknown."""
    if is_known(array.shape[axis]):
        return array.rechunk({axis: _ONE_BLOCK})
    # `blockwise` concatenates along an axis that its result lacks, so the result has a new one in that place.
    before = list(range(array.ndim))
    after = before.copy()
    after[axis] = new = array.ndim
    return da.blockwise(_same, after, array, before, new_axes={new: nan}, concatenate=True, meta=array._meta)


def _same(block: Any) -> Any:
    return block
