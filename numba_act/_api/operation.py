"""What every public callable shares."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any


class _ShownAsFunction(type):
    """help() shows a signature only if the class has `__get__`, but a real one breaks PyTorch 2.11's Dynamo."""

    def __getattr__(cls, name: str) -> Any:
        if name == "__get__":
            return lambda self, instance, owner=None: self
        raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")


class Operation(metaclass=_ShownAsFunction):
    """It has a name that it pickles by, and a signature of its own."""

    __name__: str
    _inputs: Sequence[str] = ("x",)

    def __init__(self, name: str, doc: str | None, parameters: Mapping[str, Any]) -> None:
        self.name = self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__ = "numba_act", doc
        self._shown = parameters

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return _signature_with(self.__call__, self._shown)

    def __call__(self, *args: Any, **named: Any) -> Any:
        raise NotImplementedError

    def _add_example(self, backward_takes: str = "") -> None:
        """For an op that the package has under its name."""
        inputs, count = ", ".join(self._inputs), len(self._inputs)
        self.__doc__ = (
            f"{self.__doc__}\n\n>>> {inputs} = np.random.rand({f'{count}, ' * (count > 1)}3, 8)\n"
            f">>> y = na.{self.name}({inputs})\n"
            f">>> d{', d'.join(self._inputs)} = na.{self.name}.backward(np.ones_like(y), {backward_takes or inputs})"
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.name

    def __repr__(self) -> str:
        return f"<numba_act op {self.name}>"


def _signature_with(method: Callable[..., Any], parameters: Mapping[str, Any]) -> inspect.Signature:
    """The method's signature, with the op's own parameters in the place of *args and **named."""
    shown = []
    for parameter in inspect.signature(method).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            shown += [inspect.Parameter(k, parameter.POSITIONAL_OR_KEYWORD, default=v) for k, v in parameters.items()]
        elif parameter.kind is not parameter.VAR_KEYWORD:
            shown.append(parameter.replace(annotation=parameter.empty))
    return inspect.Signature(shown)


class Backward(Operation):
    """An op's `backward`, as an object, so that it too has a true signature and can be called from compiled code."""

    def __init__(self, forward: Any) -> None:
        super().__init__(f"{forward.name}.backward", self.__call__.__doc__, forward._shown)
        self._forward = forward

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._forward, "backward")
