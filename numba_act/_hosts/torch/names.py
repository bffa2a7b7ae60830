"""What an exported program calls an op. Another process may run it, where users' ops have other IDs."""

from collections.abc import Callable
from contextlib import suppress

import torch

from ..._api.users.definition import UsersDefinition
from ..._definitions.definition import DEFINITIONS, Definition

older_names: list[Callable[[str], Definition | None]] = []  # each reads the names that an earlier release gave
_named: dict[str, Definition] = {}


@torch.compiler.assume_constant_result
def name_of(op_id: int) -> str:
    definition = DEFINITIONS[op_id]
    _named[definition.identity] = definition
    return definition.identity


def users_ops(name: str) -> list[UsersDefinition]:
    """Those whose function has this name, with their default options."""
    users = [each for each in list(DEFINITIONS.values()) if isinstance(each, UsersDefinition)]
    return [each for each in users if each.name == name and not each.choice]


def _found(stem: str, name: str) -> Definition | None:
    if name == stem:  # only a built-in op's name has no digest
        return next((each for each in list(DEFINITIONS.values()) if each.name == name and each.token == name), None)
    for definition in users_ops(stem):
        with suppress(TypeError, NameError):  # a namesake that cannot be compiled is not the op that is meant
            if (variant := definition.variant_with(name)).identity == name:
                return variant
    return next(filter(None, (find(name) for find in older_names)), None)


def op_named(name: str) -> Definition:
    if name not in _named:
        stem = name.replace("@", "#").partition("#")[0]
        if not (definition := _found(stem, name)):
            raise ValueError(
                f"the program uses the op {name!r}, which this process lacks; "
                f"first define or import the activation {stem}, with the formula that it had when the program was made"
            )
        _named[name] = definition
    return _named[name]
