"""α + βx as the base of a power, which may be in range where the base itself is not."""

import math
import sys

from .._graph.accuracy import wanted
from .._graph.real import Number, Real, clip, fma, lift, maximum, unwidened
from .arithmetic import rescaling
from .unbounded import Gain, bounded, is_extreme


class Affine:
    """`rounded` is the plain sum. `scaled` is the sum times 2^shift, and keeps its digits if the parameters strain."""

    def __init__(self, alpha: Number, beta: Number, x: Real) -> None:
        self.rounded = self.scaled = fma(beta, x, alpha)
        self.shift: Real | None = None
        self._back: Number = 1
        if wanted().strain:
            size, width = abs(self.rounded), x.width
            # Beside a larger α, the sum can be tiny only by being exactly 0.
            underflowed = (size < width.smallest_normal) & (
                abs(lift(alpha)[0]) < width.smallest_normal * 4.0 ** (width.fraction_bits + 2)
            )
            overflowed = (size == math.inf) & (abs(x) < math.inf)
            scale, self._back, step = rescaling(underflowed, overflowed)
            slope = clip(beta * scale, -sys.float_info.max, sys.float_info.max) if is_extreme() else beta * scale
            self.scaled, self.shift = fma(slope, x * scale, alpha * scale * scale), step + step

    def times(self, gain: Gain) -> Real:
        return bounded(gain * self.scaled * self._back * self._back)

    def exceeds(self, floor: Number) -> Real:
        """Whether it is above both this and 0."""
        above = unwidened(self.rounded) > maximum(floor, 0)
        return above if self.shift is None else above | ((floor <= 0) & (self.scaled > 0))
