"""Whether threads may be used just now, and loading Numba's, which keep the count, without disturbing the host."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numba

from .numba_internals import COMPILER_LOCK, forgo_process_lock, set_thread_count, thread_count

Team = Callable[[], int] | None  # gives the number of threads that another library keeps, if it keeps any

_FLAGS_FIELD = 6  # of /proc/self/stat, counted from the one after the name
_FORKED_WITHOUT_EXEC = 0x40  # among those flags


def _born_by_fork() -> bool:
    """Linux's own record, for a child that imports us only after the fork."""
    with suppress(OSError):
        fields_after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        return bool(int(fields_after_name[_FLAGS_FIELD]) & _FORKED_WITHOUT_EXEC)
    return False


_forked = _born_by_fork()  # a child has no helpers, and GNU OpenMP kills or hangs one that uses it
_serial = ContextVar("serial", default=False)


def _enter_child() -> None:
    global _forked
    _forked = True
    COMPILER_LOCK.release()


if os.name == "posix":
    # A child forked while another thread compiles would wait for this lock for ever.
    os.register_at_fork(
        before=COMPILER_LOCK.acquire, after_in_parent=COMPILER_LOCK.release, after_in_child=_enter_child
    )


def _start_threads() -> None:
    """From a throwaway thread, since starting them sets OpenMP's count for the caller, PyTorch's included."""

    def start() -> None:
        with suppress(ValueError):  # no layer loads, which `_threading_layer` reports
            numba.get_num_threads()

    forgo_process_lock()
    throwaway = threading.Thread(target=start)
    throwaway.start()
    throwaway.join()


@cache
def _threading_layer() -> str | None:
    """None if no thread can be started, as when Python is exiting."""
    with COMPILER_LOCK:
        with suppress(ValueError):
            return numba.threading_layer()
        try:
            _start_threads()
            return numba.threading_layer()
        except RuntimeError:
            return None
        except ValueError:
            layer = numba.config.THREADING_LAYER
            raise RuntimeError(
                f"Numba cannot load the threading layer {layer!r}; unset NUMBA_THREADING_LAYER"
            ) from None


def layer_to_use() -> str | None:
    """The name of Numba's threading layer, or None if this call must stay on its own thread."""
    return None if _forked or _serial.get() else _threading_layer()


@contextmanager
def serially() -> Iterator[None]:
    """For callers that already keep every core busy."""
    token = _serial.set(True)
    try:
        yield
    finally:
        _serial.reset(token)


def most_for(team: Team) -> int:
    """Numba's count of threads, or the team's if that is larger and the user has not chosen Numba's.

    Numba counts the cores that the importing thread may run on, and `OMP_PROC_BIND` may have bound it to just one.
    """
    count = numba.config.NUMBA_NUM_THREADS
    if not team or team() <= count:
        return count
    was_chosen = "NUMBA_NUM_THREADS" in os.environ or count != numba.config.NUMBA_DEFAULT_NUM_THREADS
    return count if was_chosen else team()


@contextmanager
def counting(count: int) -> Iterator[None]:
    """Use this many threads, unless `numba.set_num_threads` has asked for fewer.

    Each thread has its own count in Numba, so no other caller notices.
    """
    before = thread_count()
    was_lowered = before < numba.config.NUMBA_NUM_THREADS
    try:
        set_thread_count(min(count, before) if was_lowered else count)
        yield
    finally:
        set_thread_count(before)
