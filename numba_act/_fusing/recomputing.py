"""Letting the backward pass compute a tensor again, instead of keeping it."""

import weakref
from collections.abc import Callable
from typing import Any

import torch

from .._hosts.torch.internals import base_of, version_of


class Scope:
    """It keeps one context open until a module returns. An ExitStack would cost more than a small kernel."""

    is_free = True  # only the innermost hooks run, so a second context would put an end to the first

    def enter(self, context: Any) -> None:
        context.__enter__()
        self._context = context
        self.is_free = False

    def close(self) -> None:
        if not self.is_free:
            self._context.__exit__(None, None, None)


def _unchanged(tensor: Any, version: int) -> Any:
    if version_of(tensor) != version:
        raise RuntimeError(
            f"a tensor of shape {tuple(tensor.shape)} that is needed for gradient computation "
            "has been modified by an inplace operation"
        )
    return tensor


def _state(tensor: Any) -> tuple[int, int]:
    """Setting `.data` changes only the address."""
    return version_of(tensor), tensor.data_ptr()


def recomputing(result: Any, compute: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    """A context in which whatever saves `result`, or a view of it, keeps only the inputs that `compute` it.

    With hooks, autograd no longer checks that a saved tensor is unchanged, so these do.
    """
    found = weakref.ref(result)  # autograd keeps the hooks, so they must not keep it
    unwritten = _state(result)
    versions = list(map(version_of, inputs))

    def pack(tensor: Any) -> tuple[Any, ...]:
        if base_of(tensor) is found() and _state(found()) == unwritten and tensor.dtype is inputs[0].dtype:
            return None, (tensor.shape, tensor.stride(), tensor.storage_offset())
        return tensor if tensor.is_leaf else tensor.detach(), version_of(tensor)  # an output must not keep its own node

    def unpack(packed: tuple[Any, ...]) -> Any:
        tensor, detail = packed
        if tensor is not None:
            return _unchanged(tensor, detail)
        with torch.no_grad():
            return compute(*map(_unchanged, inputs, versions)).as_strided(*detail)

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)
