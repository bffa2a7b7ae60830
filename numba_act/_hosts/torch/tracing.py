"""Turns a call into a custom operator. Dynamo reads this code, so it keeps to plain Python."""

import operator
from typing import Any

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from ..._api.users.along_rows import arrangement
from ..._api.users.definition import variant_name
from ..._dispatch.arrays.layout import listed
from ..._dispatch.call import Call
from ..._dispatch.steps import signature_named
from ..._graph.accuracy import check_precision
from . import internals
from .names import name_of
from .operators import CALL, call_named, refuse_tangents
from .outs import refuse_overlaps, written
from .overlap_in_graphs import refuse_overlaps_in_graph
from .transforms import transform

_TENSORS = (torch.Tensor, torch.fx.Proxy)
_STAND_INS = (*internals.STAND_INS, torch.fx.Proxy)

for _function in (signature_named, variant_name, arrangement, internals.has_tangents, internals.is_transformed):
    torch.compiler.assume_constant_result(_function)


class TorchCompiler:
    """The `Compiler` of `_dispatch/call.py`, for torch.compile, torch.export, torch.fx and meta tensors."""

    is_reading = staticmethod(is_dynamo_compiling)

    def sees(self, value: Any) -> bool:
        if is_dynamo_compiling() or isinstance(value, _STAND_INS):
            return True
        return isinstance(value, torch.Tensor) and (value.is_meta or internals.is_traced())

    def with_python_numbers(self, parameters: list[Any], gives_gradients: bool) -> list[Any]:
        if any(map(_is_numpy_scalar, parameters)):
            return _as_python_numbers(parameters, gives_gradients)
        return parameters

    def capture(self, call: Call) -> Any:
        if not any(isinstance(value, _TENSORS) for value in call.inputs):
            return _outside_the_graph(call)
        if internals.has_tangents() and is_dynamo_compiling():
            internals.break_graph("forward-mode AD works on numba_act's ops only outside a compiled graph")
        lead = _as_tensor(call.inputs[call.signature.lead], None)
        inputs = [_as_tensor(value, lead) for value in call.inputs]
        op = name_of(operator.index(call.op.id))  # `index` pins a number that Dynamo would leave symbolic
        axis, *more_axes = [operator.index(k) for k in listed(call.axis)]
        settings = op, list(call.parameters), check_precision(call.precision), axis, more_axes or None
        if internals.is_transformed():
            results = _transformed(inputs, call.signature.name, *settings)
        else:
            returned = CALL(inputs, call.signature.name, *settings)
            count = len(call.signature.results)  # a proxy for the list would not know its length
            results = tuple([returned[k] for k in range(count)]) if count > 1 else returned[0]
        if call.out is None:
            return results
        return written(call, results, refuse_overlaps_in_graph if is_dynamo_compiling() else refuse_overlaps)


@torch.compiler.allow_in_graph
def _transformed(*arguments: Any) -> Any:
    """An operator's derivatives are hidden from torch.func, so the call is transformed before it becomes one."""
    if internals.is_making_a_program():
        refuse_tangents()
    return transform(call_named(*arguments))


def _is_numpy_scalar(value: Any) -> bool:
    """Or a 0-d array, which Dynamo cannot tell from one."""
    return isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0


def _may_be_either(value: Any) -> bool:
    """Dynamo hands back both a scalar and a 0-d array that it has computed as a 0-d array that views a tensor."""
    return isinstance(value, np.ndarray) and value.ndim == 0 and isinstance(value.base, torch.Tensor)


@torch.compiler.disable(reason="a parameter that is a NumPy scalar breaks the graph; pass it as a Python float")
def _as_python_numbers(parameters: list[Any], gives_gradients: bool) -> list[Any]:
    if gives_gradients and any(map(_may_be_either, parameters)):
        raise TypeError(
            "under torch.compile, backward cannot tell whether a parameter that NumPy computed is a 0-d array, which "
            "has a gradient, or a scalar, which has none; pass a tensor or a Python float"
        )
    return [x.item() if isinstance(x, np.generic) or _may_be_either(x) else x for x in parameters]


@torch.compiler.disable
def _outside_the_graph(call: Call) -> Any:
    return call.compute()


def _as_tensor(value: Any, lead: Any) -> Any:
    """A number beside the lead takes its dtype and device. `lead` is None for the lead itself."""
    if isinstance(value, _TENSORS):
        return value
    if lead is None or not isinstance(value, float | int):
        return torch.as_tensor(np.asarray(value))  # a list of floats is float64, as in an eager call
    dtype = lead.dtype if lead.is_floating_point() else torch.get_default_dtype()
    return torch.full((), value, dtype=torch.float64, device=lead.device).to(dtype)
