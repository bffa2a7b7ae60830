"""How variables and custom rules come and go while a derivative is taken."""

import math
import operator

import numpy as np
import pytest

import numba_act as na
from numba_act._graph.accuracy import DOUBLE, accuracy_for, wanting
from numba_act._graph.derivatives import jacobian, partial_derivative
from numba_act._graph.real import argument, walk
from numba_act._graph.rules import custom_derivative, special_case

X, P = argument("x", DOUBLE), argument("p", DOUBLE)
ARITHMETIC = {
    "add": operator.add,
    "mul": operator.mul,
    "==": operator.eq,
    "or": operator.or_,
    "select": lambda condition, a, b: a if condition else b,
}


@pytest.fixture(autouse=True)
def in_float64():
    with wanting(accuracy_for("float64", "default", cuda=False)):
        yield


def evaluated(root, **arguments):
    """It knows plain arithmetic alone, so a wrapper that is left in the graph fails."""
    values = {}
    for node in walk([root]):
        if node.kind in ("argument", "constant"):
            values[node.key] = arguments.get(node.detail, node.detail)
        else:
            values[node.key] = ARITHMETIC[node.kind](*(values[operand.key] for operand in node.operands))
    return values[root.key]


def slope(function, x):
    return jacobian(lambda variable: [function(variable)], [x], [0])[0][0]


@custom_derivative(x=lambda x: 10 * x * x)
def doubled(x):
    """With a slope that is not its own, to show which was used."""
    return x + x


def test_a_rule_leaves_no_trace_outside_a_derivative():
    assert doubled(X).key == (X + X).key


def test_a_rule_serves_every_order():
    second = partial_derivative(doubled, [X], [0, 0], rescale=False)
    assert evaluated(slope(lambda x: doubled(x) * x, X), x=3) == 90 * 3 + 6
    assert evaluated(second, x=3) == 60


def test_an_inner_derivative_keeps_the_rules_that_an_outer_one_needs():
    nested = slope(lambda x: slope(lambda y: doubled(x) * y, P), X)
    assert evaluated(nested, x=3, p=5) == 90


def test_variables_with_one_value_are_told_apart():
    (by_first,), (by_second,) = jacobian(lambda a, b: [a * a * b], [X, X], [0, 1])
    assert (evaluated(by_first, x=3), evaluated(by_second, x=3)) == (18, 9)
    assert evaluated(slope(lambda x: x * slope(lambda y: x + y, X), X), x=3) == 1


def test_a_result_that_does_not_depend_on_the_variable_has_no_derivative():
    assert slope(lambda x: doubled(P), X) is None


def test_a_special_case_is_dropped_only_by_its_own_parameter():
    def scaled(x, p):
        return special_case(p == 0, 7 * x, p * x)

    assert evaluated(partial_derivative(scaled, [X, P], [0], rescale=False), x=3, p=0) == 7
    assert evaluated(partial_derivative(scaled, [X, P], [1], rescale=False), x=3, p=0) == 3


def test_a_formula_that_calls_a_backward_pass_keeps_the_name_that_programs_store():
    """The chain rule's own permanent nodes are in its outline, such as that of a rescaled slope."""

    @na.activation
    def logistic(a, b):
        return np.where(b > 0, a / (1 + np.exp(-b)), math.nan)

    @na.activation
    def gradient(x):
        return logistic.backward(1, x, x)[1]

    assert gradient._definition.identity == "gradient#1.0#352765755dc5a294"
