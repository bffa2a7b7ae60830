"""Calls on Dask arrays: checked now, and run later, block by block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.tokenize import tokenize

from ..._definitions.definition import Definition
from ..._dispatch.arrays.adapter import adapter_of
from ..._dispatch.arrays.layout import Axes, Shape
from ..._dispatch.arrays.numpy import NUMBERS
from ..._dispatch.call import Call
from ..._dispatch.checks import check_inputs
from ..._dispatch.operands import Operand, Role
from ..._dispatch.runner import as_tuple
from ..._dispatch.signature import Signature
from ..._dispatch.steps import signature_named
from ..._graph.accuracy import check_precision
from ..._runtime import threads
from .chunks import Chunks, lined_up, unverified


@dataclass(frozen=True)
class _Task:
    """A call without its arrays. It holds the op itself, because a user's op has another ID in each process."""

    signature: str
    op: Definition
    parameters: tuple[float, ...]
    precision: str
    axis: Axes
    unverified: tuple[tuple[int, int], ...]  # each input and axis, from the last, whose blocks' sizes were unknown

    def __call__(self, *blocks: Any) -> Any:
        signature = signature_named(self.signature)
        lead = blocks[signature.lead]
        for k, axis in self.unverified:
            if blocks[k].shape[axis] != lead.shape[axis]:  # a block of length 1 must not broadcast
                raise ValueError(
                    f"a block of {signature.names[k]} has shape {blocks[k].shape}, "
                    f"but {signature.names[signature.lead]}'s has {lead.shape}; call compute_chunk_sizes() on both"
                )
        pairs = zip(blocks, signature.inputs, strict=True)
        inputs = tuple(_as_it_is(block, operand, self.axis, lead.ndim) for block, operand in pairs)
        with threads.serially():  # Dask already runs a task on each core
            results = Call(signature, self.op, inputs, self.parameters, self.precision, self.axis).compute()
        pairs = zip(as_tuple(results), signature.results, strict=True)
        results = tuple(_with_every_axis(result, operand, self.axis, lead.ndim) for result, operand in pairs)
        return results if len(results) > 1 else results[0]

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return "numba_act", self.signature, self.op.token, self.parameters, self.precision, self.axis


def run_blockwise(call: Call) -> Any:
    """The call's results, as Dask arrays."""
    signature = call.signature
    precision = check_precision(call.precision)
    if call.has_out():
        raise ValueError("out cannot be used with Dask arrays, which are lazy; leave it out, and see dask.array.store")
    arrays = _adopted(signature, call.inputs)
    layouts = check_inputs(signature, [adapter_of(type(array)).layout(array) for array in arrays], call.axis)
    # A meta is an empty array, which tells Dask the library and the dtype of the blocks.
    metas = [meta_from_array(arrays[k]).astype(like.dtype) for k, like in zip(signature.likes, layouts, strict=True)]

    rank = arrays[signature.lead].ndim
    pairs = zip(arrays, signature.inputs, strict=True)
    arrays = lined_up(signature, [_with_every_axis(*pair, call.axis, rank) for pair in pairs], call.axis)
    lead = arrays[signature.lead]
    sums = [k for k in range(len(layouts)) if _is_sum(signature, k, arrays, call.axis)]
    for k in sums:
        if layouts[k].dtype.endswith("16"):  # each block's share of a gradient is float32, if the input is
            arrays[signature.likes[k]] = arrays[signature.likes[k]].astype(np.float32)
    chunks = [lead.chunks if k in sums else _chunks_of(signature, k, arrays, call.axis) for k in range(len(layouts))]

    task = _Task(signature.name, call.op, call.parameters, precision, call.axis, unverified(lead, arrays))
    label = signature.label(call.op).replace(" ", "_")
    computed = _map(task, label, arrays, chunks[0], metas[0])

    results = []  # each block of `computed` is a tuple, with an item for each of them
    for k, meta in enumerate(metas):
        if len(metas) == 1:
            result = computed
        elif k in sums:
            result = _total(computed, k, arrays[signature.likes[k]], meta)
        else:
            result = _map(itemgetter(k), f"{label}_{k}", [computed], chunks[k], meta)
        result = _as_it_is(result, signature.results[k], call.axis, rank)
        added_axes = result.ndim - len(layouts[k].shape)
        results.append(result[(0,) * added_axes] if added_axes else result)
    return tuple(results) if len(results) > 1 else results[0]


def _with_every_axis(array: Any, operand: Operand, axis: Axes, rank: int) -> Any:
    """Blocks line up from the last axis, so an operand that lacks some of the lead's is lent them, with length 1."""
    if not (lacked := operand.lacked(axis, rank)):
        return array
    others = [k for k in range(rank) if k not in lacked]
    own = others[len(others) - array.ndim :]
    return array[tuple(slice(None) if k in own else None for k in range(rank))]


def _as_it_is(array: Any, operand: Operand, axis: Axes, rank: int) -> Any:
    """Without the axes that it lacks."""
    if not (lacked := operand.lacked(axis, rank)):
        return array
    return array[(*[0 if k in lacked else slice(None) for k in range(rank)], ...)]


def _adopted(signature: Signature, inputs: Sequence[Any]) -> list[Any]:
    """Beside Dask arrays there may be host data, and arrays of the kind that their blocks are."""
    allowed = [adapter_of(np.ndarray)]
    for value in inputs:
        if isinstance(value, da.Array):
            allowed += [adapter_of(type(value)), adapter_of(type(value._meta))]

    def adopt(name: str, value: Any) -> Any:
        adapter = adapter_of(type(value))
        if adapter not in allowed:
            raise TypeError(f"{name} is a {type(value).__name__}, beside a Dask array; pass a Dask or NumPy array")
        return adapter.adopt(name, value)

    lead = adopt(signature.names[signature.lead], inputs[signature.lead])
    block = meta_from_array(lead)
    arrays = []
    for k, value in enumerate(inputs):
        if k == signature.lead:
            arrays.append(lead)
        elif type(value) in NUMBERS:
            arrays.append(adapter_of(type(block)).scalar(value, block))
        else:
            arrays.append(adopt(signature.names[k], value))
    return arrays


def _is_sum(signature: Signature, k: int, arrays: Sequence[da.Array], axis: Axes) -> bool:
    """Whether result k is the gradient of an input that is broadcast, or may be, where a size is unknown."""
    if signature.results[k].role is not Role.BROADCAST:
        return False
    largest = _largest_shape(signature, k, arrays, axis)
    shape = arrays[signature.likes[k]].shape
    return len(shape) != len(largest) or any(size != other for size, other in zip(shape, largest, strict=True))


def _largest_shape(signature: Signature, k: int, arrays: Sequence[da.Array], axis: Axes) -> Shape:
    """Result k's shape if it is no sum, with the axes that it is lent."""
    looped = signature.inputs[signature.lead].shape_of_part(arrays[signature.lead].shape, axis)
    lacked = signature.results[k].lacked(axis, len(looped))
    sizes = iter(signature.results[k].largest_shape(looped, axis))
    return tuple(1 if each in lacked else next(sizes) for each in range(len(looped)))


def _chunks_of(signature: Signature, k: int, arrays: Sequence[da.Array], axis: Axes) -> Chunks:
    """Of result k, which is no sum. They are the lead's, but an axis that is in one block may have another length."""
    chunks = list(arrays[signature.lead].chunks)
    shape = _largest_shape(signature, k, arrays, axis)
    if shape:
        for whole in signature.whole_axes(axis):
            chunks[whole] = (shape[whole],)
    return tuple(chunks)


def _map(function: Callable[..., Any], label: str, arrays: Sequence[da.Array], chunks: Chunks, meta: Any) -> da.Array:
    """Blocks broadcast from the last axis. Given `meta`, Dask does not try the function out."""
    axes = tuple(range(len(chunks)))
    arrays_and_axes = []
    for array in arrays:
        arrays_and_axes += [array, axes[len(axes) - array.ndim :]]
    return da.blockwise(
        function,
        axes,
        *arrays_and_axes,
        name=f"{label}-{tokenize(function, *arrays)}",
        align_arrays=False,
        adjust_chunks=dict(enumerate(chunks)),
        meta=meta,
    )


@dataclass(frozen=True)
class _Share:
    """Picks a block's share of a summed gradient, and gives it as many axes as x."""

    result: int
    added_axes: int

    def __call__(self, gradients: tuple[Any, ...]) -> Any:
        return gradients[self.result][(None,) * self.added_axes + (...,)]


def _total(results: da.Array, result: int, like: da.Array, meta: Any) -> da.Array:
    """A broadcast array's gradient: the blocks' shares, added in float64 in a fixed tree and rounded once."""
    added_axes = results.ndim - like.ndim
    summed_axes = []
    chunks = []
    for axis, blocks in enumerate(results.numblocks):
        own_axis = axis - added_axes
        if own_axis < 0 or like.numblocks[own_axis] < blocks:
            summed_axes.append(axis)
            chunks.append((1,) * blocks)
        else:
            chunks.append(like.chunks[own_axis])
    share_meta = meta.astype(np.float64 if meta.dtype == np.float64 else np.float32)
    shares = _map(_Share(result, added_axes), "share", [results], tuple(chunks), share_meta)
    total = shares.sum(tuple(summed_axes), np.float64, keepdims=True)
    return total[(0,) * added_axes].astype(meta.dtype)
