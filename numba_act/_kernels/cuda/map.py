"""The map kernel, and its variant whose last output is summed.

A thread loads all its vectors before it computes any, so that enough bytes are in flight. One that is past the end
loads the last vector again and stores nothing, which keeps branches out of the way of those loads.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from ..primitives.integers import INT64, Int, Variables, loop
from .frame import WARP, Frame

THREADS = 128


def _compute(
    frame: Frame, places: Sequence[Sequence[Int]], valid: Sequence[Int], lanes: int, stores: int
) -> list[Sequence[ir.Value]]:
    """Store the first `stores` outputs of each vector, and return the last output of each."""
    first, last = len(frame.formula.inputs), []
    loaded = [frame.load_inputs(place, lanes) for place in places]
    for place, stored, wanted in zip(places, loaded, valid, strict=True):
        outputs = frame.outputs(frame.elements(stored, lanes), frame.parameters)
        with wanted.then():
            for k in range(stores):
                frame.store(first + k, place[first + k], outputs[k])
        last.append(outputs[-1])
    return last


class Map(NamedTuple):
    """Its words: the number of vectors, the elements left over after them, and the axes."""

    rank: int
    unroll: int
    most_threads: int = THREADS

    def emit(self, frame: Frame) -> None:
        count, left_over, locate = frame.take(), frame.take(), frame.locator(self.rank)
        lanes, stores = frame.access.lanes, len(frame.formula.outputs)
        first = frame.register("ctaid.x") * (THREADS * self.unroll) + frame.register("tid.x")
        indices = [first + THREADS * k for k in range(self.unroll)]
        places = [locate(index.at_most(count - 1), frame.addresses) for index in indices]
        branch, given = frame.formula.branch, frame.parameters
        for holds in frame.emitter.either_way(branch, given):
            frame.parameters = given | frame.emitter.assuming(branch, holds)
            _compute(frame, places, [index < count for index in indices], lanes, stores)
        frame.parameters = given
        if self.rank == 1 and lanes > 1:
            with (first < left_over).then():
                ends = zip(locate(count, frame.addresses), frame.formula.itemsizes, frame.access.repeated, strict=True)
                place = [end if repeated else end + first.to(INT64) * size for end, size, repeated in ends]
                _compute(frame, [place], [first < left_over], 1, stores)


class Sum(NamedTuple):
    """A thread adds up one chunk of one vector of totals; or, where the innermost axis is summed, a warp one total.

    Its words: the number of such jobs, the steps in all and in a chunk, the stride between chunks of the result, the
    number of totals as a divisor, the kept axes, and the summed axes.
    """

    kept_rank: int
    summed_rank: int
    by_warp: bool
    unroll: int
    most_threads: int = THREADS

    def emit(self, frame: Frame) -> None:
        jobs, steps, chunk_steps, chunk_stride = (frame.take() for _ in range(4))
        split, locate_total, locate_step = (
            frame.divider(),
            frame.locator(self.kept_rank),
            frame.locator(self.summed_rank),
        )
        emitter, lanes, team = frame.emitter, frame.access.lanes, WARP if self.by_warp else 1
        thread = frame.register("ctaid.x") * THREADS + frame.register("tid.x")
        job, member = thread // team, thread & (team - 1)
        with (job < jobs).then():
            chunk, total = split(job)
            bases = locate_total(total, frame.addresses)
            zero = emitter.constant(0.0, frame.formula.outputs[-1].width)
            sums, end = Variables(frame.builder, [zero] * lanes), ((chunk + 1) * chunk_steps).at_most(steps)
            with loop(chunk * chunk_steps + member, end, team * self.unroll) as first:
                indices = [first + team * k for k in range(self.unroll)]
                valid = [index < end for index in indices]
                places = [locate_step(index.at_most(end - 1), bases) for index in indices]
                for index in indices:  # the next turn's, except for the bias, which is in the cache already
                    later = locate_step((index + team * self.unroll).at_most(end - 1), bases)
                    for place in later[: len(frame.formula.inputs) - 1]:
                        frame.prefetch(place)
                for terms, wanted in zip(
                    _compute(frame, places, valid, lanes, len(frame.formula.outputs) - 1), valid, strict=True
                ):
                    with wanted.then():
                        sums.set([emitter.add(a, b) for a, b in zip(sums.get(), terms, strict=True)])
            results = sums.get()
            if self.by_warp:
                results = [reduce(emitter.add, results)]
                for distance in (16, 8, 4, 2, 1):
                    results = [emitter.add(results[0], frame.exchange(results[0], distance))]
            with member.equals(0).then():
                frame.store(len(bases) - 1, bases[-1] + chunk.to(INT64) * chunk_stride.to(INT64), results)
