"""Keeping Python's garbage collector out of the way of a compiler."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Tracing and compiling make many objects, and walking them again and again would take a fifth of the time."""
    usual, *older = gc.get_threshold()
    is_raised = 0 < usual < _OBJECTS_BETWEEN_COLLECTIONS  # 0 turns it off, and another thread may have raised it
    if is_raised:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        if is_raised:
            gc.set_threshold(usual, *older)
