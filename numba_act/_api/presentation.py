"""How an op presents itself to `help`, to editors and to `inspect.signature`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from .._definitions.definition import Definition
from .._dispatch.signature import Signature
from .signatures import FORWARD


class ShownAsFunction(type):
    """help() shows a signature only if the class has `__get__`, but a real one breaks PyTorch 2.11's Dynamo."""

    def __getattr__(cls, name: str) -> Any:
        if name == "__get__":
            return lambda self, instance, owner=None: self
        raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")


def _positional(name: str, default: Any = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default)


def _keyword(name: str, default: Any = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default)


def forward_parameters(signature: Signature, definition: Definition) -> inspect.Signature:
    inputs = [_positional(name) for name in signature.names]
    parameters = [_positional(name, default) for name, default in definition.shown.items()]
    bias = [_keyword("bias")] if signature is FORWARD else []
    return inspect.Signature([*inputs, *parameters, *bias, _keyword("out"), _keyword("precision", "default")])


def with_keywords(signature: inspect.Signature, defaults: Mapping[str, Any]) -> inspect.Signature:
    """They come before `out` and `precision`."""
    *own, out, precision = signature.parameters.values()
    return inspect.Signature([*own, *[_keyword(*each) for each in defaults.items()], out, precision])


def parameters_of_sorter(sort: Callable[..., Any]) -> inspect.Signature:
    own = [each.replace(annotation=Parameter.empty) for each in inspect.signature(sort).parameters.values()]
    return inspect.Signature([*own, _keyword("out"), _keyword("precision", "default")])


def backward_parameters(forward: inspect.Signature, *, takes_output: bool) -> inspect.Signature:
    positional = [each for each in forward.parameters.values() if each.kind is Parameter.POSITIONAL_OR_KEYWORD]
    keywords = [each for each in forward.parameters.values() if each.kind is Parameter.KEYWORD_ONLY]
    if takes_output:
        positional[0] = _positional("x", None)
        keywords.insert(0, _keyword("y"))
    return inspect.Signature([_positional("dy"), *positional, *keywords])


def backward_doc(signature: Signature) -> str:
    if signature is FORWARD:
        return (
            "dy times the op's slope at x, or at the x that gave y where that can be told.\n\n"
            "With a bias, or parameters that are arrays, it is a tuple: dx, and then the gradient of each of those."
        )
    if signature.gradients_from_output:
        return "The gradient of x, from the output y."
    return "The gradient of each input, and then of each parameter that is an array. Several results take a tuple dy."


def example(name: str, inputs: Sequence[str], *, from_output: bool) -> str:
    """For the docstring of an op that the package has under this name."""
    listed = ", ".join(inputs)
    shape = "3, 8" if len(inputs) == 1 else f"{len(inputs)}, 3, 8"
    gradients = ", ".join(f"d{each}" for each in inputs)
    return (
        f">>> {listed} = np.random.rand({shape})\n"
        f">>> y = na.{name}({listed})\n"
        f">>> {gradients} = na.{name}.backward(np.ones_like(y), {'y=y' if from_output else listed})"
    )
