"""Holding Python's signal handlers back while the compiler works."""

import ctypes
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any

_SIGACTION_BYTES = 256  # at most

_sigaction: Callable[..., int] = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *_: 0


def _set_python_handler(number: int, handler: Callable[..., Any]) -> None:
    """`signal.signal` alone would also drop what a native library has hooked in front of Python."""
    native = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, None, native)
    with suppress(ValueError):  # this is not the main thread, so no handler runs in it
        signal.signal(number, handler)
        _sigaction(number, native, None)


def _defer(arrived: ExitStack, handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
    arrived.callback(handler, number, frame)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Handlers run at the end. In LLVM's callbacks and destructors, a KeyboardInterrupt would be lost."""
    # On leaving, `replaced` first puts the handlers back, and then `arrived` calls those whose signals came.
    with ExitStack() as arrived, ExitStack() as replaced:
        for number in signal.valid_signals():
            handler = signal.getsignal(number)
            if callable(handler):
                replaced.callback(_set_python_handler, number, handler)
                _set_python_handler(number, partial(_defer, arrived, handler))
        yield
