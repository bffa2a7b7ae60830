"""How the threads of the row kernel share out rows. The numbers were tuned on an H200."""

from typing import NamedTuple

from ..._graph.formula import Formula
from ..._graph.reductions import passes_of
from ..axes import ceiling
from .places import THREADS, WARP

_LARGEST_TEAM = 1024  # which leaves each thread 64 registers
_LARGEST_BUSY_TEAM = 512  # and this one 128
_CACHE_LINE = 128
_PREFETCH_BYTES = 1 << 23  # beyond the rows that are running, and well within the L2 cache


class Teamwork(NamedTuple):
    """What is fixed while the kernel compiles."""

    across: int  # the size of a team whose lanes lie across rows, or else 0
    vectors: int  # that a thread has in flight
    resident: bool  # the team's registers hold all of a row, which is then read once
    full: bool  # they hold nothing else, so no vector is past the row's end
    bounds: tuple[int, int]  # the most threads in a block, and how many such blocks must fit a multiprocessor


class Teams(NamedTuple):
    work: Teamwork
    members: int
    in_block: int

    @property
    def block(self) -> tuple[int, int]:
        return (self.in_block, self.members) if self.work.across else (self.members, self.in_block)

    def ahead(self, formula: Formula, row_bytes: int) -> int:
        """How far on is the row to prefetch, or 0. Without that, memory idles while a large team computes."""
        return _PREFETCH_BYTES // row_bytes if formula.reads == 1 and self.members >= 16 else 0


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def along(formula: Formula, length: int, lanes: int) -> Teams:
    """For rows of this many vectors. A team is a power of two within a warp, or a whole block of warps."""
    resident, is_lean = lanes > 1 and length <= 4 * _LARGEST_TEAM, bool(passes_of(formula).from_terms)
    if resident and length >= 4 * THREADS:  # a smaller team spends less time on merging
        vectors, bounds = 8, (_LARGEST_BUSY_TEAM, 1)
    else:
        vectors, bounds = 4, (2 * THREADS, 3) if resident and not is_lean else (_LARGEST_TEAM, 1)
    needed = ceiling(length, vectors)
    members = _power_of_two(needed) if needed <= WARP else min(ceiling(needed, WARP) * WARP, _LARGEST_TEAM)
    full = resident and is_lean and length == members * vectors  # any other formula would run out of registers
    return Teams(Teamwork(0, vectors, resident, full, bounds), members, THREADS // members if members <= WARP else 1)


def across(formula: Formula, length: int, lanes: int) -> Teams:
    """Merging is slow here, so each thread takes as many of a row's items as its registers hold."""
    vector_bytes = lanes * formula.itemsizes[0]
    most, narrowest = 16 if vector_bytes * formula.reads <= 16 else 8, max(8, 64 * formula.reads // vector_bytes)
    members = min(_power_of_two(ceiling(length, most)), _LARGEST_BUSY_TEAM // narrowest)
    vectors = min(2 * ceiling(length, 2 * members), most)
    in_block = max(narrowest, THREADS // members, min(_CACHE_LINE // vector_bytes, 2 * THREADS // members))
    held, threads = members * vectors, members * in_block
    work = Teamwork(members, vectors, length <= held, length == held, (threads, _LARGEST_BUSY_TEAM // threads))
    return Teams(work, members, in_block)
