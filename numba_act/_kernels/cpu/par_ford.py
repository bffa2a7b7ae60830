"""Spreading a task over threads. Both loops call it by address, so a new op compiles no parallel code."""

from collections.abc import Callable
from functools import cache
from time import perf_counter

import numba
from numba import int32, int64, njit, prange

from ..._runtime import threads
from ..._runtime.numba_internals import BARE, COMPILER_LOCK, GET_NUM_THREADS
from ..._runtime.signals import signals_deferred
from ..axes import Launch, ceiling
from ..primitives.memory import call, read
from ..tasks import packed, run_task, task
from . import pool

_NANOSECONDS_TO_ENTER = 5000
_NANOSECONDS_PER_THREAD = 500
_NANOSECONDS_TO_WAKE = 120_000  # a shorter call is over before a sleeping helper has repaid its waking
_NANOSECONDS_IN_A_PIECE = 10_000
_SECONDS_BETWEEN_CALLS_IN_A_ROW = 80e-6

_last_call_ended = 0.0


@njit(parallel=True, **BARE)
def par_ford_in_openmp(job: int, start: int, stop: int) -> int:
    """The job is the multiple to cut at, a task's address, and then that task's own job."""
    ((grain, inner),) = read(job, 2)
    parts = int32(call(GET_NUM_THREADS))
    step = -(-stop // (parts * grain)) * grain
    for part in prange(parts):
        first = int64(part) * step
        if first < stop:
            run_task(inner, job + 16, first, first + step if first + step < stop else stop)
    return 0


def spread(
    inner: int,
    count: int,
    grain: int,
    nanoseconds: float,
    launcher: Callable[[int, bytes], Launch],
    *,
    team: threads.Team,
) -> Launch:
    """Launches a task on several threads if it takes long enough. `launcher` takes a task and words to start its job.

    If the caller's library has a `team` of threads at hand, `prange` joins that, and uses no more than it has.
    """
    serial, most = launcher(inner, b""), numba.config.NUMBA_NUM_THREADS
    if count <= grain or most == 1 or nanoseconds <= _NANOSECONDS_TO_ENTER + _NANOSECONDS_PER_THREAD * most:
        return serial
    # A gap that is long beside the call may hold a small matrix product, whose own threads need the cores.
    longest_gap = min(_SECONDS_BETWEEN_CALLS_IN_A_ROW, nanoseconds * 1e-9 / 2)

    @cache
    def in_team() -> Launch:
        return launcher(task("par_ford_in_openmp", lambda: par_ford_in_openmp), packed(grain, inner))

    @cache
    def in_pool(in_a_row: bool) -> Launch:
        """Helpers spin for the next call only while calls follow each other at once."""
        if nanoseconds < _NANOSECONDS_TO_WAKE and not in_a_row:
            return serial
        with COMPILER_LOCK, signals_deferred():  # so that one pool starts, whole
            pieces = min(ceiling(count, grain), int(nanoseconds // _NANOSECONDS_IN_A_PIECE) + 1)
            words = pool.started(), pieces, in_a_row, grain, inner
            return launcher(task("par_ford", lambda: pool.par_ford), packed(*words))

    def in_parallel(addresses: list[int], parameters: bytes, stream: int, layer: str) -> None:
        global _last_call_ended
        if team and layer == "omp":
            in_team()(addresses, parameters, stream)
        else:
            in_pool(perf_counter() - _last_call_ended < longest_gap)(addresses, parameters, stream)
            _last_call_ended = perf_counter()

    def launch(addresses: list[int], parameters: bytes, stream: int) -> None:
        allowed = team() if team else most
        if allowed == 1 or (layer := threads.layer_to_use()) is None:
            serial(addresses, parameters, stream)
        elif allowed >= most:
            in_parallel(addresses, parameters, stream, layer)
        else:
            with threads.at_most(allowed):
                in_parallel(addresses, parameters, stream, layer)

    return launch
