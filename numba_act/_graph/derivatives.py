"""The chain rule, in forward mode and to any order, and the ways in which a function states its own slopes."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from hashlib import sha256
from inspect import signature
from typing import ParamSpec

from .primitives import PRIMITIVES, Partial, Rule
from .real import Number, Real, convert, keep_nan, lift, rebuilt, walk, where

Arguments = ParamSpec("Arguments")

_STEEP = ("exp", "expm1", "sinh", "cosh", "pow", "power")
_RETAKEN, _ALIKE = Rule("retaken", lambda _: 1), Rule("alike", lambda _: 1, fleeting=True)

_variables: ContextVar[frozenset[bytes]] = ContextVar("variables", default=frozenset())
_serial_numbers = itertools.count()


@contextmanager
def _varying(keys: frozenset[bytes]) -> Iterator[None]:
    token = _variables.set(keys)
    try:
        yield
    finally:
        _variables.reset(token)


def standing_still() -> AbstractContextManager[None]:
    """For a graph that no slope which is now being taken will flow through."""
    return _varying(frozenset())


def is_differentiating() -> bool:
    return bool(_variables.get())


def differentiable(
    function: Callable[..., Real], *partials: Partial, name: str, identity: str = "", fleeting: bool = False
) -> Callable[..., Real]:
    """`function`, whose insides the chain rule skips in favour of `partials`. They may give None, for no dependence.

    A `fleeting` rule leaves no trace in a graph's keys.
    """
    rule = Rule(name, *partials, identity=identity, fleeting=fleeting)

    @wraps(function)
    def apply(*numbers: Number) -> Real:
        arguments = lift(*numbers)
        with standing_still():
            result = function(*arguments)
        return result if fleeting and not is_differentiating() else rule.node(result, *arguments)

    return apply


def sloping_like(result: Real, model: Callable[[], Number]) -> Real:
    """`result`, with the slopes of a plainer way to write it."""
    return _ALIKE.node(result, lift(model(), result)[0]) if is_differentiating() else result


def with_slopes(**partials: Partial) -> Callable[[Callable[Arguments, Real]], Callable[Arguments, Real]]:
    """State a function's slopes by the arguments with these names. Each takes all the arguments, by name.

    The rule is fleeting, and the function gets its arguments as they were given, so its own graph is unchanged.
    """

    def decorate(function: Callable[Arguments, Real]) -> Callable[Arguments, Real]:
        @wraps(function)
        def apply(*args: Arguments.args, **keywords: Arguments.kwargs) -> Real:
            if not is_differentiating():
                return function(*args, **keywords)
            with standing_still():
                result = function(*args, **keywords)
            call = signature(function).bind(*args, **keywords)
            call.apply_defaults()
            moving = {name: given for name in partials if isinstance(given := call.arguments[name], Real)}

            def slope(name: str, *numbers: Real) -> "Number | None":
                return partials[name](**call.arguments | dict(zip(moving, numbers, strict=True)))

            rule = Rule(function.__name__, *(partial(slope, name) for name in moving), fleeting=True)
            return rule.node(result, *moving.values())

        return apply

    return decorate


def guarded(result: Real, *sources: Real) -> Real:
    """`result` with the one NaN that every dtype keeps, and NaN if any source is.

    Its slopes look at the sources alone, or a backward pass would compute `result` only to look for NaN in it.
    """
    if not sources:
        return sloping_like(keep_nan(result, result), lambda: result)
    probe = sources[0]
    for k in range(1, len(sources), 2):
        probe = keep_nan(probe, *sources[k : k + 2])
    return sloping_like(keep_nan(result, probe, result), lambda: keep_nan(result, probe))


def special_case(condition: Number, special: Number, general: Number) -> Real:
    """`where`, for a condition that singles out a parameter's value. Only `general` has a slope by that parameter."""
    if isinstance(condition, Real) and any(node.key in _variables.get() for node in walk([condition])):
        return lift(general, special)[0]
    return where(condition, special, general)


def _arguments(node: Real) -> tuple[Real, ...]:
    return node.operands[PRIMITIVES[node.kind].passive :]


def substituted(root: Real, replacements: Mapping[bytes, Real]) -> Real:
    return rebuilt([root], lambda node, _: replacements.get(node.key))[0]


def outline(roots: Sequence[Real]) -> str:
    """A digest that leaves out the insides of functions, and so survives any tuning of them."""
    keys: dict[bytes, bytes] = {}
    for node in walk(roots):
        stated = node.kind == "function"
        label = repr((node.kind, getattr(node.detail, "identity", node.detail))).encode()
        keys[node.key] = sha256(label + b"".join(keys[operand.key] for operand in node.operands[stated:])).digest()
    return sha256(b"".join(keys[root.key] for root in roots)).hexdigest()[:16]


def _steps(result: Real, x: Real) -> list[Real]:
    """The nodes that the slope flows through, on its way from x to the result."""
    varying, steps = {x.key}, []
    for node in walk([result], {x.key}, _arguments):
        if any(argument.key in varying for argument in _arguments(node)):
            varying.add(node.key)
            steps.append(node)
    return steps


class _Chain:
    """Slopes that are each `seed` times too large. What one result shares with another is differentiated once."""

    def __init__(self, seed: Number) -> None:
        self._seed = seed
        self._by: dict[bytes, dict[bytes, Real | None]] = {}

    def slope(self, result: Real, variables: Sequence[Real]) -> Real | None:
        """By each of the variables in turn."""
        for x in variables:
            slopes = self._by.setdefault(x.key, {x.key: convert(lift(self._seed, x)[0], x.width)})
            for node in _steps(result, x):
                if node.key not in slopes:
                    rule, inner = PRIMITIVES[node.kind].slope, [slopes.get(part.key) for part in _arguments(node)]
                    assert rule, f"{node.kind} must lie inside a function that states its slope"
                    slopes[node.key] = rule(node, inner) if any(part is not None for part in inner) else None
            if (slope := slopes.get(result.key)) is None:
                return None
            result = slope
        return result


def _may_overflow_early(steps: Sequence[Real], x: Real) -> bool:
    """Whether a step whose slope can outgrow its value is followed by one that can bring that slope back in range."""
    varying, steep = {x.key, *(node.key for node in steps)}, set()
    for node in steps:
        after_steep = any(argument.key in steep for argument in _arguments(node))
        if after_steep and node.kind in ("mul", "div", "function"):
            return True
        is_pole = node.kind == "div" and node.operands[1].key in varying
        if after_steep or is_pole or (node.kind == "function" and node.detail.identity in _STEEP):
            steep.add(node.key)
    return False


def _retaken(slope: Real, result: Real, variables: Sequence[Real]) -> Real:
    """A slope such as that of x / (1 + e^-2x) is taken again, scaled down, where it has overflowed on the way."""
    if not any(_may_overflow_early(_steps(result, x), x) for x in variables):
        return slope
    is_finite, scale = abs(slope) < math.inf, 2.0 ** (slope.width.headroom // len(variables))
    seed = where(is_finite, *lift(0, 1 / scale, slope)[:2])  # the 0 avoids slow subnormals
    again = _Chain(seed).slope(result, variables)
    assert again is not None
    return _RETAKEN.node(where(is_finite, slope, again * scale ** len(variables)), slope)


def partial_derivatives(
    function: Callable[..., Sequence[Real]],
    arguments: Sequence[Real],
    by: Sequence[Sequence[int]],
    *,
    may_overflow: bool = True,
) -> list[list[Real | None]]:
    """For each run of indices in `by`, each result's derivative by those arguments in turn; None if it has none."""
    # Each variable is unlike any other use of the same value.
    variables = {k: Rule(f"variable {next(_serial_numbers)}").node(lift(arguments[k])[0]) for run in by for k in run}
    own, chain = frozenset(x.key for x in variables.values()), _Chain(1)

    def derived(result: Real, run: Sequence[Real]) -> Real | None:
        slope = chain.slope(result, run)
        return _retaken(slope, result, run) if may_overflow and slope is not None else slope

    with _varying(_variables.get() | own):
        results = function(*(variables.get(k, given) for k, given in enumerate(arguments)))
        rows = [[derived(result, [variables[k] for k in run]) for result in results] for run in by]

    def unwrapped(node: Real, operands: tuple[Real, ...]) -> Real | None:
        is_spent = isinstance(node.detail, Rule) and node.detail.fleeting and not is_differentiating()
        return operands[0] if is_spent or node.key in own else None

    plain = iter(rebuilt([slope for row in rows for slope in row if slope is not None], unwrapped))
    return [[None if slope is None else next(plain) for slope in row] for row in rows]


def jacobian(
    function: Callable[..., Sequence[Real]], arguments: Sequence[Real], by: Sequence[int]
) -> list[list[Real | None]]:
    """For each index in `by`, each result's slope by that argument, or None. `function` may itself call this."""
    return partial_derivatives(function, arguments, [[k] for k in by])


def derive(function: Callable[..., Real], at: Real, *parameters: Real) -> Real:
    """The slope of `function` by its first argument."""
    ((slope,),) = jacobian(lambda x: [function(x, *parameters)], [at], [0])
    return lift(0, at)[0] if slope is None else slope
