"""A parallel loop with no barrier, on threads that sleep between calls.

One call is a round. Each thread has a share of its loop, in a few pieces. The caller works too, takes any piece that no
helper has begun, and waits only for pieces under way. So a helper that gets no core, because another library's threads
hold them all, delays nobody. Helpers never touch Python, and sleep on CPython's portable locks.
"""

import ctypes
import threading
from functools import cache

import numba
from numba import int32, int64, njit

from ..._runtime.numba_internals import BARE, GET_NUM_THREADS, INNER
from ..primitives.atomics import atomic_add, atomic_load, atomic_swap, compare_and_swap, pause
from ..primitives.memory import CACHE_LINE, call, words
from ..primitives.pointers import pointer_to
from ..records import Atomic, Rest, encoded, record
from ..tasks import run_task, task

_MOST_PIECES = 8  # in a share; enough to even out slow threads, and each costs an atomic operation
_SPINS_BETWEEN_ROUNDS = 3000  # about 100 µs
_SPINS_WITHIN_A_ROUND = 12_000  # for the slowest piece, since waking costs as much as one
_WOKEN_BY_EACH = 4  # waking is a system call, so the threads wake each other in a tree
_STACK_BYTES = 1 << 22  # the host may have chosen too little for the walker's buffers


@record
class _Seat:
    """Each thread has one. The caller's is the first."""

    ticket: Atomic = 0  # the round's stamp, plus the pieces that have been taken from this thread's share
    asleep: Atomic = 0
    alarm: int  # a lock that is held. The thread sleeps by waiting for it, and is woken by its release


@record
class _Pool:
    round: Atomic = 0  # the latest round's stamp. Changing it starts that round, whose work is the next four fields
    task: int = 0
    job: int = 0
    grain: int = 0
    stop: int = 0
    pieces_left: Atomic = 0  # that are not yet finished
    finished: Atomic = 0  # the stamp of the latest round that is over
    busy: Atomic = 0  # whether some caller has the pool
    seats: list[_Seat]


@record
class _Helper:
    """What a helper is started with."""

    pool: int
    seat: int  # its index


@record
class PoolJob:
    pool: int
    pieces: int  # how many are worth cutting, over all threads
    keeps_spinning: int  # whether the helpers spin after this round, for another that follows at once
    grain: int  # pieces start at multiples of this
    task: int
    task_job: Rest = 0


_pool_at = pointer_to(_Pool)
_helper_at = pointer_to(_Helper)
_job_at = pointer_to(PoolJob)

# A stamp describes a round in one word, so that a helper reads all of it at once. These are its fields' lowest bits.
# Its low byte is 0, and a ticket counts pieces there. So a helper that comes late cannot join the wrong round.
_PIECES_SHIFT = 8  # the pieces in a share
_THREADS_SHIFT = 16
_SPINNING_SHIFT = 32
_NUMBER_SHIFT = 33  # the round's own number


@njit(**INNER)
def _next_stamp(previous: int, keeps_spinning: int, threads: int, pieces: int) -> int:
    number = (previous >> _NUMBER_SHIFT) + 1
    settings = (keeps_spinning << _SPINNING_SHIFT) | (threads << _THREADS_SHIFT) | (pieces << _PIECES_SHIFT)
    return (number << _NUMBER_SHIFT) | settings


@njit(**INNER)
def _read_stamp(stamp: int) -> tuple[int, int, int]:
    keeps_spinning = (stamp >> _SPINNING_SHIFT) & 1
    threads = (stamp >> _THREADS_SHIFT) & 0xFFFF
    pieces = (stamp >> _PIECES_SHIFT) & 0xFF
    return keeps_spinning, threads, pieces


@njit(**INNER)
def _wake(seat: _Seat) -> None:
    if atomic_load(seat.asleep) and atomic_swap(seat.asleep, 0):
        call("PyThread_release_lock", seat.alarm)


@njit(**INNER)
def _wait_while(address: int, value: int, seat: _Seat, spins: int) -> None:
    """Until the word at `address` is no longer `value`: spin that many times, and then sleep."""
    while atomic_load(address) == value:
        spins -= 1
        if spins > 0:
            pause()
            continue
        atomic_swap(seat.asleep, 1)
        # If the word has just changed, take the flag back. Another thread that cleared it first will release the alarm.
        if atomic_load(address) == value or not atomic_swap(seat.asleep, 0):
            call("PyThread_acquire_lock", seat.alarm, 1)


@njit(**INNER)
def _run_piece(pool: _Pool, piece: int, pieces: int) -> None:
    """One of that many even pieces of the whole loop."""
    grain = pool.grain
    stop = pool.stop
    grains = (stop + grain - 1) // grain
    first = grains * piece // pieces
    last = grains * (piece + 1) // pieces
    if first < last:
        run_task(pool.task, pool.job, first * grain, stop if last == grains else last * grain)


@njit(**INNER)
def _take_part(pool: _Pool, me: int, stamp: int) -> None:
    """Wake a few more helpers, then take pieces: first from this thread's own share, then from the others."""
    _, threads, pieces = _read_stamp(stamp)
    seats = pool.seats
    first_to_wake = _WOKEN_BY_EACH * me + 1
    for other in range(first_to_wake, first_to_wake + _WOKEN_BY_EACH):
        if other < threads:
            _wake(seats[other])

    for turn in range(threads):
        share = (me + turn) % threads
        ticket = seats[share].ticket
        taken = atomic_load(ticket) - stamp
        done = 0
        while 0 <= taken < pieces:
            if compare_and_swap(ticket, stamp + taken, stamp + taken + 1):  # now the caller waits for this thread
                _run_piece(pool, share * pieces + taken, threads * pieces)
                done += 1
            taken = atomic_load(ticket) - stamp
        if done and atomic_add(pool.pieces_left, -done) == 0:  # once for a share, since all threads contend for it
            atomic_swap(pool.finished, stamp)
            _wake(seats[0])


@njit(**BARE)
def _help(helper_address: int) -> int:
    """A helper's whole life."""
    helper = _helper_at(helper_address)
    pool = _pool_at(helper.pool)
    me = helper.seat
    stamp = int64(0)
    spins = int64(0)
    while True:
        _wait_while(pool.round, stamp, pool.seats[me], spins)
        stamp = atomic_load(pool.round)
        keeps_spinning, threads, _ = _read_stamp(stamp)
        spins = 0
        if me < threads:
            _take_part(pool, me, stamp)
            if keeps_spinning:
                spins = _SPINS_WITHIN_A_ROUND
                while spins and atomic_load(pool.finished) < stamp:
                    pause()
                    spins -= 1
                spins = _SPINS_BETWEEN_ROUNDS


@njit(**BARE)
def par_ford(job_address: int, start: int, stop: int) -> int:
    """The caller's side of a round, for a loop that starts at 0. While one caller has the pool, others work alone."""
    job = _job_at(job_address)
    pool = _pool_at(job.pool)
    seats = pool.seats
    allowed = int64(int32(call(GET_NUM_THREADS)))  # Numba's own wrapper bakes in an address, so cannot be cached
    threads = min(allowed, len(seats))
    if threads == 1 or atomic_swap(pool.busy, 1):
        return call(job.task, job.task_job, start, stop)

    pieces = min((job.pieces - 1) // threads + 1, _MOST_PIECES)
    previous = atomic_load(pool.round)
    stamp = _next_stamp(previous, job.keeps_spinning, threads, pieces)
    pool.task = job.task
    pool.job = job.task_job
    pool.grain = job.grain
    pool.stop = stop
    # Plain stores will do, since the swap that starts the round publishes them.
    words(pool.pieces_left)[0] = threads * pieces
    for share in range(threads):
        words(seats[share].ticket)[0] = stamp
    atomic_swap(pool.round, stamp)

    _take_part(pool, int64(0), stamp)  # a literal would compile it again
    _wait_while(pool.finished, previous, seats[0], int64(_SPINS_WITHIN_A_ROUND))
    atomic_swap(pool.busy, 0)
    return 0


def _python(name: str, *arguments: int) -> int:
    """Call a function of CPython's C API."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))
    return prototype((name, ctypes.pythonapi))(*arguments)


def _kept_for_good(instance: object) -> int:
    """The address of a copy of a record, which starts a cache line. Helpers outlive Python, so it is never freed."""
    contents = encoded(instance)
    memory = _python("PyMem_RawMalloc", len(contents) + CACHE_LINE)
    address = memory + -memory % CACHE_LINE
    ctypes.memmove(address, contents, len(contents))
    return address


def _new_held_lock() -> int:
    lock = _python("PyThread_allocate_lock")
    _python("PyThread_acquire_lock", lock, 1)
    return lock


@cache
def started() -> int:
    """The pool's address. A helper that cannot be started is merely never there."""
    threads = numba.config.NUMBA_NUM_THREADS
    help_task = task("help", lambda: _help)
    pool = _kept_for_good(_Pool(seats=[_Seat(alarm=_new_held_lock()) for _ in range(threads)]))
    hosts_stack_size = threading.stack_size(_STACK_BYTES)
    for seat in range(1, threads):
        _python("PyThread_start_new_thread", help_task, _kept_for_good(_Helper(pool=pool, seat=seat)))
    threading.stack_size(hosts_stack_size)
    return pool
