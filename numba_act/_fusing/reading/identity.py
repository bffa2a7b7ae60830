"""Tests with `is`, which no proxy is asked about. So whatever a function tests that way is looked at beforehand."""

import sys
from collections.abc import Callable, Mapping
from types import FrameType, FunctionType
from typing import Any

from .bytecode import Unreadable
from .operators import gives_a_tensor
from .proxies import NodeProxy


def may_be_a_constant(value: object) -> bool:
    """It is a proxy for what may be None, True or False, as a child's result may. Or it is a dict that holds one."""
    if type(value) is dict:
        return any(map(may_be_a_constant, value.values()))
    return type(value) is NodeProxy and not gives_a_tensor(value._proxy_node)


def _is_unsure(name: str, value: object) -> bool:
    """What is tested may be `kwargs.get(...)`, which only a real dict answers for certain."""
    return may_be_a_constant(value) or (name == "kwargs" and type(value) is not dict)


def watching(function: FunctionType, tested: Mapping[int, frozenset[str]]) -> Callable[..., Any]:
    """The function, which is stopped before a line that would test such a value. `tested` has each line's variables."""

    def call(*args: Any, **named: Any) -> Any:
        lines_seen = []

        def on_call(frame: FrameType, *_: Any) -> Any:
            return on_line if frame.f_code is function.__code__ else None

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            if event == "line":
                lines_seen.append(frame.f_lineno)
                if any(_is_unsure(name, frame.f_locals.get(name)) for name in tested.get(frame.f_lineno, ())):
                    raise Unreadable("it asks with `is` about a value that is known only when it runs")
            return on_line

        outer = sys.gettrace()
        sys.settrace(on_call)
        try:
            result = function(*args, **named)
        finally:
            sys.settrace(outer)
        if not lines_seen:  # as at a debugger's prompt, where Python traces nothing
            raise Unreadable(f"{function.__qualname__} uses `is`, and could not be watched")
        return result

    return call
