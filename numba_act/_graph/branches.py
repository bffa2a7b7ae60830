"""Python's `if` on a run-time condition: the function is run once for each path through it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")
Condition = Any  # a `Real`, or whatever else has a key that equal conditions share

_MOST_PATHS = 1024  # and decisions on one path. Without a limit, a loop that runs until x is small would never end


@dataclass
class _Path:
    """One run of the function. Its first conditions get the planned answers, and any further ones get True."""

    planned: list[bool]
    number: int  # counted from 1
    conditions: list[Condition] = field(default_factory=list)  # in the order met
    answers: dict[bytes, bool] = field(default_factory=dict)  # by key, so that one that is met again gets the same


@dataclass
class _Fork(Generic[Result]):
    """A condition on the current path."""

    condition: Condition
    if_true: Result | None = None  # what its True side gave, once all of that side's paths are done


_path: ContextVar[_Path] = ContextVar("path")


def decide(condition: Condition) -> bool:
    """The answer that an `if` gets on the current path."""
    path = _path.get()
    if condition.key not in path.answers:
        depth = len(path.conditions)
        if max(depth, path.number) > _MOST_PATHS:
            raise TypeError(f"there are over {_MOST_PATHS} paths through this, as when a loop's length depends on x")
        path.conditions.append(condition)
        path.answers[condition.key] = path.planned[depth] if depth < len(path.planned) else True
    return path.answers[condition.key]


def every_path(function: Callable[[], Result], join: Callable[[Condition, Result, Result], Result]) -> Result:
    """What `function` returns on all its paths, put together by `join(condition, if_true, if_false)`.

    It is a depth-first search, which takes the True side of each fork first.
    """
    forks: list[_Fork[Result]] = []
    runs = 0
    while True:
        runs += 1
        path = _Path([fork.if_true is None for fork in forks], runs)
        token = _path.set(path)
        try:
            result = function()
        finally:
            _path.reset(token)
        forks += [_Fork(condition) for condition in path.conditions[len(forks) :]]

        while forks and forks[-1].if_true is not None:  # this run has finished that fork's False side too
            result = join(forks[-1].condition, forks[-1].if_true, result)
            forks.pop()
        if not forks:
            return result
        forks[-1].if_true = result
