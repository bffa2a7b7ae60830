"""Memos of bounded size, for what a call works out once and later calls reuse."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

_MOST_KEYS = 8192  # room for both passes of training on a few thousand lengths


def new_memo(size: int = _MOST_KEYS) -> Callable[..., list[Any]]:
    """`memo(*key)` gives that key's list, which starts empty and which the caller fills.

    It forgets the key that has been idle longest. `lru_cache` does that in C, and is safe among threads.
    """
    return lru_cache(size)(lambda *key: [])
