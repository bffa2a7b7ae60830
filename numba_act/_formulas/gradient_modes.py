"""PyTorch's ways to change a gradient from around an operation. This needs no import of PyTorch."""

import sys
from collections.abc import Iterator
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import NamedTuple

from .._dispatch.arrays.adapter import Adapter, adapter_of
from .recorder import unsupported

_RECORDING = f"{__package__}.paths"


def pytorch_if_imported() -> Adapter:
    return adapter_of(getattr(sys.modules.get("torch"), "Tensor", object))


def are_gradients_off() -> bool:
    """They are on when a formula starts, so the formula itself has turned them off."""
    return "torch" in sys.modules and not sys.modules["torch"].is_grad_enabled()


def _frames_of_the_formula() -> Iterator[FrameType]:
    """Further out there may be a Function of our own, whose call made the kernel compile."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    return takewhile(lambda frame: frame.f_globals.get("__name__") != _RECORDING, frames)


def _is_under_apply() -> bool:
    """From PyTorch 2.16 on, `Function.apply` is not written in Python, and so has no frame."""
    places = ((frame.f_globals.get("__name__"), frame.f_code.co_name) for frame in _frames_of_the_formula())
    return ("torch.autograd.function", "apply") in places


def _custom_function() -> Exception:
    """Only its forward pass would be recorded, and the slope of that is seldom what its backward pass gives."""
    return unsupported(
        "a custom autograd.Function", "Make that step an op of its own, with `@na.activation(slope=...)`, and call that"
    )


def refuse_inside_custom_function() -> None:
    if pytorch_if_imported().is_in_custom_function():
        raise _custom_function()


class Asking(NamedTuple):
    """One request for a symbol's class."""

    instruction: tuple[int, int]  # the frame's ID, and the place in its bytecode
    nodes_made: int


def refuse_asking_by_custom_function(frame: FrameType, earlier: Asking | None) -> Asking:
    """`Function.apply` asks for its arguments' classes before it makes its node, and again afterwards."""
    asking = Asking((id(frame), frame.f_lasti), pytorch_if_imported().nodes_made())
    is_again = earlier is not None and earlier.instruction == asking.instruction
    if _is_under_apply() or (is_again and earlier != asking):
        raise _custom_function()
    return asking
