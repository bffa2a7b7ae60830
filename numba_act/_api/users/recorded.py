"""One recording of a user's formula, as a definition that kernels are made from."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from ..._definitions.definition import AS_WRITTEN, Definition, Part
from ..._graph.accuracy import DOUBLE, accuracy_for, wanting
from ..._graph.arms import unmarked, with_stated_slope
from ..._graph.outline import outline
from ..._graph.real import Real, argument

if TYPE_CHECKING:
    from ..._formulas.expressions import Recording

user_ids = itertools.count(-1, -1)


class Recorded(Definition):
    def __init__(
        self, name: str, inputs: Sequence[str], defaults: Mapping[str, float], recordings: Sequence[Recording]
    ) -> None:
        """`recordings` has the value's, and the slope's if that is stated."""
        self.recordings = recordings
        slope = self._slope if len(recordings) > 1 else None
        super().__init__(
            next(user_ids), name, self._value, slope, inputs, defaults, AS_WRITTEN, spoilers=self._spoilers
        )

    def _value(self, *numbers: Real) -> Any:
        first, *others = self.recordings[0].values(*numbers)
        if self.slope:
            return with_stated_slope(first, numbers[0])
        return (first, *others) if others else first

    def _slope(self, *numbers: Real) -> Real:
        return self.recordings[1].values(*numbers)[0]

    def _spoilers(self, part: Part, *numbers: Real) -> list[list[Real]]:
        """A slope is NaN where the value is, and a stated one also where its own formula says."""
        spoilers = self.recordings[0].spoilers(*numbers)
        if part == "value" or not self.slope:
            return spoilers
        both = spoilers[0] + self.recordings[1].spoilers(*numbers)[0]
        return [list({probe.key: probe for probe in both}.values())]

    def hands_on_nan_of(self, positions: Sequence[int]) -> bool:
        results = self.recordings[0].results
        return all({probe.position for probe in result.spoilers} == set(positions) for result in results)

    def graphs(self) -> list[Real]:
        """What the user wrote, in float64, with nothing that is derived or added."""
        numbers = [argument(str(k), DOUBLE) for k in range(len(self.inputs) + len(self.defaults))]
        with wanting(accuracy_for("float64", "default", cuda=False)):
            return unmarked([result for each in self.recordings for result in each.values(*numbers)])

    @cached_property
    def identity(self) -> str:
        """A digest of its graphs, and of the arguments whose NaN always spoils each."""
        spoiled_by = [
            sorted(probe.position for probe in result.spoilers if probe.position is not None)
            for recording in self.recordings
            for result in recording.results
        ]
        return f"{self.name}#{digest_of([outline(self.graphs()), repr(spoiled_by)])}"


def digest_of(words: Sequence[str]) -> str:
    return sha256(" ".join(words).encode()).hexdigest()[:16]
