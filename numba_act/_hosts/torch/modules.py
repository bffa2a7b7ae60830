"""Ops as modules."""

from typing import Any

import torch

from ..._api import activation
from ..._api.registry import get
from ..._dispatch.call import compilers, run
from ..._dispatch.checks import check_axis
from ..._dispatch.signature import Signature
from ..._graph.accuracy import check_precision
from ..._messages import shown
from ..._ops.anti_aliasing import AntiAliased
from ..._ops.gates import Glu, Packed
from ..._ops.softmax import Softmax
from . import autograd, internals


class Activation(torch.nn.Module):
    """An op of one array as a module: `Activation("elu", alpha=0.5)`.

    `op` is an elementwise op or its name or ID; or else glu, softmax, log_softmax, a packed gate or an anti-aliased op.
    `params` go to each call, and may include `precision`. An `nn.Parameter` among them becomes the module's parameter,
    and another tensor its buffer. With `inplace`, an elementwise op overwrites its input, under autograd too.
    """

    _tensor_names: tuple[str, ...] = ()

    def __init__(self, op: Any, inplace: bool = False, **params: Any) -> None:
        super().__init__()
        self.op: Any = op if isinstance(op, Glu | Packed | Softmax | AntiAliased) else get(op)
        tensors = {name: value for name, value in params.items() if isinstance(value, torch.Tensor)}
        self.inplace, self.params = inplace, {name: value for name, value in params.items() if name not in tensors}
        if not isinstance(inplace, bool):
            raise TypeError(
                f"inplace is {shown(inplace)}; it must be True or False, and the op's parameters go by name"
            )
        if inplace and not isinstance(self.op, activation.Activation):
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


def _check_params(op: Any, /, precision: str = "default", **params: Any) -> None:
    check_precision(precision)
    if isinstance(op, Glu | Softmax):
        check_axis(params.pop("axis", -1))
        if params:
            raise TypeError(f"{op.name} got the unknown parameter {min(params)!r}; it takes axis")
    else:
        (op._op if isinstance(op, Packed | AntiAliased) else op)._bind((), params)


def overwrite(
    x: Any, op: Any, signature: Signature = activation.FORWARD, /, precision: str = "default", **params: Any
) -> Any:
    traced = compilers[0].sees(x)
    op, parameters, arrays = op._bind((), params)
    if arrays:  # their gradients need x as it was
        return x.copy_(op(x.clone(), precision=precision, **params))
    if not traced and not autograd.is_recorded(x):
        return run(signature, op, (x,), parameters, precision, -1, x)
    reads = op._definition.backward_reads
    if traced or x.is_leaf or internals.is_view(x) or internals.is_watched():
        y = run(signature, op, (x.clone() if reads == "inputs" else x,), parameters, precision)
        return x.copy_(y)  # PyTorch decides whether x may be written, and does so before the write
    return autograd.apply_in_place(x, op, parameters, precision, reads, signature)[0]
