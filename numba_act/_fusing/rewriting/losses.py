"""What runs in the place of a cross-entropy. It has no trial, which would need the memory that it is there to save."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..._ops.cross_entropy import cross_entropy
from ..checkpoints import as_fallback
from ..matching.site import Site
from ..operands import LEAST_ELEMENTS, suits_kernels
from .recomputing import Scope
from .stock import compiled, stock_graph


class LossReplacement:
    consumers = ()

    def __init__(self, site: Site) -> None:
        self._stock = as_fallback(compiled(stock_graph(site)))
        self._nodes = site.inputs
        self._data = site.data
        self._options = site.options
        self._is_widened = len(site.inner) > 1

    def run(self, _: Scope | None, *inputs: Any) -> Tensor:
        values = dict(zip(self._nodes, inputs, strict=True))
        options = {name: values[value] if isinstance(value, Node) else value for name, value in self._options.items()}
        logits, labels = (values[node] for node in self._data)
        try:
            loss = _loss(logits, labels, **options) if self._suits(logits, labels) else None
        except (TypeError, ValueError):  # such as a label out of range, which the stock operators will report
            loss = None
        return self._stock(*inputs) if loss is None else loss

    def _suits(self, logits: Any, labels: Any) -> bool:
        """The stock loss must have the dtype of ours, which is float32 for 16-bit logits."""
        if not suits_kernels(logits) or type(labels) is not Tensor or labels.dtype is not torch.int64:
            return False
        has_our_dtype = logits.dtype is not torch.float64 if self._is_widened else logits.dtype.itemsize > 2
        is_large = logits.numel() >= max(LEAST_ELEMENTS[logits.device.type], 1)
        return has_our_dtype and is_large and logits.ndim == 2


def _loss(logits: Tensor, labels: Tensor, ignore_index: int, label_smoothing: float, reduction: str) -> Tensor | None:
    if logits.requires_grad and torch.is_grad_enabled():
        logits = logits.clone()  # the caller gets the logits too, and a write through `.data` would leave no trace
    losses = cross_entropy(logits, labels, -1, ignore_index, label_smoothing)
    if reduction == "mean":
        return losses.sum() / (labels != ignore_index).sum()
    if reduction == "sum":
        return losses.sum()
    return losses if reduction == "none" else None
