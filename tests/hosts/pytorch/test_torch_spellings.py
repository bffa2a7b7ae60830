"""Expressions pasted from PyTorch models."""

import math

import mpmath
import pytest
import torch
import torch.nn.functional as F
from mpmath import exp, log, sqrt

import numba_act as na
from numba_act._graph.accuracy import DOUBLE

POINTS = [-2.75, -0.625, 0.375, 1.25, 3.5]


def sigmoid(x):
    return 1 / (1 + exp(-x))


def clip(x, low, high):
    return min(max(x, low), high)


PASTED = {
    "snake": (
        lambda x: x + (2 + 1e-9 * torch.ones_like(x)).reciprocal() * torch.sin(2 * x).pow(2),
        lambda x: x + mpmath.sin(2 * x) ** 2 / (2 + 1e-9),
    ),
    "gpt-oss": (
        lambda x: (x.clamp(min=-2, max=2) + 1) * x.clamp(min=None, max=3) * torch.sigmoid(x.clamp(max=3) * 1.702),
        lambda x: (clip(x, -2, 2) + 1) * min(x, 3) * sigmoid(min(x, 3) * 1.702),
    ),
    "xielu": (
        lambda x: torch.where(x > 0, F.softplus(x * 0 + 0.2) * x * x, (torch.expm1(torch.min(x, x * 0 - 1e-6)) - x)),
        lambda x: log(1 + exp(0.2)) * x * x if x > 0 else exp(x) - 1 - x,
    ),
    "functional": (
        lambda x: F.silu(x) + F.gelu(x, approximate="none") + F.elu(x, 0.5) + F.leaky_relu(x, 0.2) + F.relu(x) ** 2,
        lambda x: x * sigmoid(x) + x * mpmath.ncdf(x) + (2 * x + x * x if x > 0 else (exp(x) - 1) / 2 + 0.2 * x),
    ),
    "more functional": (
        lambda x: F.logsigmoid(x) + F.hardtanh(x, -2, 1) + F.softsign(x) + F.threshold(x, 1, 7) + F.softplus(x, 2, 5),
        lambda x: (
            log(sigmoid(x))
            + clip(x, -2, 1)
            + x / (1 + abs(x))
            + (x if x > 1 else 7)
            + (x if x > 2.5 else log(1 + exp(2 * x)) / 2)
        ),
    ),
    "methods": (
        lambda x: (x.float().abs().add(x, alpha=0.5).rsqrt().mul(x.tanh()).div(2) - x.neg().exp()).type_as(x),
        lambda x: mpmath.tanh(x) / sqrt(abs(x) + x / 2) / 2 - exp(-x),
    ),
    "selections": (
        lambda x: x.where(x.gt(0), x * x) + x.masked_fill(x < -1, 4) + torch.clamp_min(x, 1) + (x > 1).to(x.dtype),
        lambda x: (x if x > 0 else x * x) + (4 if x < -1 else x) + max(x, 1) + (x > 1),
    ),
    "dtypes": (
        lambda x: x.type(x.dtype) * torch.tensor(0.1, dtype=x.dtype) + (x.dtype == torch.float64),
        lambda x: x * 0.1 + 1,
    ),
    "steps": (
        lambda x: (
            torch.special.erf(x) + torch.floor(x) + x.round() + torch.remainder(x, 2) + torch.lerp(x, x * x, 0.25)
        ),
        lambda x: mpmath.erf(x) + mpmath.floor(x) + round(float(x) + 1e-3) + x % 2 + x + (x * x - x) / 4,
    ),
}


@pytest.mark.parametrize(("pasted", "exact"), PASTED.values(), ids=PASTED)
def test_value_and_slope(pasted, exact):
    op = na.activation(pasted)
    with mpmath.workdps(40):
        values = [float(exact(mpmath.mpf(x))) for x in POINTS]
        slopes = [float(mpmath.diff(exact, x)) for x in POINTS]
    assert op(POINTS).tolist() == pytest.approx(values, rel=1e-13)
    assert op.backward(1.0, POINTS).tolist() == pytest.approx(slopes, rel=1e-13)


ELEMENTWISE = """relu relu6 silu mish selu celu hardsigmoid hardswish hardshrink softshrink tanhshrink sigmoid tanh"""


@pytest.mark.parametrize("name", ELEMENTWISE.split())
def test_each_functional_is_the_op_of_its_name(name):
    pasted, own = na.activation(lambda x: getattr(F, name)(x)), na.activation(lambda x: na.get(name)(x))
    if name == "tanh":
        own = na.activation(lambda x: math.tanh(x))
    assert pasted._traced_in(DOUBLE, derived=True)[1].key == own._traced_in(DOUBLE, derived=True)[1].key


@pytest.mark.parametrize(
    ("pasted", "message"),
    [
        (lambda x: torch.cumsum(x, 0), "PyTorch's function cumsum is not supported"),
        (lambda x: x.mean(), "the method mean is not supported"),
        (lambda x: x.max(-1), "max along an axis"),
        (lambda x: F.relu(x, inplace=True), "inplace=True is not supported"),
        (lambda x: x.to(torch.int32), "a cast to integers"),
        (lambda x: torch.nn.Parameter(torch.ones(())) * x, "pass it as an argument"),
        (lambda x: x * torch.ones(3), "pass it as an argument"),
        (lambda x: torch.mul(torch.nn.Parameter(torch.ones(())), x), "pass it as an argument"),
    ],
)
def test_what_cannot_be_pasted_says_so(pasted, message):
    with pytest.raises(TypeError, match=message):
        na.activation(pasted)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_parameter_is_not_compiled_in_while_gradients_are_off(mode):
    log_gain = torch.nn.Parameter(torch.zeros(()))
    with mode(), pytest.raises(TypeError, match="pass it as an argument"):
        na.activation(lambda x: x * log_gain.exp())


def test_a_nan_bound_gives_nan():
    clamped = na.activation(lambda x, low=0.0: x.clamp(min=low))
    assert clamped(torch.ones(2), torch.tensor([math.nan, 2])).nan_to_num(nan=-1).tolist() == [-1, 2]
