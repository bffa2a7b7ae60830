"""Python's `if` on a run-time condition: the function is run once for each path through it."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_MOST_PATHS = 1024


class _Path:
    """The conditions that one run met and the answers they got: the given ones first, then True."""

    def __init__(self, given: list[bool], number: int) -> None:
        self.given, self.number = given, number
        self.decisions: dict[bytes, tuple[Any, bool]] = {}


_path: ContextVar[_Path] = ContextVar("path")


def decide(condition: Any) -> bool:
    path = _path.get()
    if condition.key not in path.decisions:
        depth = len(path.decisions)
        if max(depth, path.number) > _MOST_PATHS:
            raise TypeError(f"there are over {_MOST_PATHS} paths through this, as when a loop's length depends on x")
        path.decisions[condition.key] = condition, path.given[depth] if depth < len(path.given) else True
    return path.decisions[condition.key][1]


def every_path(function: Callable[[], Result], join: Callable[[Any, Result, Result], Result]) -> Result:
    """What `function` returns on all its paths, put together by `join(condition, if_true, if_false)`."""
    forks: list[tuple[Any, Result | None]] = []  # the conditions on this path, each with what its True side gave
    for number in itertools.count(1):
        path = _Path([if_true is None for _, if_true in forks], number)
        token = _path.set(path)
        try:
            result = function()
        finally:
            _path.reset(token)
        forks += [(condition, None) for condition, _ in list(path.decisions.values())[len(forks) :]]
        while forks and (if_true := forks[-1][1]) is not None:
            result = join(forks.pop()[0], if_true, result)
        if not forks:
            break
        forks[-1] = forks[-1][0], result
    return result
