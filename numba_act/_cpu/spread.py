"""The one parallel loop. It calls any task by address, so a new op compiles no parallel code."""

import struct
from collections.abc import Callable
from functools import cache

import numba
from numba import prange

from .._runtime import threads
from .._runtime.native import Task, call, task, words
from .._runtime.numba_internals import thread_count_function

_NANOSECONDS_TO_ENTER = 5000
_NANOSECONDS_PER_THREAD = 500


def _spread(job: int, get_num_threads: int, stop: int) -> int:
    """The job is a task's address, the multiple to cut at, and then that task's own job.

    Numba's own `get_num_threads` would bake in an address, and could not be cached.
    """
    inner, grain = words(job)[0], words(job)[1]
    parts = call(get_num_threads, (0,))
    step = -(-stop // (parts * grain)) * grain
    for part in prange(parts):
        first = numba.int64(part) * step
        if first < stop:
            call(inner, (job + 16, first, min(first + step, stop)))
    return 0


@cache
def _compiled() -> tuple[Callable[..., int], int | None]:
    return task("spread", lambda: _spread, parallel=True).run, thread_count_function()


def runner(inner: Task, count: int, grain: int, nanoseconds: float) -> Callable[[bytes, int, int], int]:
    """What runs a task over `count` items: on all threads, if they take long enough and threads can be had."""
    if count <= grain or nanoseconds < _NANOSECONDS_TO_ENTER + _NANOSECONDS_PER_THREAD * numba.config.NUMBA_NUM_THREADS:
        return inner.run
    header = struct.pack("2q", inner.address, grain)

    def run(job: bytes, start: int, stop: int) -> int:
        if not threads.usable():
            return inner.run(job, start, stop)
        spread, get_num_threads = _compiled()
        return spread(header + job, get_num_threads, stop)

    return run
