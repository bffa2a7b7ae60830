"""`fuse`, and the stand-ins that it makes."""

from functools import cache
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling
from torch.nn import Module

from .._hosts.torch.internals import can_hook_saved_tensors, is_watched, may_be_run_again
from .facts import Facts
from .readers import only_reads
from .reading import inputs_of
from .recomputing import Scope
from .rewriting import Rewritten, rewritten
from .stand_ins import StandIn, Way, check_model, install_all, is_changed, leave_alone, obstacle, stand_in_of

_MOST_REWRITINGS = 4  # of one module. If its settings keep changing, the stock method is the quicker
# With a smaller input the time is the host's, and a few of PyTorch's operators cost it less than one of ours.
LEAST_ELEMENTS = {"cpu": 2**15, "cuda": 2**21}
_inputs_of = cache(inputs_of)  # DataParallel makes new stand-ins at each step


class _Version:
    """A method as it was rewritten for one state of its module."""

    def __init__(self, found: Rewritten, module_class: type, input_names: list[str]) -> None:
        self.module_class = module_class  # a parametrisation changes it, and with it what can be read
        self.facts = found.facts
        self.is_short = found.is_short
        self.has_our_ops = found.function is not None
        self._found: Any = found
        self._input_names = input_names

    def call(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        found = self._found
        inputs = _in_order(self._input_names, args, named) if named else args
        if not (found.readers and is_grad_enabled() and self._may_recompute(module)):
            return found.function(module, None, *inputs)
        scope = Scope()
        try:
            return found.function(module, scope, *inputs)
        finally:
            scope.close()

    def _may_recompute(self, module: Module) -> bool:
        if not can_hook_saved_tensors():
            return False
        for chain in self._found.readers:  # noqa: SIM110  (a generator is slower)
            if not only_reads(module, chain):
                return False
        return True


def _in_order(names: list[str], args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
    return *args, *map(named.get, names[len(args) :])


def _is_small(args: tuple[Any, ...]) -> bool:
    """It asks as little as it can: after a matrix product, all that it touches has left the cache."""
    if not args or type(args[0]) is not Tensor:
        return False
    x = args[0]
    if x.is_cpu:  # where a training step is slow enough to hide the cost, and gains memory
        return not is_grad_enabled() and x.numel() < LEAST_ELEMENTS["cpu"] and not may_be_run_again()
    return x.numel() < LEAST_ELEMENTS["cuda"]


class Fused(StandIn):
    """Under a compiler it runs the stock method, since that can be fused with its neighbours and our ops cannot."""

    memo: list[_Version]

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._input_names = _inputs_of(self.stock)

    @staticmethod
    def method_of(stock_class: type) -> str:
        """transformers has several kernels for a layer of experts, and they call this method for the gate."""
        return "_apply_gate" if hasattr(stock_class, "_apply_gate") else "forward"

    def remember(self, module: Module, found: Rewritten) -> _Version:
        version = _Version(found, type(module), self._input_names)
        self.memo.append(version)
        return version

    def way_for(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Way | None:
        if is_compiling() or (self.memo and self.memo[-1].is_short and _is_small(args)) or is_watched():
            return None
        # The method was read with a tensor for each argument that has no default, and with no others.
        if len(args) + len(named) != len(self._input_names):
            return None
        for x in _in_order(self._input_names, args, named) if named else args:
            if not isinstance(x, Tensor):
                return None
        for version in self.memo:
            if (version.has_our_ops or version.module_class is type(module)) and version.facts.hold(module):
                break
        else:
            if len(self.memo) >= _MOST_REWRITINGS:
                return None
            version = self._read_again(module)
        return version.call if version.has_our_ops else None

    def _read_again(self, module: Module) -> _Version:
        version = self.remember(module, _rewritten("a changed module", module, self.name))
        if len(self.memo) == _MOST_REWRITINGS:
            reason = "its settings keep changing, so any new ones get the stock code"
            leave_alone("fuse", "a changed module", module, reason)
        return version


def _rewritten(name: str, module: Module, method: str) -> Rewritten:
    try:
        found = rewritten(module, method)
    except (TypeError, ValueError) as refusal:  # the op refuses a parameter
        found = Rewritten(Facts(), reason=str(refusal))
    if found.reason:
        leave_alone("fuse", name, module, found.reason)
    return found


def _obstacle(module: Module, method: str) -> str | None:
    if method != "forward" and not getattr(module, "has_gate", True):
        return "it is a layer of experts that has no gate"
    return obstacle(module, method)


def fuse(model: Any) -> dict[str, str]:
    """Make `model` faster or smaller, in place, and return each changed module's name with the op that it now runs.

    It changes gated MLPs, Snakes, anti-aliased activations, and activations that take PyTorch several operators. It
    knows them by what they compute, and leaves alone all that it cannot prove; the logger `numba_act` says why, at
    level INFO. Classes, parameters, `state_dict` keys, sharing, hooks and training mode are kept. `restore` undoes it.
    """
    check_model(model)
    report: dict[str, str] = {}
    stand_ins: list[StandIn] = []
    absorbed: set[int] = set()
    for name, module in model.named_modules():
        if id(module) in absorbed:
            continue
        method = Fused.method_of(type(module))
        if is_changed(module) and not isinstance(stand_in_of(module), Fused):
            leave_alone("fuse", name, module, "swap has changed it")
            continue
        if reason := _obstacle(module, method):
            leave_alone("fuse", name, module, reason)
            continue
        found = _rewritten(name, module, method)
        absorbed |= {id(module.get_submodule(".".join(path))) for path in found.absorbed}
        if found.function and not is_changed(module):
            stand_in = Fused(module)
            stand_in.remember(module, found)
            stand_ins.append(stand_in)
            report[name] = found.summary
    install_all(stand_ins)
    return report
