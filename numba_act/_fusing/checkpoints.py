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
_KEEPING_HOOKS = ("torch.autograd.graph", f"{__package__}.rewriting.recomputing")


class _Entry(NamedTuple):
    """One call in a checkpoint's forward pass."""

    choice: Any  # None for the stock code
    saved_before: int  # how many tensors had been saved by then


_Unrepeated = dict[object, deque[_Entry]]  # the calls that a recomputation has yet to repeat, by who chose
_recomputations: dict[object, _Unrepeated] = {}  # those that are running, by their hooks for saved tensors


class _Journal:
    """It takes the place of a checkpoint's function for recomputing, and so lives as long as the checkpoint."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._recompute = checkpoint.recompute
        self._saved = checkpoint.saved
        self._entries: dict[object, list[_Entry]] = defaultdict(list)

    def note(self, chooser: object, choice: Any) -> None:
        self._entries[chooser].append(_Entry(choice, len(self._saved)))

    def __call__(self, *args: Any) -> None:
        pack_hook, _ = saved_tensor_hooks(True)
        unrepeated = {chooser: deque(entries) for chooser, entries in self._entries.items()}
        _recomputations[pack_hook] = unrepeated
        try:
            self._recompute(*args)
        except Checkpoint.HAS_ENOUGH:
            self._check_all_repeated(unrepeated)
            raise
        finally:
            del _recomputations[pack_hook]
        self._check_all_repeated(unrepeated)

    def _check_all_repeated(self, unrepeated: _Unrepeated) -> None:
        """A recomputation stops at the last saved tensor, so it need not reach the calls after that."""
        for entries in unrepeated.values():
            if any(entry.choice is not None and entry.saved_before < len(self._saved) for entry in entries):
                _refuse()


def _refuse() -> NoReturn:
    raise CheckpointError(
        "a module that numba_act has fused or swapped cannot repeat its checkpointed forward pass: since then it was "
        "restored or patched, or its tensors have changed; finish the backward pass before you change the model"
    )


def repeatable(chooser: object, choice: Choice | None) -> Choice | None:
    """What a call under saved-tensor hooks is to do, given what it would like. None stands for the stock code.

    A recomputation gets its forward pass's choice. A checkpoint's forward pass gets its own, which is noted.
    """
    pack_hook, _ = saved_tensor_hooks(True)
    if pack_hook in _recomputations:
        entries = _recomputations[pack_hook].get(chooser)
        return entries.popleft().choice if entries else None
    if checkpoint := checkpoint_of(pack_hook):
        if not isinstance(checkpoint.recompute, _Journal):
            checkpoint.recompute = _Journal(checkpoint)
        checkpoint.recompute.note(chooser, choice)
        return choice
    return choice if getattr(pack_hook, "__module__", None) in _KEEPING_HOOKS else None


def as_fallback(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Stock code that ours turns to for some tensors. A recomputation may do so only where its forward pass did."""

    def fallback(*args: Any, **named: Any) -> Any:
        if torch.is_grad_enabled() and (hooks := saved_tensor_hooks(True)):
            pack_hook, _ = hooks
            fell_back_before = repeatable(stock, True)  # in a forward pass, this notes that it does
            if pack_hook in _recomputations and not fell_back_before:
                _refuse()
        return stock(*args, **named)

    return fallback
