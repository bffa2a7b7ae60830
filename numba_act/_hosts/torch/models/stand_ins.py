"""What all changed modules share. Each keeps its identity and its contents, and moves to a subclass of its class."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import torch

from ...._runtime import cuda
from ..tensors import PLAIN

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
MEMO = "_numba_act_memo"  # the one attribute that a changed module may gain. Copies and pickles work it out afresh


class StandIn:
    """A changed module's class has one kind of these as its first base, and the stock class as its second."""

    _stock: ClassVar[Any]

    @classmethod
    def _members(cls, stock: Any) -> dict[str, Any]:
        """What the subclass of this stock class defines."""
        raise NotImplementedError

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not is_stand_in(type(self)):
            return super().__reduce_ex__(protocol)
        state: Any = self.__getstate__()
        return blank, type(self).__bases__, {name: value for name, value in state.items() if name != MEMO}


@cache
def stand_in(kind: Any, stock: Any) -> Any:
    """It has the stock class's name, by which libraries choose what to shard, wrap or initialise."""
    members = {"_stock": stock, "__init__": stock.__init__, "__doc__": stock.__doc__, **kind._members(stock)}
    return type(stock)(stock.__name__, (kind, stock), members)


def blank(kind: Any, stock: Any) -> Any:
    return object.__new__(stand_in(kind, stock))


def is_stand_in(kind: type) -> bool:
    return "_stock" in vars(kind) and issubclass(kind, StandIn)


def stock_class(kind: Any) -> Any:
    return kind._stock if is_stand_in(kind) else kind


def check_model(model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")


def _without_stand_in(kind: Any) -> Any:
    """FSDP and parametrisations derive a class of their own from a module's, and so may have done from ours."""
    if is_stand_in(kind) or not issubclass(kind, StandIn):
        return stock_class(kind)
    return type(kind)(kind.__name__, tuple(map(_without_stand_in, kind.__bases__)), dict(vars(kind)))


def restore(model: Any) -> int:
    """Undo `fuse` and `swap`, in place, and return how many modules that changed. A shared one counts once."""
    check_model(model)
    changes: list[tuple[Any, Any]] = [
        (m, _without_stand_in(type(m))) for m in model.modules() if isinstance(m, StandIn)
    ]
    for module, kind in changes:
        module.__class__ = kind
        vars(module).pop(MEMO, None)
    return len(changes)


@cache
def _gpu_works() -> bool:
    if problem := cuda.problem():
        warnings.warn(f"on the GPU, changed modules run PyTorch's own kernels: {problem}", stacklevel=1)
    return not problem


@torch.compiler.assume_constant_result
def _has_gpu_kernels() -> bool:
    return _gpu_works()


def suits_kernels(x: Any, classes: tuple[type, ...] = PLAIN) -> bool:
    """A quick first test. A call itself refuses what is rarer, such as a sparse tensor."""
    return type(x) in classes and x.dtype in FLOATS and (x.is_cpu or (x.is_cuda and _has_gpu_kernels()))


class StockDtypes:
    """What stock code does with dtypes. Autocast's rules differ by device and by release, so it is tried out."""

    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}

    def of(self, arguments: tuple[Any, ...], try_out: Callable[..., Any]) -> Any:
        device = "cpu" if arguments[0].is_cpu else "cuda"
        kinds = [(x.dtype, not x.ndim) for x in arguments if isinstance(x, torch.Tensor)]
        key = device, torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device), *kinds
        if (found := self._known.get(key)) is None:
            with torch.no_grad():
                found = self._known[key] = try_out(*arguments)
        return found
