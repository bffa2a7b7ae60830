"""Making a recomputation take the path that its forward pass took.

Non-reentrant checkpointing hands the backward pass the n-th tensor that the recomputation saved, in the place of the
n-th that the forward pass saved. Our kernels and the stock code save different tensors, so each checkpoint gets a
journal of what the changed modules chose. Reentrant checkpointing builds a new graph, and is right on any path.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch
from torch.utils.checkpoint import CheckpointError

from .._hosts.torch.internals import Checkpoint, checkpoint_of, saved_tensor_hooks

Choice = TypeVar("Choice")

# Hooks that give back what they were given, by where they are defined. Any others might recompute, unseen by us.
_KEEPING_HOOKS = ("torch.autograd.graph", f"{__package__}.recomputing")


class _Entry(NamedTuple):
    choice: Any  # None for the stock code
    saved_before: int  # how many tensors


_replays: dict[object, dict[object, deque[_Entry]]] = {}  # for each running recomputation, by its hook: what is left


class _Journal:
    """It takes the place of a checkpoint's function for recomputing, and so lives as long as the checkpoint."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._recompute = checkpoint.recompute
        self._saved = checkpoint.saved
        self._entries: dict[object, list[_Entry]] = defaultdict(list)

    def note(self, chooser: object, choice: Any) -> None:
        self._entries[chooser].append(_Entry(choice, len(self._saved)))

    def __call__(self, *args: Any) -> None:
        hook, _ = saved_tensor_hooks(True)
        left = {chooser: deque(entries) for chooser, entries in self._entries.items()}
        _replays[hook] = left
        try:
            self._recompute(*args)
        except Checkpoint.HAS_ENOUGH:
            self._check_all_repeated(left)
            raise
        finally:
            del _replays[hook]
        self._check_all_repeated(left)

    def _check_all_repeated(self, left: dict[object, deque[_Entry]]) -> None:
        """A recomputation stops at the last saved tensor, so it need not reach the calls after that."""
        for entries in left.values():
            if any(entry.choice is not None and entry.saved_before < len(self._saved) for entry in entries):
                _refuse()


def _refuse() -> NoReturn:
    raise CheckpointError(
        "a module that numba_act has fused or swapped cannot repeat its checkpointed forward pass: since then it was "
        "restored or patched, or its tensors have changed; finish the backward pass before you change the model"
    )


def repeatable(chooser: object, choice: Choice | None) -> Choice | None:
    """What a call under saved-tensor hooks is to do, given what it would like. None stands for the stock code."""
    hook, _ = saved_tensor_hooks(True)
    if hook in _replays:
        entries = _replays[hook].get(chooser)
        return entries.popleft().choice if entries else None
    if checkpoint := checkpoint_of(hook):
        if not isinstance(checkpoint.recompute, _Journal):
            checkpoint.recompute = _Journal(checkpoint)
        checkpoint.recompute.note(chooser, choice)
        return choice
    return choice if getattr(hook, "__module__", None) in _KEEPING_HOOKS else None


def as_fallback(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Stock code that one of our ways turns to for some tensors. A recomputation must do so where its forward did."""

    def fallback(*args: Any, **named: Any) -> Any:
        if torch.is_grad_enabled() and (hooks := saved_tensor_hooks(True)):
            is_allowed = repeatable(stock, True) or hooks[0] not in _replays
            if not is_allowed:
                _refuse()
        return stock(*args, **named)

    return fallback
