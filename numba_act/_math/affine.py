"""α + βx as the base of a power, which may be in range where the base itself is not."""

import math
import sys

from .._graph.accuracy import wanted
from .._graph.real import Number, Real, as_real, clip, fma, maximum, unwidened
from .arithmetic import rescaling
from .unbounded import Gain, bounded, is_extreme


class Affine:
    """`rounded` is the plain sum. `scaled` is the sum times 2^shift, and keeps its digits if the parameters strain."""

    def __init__(self, alpha: Number, beta: Number, x: Real) -> None:
        self.rounded = fma(beta, x, alpha)
        self.scaled = self.rounded
        self.shift: Real | None = None
        self._back: Number = 1  # 2^(-shift / 2)
        if wanted().strain:
            self._rescale(alpha, beta, x)

    def _rescale(self, alpha: Number, beta: Number, x: Real) -> None:
        size = abs(self.rounded)
        smallest = x.width.smallest_normal
        # Beside a larger α, the sum can be tiny only by being exactly 0.
        alpha_is_tiny = abs(as_real(alpha)) < smallest * 4.0 ** (x.width.fraction_bits + 2)
        underflowed = (size < smallest) & alpha_is_tiny
        overflowed = (size == math.inf) & (abs(x) < math.inf)
        scale, self._back, exponent = rescaling(underflowed, overflowed)
        scaled_beta = beta * scale
        if is_extreme():
            scaled_beta = clip(scaled_beta, -sys.float_info.max, sys.float_info.max)
        self.scaled = fma(scaled_beta, x * scale, alpha * scale * scale)
        self.shift = exponent + exponent

    def times(self, gain: Gain) -> Real:
        return bounded(gain * self.scaled * self._back * self._back)

    def exceeds(self, floor: Number) -> Real:
        """Whether it is above both this and 0."""
        above = unwidened(self.rounded) > maximum(floor, 0)
        if self.shift is None:
            return above
        return above | ((floor <= 0) & (self.scaled > 0))  # the plain sum may have underflowed to 0
