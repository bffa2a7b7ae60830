"""The globals and the builtins that a function has while it is read."""

import builtins
import traceback
from collections.abc import Callable
from functools import partial

from .bytecode import Unreadable

LookUp = Callable[[], object]  # it gets a value again, so that a later call can tell whether that has changed

# These ask their arguments only through special methods, which a proxy records or refuses.
_BUILTINS = {
    name: getattr(builtins, name) for name in "abs enumerate float int len list max min pow range sum tuple zip".split()
}


class Globals(dict[str, object]):
    """A function's globals while it is read. Each goes through `assume` when the function asks for it."""

    def __init__(self, real: dict[str, object], assume: Callable[[LookUp], object]) -> None:
        super().__init__(__builtins__=_BUILTINS)
        self._real = real
        self._assume = assume

    def __missing__(self, name: str) -> object:
        if name in self._real:
            return self._assume(partial(self._real.get, name))
        if name in _BUILTINS:
            return _BUILTINS[name]
        raise Unreadable(f"it uses {name}")


def reason_for(error: Exception) -> str:
    """The error's message, with the innermost line of the model's code that led to it."""
    reason = str(error) if isinstance(error, Unreadable) else f"reading it raised {type(error).__name__}: {error}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if type(frame.f_globals) is Globals:
            return f"{reason} (in {frame.f_code.co_qualname}, line {line})"
    return reason
