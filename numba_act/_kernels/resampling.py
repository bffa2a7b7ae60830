"""What both devices' resampling kernels share. They apply a formula to rows at twice their rate.

A kernel takes a tile of a row through three stages, with buffers between them: it reads the signals, computes the
formula at the even and odd samples of the doubled rate, and decimates those. Where a row ends, the buffers are padded,
so no formula knows of the ends.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .._graph.accuracy import Width, carrier
from .._graph.derivatives import substituted
from .._graph.formula import Formula
from .._graph.real import Real, argument, convert, fma, keep_nan

REACH = 3  # of 12 taps, to either side, in samples of the lower rate
WINDOW = 2 * REACH + 1
MARGIN = 2 * REACH  # what a buffer holds to either side of a tile, in samples of its own rate


class Filter(NamedTuple):
    """Sample n of the doubled rate meets sample t of the lower one at the tap n + 5 - 2t. The 12 taps are symmetric.

    An input is always upsampled, and a result decimated. Where that is not the filter's own direction, its transpose
    is applied, as a backward pass needs.
    """

    taps: tuple[float, ...]
    upsamples: bool


def _samples(count: int, width: Width) -> tuple[Real, ...]:
    return tuple(argument(f"sample {k}", width) for k in range(count))


def _dot(taps: Sequence[float], samples: Sequence[Real]) -> Real:
    return reduce(lambda total, k: fma(samples[k], taps[k], total), range(1, len(taps)), samples[0] * taps[0])


def moving(width: Width, sources: Sequence[str], targets: Sequence[str]) -> Formula:
    """It computes nothing, and so says only how numbers are loaded and stored."""
    samples = _samples(len(sources), width)
    return Formula("move", samples, (), samples, (*sources, *targets))


def halving(low_pass: Filter, width: Width, dtype: str) -> Formula:
    """From a window of the even samples and one of the odd samples to the result."""
    samples = _samples(2 * WINDOW, width)
    total = convert(_dot(low_pass.taps[1::2], samples[1:]) + _dot(low_pass.taps[::2], samples[WINDOW:]), carrier(dtype))
    return Formula("halve", samples, (), (keep_nan(total, total),), (width.dtype,) * len(samples) + (dtype,))


class Resampling(NamedTuple):
    """The operands of `op` that have a filter are signals, and come first among its inputs and among its outputs.

    The other inputs are constant along a row, and the other outputs are summed along it.
    """

    op: Formula
    filters: Sequence[Filter | None]

    @property
    def width(self) -> Width:
        return self.op.inputs[0].width

    @property
    def signals(self) -> list[Filter]:
        """The filters of the inputs."""
        return [each for each in self.filters[: self.op.reads] if each]

    @property
    def result(self) -> Filter | None:
        return self.filters[self.op.reads]

    @property
    def sums(self) -> int:
        return self.filters[self.op.reads :].count(None)

    def doubling(self) -> Formula:
        """From a window of each signal to the result's even and odd sample, and then to each sum's term for both.

        The row's constants follow the op's parameters.
        """
        op, signals, results = self.op, self.signals, len(self.op.outputs) - self.sums
        samples = _samples(len(signals) * WINDOW, self.width)

        def at(phase: int) -> list[Real]:
            upsampled = {
                op.inputs[k].key: _dot(taps[11 - phase :: -2], samples[k * WINDOW + phase :])
                for k, (taps, _) in enumerate(signals)
            }
            return [substituted(output, upsampled) for output in op.outputs]

        even, odd = at(0), at(1)
        outputs = *even[:results], *odd[:results], *map(Real.__add__, even[results:], odd[results:])
        dtypes = (self.width.dtype,) * (len(samples) + len(outputs))
        return Formula(op.name, samples, op.parameters + op.inputs[len(signals) :], outputs, dtypes)


def signal_padder(low_pass: Filter, width: Width) -> Callable[..., None]:
    taps = low_pass.taps
    folds = [] if low_pass.upsamples else [sum(taps[: 5 - 2 * t]) / taps[11] for t in range(REACH)]
    return _padder(width, 1, 0, folds)


def result_padder(low_pass: Filter, width: Width, pitch: int) -> Callable[..., None]:
    """The odd samples lie `pitch` after the even ones."""
    taps = low_pass.taps
    folds = [sum(taps[n + 7 :: 2]) / taps[0] for n in range(2 * REACH - 1)] if low_pass.upsamples else []
    return _padder(width, 2, pitch, folds)


def _padder(width: Width, phases: int, pitch: int, folds: Sequence[float]) -> Callable[..., None]:
    """A function for either device to compile, which fills what a buffer holds beyond the ends of its row.

    A filter repeats a row's end samples, so its transpose has to add what lies beyond an end to that end. It sees
    zeros there, but for the farthest sample that the end reaches, which nothing else does: that carries the sum. The
    `folds` of a transpose weigh the samples nearest to the end in that sum.
    """
    number, reach = np.dtype(width.dtype).type, len(folds)
    is_transposed, weights, zero = reach > 0, tuple(map(number, folds)), number(0)

    def pad(buffer: Any, first: int, count: int, length: int) -> None:
        def at(n: int) -> int:
            return n % phases * pitch + n // phases

        def pad_end(end: int, outward: int, room: int) -> None:
            filler, folded = zero if is_transposed else buffer[at(end)], zero
            for k in range(MARGIN):
                if is_transposed and k < min(reach, phases * length):
                    folded += weights[k] * buffer[at(end - outward * k)]
                if k < room:
                    buffer[at(end + outward * (k + 1))] = folded if k + 1 == reach else filler

        after = phases * (length - first - count)  # the row's samples beyond this tile
        if first == 0:
            pad_end(MARGIN, -1, MARGIN)
        if after < MARGIN:
            pad_end(MARGIN + phases * count + after - 1, 1, MARGIN - after)

    return pad
