"""What an exported program calls an op. Another process may run it, where users' ops have other IDs."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import torch

from ..._api.custom import Custom, _with_options
from ..._api.defined import Defined
from ..._api.registry import OPS

older_names: list[Callable[[str], Defined | None]] = []  # each finds an op by the name that an earlier release gave it
_named: dict[str, Defined] = {}


@torch.compiler.assume_constant_result
def name_of(op_id: int) -> str:
    _named[OPS[op_id]._identity] = OPS[op_id]
    return OPS[op_id]._identity


def users_ops(name: str) -> Iterator[Custom]:
    """Those whose function has this name, with their default options."""
    return (op for op in list(OPS.values()) if isinstance(op, Custom) and op.name == name and not op._choice)


def _found(stem: str, name: str) -> Defined | None:
    if built_in := next((op for op in list(OPS.values()) if op.id >= 0 and op.name == name), None):
        return built_in
    for op in users_ops(stem):
        with suppress(TypeError, NameError):  # a namesake that cannot be compiled is not the op that is meant
            if name.startswith(f"{op._identity}#"):
                op = _with_options(op, name.removeprefix(f"{op._identity}#").rpartition("#")[0])
            if op._identity == name:
                return op
    return next(filter(None, (find(name) for find in older_names)), None)


def op_named(name: str) -> Defined:
    if name not in _named:
        stem = name.replace("@", "#").partition("#")[0]
        if not (op := _found(stem, name)):
            raise ValueError(
                f"the program uses the op {name!r}, which this process lacks; "
                f"first define or import the activation {stem}, with the formula that it had when the program was made"
            )
        _named[name] = op
    return _named[name]
