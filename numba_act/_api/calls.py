"""From an op's arguments to a call on arrays. Parameters that are arrays become further inputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .._definitions.definition import Definition
from .._definitions.parameters import is_array, is_mask, real_scalar
from .._dispatch.arrays.layout import Axes
from .._dispatch.call import run, tracers
from .._dispatch.checks import named_outs
from .._dispatch.signature import Signature
from .._dispatch.steps import backward_of, then
from .._formulas.symbol import is_traced
from .._messages import shown
from .signatures import BACKWARD, BIASED, BIASED_BACKWARD, BIASED_FROM_OUTPUT, FORWARD, FROM_OUTPUT

MOST_ARGUMENTS = 16
MOST_RESULTS = 8

# The commonest backward passes, which are quicker to find here than by name.
_BACKWARD = {FORWARD: BACKWARD, BIASED: BIASED_BACKWARD}
_FROM_OUTPUT = {FORWARD: FROM_OUTPUT, BIASED: BIASED_FROM_OUTPUT}

# The first fields of a `Call`: its signature, the definition, the inputs and the numbers. A plain tuple is quicker.
Bound = tuple[Signature, Definition, tuple[Any, ...], tuple[float, ...]]


def numbers_and_arrays(
    definition: Definition, args: Sequence[Any], named: Mapping[str, Any], gives_gradients: bool = False
) -> tuple[Definition, tuple[float, ...], dict[str, Any]]:
    """The definition that the options choose, its parameters as checked numbers, and those that are arrays.

    A default stands in the place of each array, and NaN passes the definition's check for it.
    The arrays' keys are the words of the step `arrays`.
    """
    definition, values = definition.match(args, named)
    if tracers.compiler and tracers.compiler.is_reading():
        values = tracers.compiler.with_python_numbers(values, gives_gradients)
    arrays = {}
    unknown = {}  # by position: those whose values only a kernel will see
    for k, value in enumerate(values):
        if type(value) is not float or value != value:
            if is_traced(value):
                unknown[k] = value
            elif is_array(value):
                arrays[f"{k}={definition.parameters[k]}"] = value
                unknown[k] = definition.default_values[k]
            else:
                values[k] = real_scalar(definition.parameters[k], value)
    if definition.check:
        definition.check(*[math.nan if k in unknown else values[k] for k in range(len(values))] if unknown else values)
    for k, value in unknown.items():
        values[k] = value
    return definition, tuple(values), arrays


def bound(
    signature: Signature,
    definition: Definition,
    inputs: tuple[Any, ...],
    args: Sequence[Any],
    named: Mapping[str, Any],
    gives_gradients: bool = False,
) -> Bound:
    if not args and not named:
        return signature, definition, inputs, definition.default_values
    definition, numbers, arrays = numbers_and_arrays(definition, args, named, gives_gradients)
    if arrays:
        inputs += tuple(arrays.values())
        if len(inputs) > MOST_ARGUMENTS:
            raise TypeError(f"{definition.name} got {len(inputs)} arrays; the most is {MOST_ARGUMENTS}")
        signature = then(signature, "arrays_or_masks" if definition.policy.takes_masks else "arrays", arrays)
    return signature, definition, inputs, numbers


def run_from_output(forward: Bound, dy: Any, precision: str, axis: Axes, out: Any) -> Any:
    """The backward pass of a call that was given y in the place of x."""
    signature, definition, inputs, numbers = forward
    if signature.gradients_from_output is None:  # the step `arrays` has dropped it
        raise ValueError(f"{definition.name} needs x for the gradient of a parameter that is an array; pass x, not y")
    if signature.takes_op:
        are_known = numbers and not is_traced(*numbers)
        definition.check_from_output(numbers if are_known else ())
    backward = _FROM_OUTPUT.get(signature) or then(signature, "from_output")
    return run(backward, definition, (dy, *inputs), numbers, precision, axis, out)


def given_dys(dy: Any, results: int) -> dict[int, Any]:
    """Each result's dy, by that result's number. One that is None stands for zeros, and so is left out."""
    if results == 1:
        return {0: dy}
    if type(dy) not in (tuple, list) or len(dy) != results:
        got = f"has {len(dy)} items" if type(dy) in (tuple, list) else f"is {shown(dy)}"
        raise ValueError(f"dy {got}; it must be a tuple of {results}, with an array or None for each result")
    return {k: each for k, each in enumerate(dy) if each is not None} or {0: 0.0}


def run_backward(forward: Bound, dy: Any, precision: str, axis: Axes, out: Any) -> Any:
    """The gradient of each input of a forward call: None for one that happens to be a mask, and none if it must be."""
    signature, definition, inputs, numbers = forward
    if signature.gradients:  # it is stated, so there is one dy and no mask
        backward = _BACKWARD.get(signature) or then(signature, "backward")
        return run(backward, definition, (dy, *inputs), numbers, precision, axis, out)
    dys = given_dys(dy, len(signature.results))
    listed = [k for k, operand in enumerate(signature.inputs) if not operand.discrete]
    wanted = [k for k in listed if not (signature.inputs[k].may_be_mask and _is_mask(inputs[k]))]
    backward = backward_of(signature, list(dys), wanted)
    if len(wanted) == len(listed):
        return run(backward, definition, (*dys.values(), *inputs), numbers, precision, axis, out)
    wanted_out = _outs_without_masks(signature, wanted, out)
    results = run(backward, definition, (*dys.values(), *inputs), numbers, precision, axis, wanted_out)
    by_input = dict(zip(wanted, results if len(wanted) > 1 else (results,), strict=True))
    return tuple([by_input.get(k) for k in listed])


def _is_mask(value: Any) -> bool:
    return not is_traced(value) and is_mask(value)


def _outs_without_masks(forward: Signature, wanted: Sequence[int], out: Any) -> Any:
    outs = named_outs(out, len(forward.inputs))
    for k, (name, array) in enumerate(outs):
        if array is not None and k not in wanted:
            raise ValueError(f"{name} is for {forward.names[k]}, a mask, which has no gradient; pass None there")
    if out is None:
        return None
    kept = tuple([outs[k][1] for k in wanted])
    return kept if len(kept) > 1 else kept[0]
