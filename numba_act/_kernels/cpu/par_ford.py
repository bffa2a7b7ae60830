"""The one parallel loop. It calls any task by address, so a new op compiles no parallel code."""

from collections.abc import Callable
from functools import cache

import numba
from numba import int32, int64, njit, prange

from ..._runtime import threads
from ..._runtime.numba_internals import BARE, GET_NUM_THREADS
from ..axes import Launch
from ..primitives.memory import call, read
from ..tasks import packed, run_task, task

_NANOSECONDS_TO_ENTER = 5000
_NANOSECONDS_PER_THREAD = 500


@njit(parallel=True, **BARE)
def par_ford(job: int, start: int, stop: int) -> int:
    """The job is a task's address, the multiple to cut at, and then that task's own job."""
    ((inner, grain),) = read(job, 2)
    parts = int32(call(GET_NUM_THREADS))  # Numba's own wrapper bakes in an address, so cannot be cached
    step = -(-stop // (parts * grain)) * grain
    for part in prange(parts):
        first = int64(part) * step
        if first < stop:
            run_task(inner, job + 16, first, first + step if first + step < stop else stop)
    return 0


def spread(inner: int, count: int, grain: int, nanoseconds: float, launcher: Callable[[int, bytes], Launch]) -> Launch:
    """Launches a task on all threads if it takes long enough. `launcher` takes a task and words to start its job."""
    serial = launcher(inner, b"")
    overhead = _NANOSECONDS_TO_ENTER + _NANOSECONDS_PER_THREAD * numba.config.NUMBA_NUM_THREADS
    if count <= grain or nanoseconds <= overhead:
        return serial
    parallel = cache(lambda: launcher(task("par_ford", lambda: par_ford), packed(inner, grain)))

    def launch(addresses: list[int], parameters: bytes, stream: int) -> None:
        (parallel() if threads.usable() else serial)(addresses, parameters, stream)

    return launch
