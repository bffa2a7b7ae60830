"""Expressions pasted from PyTorch models."""

import math
from types import SimpleNamespace

import mpmath
import pytest
import torch
import torch.nn.functional as F
from mpmath import exp, log, sqrt

import numba_act as na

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
    assert pasted._definition.usual("float64").graphs()[0].key == own._definition.usual("float64").graphs()[0].key


@pytest.mark.parametrize(
    ("pasted", "message"),
    [
        (lambda x: torch.cumsum(x, 0), "PyTorch's function cumsum is not supported"),
        (lambda x: x.median(), "the method median is not supported"),
        (lambda x: x.max(dim=-1), "the indices of a maximum"),
        (lambda x: F.relu(x, inplace=True), "changing an input in place is not supported"),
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


def gradient(function, *values):
    x = torch.tensor(values, requires_grad=True)
    return torch.autograd.grad(function(x).sum(), x)[0].tolist()


def _straight_through(x):
    with torch.no_grad():
        step = x.round() - x
    return x + step


@pytest.mark.parametrize(
    "formula",
    [
        _straight_through,
        lambda x: x + (x.round() - x).detach(),
        lambda x: x + torch.detach(x.round()) - x.data,
        lambda x: x + torch.inference_mode()(lambda: x.round() - x)(),
    ],
)
def test_gradients_stop_where_they_do_in_pytorch(formula):
    with torch.no_grad():  # around the definition, which must not matter
        op = na.activation(formula)
    assert op(torch.tensor(0.75)) == 1
    assert gradient(op, 0.75) == [1]


class _Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, dy):
        return dy


class _RoundFirst(_Round):
    @staticmethod
    def forward(ctx, xs):
        return xs[0].round()


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, dy):
        return -dy


_HELD = SimpleNamespace(reverse=_Reverse.apply)


def _changes_in_place_unseen(x):
    y = 2 * x
    with torch.no_grad():
        y += y.round() - y
    return y


@pytest.mark.parametrize(
    ("pasted", "message"),
    [
        (lambda x: _Round.apply(x), "autograd.Function.*slope="),
        (lambda x: _HELD.reverse(x), "autograd.Function.*slope="),
        (lambda x: _RoundFirst.apply([x]), "autograd.Function.*slope="),
        (_changes_in_place_unseen, "in place under no_grad"),
        (lambda x: x.type(torch.LongTensor), "a cast to integers"),
        (lambda x: x.to(torch.float8_e4m3fn).float(), "a cast to float8_e4m3fn"),
        (lambda x, w: F.prelu(x, w), "along axis 1.*na.prelu"),
        (lambda x: x * torch.rand(()), "random numbers"),
        (lambda x: F.dropout(x), "random numbers"),
        (lambda x: x.clone().copy_(x.round()), "the method copy_"),
        (lambda x: x if x.device == torch.device("cpu") else -x, "a test of the device"),
        (lambda x: x if x.device.type == "cpu" else -x, "a test of the device"),
        (lambda x: setattr(2 * x, "data", x), "assigning to .data.*detach"),
        (lambda x: x if x.requires_grad else -x, "the method requires_grad"),
    ],
)
def test_what_would_mean_something_else_is_refused(pasted, message):
    with pytest.raises(TypeError, match=message) as refusal:
        na.activation(pasted)
    assert f"{__file__}, line " in str(refusal.value)


def _scaled_by_its_size(x):
    with torch.no_grad():
        wide = x.float()
        size = wide.abs() + 1
    return wide / size + 0 * x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_cast_under_no_grad_stops_the_gradient_only_if_it_changes_the_dtype(dtype):
    x = torch.tensor(3.0, dtype=dtype, requires_grad=True)
    functions = na.activation(_scaled_by_its_size), _scaled_by_its_size
    ours, stock = (torch.autograd.grad(function(x), x)[0] for function in functions)
    assert ours == stock


def test_an_op_may_be_called_by_a_custom_function():
    class Outer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return na.activation(_straight_through)(x)

    assert Outer.apply(torch.tensor(0.75)) == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_mask_fills_with_the_least_number_of_the_inputs_dtype(dtype):
    op = na.activation(lambda x, mask: x.masked_fill(mask, torch.finfo(x.dtype).min))
    assert op(torch.ones(2, dtype=dtype), torch.tensor([True, False])).tolist() == [torch.finfo(dtype).min, 1]


def test_a_steep_function_after_a_mask_gives_its_masked_inputs_no_gradient():
    op = na.activation(lambda x: torch.where(x > 1, x, 0))
    assert gradient(lambda x: op(x).sqrt(), 0.5, 4) == [0, 0.25]


def _hard_swish(x, inplace=False, scale=None):
    inner = F.relu6(x + 3.0).div_(6.0)
    y = x.mul_(inner) if inplace else x.mul(inner)
    return y if scale is None else y * scale


def test_options_in_a_compiled_and_in_an_exported_program():
    import numba_act.torch  # noqa: F401
    from numba_act._hosts.torch import names

    op = na.activation(_hard_swish)

    class Model(torch.nn.Module):
        def forward(self, x):
            return op(x, False), op(x, scale=2.0), op(x, scale=x)

    x = torch.tensor([-1.5, 4])
    expected = [_hard_swish(x, scale=scale) for scale in (None, 2, x)]
    torch.testing.assert_close(list(torch.compile(Model(), fullgraph=True, backend="aot_eager")(x)), expected)
    program = torch.export.export(Model(), (x,))
    names._named.clear()  # as in a new process
    op._definition.variant_names.clear()
    torch.testing.assert_close(list(program.module()(x)), expected)


def test_namesakes_that_differ_only_in_16_bits_are_told_apart():
    plain, rounding = na.activation(lambda x: x * 3 - 1), na.activation(lambda x: (x * 3).to(x.dtype) - 1)
    assert plain._definition.identity != rounding._definition.identity


def test_namesakes_that_differ_only_for_array_parameters_are_told_apart():
    two, three = (na.activation(lambda x, w=1.0, k=(k,): x * (k[0] if torch.is_tensor(w) else 1)) for k in (2, 3))
    assert two._definition.identity != three._definition.identity
