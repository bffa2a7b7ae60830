"""The accuracy contract: how error is measured, how much is allowed, and what must hold exactly.

Like the references it runs on any `Arithmetic`, so the tests, `grade` and the sweep on a GPU apply the same text.
"""

from dataclasses import dataclass, field
from math import nan
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ._arithmetic import Arithmetic, Numbers
from ._references import REFERENCES, Reference

DTYPES = tuple(map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)))
PRECISIONS = ("default", "high", "fast")

VALUE_ULPS = 4.0
SLOPE_ULPS = 8.0
ROUNDED_ULPS = 0.51
FAST_TOLERANCE = 1e-4
CROSSING_RANGE = (-3, 0)
CROSSING_FLOOR = 1 / 8


class Verdict(NamedTuple):
    """What the contract says of each result."""

    error: Numbers  # comparable with `Contract.bound`; 0 for special values, which are only right or wrong
    wrong_special: Numbers
    out_of_range: Numbers


@dataclass(frozen=True)
class Contract:
    """What is promised of one op's value or slope in one dtype."""

    name: str
    backward: bool
    dtype: np.dtype
    parameters: dict[str, float] = field(default_factory=dict, hash=False)  # those that differ from the defaults

    @property
    def reference(self) -> Reference:
        return REFERENCES[self.name]

    def is_absolute(self, precision: str) -> bool:
        """Whether error is counted as a share of the tolerance of "fast", instead of in ULP."""
        return precision == "fast" and self.dtype != np.float64

    def bound(self, precision: str) -> float:
        if self.is_absolute(precision):
            return 1.0
        if self.dtype.itemsize == 2 or (self.dtype == np.float32 and precision == "high"):
            return ROUNDED_ULPS
        return SLOPE_ULPS if self.backward else VALUE_ULPS

    def arguments(self, m: Arithmetic) -> dict[str, Numbers]:
        return {name: m.number(float(value)) for name, value in (self.reference.defaults | self.parameters).items()}

    def exact(self, m: Arithmetic, x: Numbers, arguments: dict[str, Numbers] | None = None) -> Numbers:
        unknown = m.isnan(x)
        value, slope = self.reference.formula(m, m.where(unknown, 1, x), **(arguments or self.arguments(m)))
        if not self.backward:
            return m.where(unknown, nan, value)
        return m.where(unknown, nan if self.reference.slope_reads_x else slope, slope)

    def judge(self, m: Arithmetic, x: Numbers, exact: Numbers, result: Numbers, precision: str) -> Verdict:
        got = m.number(result)
        error = m.divide(self._distance(m, exact, got), self._unit(m, x, exact, got, precision))
        error = m.where(m.isnan(error), np.inf, error)

        special = m.isnan(x) | m.isinf(x) | m.isnan(exact) | ((x == 0) & m.isinf(exact))
        right = (got == exact) | (m.isnan(got) & m.isnan(exact))
        # A limit such as 0, 1 or inf must be met exactly. One such as selu's cannot be, so it gets the usual bound.
        right = right | ((exact != m.floor(exact)) & (error <= self.bound(precision)))
        wrong_special = special & ~right
        if self.reference.never_negative_zero and not self.backward:
            wrong_special = wrong_special | ((got == 0) & m.signbit(result))

        low, high = self.reference.slopes if self.backward else self.reference.values
        if self.parameters:
            low = -np.inf
            high = np.inf
        return Verdict(m.where(special, 0, error), wrong_special, (got < low) | (got > high))

    def _distance(self, m: Arithmetic, exact: Numbers, got: Numbers) -> Numbers:
        """|got − exact|, where an infinite result stands for every number from one step past the largest float."""
        info = ml_dtypes.finfo(self.dtype)
        beyond = 2 * m.binade(m.number(float(info.max)))
        shortfall = beyond - m.where(got > 0, exact, -exact)
        return m.where(m.isinf(got), m.where(shortfall < 0, 0, shortfall), abs(got - exact))

    def _unit(self, m: Arithmetic, x: Numbers, exact: Numbers, got: Numbers, precision: str) -> Numbers:
        """One ULP of the exact value, or the tolerance of "fast"."""
        info = ml_dtypes.finfo(self.dtype)
        smallest_normal = float(info.smallest_normal)
        largest = float(info.max)
        size = m.clip(abs(exact), smallest_normal, largest)
        binade = m.binade(size)
        # A reference of 1 may be 1 − 1e-40, rounded. So a result under a power of two is held to the spacing there.
        binade = m.where((size == binade) & (abs(got) < size) & (size > smallest_normal), binade / 2, binade)
        if self.backward and self.reference.slope_crosses_zero:
            z = x * self.parameters.get("beta", 1)
            near_crossing = (z >= CROSSING_RANGE[0]) & (z <= CROSSING_RANGE[1])
            binade = m.where(near_crossing, m.maximum(binade, CROSSING_FLOOR), binade)
        if self.reference.terms_cancel:
            binade = m.maximum(binade, 1 if self.backward else m.binade(m.clip(abs(x), smallest_normal, largest)))
        ulp = binade * float(info.eps)
        return m.maximum(ulp, FAST_TOLERANCE * m.maximum(size, 1)) if self.is_absolute(precision) else ulp
