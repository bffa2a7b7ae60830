"""PyTorch's ways to change a gradient from around an operation. This needs no import of PyTorch."""

import sys
from collections.abc import Iterator
from itertools import takewhile
from traceback import walk_stack
from types import FrameType

from .recorder import unsupported

_RECORDING = f"{__package__}.paths"


def are_gradients_off() -> bool:
    """They are on when a formula starts, so the formula itself has turned them off."""
    return "torch" in sys.modules and not sys.modules["torch"].is_grad_enabled()


def _frames_of_the_formula() -> Iterator[FrameType]:
    """Further out there may be a Function of our own, whose call made the kernel compile."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    return takewhile(lambda frame: frame.f_globals.get("__name__") != _RECORDING, frames)


def refuse_custom_function() -> None:
    """Only its forward pass would be recorded, and the slope of that is seldom what its backward pass gives."""
    for frame in _frames_of_the_formula():
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("torch.autograd.function", "apply"):
            raise unsupported(
                "a custom autograd.Function",
                "Make that step an op of its own, with `@na.activation(slope=...)`, and call that",
            )
