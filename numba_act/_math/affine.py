"""α + βx as the base of a power, which may be in range where the base itself is not."""

import math
import sys

from .._graph.accuracy import wanted
from .._graph.real import Number, Real, as_usual, clip, fma, maximum
from .arithmetic import rescaling
from .unbounded import Gain, bounded, is_extreme


class Affine:
    """`rounded` is the plain sum. `scaled` is the sum times 2^shift, and keeps its digits if the parameters strain."""

    def __init__(self, alpha: Number, beta: Number, x: Real) -> None:
        self.rounded = self.scaled = fma(beta, x, alpha)
        self.shift: Real | None = None
        self._back: Number = 1
        if wanted().strain:
            size = abs(self.rounded)
            overflowed = (size == math.inf) & (abs(x) < math.inf)
            scale, self._back, step = rescaling(size < size.width.smallest_normal, overflowed)
            slope = clip(beta * scale, -sys.float_info.max, sys.float_info.max) if is_extreme() else beta * scale
            self.scaled, self.shift = fma(slope, x * scale, alpha * scale * scale), step + step

    def times(self, gain: Gain) -> Real:
        return bounded(gain * self.scaled * self._back * self._back)

    def exceeds(self, floor: Number) -> Real:
        """Whether it is above both this and 0."""
        above = as_usual(self.rounded) > maximum(floor, 0)
        return above if self.shift is None else above | ((floor <= 0) & (self.scaled > 0))
