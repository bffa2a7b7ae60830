"""Spreading a task's loop over threads: those of our own pool, or an OpenMP team that another library keeps awake.

Both call the task by address, so a new op compiles no parallel code.
"""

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
from ..primitives.memory import call
from ..primitives.pointers import pointer_to
from ..records import Rest, encoded, record
from ..tasks import run_task, task
from . import pool

# From an outer task and its job, which goes in front of the inner task's, to a launch.
Launcher = Callable[[int, bytes], Launch]

_NANOSECONDS_TO_ENTER = 5000  # what a parallel loop costs before it does any work
_NANOSECONDS_PER_THREAD = 500  # and what each of its threads adds to that
_NANOSECONDS_TO_WAKE = 120_000  # a shorter call is over before a sleeping helper has repaid its waking
_NANOSECONDS_IN_A_PIECE = 10_000  # enough that taking a piece costs little beside it
_SECONDS_BETWEEN_CALLS_IN_A_ROW = 80e-6  # a little less than the helpers spin for

_last_call_ended = 0.0


@record
class _TeamJob:
    grain: int  # the threads' parts start at multiples of this
    task: int
    task_job: Rest = 0


_job_at = pointer_to(_TeamJob)


@njit(parallel=True, **BARE)
def par_ford_in_openmp(job_address: int, start: int, stop: int) -> int:
    """Each thread takes one even part of a loop that starts at 0."""
    job = _job_at(job_address)
    grain = job.grain
    inner_task = job.task
    inner_job = job.task_job
    parts = int32(call(GET_NUM_THREADS))
    part_size = -(-stop // (parts * grain)) * grain  # rounded up to whole grains
    for part in prange(parts):
        first = int64(part) * part_size
        if first < stop:
            run_task(inner_task, inner_job, first, first + part_size if first + part_size < stop else stop)
    return 0


@cache
def _started_pool() -> int:
    with COMPILER_LOCK, signals_deferred():  # so that one pool starts, whole
        return pool.started()


def spread(inner: int, count: int, grain: int, nanoseconds: float, launcher: Launcher, *, team: threads.Team) -> Launch:
    """A launch of the task `inner` from 0 to `count`, on several threads if its `nanoseconds` on one repay that.

    Threads meet at multiples of `grain`. If the caller's library has a `team` of threads at hand, `prange` joins that,
    and uses no more than it has.
    """
    serial = launcher(inner, b"")
    most_threads = threads.most_for(team)
    overhead = _NANOSECONDS_TO_ENTER + _NANOSECONDS_PER_THREAD * most_threads
    if count <= grain or most_threads == 1 or nanoseconds <= overhead:
        return serial
    parallel = _Spread(
        inner=inner,
        count=count,
        grain=grain,
        nanoseconds=nanoseconds,
        launcher=launcher,
        team=team,
        default_threads=numba.config.NUMBA_NUM_THREADS,
        most_threads=most_threads,
        # A gap that is long beside the call may hold a small matrix product, whose own threads need the cores.
        longest_gap=min(_SECONDS_BETWEEN_CALLS_IN_A_ROW, nanoseconds * 1e-9 / 2),
        serial=serial,
        in_pool={},
    )
    return parallel.launch


@dataclass(slots=True)
class _Spread:
    """A task that is long enough for threads. Each parallel launch is made when it is first needed."""

    inner: int
    count: int
    grain: int
    nanoseconds: float
    launcher: Launcher
    team: threads.Team
    default_threads: int  # the count that Numba uses unless it is told another
    most_threads: int
    longest_gap: float  # the seconds since the last call within which this one counts as following it at once
    serial: Launch
    in_pool: dict[bool, Launch]  # by whether calls follow each other at once
    in_team: Launch | None = None

    def launch(self, addresses: list[int], parameters: bytes, stream: int) -> None:
        allowed = self.team() if self.team else self.most_threads
        if allowed == 1 or (layer := threads.layer_to_use()) is None:
            self.serial(addresses, parameters, stream)
        elif allowed >= self.most_threads and self.most_threads == self.default_threads:
            self._in_parallel(addresses, parameters, stream, layer)
        else:
            with threads.counting(min(allowed, self.most_threads)):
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
        job = _TeamJob(grain=self.grain, task=self.inner)
        return self.launcher(task("par_ford_in_openmp", lambda: par_ford_in_openmp), encoded(job))

    def _new_in_pool(self, in_a_row: bool) -> Launch:
        """Helpers spin for the next call only while calls follow each other at once."""
        if self.nanoseconds < _NANOSECONDS_TO_WAKE and not in_a_row:
            return self.serial
        grains = ceiling(self.count, self.grain)
        pieces = min(grains, int(self.nanoseconds // _NANOSECONDS_IN_A_PIECE) + 1)
        job = pool.PoolJob(
            pool=_started_pool(), pieces=pieces, keeps_spinning=in_a_row, grain=self.grain, task=self.inner
        )
        return self.launcher(task("par_ford", lambda: pool.par_ford), encoded(job))
