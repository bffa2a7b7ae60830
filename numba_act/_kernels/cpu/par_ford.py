"""Spreading a task over threads. Both loops call it by address, so a new op compiles no parallel code."""

from collections.abc import Callable
from dataclasses import dataclass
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


@cache
def _started_pool() -> int:
    with COMPILER_LOCK, signals_deferred():  # so that one pool starts, whole
        return pool.started()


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
    serial, most = launcher(inner, b""), threads.most_for(team)
    if count <= grain or most == 1 or nanoseconds <= _NANOSECONDS_TO_ENTER + _NANOSECONDS_PER_THREAD * most:
        return serial
    # A gap that is long beside the call may hold a small matrix product, whose own threads need the cores.
    longest_gap = min(_SECONDS_BETWEEN_CALLS_IN_A_ROW, nanoseconds * 1e-9 / 2)
    usual = numba.config.NUMBA_NUM_THREADS
    return _Spread(inner, count, grain, nanoseconds, launcher, team, usual, most, longest_gap, serial, {}).launch


@dataclass(slots=True)
class _Spread:
    """A task that is long enough for threads. Each parallel launch is made when it is first needed."""

    inner: int
    count: int
    grain: int
    nanoseconds: float
    launcher: Callable[[int, bytes], Launch]
    team: threads.Team
    usual: int  # the count of threads that needs no setting
    most: int
    longest_gap: float
    serial: Launch
    in_pool: dict[bool, Launch]  # by whether calls follow each other at once
    in_team: Launch | None = None

    def launch(self, addresses: list[int], parameters: bytes, stream: int) -> None:
        allowed = self.team() if self.team else self.most
        if allowed == 1 or (layer := threads.layer_to_use()) is None:
            self.serial(addresses, parameters, stream)
        elif allowed >= self.most == self.usual:
            self._in_parallel(addresses, parameters, stream, layer)
        else:
            with threads.counting(min(allowed, self.most)):
                self._in_parallel(addresses, parameters, stream, layer)

    def _in_parallel(self, addresses: list[int], parameters: bytes, stream: int, layer: str) -> None:
        global _last_call_ended
        if self.team and layer == "omp":
            if not self.in_team:
                self.in_team = self._new_in_team()
            self.in_team(addresses, parameters, stream)
        else:
            in_a_row = perf_counter() - _last_call_ended < self.longest_gap
            if in_a_row not in self.in_pool:
                self.in_pool[in_a_row] = self._new_in_pool(in_a_row)
            self.in_pool[in_a_row](addresses, parameters, stream)
            _last_call_ended = perf_counter()

    def _new_in_team(self) -> Launch:
        return self.launcher(task("par_ford_in_openmp", lambda: par_ford_in_openmp), packed(self.grain, self.inner))

    def _new_in_pool(self, in_a_row: bool) -> Launch:
        """Helpers spin for the next call only while calls follow each other at once."""
        if self.nanoseconds < _NANOSECONDS_TO_WAKE and not in_a_row:
            return self.serial
        pieces = min(ceiling(self.count, self.grain), int(self.nanoseconds // _NANOSECONDS_IN_A_PIECE) + 1)
        words = _started_pool(), pieces, in_a_row, self.grain, self.inner
        return self.launcher(task("par_ford", lambda: pool.par_ford), packed(*words))
