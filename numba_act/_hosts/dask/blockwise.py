"""Calls on Dask arrays: checked now, and run later, block by block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import nan, prod
from operator import itemgetter
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.tokenize import tokenize
from dask.utils import parse_bytes

from ..._definitions.definition import Definition
from ..._dispatch.arrays.adapter import adapter_of
from ..._dispatch.arrays.numpy import NUMBERS
from ..._dispatch.call import Call
from ..._dispatch.checks import check_inputs
from ..._dispatch.signature import Role, Signature
from ..._dispatch.steps import signature_named
from ..._graph.accuracy import check_precision
from ..._runtime import threads

Chunks = tuple[tuple[Any, ...], ...]  # the blocks' sizes along each axis, NaN where unknown


def is_known(size: float) -> bool:
    return size == size


@dataclass(frozen=True)
class _Task:
    """A call without its arrays. It holds the op itself, because a user's op has another ID in each process."""

    signature: str
    op: Definition
    parameters: tuple[float, ...]
    precision: str
    axis: int
    unverified: tuple[tuple[int, int], ...]  # each input and axis, from the last, whose blocks' sizes were unknown

    def __call__(self, *blocks: Any) -> Any:
        signature = signature_named(self.signature)
        for k, axis in self.unverified:
            if blocks[k].shape[axis] != blocks[signature.lead].shape[axis]:  # a block of length 1 must not broadcast
                shapes = (
                    f"{blocks[k].shape}, but {signature.names[signature.lead]}'s has {blocks[signature.lead].shape}"
                )
                raise ValueError(
                    f"a block of {signature.names[k]} has shape {shapes}; call compute_chunk_sizes() on both"
                )
        with threads.serially():  # Dask already runs a task on each core
            return Call(signature, self.op, blocks, self.parameters, self.precision, self.axis).compute()

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return "numba_act", self.signature, self.op.token, self.parameters, self.precision, self.axis


def run_blockwise(call: Call) -> Any:
    signature, precision = call.signature, check_precision(call.precision)
    if call.has_out():
        raise ValueError("out cannot be used with Dask arrays, which are lazy; leave it out, and see dask.array.store")
    arrays = _adopt(signature, call.inputs)
    layouts = check_inputs(signature, [adapter_of(type(array)).layout(array) for array in arrays], call.axis)
    metas = [meta_from_array(arrays[k]).astype(like.dtype) for k, like in zip(signature.likes, layouts, strict=True)]

    lead = _chunked_lead(signature, arrays, call.axis)
    arrays = [lead if k == signature.lead else _chunked_like(lead, signature, k, x) for k, x in enumerate(arrays)]
    likes, looped = signature.likes, list(lead.chunks)
    if signature.parts > 1:
        looped[call.axis] = (lead.shape[call.axis] // signature.parts,)
    shape = tuple(map(sum, looped))
    summed = [
        r.role is Role.BROADCAST and arrays[k].shape != shape for r, k in zip(signature.results, likes, strict=True)
    ]
    for k, layout, is_sum in zip(likes, layouts, summed, strict=True):
        if is_sum and layout.dtype.endswith("16"):
            arrays[k] = arrays[k].astype(np.float32)  # so that each block's share of its gradient is float32 too

    task = _Task(signature.name, call.op, call.parameters, precision, call.axis, _unverified(lead, arrays))
    label = signature.label(call.op).replace(" ", "_")
    chunks = [lead.chunks if result.role is Role.PACKED else tuple(looped) for result in signature.results]
    computed = _map(task, label, arrays, chunks[0], metas[0])
    if len(metas) == 1:
        return computed
    return tuple(
        _total(computed, k, arrays[likes[k]], meta)
        if summed[k]
        else _map(itemgetter(k), f"{label}_{k}", [computed], chunks[k], meta)
        for k, meta in enumerate(metas)
    )


def _adopt(signature: Signature, inputs: Sequence[Any]) -> list[Any]:
    """Beside Dask arrays there may be host data, and arrays of the kind that their blocks are."""
    adapters = [
        adapter_of(np.ndarray),
        *(adapter_of(type(a)) for x in inputs if isinstance(x, da.Array) for a in (x, x._meta)),
    ]

    def adopt(name: str, value: Any) -> Any:
        if adapter_of(type(value)) not in adapters:
            raise TypeError(f"{name} is a {type(value).__name__}, beside a Dask array; pass a Dask or NumPy array")
        return adapter_of(type(value)).adopt(name, value)

    lead = adopt(signature.names[signature.lead], inputs[signature.lead])
    block = meta_from_array(lead)
    arrays = [lead if k == signature.lead else value for k, value in enumerate(inputs)]
    return [
        adapter_of(type(block)).scalar(value, block) if type(value) in NUMBERS else adopt(name, value)
        for name, value in zip(signature.names, arrays, strict=True)
    ]


def _chunked_lead(signature: Signature, arrays: Sequence[Any], axis: int) -> da.Array:
    """The input whose chunks the others take. A row, or an axis that is split in parts, lies in one block."""
    lead = arrays[signature.lead]
    if not isinstance(lead, da.Array):
        lazy = [array for array in arrays if isinstance(array, da.Array)]
        chunks = [
            next((a.chunks[k] for a in lazy if a.ndim >= -k and a.shape[k] == lead.shape[k]), -1)
            for k in range(-lead.ndim, 0)
        ]
        lead = da.from_array(lead, tuple(chunks))
    if not (
        (signature.parts > 1 or signature.along_rows or signature.resamples) and lead.ndim and lead.numblocks[axis] > 1
    ):
        return lead
    whole = _joined(lead, axis)
    if prod(whole.chunksize) * whole.itemsize > parse_bytes(dask.config.get("array.chunk-size")):
        return lead.rechunk(tuple(-1 if k == axis % lead.ndim else "auto" for k in range(lead.ndim)))
    return whole


def _chunked_like(lead: da.Array, signature: Signature, k: int, array: Any) -> da.Array:
    if isinstance(array, da.Array) and array.size == 0:  # `rechunk` leaves an empty array as it is
        array = np.empty_like(array._meta, shape=array.shape)
    wanted = {}
    for axis, size in enumerate(array.shape, -array.ndim):
        if lead.numblocks[axis] == 1 or (size == 1 and lead.shape[axis] != 1):
            wanted[axis] = -1
        elif is_known(size) and is_known(lead.shape[axis]):
            wanted[axis] = lead.chunks[axis]
        elif not isinstance(array, da.Array) or array.numblocks[axis] != lead.numblocks[axis]:
            shapes = (
                f"{signature.names[k]} has shape {array.shape} and {signature.names[signature.lead]} has {lead.shape}"
            )
            raise ValueError(f"{shapes}, so their blocks cannot be lined up; call compute_chunk_sizes() first")
    if not isinstance(array, da.Array):
        return da.from_array(array, tuple(wanted.values()))
    for axis in [axis for axis in wanted if not is_known(array.shape[axis])]:
        array = _joined(array, axis)
    return array.rechunk({axis: chunks for axis, chunks in wanted.items() if is_known(array.shape[axis])})


def _joined(array: da.Array, axis: int) -> da.Array:
    """With one block along the axis. `rechunk` cannot do that where sizes are unknown."""
    if is_known(array.shape[axis]):
        return array.rechunk({axis: -1})
    axes, new = list(range(array.ndim)), array.ndim
    joined = [new if k == axes[axis] else k for k in axes]
    return da.blockwise(_same, joined, array, axes, new_axes={new: nan}, concatenate=True, meta=array._meta)


def _same(block: Any) -> Any:
    return block


def _unverified(lead: da.Array, arrays: Sequence[da.Array]) -> tuple[tuple[int, int], ...]:
    return tuple(
        (k, axis)
        for k, array in enumerate(arrays)
        for axis in range(-array.ndim, 0)
        if array.numblocks[axis] > 1 and not is_known(array.shape[axis] + lead.shape[axis])
    )


def _map(function: Callable[..., Any], label: str, arrays: Sequence[da.Array], chunks: Chunks, meta: Any) -> da.Array:
    """Blocks broadcast from the last axis. Given `meta`, Dask does not try the function out."""
    axes = tuple(range(len(chunks)))
    operands = [item for array in arrays for item in (array, axes[len(axes) - array.ndim :])]
    name = f"{label}-{tokenize(function, *arrays)}"
    return da.blockwise(
        function, axes, *operands, name=name, align_arrays=False, adjust_chunks=dict(enumerate(chunks)), meta=meta
    )


@dataclass(frozen=True)
class _Share:
    """A block's share of a summed gradient, with as many axes as x."""

    result: int
    added_axes: int

    def __call__(self, gradients: tuple[Any, ...]) -> Any:
        return gradients[self.result][(None,) * self.added_axes + (...,)]


def _total(results: da.Array, result: int, like: da.Array, meta: Any) -> da.Array:
    """A broadcast array's gradient: the blocks' shares, added in float64 in a fixed tree and rounded once."""
    added = results.ndim - like.ndim
    summed = tuple(k for k in range(results.ndim) if k < added or like.numblocks[k - added] < results.numblocks[k])
    chunks = tuple((1,) * count if k in summed else like.chunks[k - added] for k, count in enumerate(results.numblocks))
    share = meta.astype(np.float64 if meta.dtype == np.float64 else np.float32)
    total = _map(_Share(result, added), "share", [results], chunks, share).sum(summed, np.float64, keepdims=True)
    return total[(0,) * added].astype(meta.dtype)
