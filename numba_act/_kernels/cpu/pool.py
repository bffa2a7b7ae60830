"""A parallel loop with no barrier, on threads that sleep between calls.

Each thread has a share of the loop, in a few pieces. The caller works too, takes any piece that no helper has begun,
and waits only for pieces under way. So a helper that gets no core, because another library's threads hold them all,
delays nobody. Helpers never touch Python, and sleep on CPython's portable locks.
"""

import ctypes
import threading
from functools import cache

import numba
from numba import int32, int64, njit

from ..._runtime.numba_internals import BARE, GET_NUM_THREADS
from ..primitives.atomics import atomic_add, atomic_load, atomic_swap, pause, swap_if
from ..primitives.memory import call, read, words
from ..tasks import run_task, task

# Where things lie in the pool's memory, on cache lines of their own. Each thread has a seat; the caller's is the first.
_ROUND, _WORK, _LEFT, _FINISHED, _BUSY, _SEAT_COUNT, _SEATS = 0, 8, 128, 256, 384, 392, 512
_TICKET, _ASLEEP, _ALARM, _SEAT = 0, 128, 136, 256

# A round's stamp is its number, whether helpers spin after it, its threads, and a share's pieces. The low byte is 0.
# A ticket is the stamp plus the pieces taken from the share, so a helper that comes late cannot join the wrong round.
_PIECES, _THREADS, _SPINNING, _NUMBER = 8, 16, 32, 33
_MOST_PIECES = 8
_SPINS_BETWEEN_ROUNDS = 3000  # about 100 µs
_SPINS_WITHIN_A_ROUND = 12_000  # for the slowest piece, since waking costs as much as one
_WOKEN_BY_EACH = 4
_STACK_BYTES = 1 << 22


@njit(**BARE)
def _wake(seat: int) -> None:
    if atomic_load(seat + _ASLEEP) and atomic_swap(seat + _ASLEEP, 0):
        call("PyThread_release_lock", words(seat + _ALARM)[0])


@njit(**BARE)
def _wait_while(address: int, value: int, seat: int, spins: int) -> None:
    while atomic_load(address) == value:
        spins -= 1
        if spins > 0:
            pause()
            continue
        atomic_swap(seat + _ASLEEP, 1)
        if atomic_load(address) == value or not atomic_swap(seat + _ASLEEP, 0):  # whoever clears the flag rings
            call("PyThread_acquire_lock", words(seat + _ALARM)[0], 1)


@njit(**BARE)
def _take_part(pool: int, me: int, stamp: int) -> None:
    """Wake a few more helpers, then take pieces: first from this thread's own share, then from the others."""
    threads, pieces, seats = stamp >> _THREADS & 0xFFFF, stamp >> _PIECES & 0xFF, pool + _SEATS
    for other in range(_WOKEN_BY_EACH * me + 1, _WOKEN_BY_EACH * (me + 1) + 1):
        if other < threads:
            _wake(seats + other * _SEAT)
    for turn in range(threads):
        share = (me + turn) % threads
        ticket = seats + share * _SEAT + _TICKET
        piece = atomic_load(ticket) - stamp
        while (piece >= 0) & (piece < pieces):
            if swap_if(ticket, stamp + piece, stamp + piece + 1):  # from here on, the caller waits for this thread
                ((inner, job, grain, stop),) = read(pool + _WORK, 4)
                grains, number = (stop + grain - 1) // grain, share * pieces + piece
                first, last = grains * number // (threads * pieces), grains * (number + 1) // (threads * pieces)
                if first < last:
                    run_task(inner, job, first * grain, stop if last == grains else last * grain)
                if atomic_add(pool + _LEFT, -1) == 0:
                    atomic_swap(pool + _FINISHED, stamp)
                    _wake(seats)
            piece = atomic_load(ticket) - stamp


@njit(**BARE)
def _help(seat: int) -> int:
    ((pool, me),) = read(seat + _ALARM + 8, 2)
    stamp, spins = int64(0), int64(0)
    while True:
        _wait_while(pool + _ROUND, stamp, seat, spins)
        stamp, spins = atomic_load(pool + _ROUND), 0
        if me < stamp >> _THREADS & 0xFFFF:
            _take_part(pool, me, stamp)
            if stamp >> _SPINNING & 1:
                spins = _SPINS_WITHIN_A_ROUND
                while spins and atomic_load(pool + _FINISHED) < stamp:
                    pause()
                    spins -= 1
                spins = _SPINS_BETWEEN_ROUNDS


@njit(**BARE)
def par_ford(job: int, start: int, stop: int) -> int:
    """The job is the pool, the pieces that are worth cutting, whether helpers should spin afterwards, the multiple to
    cut at, a task's address, and then that task's own job. While one caller has the pool, others work alone.
    """
    ((pool, worthwhile, spinning, grain, inner),) = read(job, 5)
    # Numba's own wrapper for the count bakes in an address, so cannot be cached.
    threads = min(int64(int32(call(GET_NUM_THREADS))), words(pool + _SEAT_COUNT)[0])
    if threads == 1 or atomic_swap(pool + _BUSY, 1):
        return call(inner, job + 40, start, stop)
    pieces = min((worthwhile - 1) // threads + 1, _MOST_PIECES)
    previous, work = atomic_load(pool + _ROUND), words(pool + _WORK)
    stamp = (previous >> _NUMBER) + 1 << _NUMBER | spinning << _SPINNING | threads << _THREADS | pieces << _PIECES
    work[0], work[1], work[2], work[3] = inner, job + 40, grain, stop
    words(pool + _LEFT)[0] = threads * pieces
    for share in range(threads):
        words(pool + _SEATS + share * _SEAT + _TICKET)[0] = stamp
    atomic_swap(pool + _ROUND, stamp)
    _take_part(pool, int64(0), stamp)  # a literal would compile it again
    _wait_while(pool + _FINISHED, previous, pool + _SEATS, int64(_SPINS_WITHIN_A_ROUND))
    atomic_swap(pool + _BUSY, 0)
    return 0


def _python(name: str, *arguments: int) -> int:
    function = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))((name, ctypes.pythonapi))
    return function(*arguments)


@cache
def started() -> int:
    """The pool's address. Its memory is never freed, and a helper that cannot be started is merely never there."""
    threads, helper = numba.config.NUMBA_NUM_THREADS, task("help", lambda: _help)
    pool = -(-_python("PyMem_RawCalloc", 1, _SEATS + (threads + 1) * _SEAT) // _SEAT) * _SEAT
    ctypes.c_int64.from_address(pool + _SEAT_COUNT).value = threads
    chosen = threading.stack_size(_STACK_BYTES)  # the host may have chosen too little for the walker's buffers
    for me in range(threads):
        seat, alarm = pool + _SEATS + me * _SEAT, _python("PyThread_allocate_lock")
        _python("PyThread_acquire_lock", alarm, 1)
        (ctypes.c_int64 * 3).from_address(seat + _ALARM)[:] = [alarm, pool, me]
        if me:
            _python("PyThread_start_new_thread", helper, seat)
    threading.stack_size(chosen)
    return pool
