"""Ops of several inputs or results, given apart or packed in one array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, signature
from typing import Any

from .._dispatch.call import run
from .._dispatch.signature import Operand, Role, Signature
from .._dispatch.steps import backward_of, step, then
from .._formulas.symbol import is_traced
from .._graph.accuracy import wanted
from .._graph.branches import every_path
from .._graph.derivatives import guarded
from .._graph.real import Real, as_usual, convert, lift, walk, where
from .._messages import shown
from .activation import check_inside_formula
from .defined import Defined, given_dys, run_backward
from .definition import Definition, Scalar, spoilers
from .inner import inner_call
from .operation import Backward, Operation
from .registry import OPS, register


def results_of(function: Scalar, *numbers: Real) -> list[Real]:
    """What a formula gives, on all its paths."""

    def on_one_path() -> list[Real]:
        results = function(*numbers)
        return [lift(result, numbers[0])[0] for result in (results if isinstance(results, tuple) else [results])]

    def join(condition: Real, if_true: list[Real], if_false: list[Real]) -> list[Real]:
        if len(if_true) != len(if_false):
            raise TypeError(f"the formula returns {len(if_true)} results on one path and {len(if_false)} on another")
        return [where(condition, *pair) for pair in zip(if_true, if_false, strict=True)]

    return every_path(on_one_path, join)


def inputs_used(result: Real, inputs: Sequence[Real]) -> list[Real]:
    used = {node.key for node in walk([result])}
    return [x for x in inputs if x.key in used]


def values(op_id: int, parameters: Sequence[Real], *inputs: Real) -> list[Real]:
    definition, working = OPS[op_id]._definition, [convert(x, wanted().width) for x in inputs]
    results = [convert(y, inputs[0].width) for y in results_of(definition.value, *working, *map(as_usual, parameters))]
    if definition.spoilers:
        by_result = spoilers(op_id, "value", inputs, parameters)
    else:
        by_result = [inputs_used(result, inputs) for result in results]
    pairs = zip(results, by_result, strict=True)
    return [guarded(result, *(probe for probe in probes if probe.kind != "constant")) for result, probes in pairs]


@step
def several(forward: Signature, results: str, first: str, *others: str) -> Signature:
    """The op has this many results, and inputs with these names."""
    inputs = Operand(first), *(Operand(name, Role.BROADCAST, may_be_wider=True, may_be_mask=True) for name in others)
    return Signature(forward.name, inputs, inputs[:1] * int(results), values)


class Several(Operation):
    """The inputs come first, by position or by name, and then the parameters of `op`."""

    _signature: Signature

    def __init__(self, name: str, doc: str | None, op: Defined, inputs: Sequence[str]) -> None:
        Operation.__init__(self, name, doc, dict.fromkeys(inputs, Parameter.empty) | dict(op._shown))
        self._op, self._inputs, self.backward = op, inputs, SeveralBackward(self)
        self._packed: dict[tuple[int, bool], Packed] = {}

    def __call__(self, *args: Any, out: Any = None, precision: str = "default", **named: Any) -> Any:
        if len(args) == len(self._inputs) and not named and not is_traced(*args):
            return run(self._signature, self._op, args, self._op._default_values, precision, -1, out)
        inputs, args = self._split(args, named)
        if is_traced(*inputs, *args, *named.values()):
            check_inside_formula(precision, out=out)
            return self._inside_formula(inputs, args, named)
        return run(*self._op._call(self._signature, inputs, args, named, precision, out))

    def _split(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The inputs, and the parameters that come by position. Inputs that come by name are taken out of `named`."""
        inputs = args[: len(self._inputs)]
        for k, name in enumerate(self._inputs):
            if (k < len(args)) == (name in named):
                fault = f"got {name} both by position and by name" if name in named else f"got no {name}"
                raise TypeError(f"{self.name} {fault}; it takes {', '.join(self._inputs)}, once each")
            if name in named:
                inputs += (named.pop(name),)
        return inputs, args[len(self._inputs) :]

    def _inside_formula(self, inputs: Sequence[Real], args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        return _one_or_all(self._traced(self._signature, inputs, args, named))

    def _traced(
        self, signature: Signature, inputs: Sequence[Any], args: Sequence[Any], named: Mapping[str, Any]
    ) -> Sequence[Real]:
        if self._signature.parts > 1:
            raise TypeError(f"{self.name} splits an array, which a formula does not have; pass the parts to its op")
        if signature.resamples:
            raise TypeError(f"{self.name} filters an array, which a formula does not have; call it on the array")
        return inner_call(self._op, signature, inputs, args, named)


def _one_or_all(results: Sequence[Real]) -> Any:
    return tuple(results) if len(results) > 1 else results[0]


class SeveralBackward(Backward):
    def __call__(self, dy: Any, *args: Any, out: Any = None, precision: str = "default", **named: Any) -> Any:
        """The gradient of each input, and then of each parameter that is an array. Several results take a tuple dy."""
        forward = self._forward
        (inputs, args), signature = forward._split(args, named), forward._signature
        if is_traced(*(dy if isinstance(dy, tuple) else [dy]), *inputs, *args, *named.values()):
            check_inside_formula(precision, out=out)
            dys = given_dys(dy, len(signature.results))
            signature = backward_of(signature, list(dys), range(len(inputs)))
            return _one_or_all(forward._traced(signature, [*dys.values(), *inputs], args, named))
        return run_backward(dy, forward._op._call(signature, inputs, args, named, precision, out))


class DefinedSeveral(Defined, Several):
    """One with a formula of its own."""

    def __init__(
        self, definition: Definition, inputs: Sequence[str], defaults: Mapping[str, float], doc: str | None
    ) -> None:
        Defined.__init__(self, definition, defaults, doc)
        Several.__init__(self, self.name, self.__doc__, self, inputs)


def builtin_of_several(op_id: int, forward: Signature, **traits: Any) -> Callable[[Scalar], DefinedSeveral]:
    """Make a formula a built-in op, whose inputs follow the rules of `forward`. Its slopes are derived."""

    def define(value: Scalar) -> DefinedSeveral:
        defaults = {name: p.default for name, p in signature(value).parameters.items() if name not in forward.names}
        op = DefinedSeveral(Definition(op_id, value.__name__, value, **traits), forward.names, defaults, value.__doc__)
        op._signature = forward
        register(op)
        return op

    return define


class Packed(Several):
    def __init__(self, whole: Several, parts: int, interleaved: bool, name: str = "") -> None:
        self._made_of = whole, parts, interleaved
        self._signature = then(whole._signature, "interleaved" if interleaved else "packed", [parts])
        layout = ", ".join(whole._inputs[:parts]) + ", ..." if interleaved else " | ".join(whole._inputs[:parts])
        doc = f"{whole.name}, where the last axis of {self._signature.names[0]} is [{layout}]. So is its gradient's."
        super().__init__(name or f"packed({whole.name})", doc, whole._op, self._signature.names)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.name if self.name.isidentifier() else (packed, self._made_of)


def packed(op: Several, parts: int | None = None, interleaved: bool = False) -> Packed:
    """`op`, with its first `parts` inputs, or all of them, as equal parts of one array's last axis.

    They lie side by side, or with `interleaved`, part k is `x[..., k::parts]`. The gradient comes back packed too.

    >>> x = np.random.rand(3, 8)
    >>> np.array_equal(na.packed(na.swiglu)(x), na.swiglu(x[:, :4], x[:, 4:]))
    True
    """
    if not isinstance(op, Several) or isinstance(op, Packed) or len(op._inputs) < 2:
        raise TypeError(f"op is {shown(op)}; it must be an op of several inputs, such as swiglu, and not yet packed")
    if parts is not None and (isinstance(parts, bool) or not hasattr(parts, "__index__")):
        raise TypeError(f"parts is {shown(parts)}; it must be an integer, or None for all the inputs")
    if not isinstance(interleaved, bool):
        raise TypeError(f"interleaved is {shown(interleaved)}; it must be True or False")
    parts = len(op._inputs) if parts is None else operator.index(parts)
    if not 2 <= parts <= len(op._inputs):
        allowed = f"2 to {len(op._inputs)}".removesuffix(" to 2")
        raise ValueError(f"parts is {parts}, but {op.name} has {len(op._inputs)} inputs; use {allowed}")
    if (parts, interleaved) not in op._packed:  # kept on the op, because torch.compile ignores `functools.cache`
        op._packed[parts, interleaved] = Packed(op, parts, interleaved)
    return op._packed[parts, interleaved]
