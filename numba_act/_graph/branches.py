"""Python's `if` on a run-time condition: the function is run once for each path through it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_MOST_DECISIONS = 64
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
        if depth >= _MOST_DECISIONS or path.number > _MOST_PATHS:
            raise TypeError("there are too many paths through this, as when a loop's length depends on x")
        path.decisions[condition.key] = condition, path.given[depth] if depth < len(path.given) else True
    return path.decisions[condition.key][1]


def every_path(function: Callable[[], Result], join: Callable[[Any, Result, Result], Result]) -> Result:
    """What `function` returns on all its paths, put together by `join(condition, if_true, if_false)`."""
    paths = 0

    def explore(given: list[bool]) -> Result:
        nonlocal paths
        paths += 1
        path = _Path(given, paths)
        token = _path.set(path)
        try:
            result = function()
        finally:
            _path.reset(token)
        conditions, answers = ([decision[k] for decision in path.decisions.values()] for k in (0, 1))
        for depth in reversed(range(len(given), len(conditions))):
            result = join(conditions[depth], result, explore([*answers[:depth], False]))
        return result

    return explore([])
