"""PyTorch's autograd."""

from typing import Any

import torch


def is_recorded(tensor: Any) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def record(call: Any) -> Any:
    raise NotImplementedError
