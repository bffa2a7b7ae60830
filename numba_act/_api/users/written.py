"""What a user wrote: a function, and what its signature says of its inputs, parameters and options.

The code that records formulas is imported on first use. At the package's import, it would add a tenth to the time.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._definitions.definition import Scalar
from ..._definitions.parameters import is_array, real_scalar
from ..._formulas.snapshot import library_of
from ..._messages import shown
from .options import AS_PARAMETER, Choice, fixed, is_option

if TYPE_CHECKING:
    from ..._formulas.expressions import Recording
    from ..._formulas.paths import Arguments
    from ..._formulas.source import Source

_STAND_IN = 1.0  # for an array that is given where the default is None. No kernel reads it


class Written(NamedTuple):
    token: str  # tells it from any other, in every process
    source: Source
    inputs: Sequence[str]
    defaults: Mapping[str, Any]  # of the parameters and the options, in order
    options: Mapping[str, Any]  # their defaults

    def parameters(self, choice: Choice) -> dict[str, float]:
        promoted = [name for name, value in choice if value == AS_PARAMETER]
        names = [name for name in self.defaults if name not in self.options or name in promoted]
        return {name: _STAND_IN if name in promoted else self.defaults[name] for name in names}

    def arguments(self, choice: Choice, dtypes: Sequence[str | None]) -> Arguments:
        from ..._formulas.paths import Arguments

        parameters = self.parameters(choice)
        options = {name: value for name, value in {**self.options, **dict(choice)}.items() if name not in parameters}
        return Arguments((*self.inputs, *parameters), tuple(dtypes), len(self.inputs), options)

    def usual_dtypes(self, choice: Choice, dtype: str) -> list[str | None]:
        """The inputs are arrays of this dtype, and the parameters are numbers."""
        return [*[dtype] * len(self.inputs), *[None] * len(self.parameters(choice))]

    def tried_out(self) -> Recording:
        """With its default options. It settles nothing."""
        with self.source.trial():
            return self.source.recordings(self.arguments((), self.usual_dtypes((), "float32")))[0]


def read(token: str, value: Scalar, slope: Scalar | None) -> Written:
    from ..._formulas.source import Source
    from . import torch_spellings  # noqa: F401  (fills TORCH)

    name = getattr(value, "__name__", "activation")
    (inputs, defaults) = _arguments(value)
    names = [*inputs[1:], *defaults]
    if slope and (unknown := [each for each in list(inspect.signature(slope).parameters)[1:] if each not in names]):
        raise TypeError(f"slope takes {unknown[0]}, but {name}'s parameters are {names}; use the same names")
    options = {option: default for option, default in defaults.items() if is_option(option, default)}
    return Written(token, Source(name, [value, slope] if slope else [value]), inputs, defaults, options)


def _arguments(function: Scalar) -> tuple[list[str], dict[str, Any]]:
    """The inputs, which are the first argument and all that have no default, and then the others' defaults."""
    if not callable(function):
        raise TypeError(f"activation got {shown(function)}; it needs a function of x")
    if library_of(function).partition(".")[0] in ("math", "numpy", "torch"):
        raise TypeError(f"activation got {shown(function)}; wrap it in a function of your own, as in `lambda x: f(x)`")
    taken = list(inspect.signature(function).parameters.values())
    if not taken or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in taken):
        raise TypeError("an activation takes its inputs and then named parameters, as in `def f(x, alpha=1.0)`")
    inputs = [p.name for p in taken if p is taken[0] or p.default is p.empty]
    return inputs, {p.name: _default(p.name, p.default) for p in taken if p.name not in inputs}


def _default(name: str, value: Any) -> Any:
    if is_option(name, value):
        return fixed(name, value)
    if is_array(value):
        raise TypeError(f"the default of {name} is {shown(value)}; it must be a real scalar, so pass arrays in calls")
    return real_scalar(name, value)
