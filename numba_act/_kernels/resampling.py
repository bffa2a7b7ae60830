"""What both devices' resampling kernels share. They apply a formula to rows at twice their rate.

A kernel takes a tile of a row through three stages, with buffers between them: it reads the signals, computes the
formula at the even and odd samples of the doubled rate, and decimates those. Where a row ends, the buffers are padded,
so no formula knows of the ends.

A filter's taps are constants of the kernel, or are given with the call. Then the kernel first copies them to a table,
one for each operand that has a filter, and they are the last parameters of its formulas.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph.accuracy import Width, carrier
from .._graph.formula import Formula
from .._graph.real import Real, argument, convert, fma, keep_nan, substituted
from .primitives.loops import unroll_loops

TAPS = 12
REACH = 3  # of the taps, to either side, in samples of the lower rate
WINDOW = 2 * REACH + 1
MARGIN = 2 * REACH  # what a buffer holds to either side of a tile, in samples of its own rate
_CENTRE = TAPS // 2 - 1  # the tap at which sample 2t of the doubled rate meets sample t of the lower one
_BELOW_ROUNDING = 128  # a tap that is this many times smaller than the rounding of the largest changes no result


class Filter(NamedTuple):
    """Sample n of the doubled rate meets sample t of the lower one at the tap n + 5 - 2t.

    An input is always upsampled, and a result decimated. Where that is not the filter's own direction, its transpose
    is applied, as a backward pass needs.
    """

    taps: tuple[float, ...] | None  # symmetric ones; or None for any, which are given with the call
    upsamples: bool

    @property
    def gain(self) -> int:
        """What given taps are multiplied by. Upsampling makes up for the zeros that it puts between the samples."""
        return 2 if self.upsamples else 1


def _taps_of(low_pass: Filter, name: str, width: Width) -> tuple[Sequence[Real | float], tuple[Real, ...]]:
    """The taps in a formula, and the parameters that it needs for them."""
    if low_pass.taps:
        return low_pass.taps, ()
    given = tuple(argument(f"tap {k} of {name}", width) for k in range(TAPS))
    return given, given


def _samples(count: int, width: Width) -> tuple[Real, ...]:
    return tuple(argument(f"sample {k}", width) for k in range(count))


def _dot(taps: Sequence[Real | float], samples: Sequence[Real]) -> Real:
    """Of the taps and as many of the first samples."""
    total = samples[0] * taps[0]
    for k in range(1, len(taps)):
        total = fma(samples[k], taps[k], total)
    return total


def moving(width: Width, sources: Sequence[str], targets: Sequence[str]) -> Formula:
    """It computes nothing, and so says only how numbers are loaded and stored."""
    samples = _samples(len(sources), width)
    return Formula("move", samples, (), samples, (*sources, *targets))


def halving(low_pass: Filter, width: Width, dtype: str) -> Formula:
    """From a window of the even samples and one of the odd samples to the result."""
    samples = _samples(2 * WINDOW, width)
    taps, parameters = _taps_of(low_pass, "the result", width)
    from_even = _dot(taps[1::2], samples[1:])
    from_odd = _dot(taps[0::2], samples[WINDOW:])
    total = convert(from_even + from_odd, carrier(dtype))
    dtypes = (width.dtype,) * len(samples) + (dtype,)
    return Formula("halve", samples, parameters, (keep_nan(total, total),), dtypes)


class Table(NamedTuple):
    """How a kernel comes by the given taps of one operand's filter."""

    source: int  # the input that holds them
    gain: int
    is_transposed: bool


class Resampling(NamedTuple):
    """The operands of `op` that have a filter are signals, and come first among its inputs and among its outputs.

    The other inputs are constant along a row, and the other outputs are summed along it. If taps are given, the last
    two inputs are where they start: the upsampling filter's, and then the decimating one's.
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
        """The filter of the first output, unless all the outputs are sums."""
        return self.filters[self.op.reads]

    @property
    def sums(self) -> int:
        return self.filters[self.op.reads :].count(None)

    @property
    def tables(self) -> list[Table]:
        """One for each signal, and then one for the result. There are none if the taps are constants."""
        reads = self.op.reads
        tables = []
        for k, low_pass in enumerate(self.filters):
            if low_pass and low_pass.taps is None:
                source = reads - 2 if low_pass.upsamples else reads - 1
                is_result = k >= reads
                tables.append(Table(source, low_pass.gain, is_transposed=low_pass.upsamples == is_result))
        return tables

    def doubling(self) -> Formula:
        """From a window of each signal to the result's even and odd sample, and then to each sum's term for both.

        The row's constants follow the op's parameters, and the signals' given taps follow those.
        """
        op = self.op
        signals = self.signals
        samples = _samples(len(signals) * WINDOW, self.width)
        parameters = op.parameters + op.inputs[len(signals) :]
        taps_of_signals = []
        for k, low_pass in enumerate(signals):
            taps, given = _taps_of(low_pass, f"signal {k}", self.width)
            taps_of_signals.append(taps)
            parameters += given

        def outputs_at(phase: int) -> list[Real]:
            upsampled = {}
            for k, taps in enumerate(taps_of_signals):
                every_other_tap = taps[TAPS - 1 - phase :: -2]
                upsampled[op.inputs[k].key] = _dot(every_other_tap, samples[k * WINDOW + phase :])
            return [substituted(output, upsampled) for output in op.outputs]

        even = outputs_at(0)
        odd = outputs_at(1)
        results = len(op.outputs) - self.sums
        terms = [even[k] + odd[k] for k in range(results, len(op.outputs))]
        outputs = (*even[:results], *odd[:results], *terms)
        dtypes = (self.width.dtype,) * (len(samples) + len(outputs))
        return Formula(op.name, samples, parameters, outputs, dtypes)


def end_keeper(width: Width) -> Callable[..., None]:
    """A function for either device to compile, which readies the table of a filter that is applied transposed.

    A padder divides by the end taps. So one that is 0, or nearly, is raised to far below the filter's own rounding.
    """
    least_share = np.dtype(width.dtype).type(np.finfo(width.dtype).eps / _BELOW_ROUNDING)

    def keep_ends(table: Any) -> None:
        largest = abs(table[0])
        for k in range(1, TAPS):
            largest = max(largest, abs(table[k]))
        least = largest * least_share
        if abs(table[0]) < least:
            table[0] = least
        if abs(table[TAPS - 1]) < least:
            table[TAPS - 1] = least

    return keep_ends


def signal_padder(low_pass: Filter, width: Width) -> Callable[..., None]:
    """For the buffer of an input, whose samples are of the lower rate."""
    beyond = [] if low_pass.upsamples else [range(_CENTRE - 2 * t) for t in range(REACH)]
    return _padder(low_pass, width, phases=1, pitch=0, beyond=beyond, farthest=TAPS - 1)


def result_padder(low_pass: Filter, width: Width, pitch: int) -> Callable[..., None]:
    """For the buffers of the doubled rate, where the odd samples lie `pitch` after the even ones."""
    beyond = [range(n + _CENTRE + 2, TAPS, 2) for n in range(2 * REACH - 1)] if low_pass.upsamples else []
    return _padder(low_pass, width, phases=2, pitch=pitch, beyond=beyond, farthest=0)


def _padder(
    low_pass: Filter, width: Width, phases: int, pitch: int, beyond: Sequence[range], farthest: int
) -> Callable[..., None]:
    """A function for either device to compile, which fills what a buffer holds beyond the ends of its row.

    A filter repeats a row's end samples, so its transpose has to add what lies beyond an end to that end. It sees
    zeros there, but for the farthest sample that the end reaches, which nothing else does: that carries the sum.

    For each of the samples nearest to a row's start, `beyond` has the taps that lead past the start. The start meets
    the farthest sample at the tap `farthest`. At the row's other end, the taps count backwards.
    """
    number = np.dtype(width.dtype).type
    zero = number(0)
    reach = len(beyond)
    is_transposed = reach > 0
    is_given = low_pass.taps is None
    leads_past = tuple(k in span for span in beyond for k in range(TAPS))
    taps = low_pass.taps or (1.0,) * TAPS
    weights = tuple(number(sum(taps[k] for k in span) / taps[farthest]) for span in beyond)

    def pad(buffer: Any, table: Any, first: int, count: int, length: int) -> None:
        # The tile has `count` samples of the lower rate, from `first`, in a row of `length`.
        def at(n: int) -> int:
            return n % phases * pitch + n // phases

        def tap(k: int, outward: int) -> Any:
            return table[k if outward < 0 else TAPS - 1 - k]

        def weight(k: int, outward: int) -> Any:
            if not is_given:
                return weights[k]
            total = zero
            for each in range(TAPS):
                if leads_past[k * TAPS + each]:
                    total += tap(each, outward)
            return total

        def pad_end(end: int, outward: int, room: int) -> None:
            # `outward` is -1 at the row's start and 1 at its end. The buffer has `room` for that many samples there.
            filler = zero if is_transposed else buffer[at(end)]
            folded = zero
            for k in range(MARGIN):
                if is_transposed and k < min(reach, phases * length):
                    folded += weight(k, outward) * buffer[at(end - outward * k)]
                if is_given and k + 1 == reach and folded != 0:  # a filter of only zeros has no end to divide by
                    folded /= tap(farthest, outward)
                if k < room:
                    buffer[at(end + outward * (k + 1))] = folded if k + 1 == reach else filler

        after = phases * (length - first - count)  # the row's samples beyond this tile
        if first == 0:
            pad_end(MARGIN, -1, MARGIN)
        if after < MARGIN:
            pad_end(MARGIN + phases * count + after - 1, 1, MARGIN - after)
        if is_given:
            unroll_loops()

    return pad
