"""Guards: quick tests that a call cannot be told from an earlier one, and so may go where that one went."""

from typing import Any

from .._definitions.definition import Definition
from .._graph.accuracy import strain_of
from .arrays.adapter import adapter_of
from .templates import Guards


def guards_for(op: Definition, parameters: tuple[float, ...], arrays: tuple[Any, ...], inputs: int) -> Guards | None:
    """None if an array has no quick test. The arrays are so many inputs, and then the outs."""
    identity_tests = []  # the quickest, so they come first
    tests = []
    values: dict[str, Any] = {}

    if parameters:  # they may be others, if they need the same kernel
        tests.append(f"strain_of(guarded_op, parameters) == {strain_of(op, parameters):d}")
        values["strain_of"] = strain_of
        values["guarded_op"] = op

    identities = [id(array) for array in arrays]
    for k, array in enumerate(arrays):
        first = identities.index(id(array))
        if array is None:
            identity_tests.append(f"x{k} is None")
        elif first < k:
            identity_tests.append(f"x{k} is x{first}")
        else:
            is_written = id(array) in identities[inputs:]
            guard = adapter_of(type(array)).guard(array, written=is_written)
            if guard is None:
                return None
            tests.append(f"guard_{k}(x{k})")
            values[f"guard_{k}"] = guard
    return Guards((*identity_tests, *tests), tuple(values), tuple(values.values()))
