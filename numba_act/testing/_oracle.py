"""Applies the contract to NumPy arrays: in float64 for the narrower types, in mpmath for float64."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from ._arithmetic import FLOAT64, MPMATH, Numbers
from ._contract import Contract, Verdict
from ._references import PI


class Tally(NamedTuple):
    """The verdicts on many results, summed up."""

    worst_error: float
    worst_input: float
    wrong_specials: int
    out_of_range: int


class Oracle:
    """Knows the exact results for `x`, and judges any number of attempts at them."""

    @np.errstate(all="ignore")
    def __init__(self, contract: Contract, x: np.ndarray) -> None:
        self.contract = contract
        self.m = m = MPMATH if contract.dtype == np.float64 else FLOAT64
        self.inputs = x.astype(np.float64)
        self.x = m.number(self.inputs)
        self.exact = contract.exact(m, self.x)
        if contract.parameters:
            corners = [self.exact, *self._within_one_rounding()]
            self.lowest = reduce(m.minimum, corners)
            self.highest = reduce(m.maximum, corners)
            self.on_domain_edge = reduce(np.logical_or, [m.isnan(each) != m.isnan(self.exact) for each in corners])

    @np.errstate(all="ignore")
    def judge(self, result: np.ndarray, precision: str = "default") -> Verdict:
        result = result.astype(np.float64)
        exact = self._nearest_allowed(result) if self.contract.parameters else self.exact
        error, wrong_special, out_of_range = self.contract.judge(self.m, self.x, exact, result, precision)
        return Verdict(error.astype(np.float64), wrong_special, out_of_range)

    def tally(self, result: np.ndarray, precision: str = "default") -> Tally:
        error, wrong_special, out_of_range = self.judge(result, precision)
        worst = error.argmax()
        faults = (np.count_nonzero(wrong_special), np.count_nonzero(out_of_range))
        return Tally(float(error[worst]), float(self.inputs[worst]), *map(int, faults))

    def _nearest_allowed(self, result: np.ndarray) -> Numbers:
        m = self.m
        got = self.m.number(result)
        nearest = m.where(np.isfinite(self.inputs), m.clip(got, self.lowest, self.highest), self.exact)
        # Where one rounding decides between NaN and a number, as for √(x² + b) with b < 0, nothing is promised.
        return m.where(self.on_domain_edge, got, nearest)

    def _within_one_rounding(self) -> Iterator[Numbers]:
        """The function with each parameter, and its inner expression, moved by one rounding either way."""
        arguments = self.contract.arguments(self.m)
        for inner_side, *sides in product((-1, 1), repeat=1 + len(arguments)):
            moved = {name: self._round(arguments[name], side) for name, side in zip(arguments, sides, strict=True)}
            yield self.contract.exact(replace(self.m, inner=partial(self._round, side=inner_side)), self.x, moved)
        if self.contract.reference.oscillates:  # so its extremes may lie between those corners
            for eighths in range(4):
                yield self.contract.exact(replace(self.m, inner=partial(self._towards_phase, eighths)), self.x)

    def _towards_phase(self, eighths: int, angle: Numbers) -> Numbers:
        """This many eighths of a turn, if two roundings can bring the angle there, give or take half turns."""
        m = self.m
        half_turn = self.m.number(PI)
        phase = half_turn * eighths / 4
        past = m.where(m.isinf(angle), 0, angle - phase) / half_turn
        distance = abs(past - m.floor(past + 0.5)) * half_turn
        return m.where(distance <= abs(angle) * float(self._working.eps), phase, angle)

    @property
    def _working(self) -> np.finfo:
        return np.finfo(np.float64 if self.contract.dtype == np.float64 else np.float32)

    def _round(self, value: Numbers, side: int) -> Numbers:
        """`value` moved as far as a rounding can move it, away from zero (side 1) or towards it (side −1)."""
        m = self.m
        info = self._working
        size = abs(value)
        moved = m.maximum(size + side * m.maximum(size, float(info.smallest_normal)) * float(info.eps) / 2, 0)
        if side > 0:
            moved = m.where(moved > float(info.max), np.inf, moved)
        return m.where((size == 0) | m.isinf(size), value, m.where(value < 0, -moved, moved))
