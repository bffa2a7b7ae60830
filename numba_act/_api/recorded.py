"""One recording of a user's formula, as an op that kernels are made from. Users never hold one."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from .._graph.accuracy import DOUBLE, accuracy_for, wanting
from .._graph.arms import unmarked, with_stated_slope
from .._graph.derivatives import outline
from .._graph.real import Real, argument
from .defined import Defined
from .definition import Definition
from .registry import register

if TYPE_CHECKING:
    from .._formulas.steps import Recording

user_ids = itertools.count(-1, -1)


class Recorded(Defined):
    def __init__(
        self, name: str, inputs: int, defaults: Mapping[str, float], recordings: Sequence["Recording"]
    ) -> None:
        """`recordings` has the value's, and the slope's if that is stated."""
        self._recordings, self._arity = recordings, inputs + len(defaults)
        slope = self._slope if len(recordings) > 1 else None
        super().__init__(Definition(next(user_ids), name, self._value, slope, spoilers=self._spoilers), defaults, None)
        register(self)

    def _value(self, *numbers: Real) -> Any:
        first, *others = self._recordings[0].values(*numbers)
        if self._definition.slope:
            return with_stated_slope(first, numbers[0])
        return (first, *others) if others else first

    def _slope(self, *numbers: Real) -> Real:
        return self._recordings[1].values(*numbers)[0]

    def _spoilers(self, part: str, *numbers: Real) -> list[list[Real]]:
        """A slope is NaN where the value is, and a stated one also where its own formula says."""
        spoilers = self._recordings[0].spoilers(*numbers)
        if part == "value" or not self._definition.slope:
            return spoilers
        both = spoilers[0] + self._recordings[1].spoilers(*numbers)[0]
        return [list({probe.key: probe for probe in both}.values())]

    def _hands_on_nan_of(self, positions: Sequence[int]) -> bool:
        results = self._recordings[0].results
        return all({probe.position for probe in result.spoilers} == set(positions) for result in results)

    def graphs(self) -> list[Real]:
        """What the user wrote, in float64, with nothing that is derived or added."""
        numbers = [argument(str(k), DOUBLE) for k in range(self._arity)]
        with wanting(accuracy_for("float64", "default", cuda=False)):
            return unmarked([result for each in self._recordings for result in each.values(*numbers)])

    @cached_property
    def _identity(self) -> str:
        results = [result for each in self._recordings for result in each.results]
        spoiled_by = [sorted({probe.position for probe in result.spoilers} - {None}) for result in results]  # type: ignore[type-var]
        return f"{self.name}#{digest_of([outline(self.graphs()), repr(spoiled_by)])}"


def digest_of(words: Sequence[str]) -> str:
    return sha256(" ".join(words).encode()).hexdigest()[:16]
