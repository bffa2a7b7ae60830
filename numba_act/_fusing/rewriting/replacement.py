"""What runs in the place of a site: an op if one is chosen for its inputs, and otherwise the stock operators."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, strided

from ..._hosts.torch.internals import exact_test
from ..._hosts.torch.tensors import PLAIN
from ..checkpoints import as_fallback
from ..matching.site import Site
from .choosing import Choice, chooser_for, modes
from .consumers import route_after
from .recomputing import Scope
from .stock import compiled, stock_graph

_CALLS_BEFORE_A_HABIT = 8  # which show that a shape recurs, as in decoding


class _Habit(NamedTuple):
    """The choice for inputs that keep coming, behind a quicker test than a look-up of their layouts."""

    test: Callable[..., bool]
    modes: object
    choice: Choice | None


_NO_HABIT = _Habit(lambda *_: False, None, None)


class Replacement:
    """Its inputs are the site's."""

    def __init__(self, site: Site) -> None:
        self.consumers = route_after(site.root) if site.is_worth_recomputing else ()  # they may keep the result
        self.joins_scope = bool(self.consumers)
        graph = stock_graph(site)
        self._stock = as_fallback(compiled(graph))
        self._chooser = chooser_for(site, graph)
        self._habit = _NO_HABIT
        self._latest: Choice | None = None
        self._repeats = 0

    def run(self, scope: Scope | None, *inputs: Any) -> Tensor:
        """With a scope, the backward pass may compute the result again instead of keeping it."""
        try:
            test, usual_modes, choice = self._habit
            if not test(*inputs) or modes() != usual_modes:
                choice = self._choose(inputs)
            if choice is not None:
                compute, positions, preparations, finish = choice
                operands: Any = inputs if positions is None else [inputs[k] for k in positions]
                if preparations:
                    operands = list(operands)
                    for number, prepare in preparations:
                        operands[number] = prepare(operands[number])
                y = compute(*operands)
                if scope is not None and self.joins_scope and y.requires_grad and not finish:
                    scope.add(y, compute, operands)
                for change in finish:
                    y = change(y)
                return y
        except (TypeError, ValueError):  # such as shapes that do not fit, which the stock operators will report
            pass
        return self._stock(*inputs)

    def _choose(self, inputs: tuple[Any, ...]) -> Choice | None:
        choice = self._chooser.choice_for(inputs)
        self._repeats = self._repeats + 1 if choice is self._latest else 0
        self._latest = choice
        if self._repeats >= _CALLS_BEFORE_A_HABIT and all(map(_is_dense, inputs)):
            self._habit = _Habit(exact_test(inputs) or _NO_HABIT.test, modes(), choice)
            self._repeats = 0
        return choice


def _is_dense(x: Any) -> bool:
    return type(x) in PLAIN and x.layout is strided and not x.is_nested
