"""The versions of a fused method: one for each form of call and each state of its module."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, is_grad_enabled, strided

from .._hosts.torch.internals import can_hook_saved_tensors
from .._hosts.torch.tensors import PLAIN
from .reading.forms import Form, form_of
from .rewriting.consumers import only_read
from .rewriting.recomputing import Scope, layer_scope
from .rewriting.rewrite import Rewritten
from .stand_ins import Implementation

# Beyond these, the stock code is the quicker.
MOST_VERSIONS = 4  # for one form
_MOST_FORMS = 8


class Version:
    """With no function, the state that it was read in gets the stock code."""

    def __init__(self, rewrite: Rewritten, module_class: type) -> None:
        self.module_class = module_class
        self.assumptions = rewrite.assumptions
        self.implementation: Implementation | None = self._call if rewrite.function else None
        self.needs_separate_arguments = rewrite.needs_separate_arguments
        self._function: Any = rewrite.function
        self._consumers = rewrite.consumers
        self._may_recompute = bool(rewrite.consumers) or rewrite.ends_in_an_op

    def _call(self, module: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if named:
            args = (*args, *named.values())
        if not (self._may_recompute and is_grad_enabled()):
            return self._function(module, None, *args)
        if not (only_read(module, self._consumers) if self._consumers else _is_only_read_in_its_layer(module)):
            return self._function(module, None, *args)
        if (scope := layer_scope.get()) is not None and scope.is_innermost():
            return self._function(module, scope, *args)
        if not self._consumers or not can_hook_saved_tensors():
            return self._function(module, None, *args)
        scope = Scope()
        try:
            return self._function(module, scope, *args)
        finally:
            scope.close()


def _is_only_read_in_its_layer(module: object) -> bool:
    scope = layer_scope.get()
    return scope is not None and any(each is module for each in scope.modules)


Versions = dict[Form, list[Version]]


def implementation_for(
    versions: Versions,
    module: Any,
    args: tuple[Any, ...],
    named: dict[str, Any],
    read: Callable[[Any, Form], Rewritten],
) -> Implementation | None:
    """What is to run this call, or None for the stock code."""
    version = _version_for(versions, form_of(args, named), module, read)
    if version is None or (version.needs_separate_arguments and _may_share_memory((*args, *named.values()))):
        return None
    return version.implementation


def _may_share_memory(arguments: tuple[Any, ...]) -> bool:
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    if not all(type(x) in PLAIN and x.layout is strided for x in tensors):
        return True  # their memory cannot be asked for
    return len({x.untyped_storage().data_ptr() for x in tensors}) < len(tensors)


def _version_for(versions: Versions, form: Form, module: Any, read: Callable[[Any, Form], Rewritten]) -> Version | None:
    """One whose assumptions hold. If there is none, it makes one."""
    known = versions.get(form)
    if known is None:
        if len(versions) >= _MOST_FORMS:
            return None
        known = versions[form] = []
    for version in known:
        # A parametrisation changes the class, and with it what can be read.
        if (version.implementation or version.module_class is type(module)) and version.assumptions.hold_for(module):
            return version
    if len(known) >= MOST_VERSIONS:
        return None
    known.append(Version(read(module, form), type(module)))
    return known[-1]
