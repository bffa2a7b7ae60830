"""Keeps a caller's `cache=True` from running an op's old code.

Numba's cache watches only the caller's own file. So each use of an op leaves a stamp in the code that Numba saves.
Unpickling the stamp traces the op again, and fails if it has changed. Numba takes that for a miss, and compiles anew.
"""

import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._api.users.definition import UsersDefinition
from .._api.users.options import Choice
from .._api.users.recorded import Recorded
from .._definitions.definition import DEFINITIONS, Definition
from .._runtime import toolchain
from .._runtime.numba_internals import rebuild_gufunc_loops_with_passengers


class Whereabouts(NamedTuple):
    """How another process finds its own version of an op. A pickle of the op might bring the old formula along."""

    name: str
    position: int  # among the ops of that name
    namesakes: int
    options: Choice

    def find(self) -> Definition:
        ops = _ops_named(self.name)
        if len(ops) != self.namesakes:
            raise LookupError(f"there is no telling which {self.name} is meant")
        op = ops[self.position]
        return op.with_options(self.options) if isinstance(op, UsersDefinition) else op


def _options(op: Definition) -> Choice:
    return op.choice if isinstance(op, UsersDefinition) else ()


def _ops_named(name: str) -> list[Definition]:
    """Those that a user can hold, in the order of their definition."""
    named = [op for op in list(DEFINITIONS.values()) if op.name == name]
    return [op for op in named if not isinstance(op, Recorded) and not _options(op)]


def whereabouts(op: Definition) -> Whereabouts:
    ops = _ops_named(op.name)
    held = op.default if isinstance(op, UsersDefinition) else op
    return Whereabouts(op.name, ops.index(held), len(ops), _options(op))


def _release() -> tuple[str, bytes | None]:
    return sys.modules["numba_act"].__version__, toolchain.DIGEST


class Stamp:
    """`digest_now` works out the digest of the formula that a use of an op would compile to now."""

    def __init__(self, digest: str, digest_now: Callable[[], str]) -> None:
        self._digest = digest
        self._digest_now = digest_now
        rebuild_gufunc_loops_with_passengers()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle inside a pickle, because another release may lack what the inner one names."""
        return _checked_stamp, (_release(), self._digest, pickle.dumps(self._digest_now))


def _checked_stamp(release: tuple[str, bytes | None], digest: str, pickled: bytes) -> Stamp:
    """It raises OSError, which is how a file that is gone fails to load."""
    if release != _release() or toolchain.DIGEST is None:
        raise OSError("the cached code is from another version of numba_act")
    try:
        digest_now = pickle.loads(pickled)
        is_current = digest_now() == digest
    except Exception as error:  # the op is gone, or takes other arguments now. Compiling will say so
        raise OSError("the cached code calls an op that has changed") from error
    if not is_current:
        raise OSError("the cached code calls an op that has changed")
    return Stamp(digest, digest_now)
