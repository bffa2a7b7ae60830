"""`fuse`, and the stand-in that it gives a module."""

from functools import cache
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling
from torch.nn import Module

from .._hosts.torch.internals import can_hook_saved_tensors, is_watched, may_be_run_again
from .changing import check_model, install_all, leave_alone, obstacle_to_stand_in
from .reading.assumptions import Assumptions
from .rewriting.consumers import only_read
from .rewriting.recomputing import Scope
from .rewriting.rewrite import Rewritten, rewritten
from .stand_ins import Implementation, StandIn, input_names_of, is_changed, stand_in_of

_MOST_VERSIONS = 4  # of one module's method. If its settings keep changing, the stock method is the quicker
# With a smaller input the time is the host's, and a few of PyTorch's operators cost it less than one of ours.
LEAST_ELEMENTS = {"cpu": 2**15, "cuda": 2**21}

_input_names_of = cache(input_names_of)  # DataParallel makes new stand-ins at each step


def fuse(model: Module) -> dict[str, str]:
    """Make `model` faster or smaller, in place, and return each changed module's name with the op that it now runs.

    It changes gated MLPs, Snakes, anti-aliased activations, and activations that take PyTorch several operators. It
    knows them by what they compute, and leaves alone all that it cannot prove; the logger `numba_act` says why, at
    level INFO. Classes, parameters, `state_dict` keys, sharing, hooks and training mode are kept. `restore` undoes it.
    """
    check_model(model)
    report: dict[str, str] = {}
    stand_ins: list[StandIn] = []
    inlined: set[int] = set()  # the IDs of the modules whose work a fused parent does
    for name, module in model.named_modules():
        if id(module) in inlined:
            continue
        method_name = Fused.method_name_for(type(module))
        if reason := _obstacle(module, method_name):
            leave_alone("fuse", name, module, reason)
            continue
        rewrite = _rewritten_or_logged(name, module, method_name)
        for path in rewrite.inlined:
            inlined.add(id(module.get_submodule(".".join(path))))
        if rewrite.function and not is_changed(module):
            stand_in = Fused(module)
            stand_in.add_version(module, rewrite)
            stand_ins.append(stand_in)
            report[name] = rewrite.summary
    install_all(stand_ins)
    return report


def _obstacle(module: Module, method_name: str) -> str | None:
    if is_changed(module) and not isinstance(stand_in_of(module), Fused):
        return "swap has changed it"
    if method_name != "forward" and not getattr(module, "has_gate", True):
        return "it is a layer of experts that has no gate"
    return obstacle_to_stand_in(module, method_name)


def _rewritten_or_logged(name: str, module: Module, method_name: str) -> Rewritten:
    try:
        rewrite = rewritten(module, method_name)
    except (TypeError, ValueError) as refusal:  # the op refuses a parameter
        rewrite = Rewritten(Assumptions(), reason=str(refusal))
    if rewrite.reason:
        leave_alone("fuse", name, module, rewrite.reason)
    return rewrite


class _Version:
    """A method as it was rewritten for one state of its module. With no function, that state gets the stock code."""

    def __init__(self, rewrite: Rewritten, module_class: type, input_names: tuple[str, ...]) -> None:
        self.module_class = module_class
        self.assumptions = rewrite.assumptions
        self.is_short = rewrite.is_short
        self.has_our_ops = rewrite.function is not None
        self._function: Any = rewrite.function
        self._consumers = rewrite.consumers
        self._input_names = input_names

    def call(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        inputs = _in_order(self._input_names, args, named) if named else args
        may_recompute = (
            self._consumers and is_grad_enabled() and can_hook_saved_tensors() and only_read(module, self._consumers)
        )
        if not may_recompute:
            return self._function(module, None, *inputs)
        scope = Scope()
        try:
            return self._function(module, scope, *inputs)
        finally:
            scope.close()


class Fused(StandIn):
    """Under a compiler it runs the stock method, since that can be fused with its neighbours and our ops cannot."""

    cache: list[_Version]

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._input_names = _input_names_of(self.stock)

    @staticmethod
    def method_name_for(stock_class: type) -> str:
        """transformers has several kernels for a layer of experts, and they call `_apply_gate` for the gate."""
        return "_apply_gate" if hasattr(stock_class, "_apply_gate") else "forward"

    def add_version(self, module: Module, rewrite: Rewritten) -> _Version:
        version = _Version(rewrite, type(module), self._input_names)
        self.cache.append(version)
        return version

    def choose(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Implementation | None:
        if is_compiling():
            return None
        versions = self.cache
        if versions and versions[-1].is_short and _is_small(args):
            return None
        if is_watched():
            return None

        # The method was read with a tensor for each argument that has no default, and with no others.
        if len(args) + len(named) != len(self._input_names):
            return None
        inputs = _in_order(self._input_names, args, named) if named else args
        for x in inputs:
            if not isinstance(x, Tensor):
                return None

        for version in versions:
            if version.has_our_ops:
                if version.assumptions.hold_for(module):
                    return version.call
            # A parametrisation changes the class, and with it what can be read.
            elif version.module_class is type(module) and version.assumptions.hold_for(module):
                return None
        return self._read_again(module)

    def _read_again(self, module: Module) -> Implementation | None:
        if len(self.cache) >= _MOST_VERSIONS:
            return None
        rewrite = _rewritten_or_logged("a changed module", module, self.method_name)
        version = self.add_version(module, rewrite)
        if len(self.cache) == _MOST_VERSIONS:
            reason = "its settings keep changing, so any new ones get the stock code"
            leave_alone("fuse", "a changed module", module, reason)
        return version.call if version.has_our_ops else None


def _in_order(names: tuple[str, ...], args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments with these names, however they were given. One that was not given is None."""
    by_name = map(named.get, names[len(args) :])
    return (*args, *by_name)


def _is_small(args: tuple[Any, ...]) -> bool:
    """It asks as little as it can: after a matrix product, all that it touches has left the processor's cache."""
    if not args or type(args[0]) is not Tensor:
        return False
    x = args[0]
    if x.is_cpu:  # where a training step is slow enough to hide the cost, and gains memory
        return not is_grad_enabled() and x.numel() < LEAST_ELEMENTS["cpu"] and not may_be_run_again()
    return x.numel() < LEAST_ELEMENTS["cuda"]
