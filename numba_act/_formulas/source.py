"""A user's functions, which keep one meaning from the time that their first kernel is made."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._runtime.numba_internals import COMPILER_LOCK
from .dtypes import coarse
from .expressions import Recording
from .paths import Arguments, check, place, record
from .snapshot import snapshot

Recordings = tuple[Recording, ...]  # of the value, and of the slope if that is stated

_is_trial: ContextVar[bool] = ContextVar("is_trial", default=False)


def _digest(recordings: Recordings) -> tuple[Any, ...]:
    return tuple(recording.digest for recording in recordings)


class Source:
    """Most kernels replay one recording. Other options or kinds of arguments need another, made from a snapshot."""

    def __init__(self, name: str, functions: Sequence[Callable[..., Any]]) -> None:
        self.name = name
        self.functions = tuple(functions)
        self._kept: dict[Any, Recordings] = {}
        self._witnesses: dict[
            str, tuple[Arguments, Recordings]
        ] = {}  # the first that was kept, for each of the options

    @staticmethod
    @contextmanager
    def trial() -> Iterator[None]:
        """For a look at a formula that settles nothing, as when it is defined: its globals may yet be set."""
        token = _is_trial.set(True)
        try:
            yield
        finally:
            _is_trial.reset(token)

    def check(self, arguments: Arguments, numbers: Mapping[str, float]) -> None:
        """Raise what the formula itself raises for these values of its parameters."""
        check(self.functions[0], arguments, numbers)

    def place(self, error: Exception) -> str:
        return place(error, self.functions[0])

    def recordings(self, arguments: Arguments) -> Recordings:
        options = repr(arguments.options)
        exact = (options, arguments.dtypes)
        rough = (options, tuple(map(coarse, arguments.dtypes)))
        with COMPILER_LOCK:
            if kept := self._kept.get(rough) or self._kept.get(exact):
                return kept
            functions = self.functions if self._kept else tuple(map(snapshot, self.functions))
            made = self._recorded(functions, arguments)
            if _is_trial.get():
                return made
            witness = self._witnesses.get(options, (arguments, made))
            first = next(iter(self._witnesses.values()), witness)
            for each in [witness] if first is witness else [first, witness]:
                self._check_unchanged(functions, *each)
            self.functions = functions
            self._witnesses[options] = witness
            self._kept[exact if any(recording.read_dtypes for recording in made) else rough] = made
            return made

    def as_first_used(self) -> tuple[Callable[..., Any], ...]:
        """The functions, for another process."""
        for witness in list(self._witnesses.values())[:1]:
            self._check_unchanged(self.functions, *witness)
        return self.functions

    def _recorded(self, functions: Sequence[Callable[..., Any]], arguments: Arguments) -> Recordings:
        return tuple(record(function, arguments, self.name) for function in functions)

    def _check_unchanged(self, functions: Sequence[Callable[..., Any]], arguments: Arguments, was: Recordings) -> None:
        """A snapshot does not reach inside objects, clocks or other modules."""
        if _digest(self._recorded(functions, arguments)) != _digest(was):
            raise TypeError(
                f"{self.name} cannot be compiled{place(Exception(), functions[0])}: it does not do the same each time "
                "that it runs, because it draws random numbers or reads something that has changed. "
                "Pass whatever varies as an argument."
            )
