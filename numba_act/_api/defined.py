"""Ops that have a definition of their own, and the calls whose parameters may be arrays."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

from .._dispatch.call import Call, compilers, run
from .._dispatch.checks import named_outs
from .._dispatch.signature import Signature
from .._dispatch.steps import backward_of, then
from .._messages import shown
from .definition import Definition
from .operation import Operation
from .parameters import is_array, is_mask, matched, real_scalar

MOST_ARGUMENTS, MOST_RESULTS = 16, 8


class Defined(Operation):
    """It has an ID, and owns the parameters of the gates and packed ops that are made from it."""

    def __init__(self, definition: Definition, defaults: Mapping[str, float], doc: str | None) -> None:
        Operation.__init__(self, definition.name, doc and inspect.cleandoc(doc), self._parameters_shown(defaults))
        self.id, self._definition = definition.id, definition
        self._defaults, self._default_values = defaults, tuple(map(float, defaults.values()))

    def _parameters_shown(self, defaults: Mapping[str, float]) -> Mapping[str, Any]:
        return defaults

    def _match(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, list[Any]]:
        """The op that these arguments ask for, and a value for each of its parameters."""
        return self, matched(self.name, self._defaults, args, named)

    def _compiled_for(self, dtypes: Sequence[str | None]) -> Defined:
        """The op that kernels are made from, if its inputs and parameters have these dtypes. A number has None."""
        return self

    def _for_arrays(self, lead: str, dtypes: Mapping[str, str]) -> Defined:
        """`_compiled_for`, by the names of a call's arrays. An input with no array of its name is part of the lead."""
        inputs = [lead, *(dtypes.get(name, lead) for name in self._inputs[1:])]
        return self._compiled_for([*inputs, *map(dtypes.get, self._defaults)])

    def _hands_on_nan_of(self, positions: Sequence[int]) -> bool:
        """Whether its results are NaN just where an argument at one of these positions is."""
        return True

    def _bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, tuple[float, ...], dict[str, Any]]:
        """`_match`, with the numbers checked and the arrays set apart. A default stands in the place of each array."""
        if not args and not named:
            return self, self._default_values, {}
        op, values = self._match(args, named)
        if compilers and compilers[0].is_reading():
            values = compilers[0].with_python_numbers(values)
        arrays = {}
        for k, value in enumerate(values):
            if type(value) is not float or value != value:
                name = list(op._defaults)[k]
                if is_array(value):
                    arrays[f"{k}={name}"], value = value, op._default_values[k]
                values[k] = real_scalar(name, value)
        if check := op._definition.check:  # which NaN passes
            check(*[math.nan if arrays and f"{k}={n}" in arrays else values[k] for k, n in enumerate(op._defaults)])
        return op, tuple(values), arrays

    def _checked(self, literals: Sequence[Any]) -> list[float]:
        """Parameters that are written into a formula."""
        numbers = [real_scalar(name, value) for name, value in zip(self._defaults, literals, strict=True)]
        if check := self._definition.check:
            check(*numbers)
        return numbers

    def _call(
        self,
        signature: Signature,
        inputs: tuple[Any, ...],
        args: Sequence[Any],
        named: Mapping[str, Any],
        precision: str,
        out: Any,
    ) -> Call:
        """With the parameters that are arrays as further inputs."""
        op, parameters, arrays = self._bind(args, named)
        if arrays:
            if len(inputs) + len(arrays) > MOST_ARGUMENTS:
                raise TypeError(f"{op.name} got {len(inputs) + len(arrays)} arrays; the most is {MOST_ARGUMENTS}")
            signature = then(signature, "arrays" if op.id >= 0 else "arrays_or_masks", arrays)
            inputs += tuple(arrays.values())
        return Call(signature, op, inputs, parameters, precision, -1, out)

    @property
    def _identity(self) -> str:
        """What names this op in any process and any release."""
        return self.name


def given_dys(dy: Any, results: int) -> dict[int, Any]:
    """Each result's dy, by that result's number. One that is None stands for zeros, and so is left out."""
    if results == 1:
        return {0: dy}
    if type(dy) not in (tuple, list) or len(dy) != results:
        got = f"has {len(dy)} items" if type(dy) in (tuple, list) else f"is {shown(dy)}"
        raise ValueError(f"dy {got}; it must be a tuple of {results}, with an array or None for each result")
    return {k: each for k, each in enumerate(dy) if each is not None} or {0: 0.0}


def run_backward(dy: Any, call: Call) -> Any:
    """The gradient of each input of a forward call, or None for a mask. The call's `out` is for the gradients."""
    forward, op, inputs, parameters, precision, axis, out = call
    dys, count = given_dys(dy, len(forward.results)), len(inputs)
    wanted = [k for k in range(count) if not (forward.inputs[k].may_be_mask and is_mask(inputs[k]))]
    signature, inputs = backward_of(forward, list(dys), wanted), (*dys.values(), *inputs)
    if len(wanted) == count:
        return run(signature, op, inputs, parameters, precision, axis, out)
    outs = named_outs(out, count)
    for k, (name, array) in enumerate(outs):
        if array is not None and k not in wanted:
            raise ValueError(f"{name} is for {forward.names[k]}, a mask, which has no gradient; pass None there")
    out = outs[0][1] if len(wanted) == 1 else None if out is None else tuple([outs[k][1] for k in wanted])
    results = run(signature, op, inputs, parameters, precision, axis, out)
    by_input = dict(zip(wanted, results if len(wanted) > 1 else (results,), strict=True))
    return tuple([by_input.get(k) for k in range(count)])
