"""Letting the backward pass compute a tensor again, instead of keeping it."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from ..._hosts.torch.internals import base_of, version_of

# A tensor and its version; or else None, and the shape, strides and offset of a view of the result. It is a plain
# tuple, which is quicker to make than a named one.
_Saved = tuple[Tensor | None, Any]


class Scope:
    """It keeps one pair of hooks in force until a module returns. An ExitStack would cost more than a small kernel."""

    is_free = True  # only the innermost hooks run, so a second pair would put an end to the first

    def enter(self, hooks: saved_tensors_hooks) -> None:
        hooks.__enter__()
        self._hooks = hooks
        self.is_free = False

    def close(self) -> None:
        if not self.is_free:
            self._hooks.__exit__(None, None, None)


def recomputing(result: Tensor, compute: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> saved_tensors_hooks:
    """Hooks under which whatever saves `result`, or a view of it, keeps only the inputs that `compute` it.

    With hooks, autograd no longer checks that a saved tensor is unchanged, so these do.
    """
    weak_result = weakref.ref(result)  # autograd keeps the hooks, so they must not keep it
    fresh_state = _state_of(result)
    input_versions = list(map(version_of, inputs))

    def pack(tensor: Tensor) -> _Saved:
        base = base_of(tensor)
        if base is weak_result() and _state_of(base) == fresh_state and tensor.dtype is inputs[0].dtype:
            return None, (tensor.shape, tensor.stride(), tensor.storage_offset())
        kept = tensor if tensor.is_leaf else tensor.detach()  # an output must not keep its own node
        return kept, version_of(tensor)

    def unpack(saved: _Saved) -> Tensor:
        tensor, version_or_view = saved
        if tensor is not None:
            return _unchanged(tensor, version_or_view)
        with torch.no_grad():
            again = compute(*map(_unchanged, inputs, input_versions))
            return again.as_strided(*version_or_view)

    return saved_tensors_hooks(pack, unpack)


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
