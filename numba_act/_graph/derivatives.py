"""Derivatives of a traced function, to any order, by automatic differentiation in forward mode.

A derivative is one more graph. It is made in three stages:

1. Each argument to differentiate by is wrapped in a `variable` node, and the function is traced. Whatever is computed
   from a variable is "active", and a function with a custom rule (rules.py) attaches it to an active result.
   The insides of that function get their arguments wrapped in `passive` nodes, so that they are not active.
2. The chain rule goes from the variable to the result, and gives each node on the way a tangent, which is the graph of
   that node's derivative. Tangents are active too, so doing the same to one gives the next order.
3. The variables are unwrapped, and the rules are taken off again. What is left is ordinary arithmetic.

Throughout, None stands for a derivative that is 0 because nothing connects the result to the variable. Unlike a
computed 0, it costs nothing, and cannot turn into NaN beside an infinite factor.
"""

import itertools
from collections.abc import Callable, Sequence

from .primitives import PRIMITIVES, differentiable_operands
from .real import Number, Real, as_real, convert, rebuilt, walk
from .rescaling import may_overflow_midway, rescaled_where_not_finite
from .rules import Rule

Derivative = Real | None

_variable_numbers = itertools.count()


def jacobian(
    function: Callable[..., Sequence[Real]], arguments: Sequence[Real], by_each: Sequence[int]
) -> list[list[Derivative]]:
    """First derivatives: a list for each index in `by_each`, which holds each result's derivative by that argument.

    `function` may itself take derivatives, as the trace of a backward pass does. It may be any formula, so its
    derivatives are always rescaled where they might overflow.
    """
    inputs = _with_variables(arguments, by_each)
    results = function(*inputs)
    chain_rule = ChainRule()
    derivatives = []
    for index in by_each:
        for result in results:
            derivatives.append(rescaled_derivative(chain_rule, result, [inputs[index]]))
    in_turn = iter(unwrapped(derivatives, [inputs[index] for index in by_each]))
    return [list(itertools.islice(in_turn, len(results))) for _ in by_each]


def partial_derivative(
    function: Callable[..., Real], arguments: Sequence[Real], by_in_turn: Sequence[int], *, rescale: bool
) -> Derivative:
    """One derivative of any order. With the indices (0, 0, 1), it is twice by the first argument, once by the second.

    `rescale` is for a function that may overflow on the way to a finite derivative (rescaling.py).
    """
    inputs = _with_variables(arguments, by_in_turn)
    result = function(*inputs)
    variables = [inputs[index] for index in by_in_turn]
    if rescale:
        derivative = rescaled_derivative(ChainRule(), result, variables)
    else:
        derivative = ChainRule().derivative(result, variables)
    return unwrapped([derivative], variables)[0]


# Stage 1


def new_variable(number: Number) -> Real:
    """The number, wrapped.

    Equal expressions are one node. So each variable gets a number of its own, which tells it from any other use of the
    same value: the derivative of f(x, x) by its first argument must not flow through the second.
    """
    value = as_real(number)
    return Real("variable", (value,), value.width, detail=next(_variable_numbers))


def _with_variables(arguments: Sequence[Real], indices: Sequence[int]) -> list[Real]:
    return [new_variable(argument) if index in indices else argument for index, argument in enumerate(arguments)]


# Stage 2


class ChainRule:
    """Works out tangents, and remembers them, so that a node which several results share is differentiated once.

    The `seed` is the tangent of a variable itself. Any seed but 1 multiplies a derivative, once for each order.
    """

    def __init__(self, seed: Number = 1) -> None:
        self.seed = seed
        self._tangents: dict[bytes, dict[bytes, Derivative]] = {}  # by the variable's key, and then by the node's

    def derivative(self, result: Real, variables: Sequence[Real]) -> Derivative:
        """By the first variable, then that derivative's by the second, and so on."""
        for variable in variables:
            tangent = self._tangent(result, variable)
            if tangent is None:
                return None
            result = tangent
        return result

    def _tangent(self, result: Real, variable: Real) -> Derivative:
        if variable.key not in self._tangents:
            seed = as_real(self.seed, like=variable)  # a Python number becomes a constant of the variable's width
            self._tangents[variable.key] = {variable.key: convert(seed, variable.width)}
        tangents = self._tangents[variable.key]

        # Each node comes after its operands, unless its tangent is known. The walk leaves out a select's condition and
        # the insides of a function with a rule, since no tangent flows through those.
        for node in walk([result], known=tangents, operands=differentiable_operands):
            of_operands = [tangents[operand.key] for operand in differentiable_operands(node)]
            if all(tangent is None for tangent in of_operands):
                tangents[node.key] = None
            else:
                tangent_of = PRIMITIVES[node.kind].tangent
                assert tangent_of, f"{node.kind} has no derivative, so it must lie inside a function with a custom rule"
                tangents[node.key] = tangent_of(node, of_operands)
        return tangents[result.key]


def rescaled_derivative(chain_rule: ChainRule, result: Real, variables: Sequence[Real]) -> Derivative:
    """The derivative, made safe from a tangent that overflows on the way.

    Where it is not finite at run time, the steps that overflow are taken again from a tiny seed, such as 2⁻⁶⁴.
    """
    derivative = chain_rule.derivative(result, variables)
    if derivative is None or not any(may_overflow_midway(result, variable) for variable in variables):
        return derivative

    def from_seed(seed: Real) -> Real:
        scaled = ChainRule(seed * convert(as_real(chain_rule.seed, like=seed), seed.width)).derivative(
            result, variables
        )
        assert scaled is not None  # since no seed changes what depends on what
        return scaled

    return rescaled_where_not_finite(derivative, from_seed, order=len(variables))


# Stage 3


def unwrapped(derivatives: Sequence[Derivative], variables: Sequence[Real]) -> list[Derivative]:
    """The same graphs without these variables, and without the nodes that were there only for the chain rule.

    If an outer call is differentiating these graphs in turn, its variables keep some nodes active. Those keep their
    rules, and that call takes them off.
    """
    variable_keys = {variable.key for variable in variables}

    def replacement(node: Real, new_operands: tuple[Real, ...]) -> Real | None:
        """A wrapper gives way to its first operand, which is its value. None leaves a node as it is."""
        if node.key in variable_keys:
            return new_operands[0]
        if _is_temporary(node) and not any(operand.is_active for operand in new_operands):
            return new_operands[0]
        return None

    present = [derivative for derivative in derivatives if derivative is not None]
    in_turn = iter(rebuilt(present, replacement))
    return [None if derivative is None else next(in_turn) for derivative in derivatives]


def _is_temporary(node: Real) -> bool:
    """Whether it is a wrapper that rules.py adds during tracing: a `passive` node, or a rule that is not permanent."""
    if isinstance(node.detail, Rule):  # `detail` is what a node holds besides its operands
        return not node.detail.permanent
    return node.kind == "passive"
