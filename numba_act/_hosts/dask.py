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

from .._api.activation import OPS, Activation
from .._dispatch.arrays import dask as adapter
from .._dispatch.arrays.dask import is_known
from .._dispatch.arrays.lookup import NUMPY, library_of
from .._dispatch.call import Call
from .._dispatch.checks import check_inputs
from .._dispatch.signature import FORMS, SUMMED, Form
from .._graph.accuracy import check_precision
from .._runtime import threads

Chunks = tuple[tuple[Any, ...], ...]  # the blocks' sizes along each axis, NaN where unknown


class Dask(adapter.Dask):
    def deferral(self, array: Any) -> Callable[[Call], Any]:
        return _blockwise


@dataclass(frozen=True)
class _Task:
    """A call without its arrays. It holds the op itself, because a user's op has another ID in each process."""

    form: str
    op: Activation
    parameters: tuple[float, ...]
    precision: str
    axis: int
    unverified: tuple[tuple[int, int], ...]  # each input and axis, from the last, whose blocks' sizes were unknown

    def __call__(self, *blocks: Any) -> Any:
        form = FORMS[self.form]
        for k, axis in self.unverified:
            if blocks[k].shape[axis] != blocks[form.lead].shape[axis]:  # a block of length 1 must not broadcast
                shapes = f"{blocks[k].shape}, but {form.inputs[form.lead]}'s has {blocks[form.lead].shape}"
                raise ValueError(f"a block of {form.inputs[k]} has shape {shapes}; call compute_chunk_sizes() on both")
        with threads.serially():  # Dask already runs a task on each core
            return Call(self.form, self.op.id, blocks, self.parameters, self.precision, self.axis).compute()

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        op = getattr(self.op, "_token", self.op.name)  # users' ops may share a name
        return "numba_act", self.form, op, self.parameters, self.precision, self.axis


def _blockwise(call: Call) -> Any:
    form, precision = FORMS[call.form], check_precision(call.precision)
    if any(out is not None for out in (call.out if isinstance(call.out, tuple) else [call.out])):
        raise ValueError("out cannot be used with Dask arrays, which are lazy; leave it out, and see dask.array.store")
    arrays = _adopt(form, call.inputs)
    results = check_inputs(form, [library_of(type(array)).layout(array) for array in arrays], call.axis)
    likes = [meta_from_array(arrays[form.inputs.index(name)]) for name in form.results_like]
    metas = [like.astype(result.dtype) for like, result in zip(likes, results, strict=True)]

    lead = _chunked_lead(form, arrays, call.axis)
    arrays = [lead if k == form.lead else _chunked_like(lead, form, k, array) for k, array in enumerate(arrays)]
    summed = form.results_like[-1] in SUMMED
    if summed and results[-1].dtype.endswith("16"):
        arrays[-1] = arrays[-1].astype(np.float32)  # so that each block's share of its gradient is float32 too

    task = _Task(call.form, OPS[call.op_id], call.parameters, precision, call.axis, _unverified(lead, arrays))
    chunks = list(lead.chunks)
    if form.halves and form.gradient:
        chunks[call.axis] = (lead.shape[call.axis] // 2,)
    label = call.form if form.along_rows or "weight" in form.inputs else f"{task.op.name}_{call.form}"
    computed = _map(task, label, arrays, tuple(chunks), metas[0])
    if len(metas) == 1:
        return computed
    first = _map(itemgetter(0), f"d{form.results_like[0]}", [computed], lead.chunks, metas[0])
    if summed:
        return first, _total(computed, arrays[-1], metas[1])
    return first, _map(itemgetter(1), f"d{form.results_like[1]}", [computed], lead.chunks, metas[1])


def _adopt(form: Form, inputs: Sequence[Any]) -> list[Any]:
    """Beside Dask arrays there may be host data, and arrays of the kind that their blocks are."""
    libraries = [NUMPY, *(library_of(type(a)) for x in inputs if isinstance(x, da.Array) for a in (x, x._meta))]

    def adopt(name: str, value: Any) -> Any:
        if library_of(type(value)) not in libraries:
            raise TypeError(f"{name} is a {type(value).__name__}, beside a Dask array; pass a Dask or NumPy array")
        return library_of(type(value)).adopt(name, value)

    lead = adopt(form.inputs[form.lead], inputs[form.lead])
    block = meta_from_array(lead)
    arrays = [lead if k == form.lead else value for k, value in enumerate(inputs)]
    return [
        library_of(type(block)).scalar(value, block) if type(value) in (float, int, bool) else adopt(name, value)
        for name, value in zip(form.inputs, arrays, strict=True)
    ]


def _chunked_lead(form: Form, arrays: Sequence[Any], axis: int) -> da.Array:
    """The input whose chunks the others take. A row, or an axis that is split in halves, lies in one block."""
    lead = arrays[form.lead]
    if not isinstance(lead, da.Array):
        lazy = [array for array in arrays if isinstance(array, da.Array)]
        chunks = [
            next((a.chunks[k] for a in lazy if a.ndim >= -k and a.shape[k] == lead.shape[k]), -1)
            for k in range(-lead.ndim, 0)
        ]
        lead = da.from_array(lead, tuple(chunks))
    if not ((form.halves or form.along_rows) and lead.ndim and lead.numblocks[axis] > 1):
        return lead
    whole = _joined(lead, axis)
    if prod(whole.chunksize) * whole.itemsize > parse_bytes(dask.config.get("array.chunk-size")):
        return lead.rechunk(tuple(-1 if k == axis % lead.ndim else "auto" for k in range(lead.ndim)))
    return whole


def _chunked_like(lead: da.Array, form: Form, k: int, array: Any) -> da.Array:
    if isinstance(array, da.Array) and array.size == 0:  # `rechunk` leaves an empty array as it is
        array = np.empty_like(array._meta, shape=array.shape)
    wanted = {}
    for axis, size in enumerate(array.shape, -array.ndim):
        if lead.numblocks[axis] == 1 or (size == 1 and lead.shape[axis] != 1):
            wanted[axis] = -1
        elif is_known(size) and is_known(lead.shape[axis]):
            wanted[axis] = lead.chunks[axis]
        elif not isinstance(array, da.Array) or array.numblocks[axis] != lead.numblocks[axis]:
            shapes = f"{form.inputs[k]} has shape {array.shape} and {form.inputs[form.lead]} has {lead.shape}"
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

    added_axes: int

    def __call__(self, gradients: tuple[Any, Any]) -> Any:
        return gradients[1][(None,) * self.added_axes + (...,)]


def _total(pairs: da.Array, like: da.Array, meta: Any) -> da.Array:
    """The gradient of a bias or a weight: the blocks' shares, added in float64 in a fixed tree and rounded once."""
    added = pairs.ndim - like.ndim
    summed = tuple(k for k in range(pairs.ndim) if k < added or like.numblocks[k - added] < pairs.numblocks[k])
    chunks = tuple((1,) * count if k in summed else like.chunks[k - added] for k, count in enumerate(pairs.numblocks))
    share = meta.astype(np.float64 if meta.dtype == np.float64 else np.float32)
    total = _map(_Share(added), "share", [pairs], chunks, share).sum(summed, np.float64, keepdims=True)
    return total[(0,) * added].astype(meta.dtype)
