"""Definitions, and the table in which kernels find them by ID."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .._graph.accuracy import MODERATE, Strain
from .._graph.real import Number, Real
from .parameters import matched

Scalar = Callable[..., Number]  # of the inputs, and then the parameters
Part = Literal["value", "slope", "slope_from_output"]  # the scalar functions that a definition may have
Condition = Real | bool  # one on constants alone is decided at once
Conditions = Callable[..., Sequence[Condition]]  # of the parameters

DEFINITIONS: dict[int, Definition] = {}  # by ID. Users' own have negative ones, which last as long as the process


class Policy(NamedTuple):
    """What a formula does for itself, and what must be done around it."""

    handles_extremes: bool  # it has careful forms for extreme parameters, which `Strain` chooses between
    may_overflow: bool  # on the way to a finite slope, so that slope is taken again, scaled down
    has_arms: bool  # and one that is not taken must pass no gradient, even if dy is infinite
    calls_ops: bool  # with parameters that it computes, and that no host has checked
    takes_masks: bool  # a parameter may be a boolean array


TUNED = Policy(handles_extremes=True, may_overflow=False, has_arms=False, calls_ops=False, takes_masks=False)
AS_WRITTEN = Policy(handles_extremes=False, may_overflow=True, has_arms=True, calls_ops=True, takes_masks=True)


@dataclass(eq=False)
class Definition:
    id: int
    name: str
    value: Scalar
    slope: Scalar | None = None  # derived, if None
    inputs: Sequence[str] = ("x",)
    defaults: Mapping[str, float] = field(default_factory=dict)  # of the parameters
    policy: Policy = TUNED

    # The backward pass
    slope_from_output: Scalar | None = None
    output_needs_positive_parameters: bool = False
    backward_reads: Literal["inputs", "output", "nothing"] = "inputs"  # "output" if y tells the slope exactly
    spoilers: Callable[..., Sequence[Sequence[Real]]] | None = None  # for each result; the inputs, if None

    # Parameters that are numbers, which the host looks at
    check: Callable[..., None] | None = None  # raises for those that make no sense
    strain: Callable[..., Strain] = lambda *_: Strain.NONE  # of those that are each moderate or infinite
    smallest_parameter: float = 1 / MODERATE  # that counts as moderate

    # Parameters that only the kernel sees
    valid: Conditions = lambda *_: ()  # what `check` asks
    ordinary: Conditions | None = None  # which imply those, and that nothing is NaN or extreme; None if nothing can be
    extreme_slopes: Sequence[Scalar] = ()  # by the first parameters, where a derived one's steps would leave the range
    needs_extreme_slopes: Strain = Strain.EXTREME  # from this strain on

    def __post_init__(self) -> None:
        self.parameters = list(self.defaults)
        self.default_values = tuple(map(float, self.defaults.values()))
        self.shown: Mapping[str, Any] = self.defaults  # what a call may pass after the inputs, with options too
        DEFINITIONS[self.id] = self

    def match(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Definition, list[Any]]:
        """The definition that a call's options choose, and a value for each of its parameters."""
        return self, matched(self.name, self.defaults, args, named)

    def check_from_output(self, parameters: Sequence[float] = ()) -> None:
        if not self.slope_from_output:
            raise ValueError(f"{self.name}'s slope cannot be told from its output y; pass x instead")
        if self.output_needs_positive_parameters and parameters and min(parameters) <= 0:
            given = dict(zip(self.parameters, parameters, strict=True))
            raise ValueError(
                f"{self.name}'s backward from y needs positive parameters, but got {given}; pass x instead"
            )

    def for_dtypes(self, dtypes: Sequence[str | None]) -> Definition:
        """What kernels are made from, if the inputs and the parameters have these dtypes. A number has None."""
        return self

    def for_arrays(self, lead: str, dtypes: Mapping[str, str]) -> Definition:
        """`for_dtypes`, by the names of a call's arrays. An input with no array of its name is a part of the lead."""
        others = [dtypes.get(name, lead) for name in self.inputs[1:]]
        return self.for_dtypes([lead, *others, *map(dtypes.get, self.parameters)])

    def hands_on_nan_of(self, positions: Sequence[int]) -> bool:
        """Whether its results are NaN just where an argument at one of these positions is."""
        return True

    @property
    def identity(self) -> str:
        """What a stored program calls it, in any process and any release."""
        return self.name

    @property
    def token(self) -> str:
        """What tells it from any other definition, even one that does the same, in every process."""
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """For Dask's tasks."""
        return _with_id, (self.id,)

    def __repr__(self) -> str:
        return f"<the definition of {self.name}>"


def _with_id(op_id: int) -> Definition:
    return DEFINITIONS[op_id]
