"""The row kernel: a formula with sums and maxima along one axis. A team of threads shares each row."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from ..._graph.reductions import Fold, folds_of
from ..primitives.arithmetic import Values, bind
from ..primitives.integers import Int, Variables, loop
from .frame import WARP, Frame, advanced

VECTORS = 4  # that a thread has in flight
LARGEST_TEAM = 1024
LARGEST_TEAM_ACROSS = 16


class _Piece(NamedTuple):
    places: list[Int]
    valid: Int
    elements: list[Values]  # these remember what was computed from them, so a resident row computes nothing twice


class Rows(NamedTuple):
    """Its words: the number of rows, how far ahead to prefetch, the vectors in a row, their strides, the rows' axes."""

    rank: int
    resident: bool  # the team's registers hold the whole row, which is then read once
    across: bool  # neighbouring threads take neighbouring rows, because those are closer in memory than a row's items
    most_threads: int

    def emit(self, frame: Frame) -> None:
        rows, ahead, length = frame.take(), frame.take(), frame.take()
        strides, locate = frame.take_strides(), frame.locator(self.rank)
        team_axis, row_axis = "yx" if self.across else "xy"
        member, team = frame.register(f"tid.{team_axis}"), frame.register(f"ntid.{team_axis}")
        row = frame.register("ctaid.x") * frame.register(f"ntid.{row_axis}") + frame.register(f"tid.{row_axis}")
        starts, emitter, lanes = locate(row.at_most(rows - 1), frame.addresses), frame.emitter, frame.access.lanes

        def fetch(first: Int) -> list[_Piece]:
            indices = [first + team * k for k in range(VECTORS)]
            places = [advanced(starts, index.at_most(length - 1), strides) for index in indices]
            loaded = [frame.load_inputs(place, lanes) for place in places]
            return [
                _Piece(place, (index < length) & (row < rows), frame.elements(stored, lanes))
                for index, place, stored in zip(indices, places, loaded, strict=True)
            ]

        held = fetch(member) if self.resident else []
        if self.resident:
            # A large team fills its multiprocessor, and memory would idle while it computes. So it prefetches.
            with ((ahead > 0) & (row + ahead < rows)).then():
                later = locate(row + ahead, frame.addresses)
                for k in range(VECTORS):
                    for place in advanced(later, (member + team * k).at_most(length - 1), strides)[:-1]:
                        frame.prefetch(place)

        def each(visit: Callable[[_Piece], None]) -> None:
            if self.resident:
                for piece in held:
                    visit(piece)
                return
            with loop(member, length, team * VECTORS) as first:
                for piece in fetch(first):
                    visit(piece)

        known = dict(frame.parameters)

        def total(fold: Fold) -> list[ir.Value]:
            state = Variables(frame.builder, [emitter.constant(value, fold.term.width) for value in fold.start])

            def add(piece: _Piece) -> None:
                before = after = state.get()
                for element in piece.elements:
                    element.update(known)
                    after = emitter.apply(fold.add, *after, *emitter.evaluate([fold.term], element))
                state.set([emitter.select(piece.valid.value, a, b) for a, b in zip(after, before, strict=True)])

            each(add)
            (_merge_across if self.across else _merge_along)(frame, fold, state, member, team)
            return state.get()

        def write(piece: _Piece) -> None:
            with piece.valid.then():
                frame.store(len(starts) - 1, piece.places[-1], *frame.outputs(piece.elements, known))

        for fold in folds_of(frame.formula.outputs):
            known |= bind(fold.results, total(fold))
        emitter.hoist(frame.formula.outputs, known)
        each(write)


def _publish(frame: Frame, state: Variables, size: int, slot: Int, writer: Int) -> Callable[[Int], list[ir.Value]]:
    """Put the writers' states in shared memory, and return how to read a slot."""
    parts = state.get()
    arrays = [frame.shared(part.type, size) for part in parts]
    with frame.then_barrier(writer):
        for array, part in zip(arrays, parts, strict=True):
            frame.builder.store(part, array(slot))
    return lambda other: [frame.builder.load(array(other)) for array in arrays]


def _merge(frame: Frame, fold: Fold, state: Variables, other: Sequence[ir.Value]) -> None:
    state.set(frame.emitter.apply(fold.merge, *state.get(), *other))


def _butterfly(frame: Frame, fold: Fold, state: Variables, members: Int) -> None:
    for distance in (1, 2, 4, 8, 16):
        with (members > distance).then():
            _merge(frame, fold, state, [frame.exchange(part, distance) for part in state.get()])


def _merge_along(frame: Frame, fold: Fold, state: Variables, member: Int, team: Int) -> None:
    """A team is a power of two within a warp, or a whole block of warps."""
    _butterfly(frame, fold, state, team)
    with (team > WARP).then():
        lane, warps = member & (WARP - 1), team // WARP
        read = _publish(frame, state, WARP, member // WARP, lane.equals(0))
        state.set([frame.emitter.constant(value, fold.term.width) for value in fold.start])
        # Each group of 2^k lanes reads every warp's state, so that a few warps need few exchanges.
        group = warps.like(WARP)
        for size in (16, 8, 4, 2):
            group = group.only_if(warps > size, size)
        slot = lane & (group - 1)
        with (slot < warps).then():
            state.set(read(slot))
        _butterfly(frame, fold, state, warps)


def _merge_across(frame: Frame, fold: Fold, state: Variables, member: Int, team: Int) -> None:
    column = frame.register("tid.x")
    read = _publish(frame, state, WARP * LARGEST_TEAM_ACROSS, member * WARP + column, member < team)
    state.set(read(column))
    with loop(1, team) as other:
        _merge(frame, fold, state, read(other * WARP + column))
