"""`fuse`, and the stand-in that it gives a module."""

from typing import Any, NamedTuple

from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling
from torch.nn import Module

from .._hosts.torch.internals import children_of, is_watched, may_be_run_again
from .._runtime.collector import collecting_rarely
from .changing import check_model, install_all, leave_alone, obstacle_to_stand_in
from .helpers import WithHelpers, with_fused_helpers
from .layers import RecomputingLayer, children_that_are_only_read, is_used_once_by
from .model_losses import OWN_LOSS, FusedLoss, has_a_cross_entropy
from .operands import LEAST_ELEMENTS
from .reading.assumptions import Assumptions
from .reading.forms import Form, likely_forms
from .reading.reader import Path
from .rewriting.rewrite import Rewritten, rewritten
from .stand_ins import Implementation, StandIn, is_changed, stand_in_of
from .versions import MOST_VERSIONS, Version, Versions, implementation_for


@collecting_rarely()
def fuse(model: Module) -> dict[str, str]:
    """Make `model` faster or smaller, in place, and return each changed module's name with the op that it now runs.

    Any chain of operators that a formula can hold becomes one op: norms, gates and activations. So do rotary embeddings
    and transformers' losses. It knows them by what they compute, and leaves alone all that it cannot prove; the logger
    `numba_act` says why, at level INFO. Classes, parameters, `state_dict` keys, sharing, hooks and training mode are
    kept. `restore` undoes it.
    """
    check_model(model)
    report: dict[str, str] = {}
    stand_ins: list[StandIn] = []
    inlined: set[int] = set()  # the IDs of the modules whose work a fused parent does
    for name, module in model.named_modules():
        if id(module) in inlined:
            continue
        change = _change_for(module)
        inlined.update(id(module.get_submodule(".".join(path))) for path in change.inlined)
        if change.reason:
            leave_alone("fuse", name, module, change.reason)
        elif not is_changed(module):
            stand_ins.append(change.stand_in)
            report[name] = change.summary
    install_all(stand_ins)
    return report


class _Change(NamedTuple):
    """What is to become of one module."""

    stand_in: Any = None
    summary: str = ""
    inlined: frozenset[Path] = frozenset()
    reason: str = ""  # why it has no stand-in


def _change_for(module: Module) -> _Change:
    if has_a_cross_entropy(module):
        reason = _obstacle(module, OWN_LOSS)
        return _Change(reason=reason) if reason else _Change(FusedLoss(module), "cross_entropy")

    method_name = Fused.method_name_for(type(module))
    if method_name != "forward" and not getattr(module, "has_gate", True):
        return _Change(reason="it is a layer of experts that has no gate")
    if reason := _obstacle(module, method_name):
        return _Change(reason=reason)
    form, rewrite = _first_rewrite(module, method_name)
    is_forward = method_name == "forward"
    # A layer gains more from recomputing its norms than from fusing its residual sums.
    prefers_recomputing = is_forward and rewrite.only_adds and _recomputable_norms(module)
    if rewrite.function and not prefers_recomputing:
        stand_in = Fused(module)
        stand_in.add_version(module, form, rewrite)
        return _Change(stand_in, rewrite.summary, rewrite.inlined)
    if is_forward and with_fused_helpers(type(module).forward):
        return _Change(WithHelpers(module), "rotary")
    if is_forward and (norms := _recomputable_norms(module)):
        return _Change(RecomputingLayer(module), f"recomputed({norms})")
    return _Change(reason=rewrite.reason)


def _recomputable_norms(layer: Module) -> str:
    """The names of the ops of those children that will add their results to the layer's scope."""
    children = children_that_are_only_read(layer) if len(children_of(layer)) > 1 else []
    if not all(is_used_once_by(layer, child) for child in children):
        return ""
    rewrites = [_first_rewrite(child, "forward")[1] for child in children]
    return ", ".join(dict.fromkeys(each.summary for each in rewrites if each.ends_in_an_op and not each.is_short))


def _obstacle(module: Module, method_name: str) -> str | None:
    if is_changed(module) and not isinstance(stand_in_of(module), Fused | FusedLoss | WithHelpers | RecomputingLayer):
        return "swap has changed it"
    return obstacle_to_stand_in(module, method_name)


def _first_rewrite(module: Module, method_name: str) -> tuple[Form, Rewritten]:
    """For a likely form of call that gives a function, or else for the likeliest."""
    attempts = []
    for form in likely_forms(getattr(type(module), method_name), is_method=True):
        attempts.append((form, _rewritten(module, method_name, form)))
        if attempts[-1][1].function:
            return attempts[-1]
    return attempts[0]


def _rewritten(module: Module, method_name: str, form: Form) -> Rewritten:
    try:
        return rewritten(module, method_name, form)
    except (TypeError, ValueError) as refusal:  # the op refuses a parameter
        return Rewritten(Assumptions(), reason=str(refusal))


class Fused(StandIn):
    """Under a compiler it runs the stock method, since that can be fused with its neighbours and our ops cannot."""

    cache: Versions
    _is_short = False  # as its latest version is

    @staticmethod
    def method_name_for(stock_class: type) -> str:
        """transformers has several kernels for a layer of experts, and they call `_apply_gate` for the gate."""
        return "_apply_gate" if hasattr(stock_class, "_apply_gate") else "forward"

    def add_version(self, module: Module, form: Form, rewrite: Rewritten) -> None:
        self.cache[form] = [Version(rewrite, type(module))]
        self._is_short = rewrite.is_short

    def choose(self, module: Module, args: tuple[Any, ...], named: dict[str, Any]) -> Implementation | None:
        if is_compiling() or (self._is_short and _is_small(args)) or is_watched():
            return None
        return implementation_for(self.cache, module, args, named, self._read_again)

    def _read_again(self, module: Module, form: Form) -> Rewritten:
        rewrite = _rewritten(module, self.method_name, form)
        self._is_short = rewrite.is_short
        if rewrite.reason:
            leave_alone("fuse", "a changed module", module, rewrite.reason)
        if len(self.cache[form]) + 1 == MOST_VERSIONS:
            reason = "its settings keep changing, so any new ones get the stock code"
            leave_alone("fuse", "a changed module", module, reason)
        return rewrite


def _is_small(args: tuple[Any, ...]) -> bool:
    """It asks as little as it can: after a matrix product, all that it touches has left the processor's cache."""
    if not args or type(args[0]) is not Tensor:
        return False
    x = args[0]
    if x.is_cpu:  # where a training step is slow enough to hide the cost, and gains memory
        return not is_grad_enabled() and x.numel() < LEAST_ELEMENTS["cpu"] and not may_be_run_again()
    return x.numel() < LEAST_ELEMENTS["cuda"]
