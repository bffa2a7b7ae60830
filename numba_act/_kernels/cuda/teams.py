"""How the threads of the row kernel share out rows. The limits here were tuned on an H200.

A team is the threads that share a row, and those are its members. They take the row's vectors in turn: member m of n
has the vectors m, m + n, m + 2n and so on. There are two arrangements:

- Along rows: a vector's lanes are neighbours in one row. The members are neighbouring threads.
- Across rows: a vector has one element from each of a few neighbouring rows, so a team works on all of those at once.
  Neighbouring threads are in different teams. This suits an axis such as an image's channels, whose rows are closer
  to each other in memory than a row's own elements are.
"""

from typing import NamedTuple

from ..._graph.formula import Formula
from ..._graph.reductions import passes_of
from ..axes import ceiling
from .threads import THREADS, WARP, LaunchBounds

# A multiprocessor's registers are divided among its threads, so the fewer threads, the more each one can hold.
_LARGEST_TEAM = 1024  # CUDA's largest block
_BUSY_THREADS = 512  # on a multiprocessor, when each holds many vectors
_WITH_64_REGISTERS = LaunchBounds(_LARGEST_TEAM, blocks=1)
_WITH_80_REGISTERS = LaunchBounds(2 * THREADS, blocks=3)
_WITH_128_REGISTERS = LaunchBounds(_BUSY_THREADS, blocks=1)

# Along rows. Lengths are in vectors.
_USUAL_VECTORS = 4  # in a member's tile
_BUSY_VECTORS = 8  # which halves the team, and a smaller team spends less time on merging
_SHORTEST_BUSY_ROW = _USUAL_VECTORS * THREADS  # from here on, the usual team would fill a block of the usual size
_LONGEST_RESIDENT_ROW = _BUSY_VECTORS * _BUSY_THREADS  # what the largest busy team holds

# Across rows. The teams of a block lie side by side, so together they read an unbroken run of each input.
FEWEST_TEAMS_ACROSS = 8
_SHORTEST_RUN_BYTES = 64  # times the number of inputs
_CACHE_LINE_BYTES = 128  # the run to aim for
_MOST_THREADS_FOR_A_LINE = 2 * THREADS  # a block grows no larger than this just to cover a cache line
_MOST_NARROW_VECTORS = 16  # in a tile: 256 bytes at most, which is half of a busy thread's registers
_MOST_WIDE_VECTORS = 8
_NARROW_BYTES = 16  # of one vector of every input together

_PREFETCH_BYTES = 8 << 20  # beyond the rows that are running, and well within the L2 cache
_SMALLEST_PREFETCHING_TEAM = 16  # without a prefetch, memory idles while a large team computes


class Teamwork(NamedTuple):
    """What is fixed about the teams while the kernel compiles."""

    members_across: int  # the size of a team across rows. It is 0 along rows, where one kernel serves many sizes
    vectors: int  # of each input, in a member's tile
    resident: bool  # the members' tiles hold all of a row, which is then read only once
    full: bool  # they hold exactly the row, so no vector needs a test for being past its end
    launch_bounds: LaunchBounds

    @property
    def is_across(self) -> bool:
        return self.members_across > 0


class Teams(NamedTuple):
    """The teams of one launch."""

    work: Teamwork
    members: int  # in a team
    in_block: int  # teams

    @property
    def block(self) -> tuple[int, int]:
        """Its width and height. Threads that are neighbours in x take vectors that are neighbours in memory."""
        if self.work.is_across:
            return self.in_block, self.members
        return self.members, self.in_block

    def rows_ahead(self, formula: Formula, row_bytes: int) -> int:
        """How many rows beyond its own is the one that a team prefetches, or 0 for none."""
        if formula.reads == 1 and self.members >= _SMALLEST_PREFETCHING_TEAM:
            return _PREFETCH_BYTES // row_bytes
        return 0


def _up_to_power_of_two(number: int) -> int:
    return 2 ** (number - 1).bit_length()


def _up_to_multiple(number: int, factor: int) -> int:
    return ceiling(number, factor) * factor


def teams_along(formula: Formula, length: int, lanes: int) -> Teams:
    """For rows of `length` vectors. A team is a power of two within a warp, or else a whole block of warps."""
    resident = lanes > 1 and length <= _LONGEST_RESIDENT_ROW
    drops_inputs = passes_of(formula).from_terms is not None  # its last terms take the inputs' registers

    if resident and length >= _SHORTEST_BUSY_ROW:
        vectors = _BUSY_VECTORS
        bounds = _WITH_128_REGISTERS
    elif resident and not drops_inputs:
        vectors = _USUAL_VECTORS
        bounds = _WITH_80_REGISTERS
    else:
        vectors = _USUAL_VECTORS
        bounds = _WITH_64_REGISTERS

    needed = ceiling(length, vectors)
    if needed <= WARP:
        members = _up_to_power_of_two(needed)
        in_block = THREADS // members
    else:
        members = min(_up_to_multiple(needed, WARP), _LARGEST_TEAM)
        in_block = 1

    # Without its tests for the row's end, a formula that keeps its inputs would run out of registers.
    full = resident and drops_inputs and length == members * vectors
    work = Teamwork(members_across=0, vectors=vectors, resident=resident, full=full, launch_bounds=bounds)
    return Teams(work, members, in_block)


def teams_across(formula: Formula, length: int, lanes: int) -> Teams:
    """For rows of `length` elements. Merging is slow here, so each member takes as many as its registers hold."""
    vector_bytes = lanes * formula.itemsizes[0]
    is_narrow = vector_bytes * formula.reads <= _NARROW_BYTES
    most_vectors = _MOST_NARROW_VECTORS if is_narrow else _MOST_WIDE_VECTORS
    fewest_teams = max(FEWEST_TEAMS_ACROSS, _SHORTEST_RUN_BYTES * formula.reads // vector_bytes)

    needed = ceiling(length, most_vectors)
    members = min(_up_to_power_of_two(needed), _BUSY_THREADS // fewest_teams)
    vectors = min(_up_to_multiple(ceiling(length, members), 2), most_vectors)  # so two counts share one kernel

    to_fill_a_block = THREADS // members
    to_cover_a_line = min(_CACHE_LINE_BYTES // vector_bytes, _MOST_THREADS_FOR_A_LINE // members)
    in_block = max(fewest_teams, to_fill_a_block, to_cover_a_line)

    threads = members * in_block
    bounds = LaunchBounds(threads, blocks=_BUSY_THREADS // threads)
    held = members * vectors
    work = Teamwork(members, vectors, resident=length <= held, full=length == held, launch_bounds=bounds)
    return Teams(work, members, in_block)
