"""What both devices' resampling kernels share. They apply a formula to rows at twice their rate.

A kernel takes a tile of a row through three stages, with buffers between them: it reads the signals, computes the
formula at the even and odd samples of the doubled rate, and decimates those. Where a row ends, the buffers are padded,
so no formula knows of the ends.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .._graph.accuracy import carrier
from .._graph.derivatives import substituted
from .._graph.formula import Formula
from .._graph.real import Real, argument, convert, fma, keep_nan

REACH = 3  # of 12 taps, to either side, in samples of the lower rate
WINDOW = 2 * REACH + 1


class Filter(NamedTuple):
    """Sample n of the doubled rate meets sample t of the lower one at the tap n + 5 - 2t. The 12 taps are symmetric.

    An input is always upsampled, and a result decimated. Where that is not the filter's own direction, its transpose
    is applied, as a backward pass needs.
    """

    taps: tuple[float, ...]
    upsamples: bool


def _dot(taps: Sequence[float], samples: Sequence[Real]) -> Real:
    return reduce(lambda total, k: fma(samples[k], taps[k], total), range(1, len(taps)), samples[0] * taps[0])


class Stages:
    """The operands of `op` that have a filter are signals, and come first among its inputs and among its outputs.

    The other inputs are constant along a row, and the other outputs are summed along it.
    """

    def __init__(self, op: Formula, filters: Sequence[Filter | None]) -> None:
        self._op, self._inputs, self._result = op, [each for each in filters[: op.reads] if each], filters[op.reads]
        self.width, self.signals, self.has_result = op.inputs[0].width, len(self._inputs), self._result is not None
        self.sums = len(op.outputs) - self.has_result

    def _samples(self, count: int) -> tuple[Real, ...]:
        return tuple(argument(f"sample {k}", self.width) for k in range(count))

    def _formula(self, inputs: Sequence[Real], outputs: Sequence[Real], *parameters: Real) -> Formula:
        dtypes = (self.width.dtype,) * (len(inputs) + len(outputs))
        return Formula(self._op.name, tuple(inputs), parameters, tuple(outputs), dtypes)

    def copying(self, sources: Sequence[str], targets: Sequence[str]) -> Formula:
        samples = self._samples(len(sources))
        return Formula(self._op.name, samples, (), samples, (*sources, *targets))

    def doubling(self) -> Formula:
        """From a window of each signal to the result's even and odd sample, and then to each sum's term for both.

        The row's constants follow the op's parameters.
        """
        op, samples = self._op, self._samples(self.signals * WINDOW)

        def outputs(phase: int) -> list[Real]:
            upsampled = {
                x.key: _dot(taps[11 - phase :: -2], samples[k * WINDOW + phase :])
                for k, (x, (taps, _)) in enumerate(zip(op.inputs, self._inputs, strict=False))
            }
            return [substituted(output, upsampled) for output in op.outputs]

        pairs = list(zip(outputs(0), outputs(1), strict=True))
        results = [*(pairs[0] if self.has_result else ()), *(even + odd for even, odd in pairs[self.has_result :])]
        return self._formula(samples, results, *op.parameters, *op.inputs[self.signals :])

    def halving(self) -> Formula:
        """From a window of the even samples and one of the odd samples to the result."""
        samples, taps = self._samples(2 * WINDOW), (self._result or self._inputs[0]).taps
        total = _dot(taps[1::2], samples[1:]) + _dot(taps[::2], samples[WINDOW:])
        rounded = convert(total, carrier(dtype := self._op.dtypes[self._op.reads]))
        return self._formula(samples, [keep_nan(rounded, rounded)]).storing_last_as(dtype, 1)

    def padders(self, jit: Callable[..., Any], pitch: int) -> tuple[Any, Any]:
        """The padding of the signals' buffers, and that of the even and the odd one. Buffers are `pitch` apart.

        A filter repeats a row's end samples, so its transpose has to add what lies beyond an end to that end. It sees
        zeros there, but for the farthest sample that the end reaches, which nothing else does: that carries the sum.
        """
        taps = next((each.taps for each in self._inputs if not each.upsamples), ())  # only dy has those, and is first
        of_signals = [sum(taps[: 5 - 2 * t]) / taps[11] for t in range(REACH)] if taps else []
        taps = self._result.taps if self._result and self._result.upsamples else ()
        of_result = [sum(taps[n + 7 :: 2]) / taps[0] for n in range(2 * REACH - 1)] if taps else []
        number = np.dtype(self.width.dtype).type
        return (
            _padder(jit, pitch, self.signals, 1, 2 * REACH, tuple(map(number, of_signals)), number(0)),
            _padder(jit, pitch, 1, 2, REACH, tuple(map(number, of_result)), number(0)),
        )


def _padder(jit: Any, pitch: int, signals: int, phases: int, margin: int, folds: tuple[Any, ...], zero: Any) -> Any:
    """With `folds`, the first signal is padded for a transpose, and those weigh the samples nearest to an end."""
    reach, weights = len(folds), folds or (zero,)

    @jit
    def pad(buffers: Any, first: int, count: int, length: int) -> None:
        """The buffers hold `count` samples of a row from `first` on, and a margin to either side."""
        start, stop, last = phases * (first - margin), phases * (first + count + margin), phases * length - 1
        for signal in range(signals):

            def at(n: int) -> int:
                return (signal + n % phases) * pitch + (n - start) // phases  # noqa: B023

            transposed = signal == 0 and reach > 0
            for n in range(start, 0):
                buffers[at(n)] = zero if transposed else buffers[at(0)]
            for n in range(last + 1, stop):
                buffers[at(n)] = zero if transposed else buffers[at(last)]
            for k in range(reach if transposed else 0):
                if start <= -reach:
                    buffers[at(-reach)] += weights[k] * buffers[at(k)]
                if last + reach < stop:
                    buffers[at(last + reach)] += weights[k] * buffers[at(last - k)]

    return pad
