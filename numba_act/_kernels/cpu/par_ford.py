"""The one parallel loop. It calls any task by address, so a new op compiles no parallel code."""

import struct
from collections.abc import Callable, Sequence
from functools import cache

import numba
from numba import prange

from ..._runtime import threads
from ..._runtime.numba_internals import GET_NUM_THREADS
from ..entry import Launch
from ..tasks import call, task, words

_NANOSECONDS_TO_ENTER = 5000
_NANOSECONDS_PER_THREAD = 500


def _spread(job: int, start: int, stop: int) -> int:
    """The job is a task's address, the multiple to cut at, and then that task's own job."""
    inner, grain = words(job)[0], words(job)[1]
    parts = numba.int32(call(GET_NUM_THREADS, ()))  # Numba's own wrapper bakes in an address, so cannot be cached
    step = -(-stop // (parts * grain)) * grain
    for part in prange(parts):
        first = numba.int64(part) * step
        if first < stop:
            call(inner, (job + 16, first, min(first + step, stop)))
    return 0


def is_worthwhile(nanoseconds: float) -> bool:
    return nanoseconds > _NANOSECONDS_TO_ENTER + _NANOSECONDS_PER_THREAD * numba.config.NUMBA_NUM_THREADS


def over_threads(inner: int, grain: int, launcher: Callable[[int, bytes], Launch]) -> Launch:
    """Launches a task on all threads whenever they can be had. `launcher` takes a task and words to start its job."""
    serial = launcher(inner, b"")
    parallel = cache(lambda: launcher(task("spread", lambda: _spread, parallel=True), struct.pack("2q", inner, grain)))

    def launch(addresses: Sequence[int], parameters: bytes, stream: int) -> None:
        (parallel() if threads.usable() else serial)(addresses, parameters, stream)

    return launch
