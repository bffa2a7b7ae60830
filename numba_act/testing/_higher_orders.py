"""The contract for derivatives from the second up."""

from dataclasses import dataclass, field, replace
from math import inf, nan

import ml_dtypes
import numpy as np

from ._arithmetic import Arithmetic, Numbers
from ._contract import Contract
from ._references import ANY, REFERENCES, Reference
from ._series import Series, series_arithmetic

BOUNDED_ORDERS = (2, 3, 4)
TOLERANCES = {"float32": 1e-5, "float64": 1e-13}  # of max(1, |exact|); 16-bit results get a ULP of that
TAIL = 8  # from here on the tolerance is of |exact|, where that is a normal number
_FAR = 1e60  # where a limit is read off: every derivative there is constant, or beyond 1e±50


@dataclass(frozen=True)
class HigherOrder(Contract):
    """Its errors are in ULP, taken at the size that the tolerance is a share of. Every precision has the same bound."""

    order: int = field(kw_only=True)

    @property
    def reference(self) -> Reference:
        return replace(REFERENCES[self.name], slopes=ANY, slope_crosses_zero=False)

    def is_absolute(self, precision: str) -> bool:
        return False

    def bound(self, precision: str) -> float:
        return TOLERANCES[self.dtype.name] / float(np.finfo(self.dtype).eps) if self.dtype.itemsize > 2 else 1.0

    def exact(self, m: Arithmetic, x: Numbers, arguments: dict[str, Numbers] | None = None) -> Numbers:
        far = 0 if self.reference.oscillates else m.clip(x, -_FAR, _FAR)  # a wave has no limit, so 0 stands in
        at = m.where(m.isnan(x), 1, m.where(m.isinf(x), far, x))
        line = Series(m, [at, m.number(1)], self.order)
        slope = line.like(self.reference.formula(series_arithmetic(line), line, **(arguments or self.arguments(m)))[1])
        result = slope.derivative(self.order - 1)
        limit = m.where(abs(result) < 1e-50, 0, m.where(abs(result) > 1e50, result * inf, result))
        return m.where(m.isnan(x) | m.isnan(slope.derivative(0)), nan, m.where(m.isinf(x), limit, result))

    def _unit(self, m: Arithmetic, x: Numbers, exact: Numbers, got: Numbers, precision: str) -> Numbers:
        info = ml_dtypes.finfo(self.dtype)
        in_tail = (abs(x) >= TAIL) & (abs(exact) >= float(info.smallest_normal))
        floor = 1 if self.reference.oscillates else m.where(in_tail, 0, 1)
        return m.binade(m.clip(abs(exact), floor, float(info.max))) * float(info.eps)


def contract_for(name: str, order: int, dtype: np.dtype) -> Contract:
    return Contract(name, bool(order), dtype) if order < 2 else HigherOrder(name, True, dtype, order=order)
