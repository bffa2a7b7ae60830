"""Letting the backward pass compute a tensor again, instead of keeping it."""

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import Module

from ..._hosts.torch.internals import base_of, can_hook_saved_tensors, saved_tensor_hooks, version_of

# A tensor and its version; or else the source of one, and the shape, strides and offset of a view of that. It is a
# plain tuple, which is quicker to make than a named one.
_Saved = tuple[Any, Any]


class _Source:
    """How a result was computed."""

    def __init__(self, result: Tensor, compute: Callable[..., Tensor], inputs: Sequence[Any]) -> None:
        self._result = weakref.ref(result)  # autograd keeps this object, which must not keep the result
        self._state = _state_of(result)
        self._dtype = result.dtype
        self._compute = compute
        self._inputs = [_as_it_is_now(x, result) for x in inputs]
        self._versions = [(x, version_of(x)) for x in self._inputs if isinstance(x, Tensor)]
        self.readers = 0  # how many times it was saved
        self._waiting = 0  # of those, how many have yet to get `_again`
        self._again: Any = None

    def gives(self, base: Tensor, view: Tensor) -> bool:
        return base is self._result() and _state_of(base) == self._state and view.dtype is self._dtype

    def result(self) -> Tensor:
        """Several projections of one norm share one recomputation."""
        for x, version in self._versions:
            _unchanged(x, version)
        again = self._again
        if again is None:
            with torch.no_grad():
                again = self._compute(*self._inputs)
            self._waiting = self.readers
        self._waiting -= 1
        self._again = again if self._waiting > 0 else None
        return again


class Scope:
    """Until it is closed, whatever saves one of its results, or a view of one, keeps only the inputs that compute it.

    It does so by saved-tensor hooks. With those, autograd no longer checks that a tensor is unchanged, so these do.
    """

    def __init__(self, modules: Sequence[Module] = ()) -> None:
        self.modules = modules  # whose own results may be added
        self._sources: dict[int, _Source] = {}  # by the ID of their result
        self._hooks: saved_tensors_hooks | None = None

    def is_innermost(self) -> bool:
        """Only the innermost hooks run, and ours would put an end to any others."""
        if self._hooks is None:
            return can_hook_saved_tensors()
        return saved_tensor_hooks(True)[0] is self._hooks.pack_hook

    def add(self, result: Tensor, compute: Callable[..., Tensor], inputs: Sequence[Any]) -> None:
        if self._hooks is None:
            self._hooks = saved_tensors_hooks(self._pack, _unpack)
            self._hooks.__enter__()  # an ExitStack would cost more than a small kernel
        self._sources[id(result)] = _Source(result, compute, inputs)

    def close(self) -> None:
        self.modules = ()
        if self._hooks is not None:
            self._hooks.__exit__(None, None, None)
            self._hooks = None
            self._sources.clear()  # autograd keeps the hooks, and they this object

    def _pack(self, tensor: Tensor) -> _Saved:
        base = base_of(tensor)
        source = self._sources.get(id(base))
        if source is not None and source.gives(base, tensor):
            source.readers += 1
            return source, (tensor.shape, tensor.stride(), tensor.storage_offset())
        kept = tensor if tensor.is_leaf else tensor.detach()  # an output must not keep its own node
        return kept, version_of(tensor)


layer_scope: ContextVar[Scope | None] = ContextVar("layer_scope", default=None)  # of the layer that is running


def _unpack(saved: _Saved) -> Tensor:
    kept, version_or_view = saved
    if type(kept) is _Source:
        return kept.result().as_strided(*version_or_view)
    return _unchanged(kept, version_or_view)


def _as_it_is_now(x: Any, result: Tensor) -> Any:
    """A small input, such as a norm's weight, is copied. An update through `.data` would leave no trace."""
    return x.detach().clone() if isinstance(x, Tensor) and x.numel() < result.numel() else x


def _state_of(tensor: Tensor) -> tuple[int, int]:
    """A write changes the version, and setting `.data` only the address."""
    return version_of(tensor), tensor.data_ptr()


def _unchanged(tensor: Tensor, version: int) -> Tensor:
    if version_of(tensor) != version:
        raise RuntimeError(
            f"a tensor of shape {tuple(tensor.shape)} that is needed for gradient computation "
            "has been modified by an inplace operation"
        )
    return tensor
