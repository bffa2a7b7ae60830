"""The names that stored programs have for users' ops.

Format 1 wrote `name@digest`, where the digest was of a whole graph. It cannot be made again, so the name alone decides.
Format 2 wrote `name#inputs.parameters.digest`, from a time when casts did not round and `no_grad` was not seen.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .._api.signatures import FORWARD
from .._api.users.definition import UsersDefinition
from .._definitions.scalars import inputs_used
from .._graph.accuracy import DOUBLE, accuracy_for, wanting
from .._graph.arms import DETACHED
from .._graph.guards import guarded
from .._graph.outline import outline
from .._graph.real import Real, argument, rebuilt
from .._hosts.torch.names import older_names, users_ops

_FORMAT_1 = re.compile(r"(.*)@[0-9a-f]{16}")
_FORMAT_2 = re.compile(r"(.*)#(\d+)\.(\d+)\.([0-9a-f]{16})")


def _as_in_format_2(op: UsersDefinition) -> Sequence[Real]:
    def without_new_steps(node: Real, operands: tuple[Real, ...]) -> Real | None:
        return operands[0] if node.kind.startswith("to_nearest") or node.detail is DETACHED else None

    graphs = rebuilt(op.usual("float64").graphs(), without_new_steps)
    if op.signature is FORWARD:
        return graphs
    inputs = [argument(str(k), DOUBLE) for k in range(len(op.inputs))]
    with wanting(accuracy_for("float64", "default", cuda=False)):
        return [guarded(graph, *inputs_used(graph, inputs)) for graph in graphs]


def _calls_a_users_op(op: UsersDefinition) -> bool:
    """The inner op's old name or old guards went into the digest, which therefore cannot be made again."""
    return any(recording.calls_a_users_op for recording in op.usual("float64").recordings)


def _usable(name: str) -> Iterator[UsersDefinition]:
    for op in users_ops(name):
        with suppress(TypeError, NameError):
            if op.identity:
                yield op


def _only(ops: Sequence[UsersDefinition]) -> UsersDefinition | None:
    return ops[0] if len({op.identity for op in ops}) == 1 else None


def _op_named(name: str) -> UsersDefinition | None:
    if match := _FORMAT_1.fullmatch(name):
        return _only(list(_usable(match[1])))
    if not (match := _FORMAT_2.fullmatch(name)):
        return None
    alike = [op for op in _usable(match[1]) if (len(op.inputs), len(op.parameters)) == (int(match[2]), int(match[3]))]
    same = [op for op in alike if outline(_as_in_format_2(op)) == match[4]]
    return _only(same or [op for op in alike if _calls_a_users_op(op)])


older_names.append(_op_named)
