"""Recurrences: formulas that carry numbers from each step of one axis, called time, to the next.

A lane is one position on the other axes, such as one neuron of one sample. Lanes are independent.

A backward pass needs each step's states, last step first, and nobody has kept them. So it replays the forward pass
twice. The first time it saves a checkpoint before each segment of a few steps. Then it takes the segments from the
last to the first: it replays one from its checkpoint, keeps those few states at hand, and steps back through them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

from .._graph.formula import Formula
from .._graph.real import Real
from .axes import Axis


class Carry(NamedTuple):
    """A number that each step hands to the next."""

    value: Real  # an argument. It starts as the input that it is, or as 0 if it is no input
    following: Real


class Time(NamedTuple):
    """The axis that is scanned."""

    axis: Axis
    reverse: bool  # the states run from its end to its start
    segment: int  # the steps from one checkpoint to the next, as the backend chose them


@dataclass(frozen=True, eq=False)
class Recurrence(Formula):
    """Its operands come in five groups, and only the first and the third move with time:

    - the `moving` inputs
    - the other inputs, which are fixed, or are what a carried number starts as
    - the `stacked` outputs, which each step gives
    - the ends: outputs that are the last values of carried numbers
    - in a backward pass, the checkpoints of each state, as a dense array of (segments, lanes)
    """

    moving: int
    stacked: int
    states: tuple[Carry, ...]
    adjoints: tuple[Carry, ...]  # these run the other way, so only a backward pass has any

    @cached_property
    def digest(self) -> str:
        keys = b"".join(node.key for carry in self.states + self.adjoints for node in carry)
        counts = self.moving, self.stacked, len(self.states)
        return blake2b(keys + repr((super().digest, counts)).encode(), digest_size=16).hexdigest()

    @property
    def is_backward(self) -> bool:
        return bool(self.adjoints)

    @cached_property
    def first_end(self) -> int:
        """Among the operands."""
        return self.reads + self.stacked

    @cached_property
    def first_checkpoint(self) -> int:
        """Likewise."""
        return len(self.dtypes) - (len(self.states) if self.is_backward else 0)

    @cached_property
    def fixed(self) -> tuple[Real, ...]:
        carried = {carry.value.key for carry in self.states + self.adjoints}
        return tuple(node for node in self.inputs[self.moving :] if node.key not in carried)

    @cached_property
    def held(self) -> tuple[Real, ...]:
        """What a lane keeps from its first step to its last: the fixed inputs, the states and the adjoints."""
        return self.fixed + values_of(self.states + self.adjoints)

    @cached_property
    def step(self) -> Formula:
        """From the moving and the fixed inputs and the states, to the stacked outputs and the next states.

        In a backward pass it is the replay, whose stacked outputs are the states that it was given.
        """
        if self.is_backward:
            return self._one_step("replay", (), values_of(self.states), dtypes_of(values_of(self.states)), self.states)
        return self._one_step("step", (), *self._stacked_outputs, self.states)

    @cached_property
    def step_back(self) -> Formula:
        """The same for the adjoints. The replay's outputs come after the moving inputs."""
        return self._one_step("step", values_of(self.states), *self._stacked_outputs, self.adjoints)

    @property
    def _stacked_outputs(self) -> tuple[tuple[Real, ...], tuple[str, ...]]:
        return self.outputs[: self.stacked], self.dtypes[self.reads : self.first_end]

    def _one_step(
        self,
        name: str,
        history: tuple[Real, ...],
        outputs: tuple[Real, ...],
        output_dtypes: tuple[str, ...],
        carries: tuple[Carry, ...],
    ) -> Formula:
        at_hand = history + self.fixed + values_of(carries)
        following = tuple(carry.following for carry in carries)
        dtypes = self.dtypes[: self.moving] + dtypes_of(at_hand) + output_dtypes + dtypes_of(following)
        inputs = self.inputs[: self.moving] + at_hand
        return Formula(f"{self.name} {name}", inputs, self.parameters, outputs + following, dtypes)

    @cached_property
    def _steps(self) -> list[Formula]:
        """All that an element goes through."""
        return [self.step, self.step, self.step_back] if self.is_backward else [self.step]

    @cached_property
    def cost(self) -> int:
        return sum(step.cost for step in self._steps)

    @cached_property
    def slow_steps(self) -> int:
        return sum(step.slow_steps for step in self._steps)


def values_of(carries: Sequence[Carry]) -> tuple[Real, ...]:
    return tuple(carry.value for carry in carries)


def dtypes_of(nodes: Sequence[Real]) -> tuple[str, ...]:
    """Those that hold the numbers as they are."""
    return tuple(node.width.dtype for node in nodes)
