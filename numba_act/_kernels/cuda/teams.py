"""How the threads of the row kernel share out rows. The limits here were tuned on an H200.

A team is the threads that share a row, and those are its members. They take the row's vectors in turn: member m of n
has the vectors m, m + n, m + 2n and so on. There are two arrangements:

- Along rows: a vector's lanes are neighbours in one row. The members are neighbouring threads.
- Across rows: a vector has one element from each of a few neighbouring rows, so a team works on all of those at once.
  Neighbouring threads are in different teams. This suits an axis such as an image's channels, whose rows are closer
  to each other in memory than a row's own elements are.

Along a long row, a team is a cluster of several blocks, if the GPU has those.
"""

from typing import NamedTuple

from ..._graph.formula import Formula
from ..._graph.passes import Passes, passes_of, working_width
from ..._graph.reductions import in_rounds
from ..axes import ceiling
from ..row_nests import RowNest
from .threads import THREADS, WARP, LaunchBounds

# A multiprocessor's registers are divided among its threads, so the fewer threads, the more each one can hold.
_LARGEST_TEAM = 1024  # CUDA's largest block
_BUSY_THREADS = 512  # on a multiprocessor, when each holds many vectors
_WITH_64_REGISTERS = LaunchBounds(_LARGEST_TEAM, blocks=1)
_WITH_80_REGISTERS = LaunchBounds(2 * THREADS, blocks=3)
_WITH_96_REGISTERS = LaunchBounds(THREADS, blocks=5)
_WITH_128_REGISTERS = LaunchBounds(_BUSY_THREADS, blocks=1)
_WITH_255_REGISTERS = LaunchBounds(2 * THREADS, blocks=1)

# Along rows. Lengths are in vectors.
_USUAL_VECTORS = 4  # in a member's tile
_BUSY_VECTORS = 8  # which halves the team, and a smaller team spends less time on merging
_SHORTEST_BUSY_ROW = _USUAL_VECTORS * THREADS  # from here on, the usual team would fill a block of the usual size
_SHORTEST_ROW_OF_A_BUSY_WARP = 7 * WARP  # a team of one warp needs no barrier
_MOST_HELD_VECTORS = 16  # of all inputs together, which take half of a busy thread's registers
_MOST_INPUTS_OF_SMALL_FORMULA = 2  # a larger one always gets a busy thread's registers

LARGEST_CLUSTER = 8  # blocks. CUDA allows more only on some cards
_LARGEST_PREFETCHING_BLOCK = 2 * THREADS  # that is as quick as a cluster of smaller ones
_BLOCKS_IN_CLUSTERS = (THREADS, 2 * THREADS, _BUSY_THREADS)  # the sizes that leave no registers unused

# With sums across rows, a member holds two rows of the inputs, and the sums.
_ELEMENTS_BESIDE_SUMS = 16  # of each of those
_MOST_BYTES_BESIDE_SUMS = 320  # of all of those together, once they are widened
_SHORTEST_DOUBLED_ROW = 512  # elements
_LANES_OF_16_BITS = 8
_ITERATIONS_AHEAD = 2  # of the row to prefetch

# Across rows. The teams of a block lie side by side, so together they read an unbroken run of each input.
FEWEST_TEAMS_ACROSS = 8
_SHORTEST_RUN_BYTES = 64  # times the number of inputs
_CACHE_LINE_BYTES = 128  # the run to aim for
_MOST_THREADS_FOR_A_LINE = 2 * THREADS  # a block grows no larger than this just to cover a cache line
_MOST_NARROW_VECTORS = 16  # in a tile: 256 bytes at most, which is half of a busy thread's registers
_MOST_WIDE_VECTORS = 8
_MOST_PARTS_ACROSS = 2  # of a pass, each of which takes up to 9 KB of shared memory
_NARROW_BYTES = 16  # of one vector of every input together
_MOST_COST_OF_A_LIGHT_FORMULA = 45  # the compiler holds a heavier one's terms from pass to pass, beside the inputs
_MOST_ELEMENTS_IN_A_SMALL_TILE = 44  # of a light formula's one input, in float32
_THREADS_WITH_SMALL_TILES = 768  # on a multiprocessor, which leaves each 80 registers

_PREFETCH_BYTES = 8 << 20  # beyond the rows that are running, and well within the L2 cache
_SMALLEST_PREFETCHING_TEAM = 16  # without a prefetch, memory idles while a large team computes


class Teamwork(NamedTuple):
    """What is fixed about the teams while the kernel compiles."""

    members_across: int  # the size of a team across rows. It is 0 along rows, where one kernel serves many sizes
    vectors: int  # of each input, in a member's tile
    resident: bool  # the members' tiles hold all of a row, which is then read only once
    inside: int  # so many of each tile's first vectors are never past the row's end, and need no test for that
    launch_bounds: LaunchBounds
    moves: tuple[bool, ...]  # for each operand, whether it varies along a row
    is_common: tuple[bool, ...]  # and whether neighbouring rows have the same, as they have a weight
    in_pieces: bool
    in_cluster: bool = False

    @property
    def is_across(self) -> bool:
        return self.members_across > 0

    @property
    def full(self) -> bool:
        return self.inside == self.vectors

    def passes_of(self, formula: Formula) -> Passes:
        return passes_of(formula, self.moves, _MOST_PARTS_ACROSS) if self.is_across else passes_of(formula, self.moves)

    def streaming_inputs(self, passes: Passes) -> list[int]:
        """Those that come from memory, and not from a cache."""
        return [k for k in passes.moving_inputs if not self.is_common[k]]

    def has_one_stream(self, formula: Formula) -> bool:
        """A mask is small, and does not count."""
        return sum(formula.dtypes[k] != "bool" for k in self.streaming_inputs(self.passes_of(formula))) == 1

    def late_inputs(self, passes: Passes) -> list[int]:
        """Those that can wait until the passes are over."""
        return [k for k in passes.moving_inputs if self.is_common[k] and k not in passes.read_by_passes]


class Teams(NamedTuple):
    """The teams of one launch."""

    work: Teamwork
    members: int  # in a team
    in_block: int  # teams
    cluster: int = 1  # the blocks that a team has

    @property
    def block(self) -> tuple[int, int]:
        """Its width and height. Threads that are neighbours in x take vectors that are neighbours in memory."""
        if self.work.is_across:
            return self.in_block, self.members
        return self.members // self.cluster, self.in_block

    def rows_ahead(self, formula: Formula, row_bytes: int) -> int:
        """How many rows beyond its own is the one that a team prefetches, or 0 for none."""
        waits_for_others = self.members >= _SMALLEST_PREFETCHING_TEAM or (self.work.is_across and self.members > 1)
        if self.work.has_one_stream(formula) and self.work.passes_of(formula).passes and waits_for_others:
            return _PREFETCH_BYTES // row_bytes
        return 0

    @property
    def rows_ahead_in_batch(self) -> int:
        return _ITERATIONS_AHEAD * self.in_block


def _up_to_power_of_two(number: int) -> int:
    return 2 ** (number - 1).bit_length()


def _up_to_multiple(number: int, factor: int) -> int:
    return ceiling(number, factor) * factor


def _work_for(nest: RowNest) -> Teamwork:
    """With the fields that the nest decides. The others are those of a streamed row."""
    return Teamwork(
        0, _USUAL_VECTORS, False, 0, _WITH_64_REGISTERS, nest.moves, nest.is_common, nest.pieces is not None
    )


def _vectors_that_fit(inputs: int, most: int) -> int:
    return max(1, min(most, _MOST_HELD_VECTORS // _up_to_power_of_two(max(inputs, 1))))


def _team_for(needed: int, largest: int) -> int:
    """A power of two within a warp, or else whole warps."""
    return _up_to_power_of_two(needed) if needed <= WARP else min(_up_to_multiple(needed, WARP), largest)


def _cluster_for(members: int, most_blocks: int) -> int:
    """How many blocks a team needs, if those are as small as can be."""
    counts = [ceiling(members, threads) for threads in _BLOCKS_IN_CLUSTERS]
    return next(count for count in counts if count <= most_blocks)


def longest_resident_row(formula: Formula, nest: RowNest, blocks: int) -> int:
    """In vectors, along it."""
    return _vectors_that_fit(sum(nest.moves[: formula.reads]), _BUSY_VECTORS) * _BUSY_THREADS * blocks


def _bounds_along(work: Teamwork, passes: Passes, length: int) -> LaunchBounds:
    """The fewest registers that hold a member's tile."""
    inputs = len(passes.moving_inputs)
    early_inputs = inputs - len(work.late_inputs(passes)) if work.resident and passes.passes else inputs
    members = ceiling(length, work.vectors)
    if work.vectors > _USUAL_VECTORS:
        only_reduces = work.in_pieces and inputs == 1 and not passes.moving_outputs
        return _WITH_96_REGISTERS if only_reduces and members <= _WITH_96_REGISTERS.threads else _WITH_128_REGISTERS
    if early_inputs > _MOST_INPUTS_OF_SMALL_FORMULA:
        return _WITH_128_REGISTERS
    if work.resident and passes.from_terms is None:
        return _WITH_80_REGISTERS if members <= _WITH_80_REGISTERS.threads else _WITH_128_REGISTERS
    return _WITH_128_REGISTERS if work.resident and length >= _SHORTEST_BUSY_ROW else _WITH_64_REGISTERS


def teams_along(formula: Formula, nest: RowNest, length: int, lanes: int, largest_cluster: int) -> Teams:
    """For rows, or pieces of them, of `length` vectors."""
    work = _work_for(nest)
    passes = work.passes_of(formula)
    inputs = len(passes.moving_inputs)
    most_blocks = largest_cluster if passes.passes and not work.in_pieces else 1
    resident = lanes > 1 and length <= longest_resident_row(formula, nest, most_blocks)
    drops_inputs = passes.from_terms is not None  # its last terms take the inputs' registers

    is_masked = drops_inputs and inputs > 1  # such a softmax has no instructions to spare for merging
    is_long = resident and length >= (
        _SHORTEST_ROW_OF_A_BUSY_WARP if is_masked or work.in_pieces else _SHORTEST_BUSY_ROW
    )
    vectors = _vectors_that_fit(inputs, _BUSY_VECTORS if is_long else _USUAL_VECTORS)
    work = work._replace(vectors=vectors, resident=resident)
    bounds = _bounds_along(work, passes, length)

    needed = ceiling(length, vectors)
    largest_lone_block = _LARGEST_PREFETCHING_BLOCK if work.has_one_stream(formula) else _BUSY_THREADS
    in_cluster = resident and most_blocks > 1 and needed > largest_lone_block
    cluster = _cluster_for(needed, most_blocks) if in_cluster else 1
    members = cluster * _team_for(ceiling(needed, cluster), bounds.threads)
    in_block = THREADS // members if members <= WARP else 1

    # Without its tests for the row's end, a formula that keeps its inputs would run out of registers.
    may_skip_tests = resident and drops_inputs and not work.in_pieces
    inside = length // members if may_skip_tests and (in_cluster or length == members * vectors) else 0
    return Teams(work._replace(inside=inside, launch_bounds=bounds, in_cluster=in_cluster), members, in_block, cluster)


def teams_for_sums(formula: Formula, nest: RowNest, sums: int, lanes: int) -> Teams | None:
    """For rows that are also summed across. It is None if they cannot be resident, whatever the lanes are."""
    work = _work_for(nest)
    values = sum(nest.moves[: formula.reads]) + sums
    elements = _ELEMENTS_BESIDE_SUMS
    while elements * values * working_width(formula).size // 8 > _MOST_BYTES_BESIDE_SUMS:
        elements //= 2
    if elements < lanes or nest.row.size > elements * _BUSY_THREADS:
        return None

    # Half as many threads, with twice the registers each, spend half as long on the merges of several passes.
    bounds = _WITH_128_REGISTERS
    is_16_bit = lanes == _LANES_OF_16_BITS  # so that the next row takes few registers
    if is_16_bit and len(in_rounds(formula.outputs)) > 1 and nest.row.size >= _SHORTEST_DOUBLED_ROW:
        bounds = _WITH_255_REGISTERS
        elements *= 2

    members = _team_for(ceiling(nest.row.size, elements), bounds.threads)
    vectors = elements // lanes
    inside = vectors if nest.row.size == members * elements else 0
    work = work._replace(vectors=vectors, resident=True, inside=inside, launch_bounds=bounds)
    return Teams(work, members, bounds.threads // members)


def teams_across(formula: Formula, nest: RowNest, length: int, lanes: int, itemsize: int) -> Teams:
    """For rows of `length` elements. Merging is slow here, so each member takes as many as its registers hold."""
    vector_bytes = lanes * itemsize
    inputs = sum(nest.moves[: formula.reads])
    keeps_terms_too = inputs > 1 and formula.cost > _MOST_COST_OF_A_LIGHT_FORMULA
    is_narrow = vector_bytes * inputs <= _NARROW_BYTES and not keeps_terms_too
    most_vectors = _MOST_NARROW_VECTORS if is_narrow else _vectors_that_fit(inputs, _MOST_WIDE_VECTORS)
    run_bytes = _SHORTEST_RUN_BYTES * min(inputs, _MOST_INPUTS_OF_SMALL_FORMULA)
    fewest_teams = max(FEWEST_TEAMS_ACROSS, run_bytes // vector_bytes)

    needed = ceiling(length, most_vectors)
    members = min(_up_to_power_of_two(needed), _BUSY_THREADS // fewest_teams)
    vectors = min(ceiling(length, members), most_vectors)

    to_fill_a_block = THREADS // members
    to_cover_a_line = min(_CACHE_LINE_BYTES // vector_bytes, _MOST_THREADS_FOR_A_LINE // members)
    in_block = max(fewest_teams, to_fill_a_block, to_cover_a_line)

    threads = members * in_block
    resident = length <= members * vectors
    is_light = inputs == 1 and formula.cost <= _MOST_COST_OF_A_LIGHT_FORMULA and not formula.uses_float64
    has_small_tile = is_light and resident and vectors * lanes <= _MOST_ELEMENTS_IN_A_SMALL_TILE
    on_a_multiprocessor = _THREADS_WITH_SMALL_TILES if has_small_tile else _BUSY_THREADS
    has_even_pieces = nest.row.size % length == 0
    work = _work_for(nest)._replace(
        members_across=members,
        vectors=vectors,
        resident=resident,
        inside=length // members if resident and has_even_pieces else 0,
        launch_bounds=LaunchBounds(threads, blocks=on_a_multiprocessor // threads),
    )
    return Teams(work, members, in_block)
