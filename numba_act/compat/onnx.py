"""ONNX's activation operators: one node at a time, or inside its reference evaluator."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._definitions.parameters import real_scalar
from .._dispatch.checks import check_axis
from .._messages import shown
from ._onnx_operators import MICROSOFT, OPERATORS, TAKE_INTEGERS, Operator
from ._views import as_array, dtype_name

try:
    from onnx import NodeProto, helper
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun
except ImportError as error:
    raise ImportError(
        f"numba_act.compat.onnx needs ONNX ({error}). Install the extra `onnx`: "
        "pip install '.[onnx]' in a clone of numba_act."
    ) from error

__all__ = ["from_node", "reference_ops"]

_MEMORY_HINT = "consumed_inputs"  # an attribute of opset 1 that has no effect on results


def from_node(node: NodeProto, opset: int) -> Callable[..., Any]:
    """A function of the node's inputs (None for an omitted one) that returns its output.

    `opset` is the model's version of the node's domain. It decides the defaults.
    """
    if not isinstance(node, NodeProto):
        raise TypeError(f"node is a {type(node).__name__}; it must be an onnx.NodeProto")
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            raise ValueError(
                f"{node.op_type}'s {attribute.name} refers to the attribute {attribute.ref_attr_name!r} of a function; "
                "inline the function with onnx.inliner, or evaluate it with reference_ops()"
            )
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return _Node(node.domain, node.op_type, opset, attributes)


def reference_ops() -> list[type[OpRun]]:
    """The list for `onnx.reference.ReferenceEvaluator(model, new_ops=...)`. Integer inputs are left to ONNX."""
    return [
        type(op_type, (_Evaluated,), {"op_domain": domain}) for domain in OPERATORS for op_type in OPERATORS[domain]
    ]


class _Node:
    """An operator with its attributes."""

    def __init__(self, domain: str, op_type: str, opset: int, attributes: Mapping[str, Any]) -> None:
        self._domain = "" if domain == "ai.onnx" else domain
        self._op_type = op_type
        self._opset = opset
        self._operator = _operator(self._domain, op_type, opset)
        parameters = inspect.signature(self._operator).parameters.values()
        self._inputs = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        given = {name: value for name, value in attributes.items() if name != _MEMORY_HINT}
        if unknown := given.keys() - defaults.keys():
            raise ValueError(f"{self} has no attribute {min(unknown)!r}; it takes {', '.join(defaults) or 'none'}")
        self._attributes = {name: _attribute(name, value, defaults[name]) for name, value in given.items()}

    def __call__(self, *inputs: Any) -> Any:
        required = [p.name for p in self._inputs if p.default is p.empty]
        if not len(required) <= len(inputs) <= len(self._inputs) or any(x is None for x in inputs[: len(required)]):
            wanted = ", ".join(p.name if p.name in required else f"optionally {p.name}" for p in self._inputs)
            raise TypeError(f"{self} got the inputs {[type(x).__name__ for x in inputs]}; it takes {wanted}")
        if self._op_type in TAKE_INTEGERS and _holds_integers(inputs[0]):
            return self._left_to_onnx(inputs)
        return self._operator(*inputs, **self._attributes)

    def _left_to_onnx(self, inputs: Sequence[Any]) -> Any:
        """ONNX wants integers back, where the ops would give float64."""
        x, *others = inputs
        if not isinstance(x, np.ndarray | np.generic):
            raise TypeError(f"x is a {type(x).__name__} of integers; {self} takes floats, or integers in a NumPy array")
        feeds = {f"input {k}": value for k, value in enumerate([np.asarray(x), *others])}
        node = helper.make_node(self._op_type, list(feeds), ["y"], **self._attributes)
        graph = helper.make_graph([node], self._op_type, [], [])
        return ReferenceEvaluator(graph, opsets={"": self._opset}).run(["y"], feeds)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Node, (self._domain, self._op_type, self._opset, self._attributes)

    def __repr__(self) -> str:
        return f"{self._op_type} of opset {self._opset}"


class _Evaluated(OpRun):
    op_schema = None  # given one, the evaluator would fill in the newest opset's defaults

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any]:
        """`attributes` are the node's own, with references to its function's already followed."""
        given = {name: value for name, value in attributes.items() if value is not None}
        node = _Node(self.domain, self.op_type, self.run_params["opsets"][self.domain], given)
        by_onnx = self.domain != MICROSOFT and _holds_integers(inputs[0])
        return (node._left_to_onnx(inputs) if by_onnx else node(*inputs),)


def _operator(domain: str, op_type: str, opset: Any) -> Operator:
    if op_type not in OPERATORS.get(domain, {}):
        supported = f"{', '.join(OPERATORS[''])}, and from {MICROSOFT} {', '.join(OPERATORS[MICROSOFT])}"
        raise ValueError(f"node is a {op_type!r} of the domain {domain!r}; the operators supported are {supported}")
    if isinstance(opset, (bool, np.bool_)) or not hasattr(opset, "__index__"):
        raise TypeError(f"opset is {shown(opset)}; it must be an integer, the model's version of the node's domain")
    versions = OPERATORS[domain][op_type]
    if operator.index(opset) < min(versions):
        raise ValueError(f"opset is {opset}, which has no {op_type}; use {min(versions)} or later")
    return versions[max(since for since in versions if since <= opset)]


def _attribute(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, float):
        return real_scalar(name, value)
    if isinstance(default, int):
        return check_axis(value)
    return value.decode() if isinstance(value, bytes) else value


def _holds_integers(x: Any) -> bool:
    return hasattr(x, "dtype") and "int" in dtype_name(as_array("x", x))
