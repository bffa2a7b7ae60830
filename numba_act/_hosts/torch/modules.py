"""Ops as modules."""

import inspect
from typing import Any

import torch

from ..._api.calls import numbers_and_arrays
from ..._api.operation import Operation
from ..._api.registry import get
from ..._api.signatures import FORWARD
from ..._api.sorting import SortingOperation
from ..._definitions.definition import TUNED
from ..._dispatch.call import run, tracers
from ..._dispatch.checks import check_axes
from ..._dispatch.signature import Signature
from ..._graph.accuracy import check_precision
from ..._messages import shown
from . import autograd, internals


class Activation(torch.nn.Module):
    """An op of one array as a module: `Activation("elu", alpha=0.5)`.

    `op` is an elementwise op or its name or ID; or else any op of one array, such as glu, softmax or rms_norm.
    `params` go to each call, and may include `precision`. An `nn.Parameter` among them becomes the module's parameter,
    and another tensor its buffer. With `inplace`, an elementwise op overwrites its input, under autograd too.
    """

    _tensor_names: tuple[str, ...] = ()

    def __init__(self, op: Any, inplace: bool = False, **params: Any) -> None:
        super().__init__()
        self.op: Any = op if _is_of_one_array(op) else get(op)
        tensors = {name: value for name, value in params.items() if isinstance(value, torch.Tensor)}
        self.inplace, self.params = inplace, {name: value for name, value in params.items() if name not in tensors}
        if not isinstance(inplace, bool):
            raise TypeError(
                f"inplace is {shown(inplace)}; it must be True or False, and the op's parameters go by name"
            )
        if inplace and not self.op._is_elementwise:
            raise ValueError(f"inplace is True, but {self.op.name} is not elementwise; leave it False")
        _check_params(self.op, **params)
        for name, tensor in tensors.items():
            (self.register_parameter if isinstance(tensor, torch.nn.Parameter) else self.register_buffer)(name, tensor)
            self._tensor_names += (name,)

    def forward(self, input: Any) -> Any:  # PyTorch's own modules call it `input`
        if input.is_nested is True and input.layout is torch.strided:  # as nn.TransformerEncoder makes for itself
            return torch.nested.as_nested_tensor([self.forward(part[None])[0] for part in input.unbind()])
        params = self.params
        for name in self._tensor_names:
            params = {**params, name: getattr(self, name)}
        return overwrite(input, self.op, **params) if self.inplace else self.op(input, **params)

    def extra_repr(self) -> str:
        settings = {"inplace": True} | self.params if self.inplace else self.params
        return ", ".join([self.op.name, *(f"{name}={value!r}" for name, value in settings.items())])


def _is_of_one_array(op: Any) -> bool:
    return isinstance(op, Operation) and op._arity == 1 and (op._signature.parts > 1 or len(op._signature.results) == 1)


def _check_params(op: Operation, /, precision: str = "default", **params: Any) -> None:
    check_precision(precision)
    if isinstance(op, SortingOperation):
        inspect.signature(op).bind(None, **params)
        if op._definition.policy is TUNED:  # a user's axis is an option, which may be anything
            check_axes(params.get("axis", -1))
    else:
        numbers_and_arrays(op._definition, (), params)


def overwrite(x: Any, op: Any, signature: Signature = FORWARD, /, precision: str = "default", **params: Any) -> Any:
    traced = tracers.compiler is not None and tracers.compiler.sees(x)
    definition, parameters, arrays = numbers_and_arrays(op._definition, (), params)
    if arrays:  # their gradients need x as it was
        return x.copy_(op(x.clone(), precision=precision, **params))
    if not traced and not autograd.is_recorded(x):
        return run(signature, definition, (x,), parameters, precision, -1, x)
    reads = definition.backward_reads
    if traced or x.is_leaf or internals.is_view(x) or internals.is_watched():
        y = run(signature, definition, (x.clone() if reads == "inputs" else x,), parameters, precision)
        return x.copy_(y)  # PyTorch decides whether x may be written, and does so before the write
    return autograd.apply_in_place(x, definition, parameters, precision, reads, signature)[0]
