"""`fuse` makes one op of any chain that a formula can hold. The stock module is the reference."""

import copy
import logging
import math
import weakref

import pytest
import torch
from changed_models import assert_near, bytes_kept, changed, outcome
from random_modules import random_module
from spies import spy_on_runners
from torch import nn
from torch.nn import functional
from torch_cases import assert_same, normal, on_each_device

from numba_act._fusing.rewriting import formulas, recipes
from numba_act.torch import fuse

pytestmark = pytest.mark.usefixtures("any_size_is_large")


def module_of(forward, **members):
    torch.manual_seed(0)
    module = type("Block", (nn.Module,), {"forward": forward})()
    module.alpha = nn.Parameter(torch.tensor(0.7))
    module.weight, module.bias = (nn.Parameter(torch.randn(6)) for _ in range(2))
    for name, value in members.items():
        setattr(module, name, value)
    return module


def dynamic_tanh(self, x):
    return torch.tanh(self.alpha * x) * self.weight + self.bias


class Twice(nn.Module):
    def forward(self, x):
        with torch.no_grad():  # so that it cannot be read
            return x, x


def pair(forward=dynamic_tanh, **members):
    stock = module_of(forward, **members)
    return changed(fuse, stock), stock


@on_each_device
def test_a_chain_that_no_pattern_knows_is_one_kernel_and_keeps_less(place, monkeypatch):
    stock, x = module_of(dynamic_tanh).to(place), normal(64, 6, place=place)
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": "formula"}
    runs = spy_on_runners(monkeypatch)
    assert_near(outcome(model, x), outcome(stock, x))
    assert len(runs) == 2
    if place == "cpu":
        assert bytes_kept(lambda: model(x)) < bytes_kept(lambda: stock(x))


def test_layers_and_lengths_share_one_op_and_one_trial(monkeypatch):
    pair()[0](normal(2, 6))
    ops, trials = len(formulas._ops), []
    monkeypatch.setattr(recipes, "tried", lambda *given: trials.append(given))
    model, runs = (
        changed(fuse, nn.Sequential(*(module_of(dynamic_tanh) for _ in range(2)))),
        spy_on_runners(monkeypatch),
    )
    for length in range(2, 12):
        for layer in model:
            layer(normal(length, 6))
    assert (len(formulas._ops), trials, len(runs)) == (ops, [], 20)


def scaled_by_its_length(self, x):
    return torch.tanh(x * x.shape[0] ** -0.5) * x


def test_a_size_is_a_parameter_of_the_op_and_compiles_nothing_new(monkeypatch):
    (model, stock), runs = pair(scaled_by_its_length), spy_on_runners(monkeypatch)
    model(normal(2, 6))
    ops = len(formulas._ops)
    for length in (3, 4, 5):
        torch.testing.assert_close(model(normal(length, 6)), stock(normal(length, 6)))
    assert (len(formulas._ops), len(runs)) == (ops, 4)


def gated_if_asked(self, x, gate=None):
    return x if gate is None else torch.tanh(self.alpha * gate) * self.weight + self.bias


def test_an_optional_argument_is_read_as_it_is_given(monkeypatch):
    (model, stock), x, runs = pair(gated_if_asked), normal(2, 6), spy_on_runners(monkeypatch)
    for args, named in [((x, 2 * x), {}), ((), {"gate": x, "x": 2 * x}), ((x,), {}), ((x, None), {})]:
        torch.testing.assert_close(model(*args, **named), stock(*args, **named))
    assert len(runs) == 2


def kinked(self, x, choice):
    flat = [x.relu(), functional.relu6(x), functional.hardtanh(x), x.clamp(0, 1), functional.threshold(x, 1, 2)]
    flat += [functional.hardswish(x), functional.hardsigmoid(x), functional.softshrink(x, 1.0), x.floor() + x.sign()]
    flat += [functional.hardshrink(x, 1.0), torch.maximum(x, self.one), torch.min(x, self.one)]
    y = torch.where(x > 0, x, 0.0)
    for k, each in enumerate(flat):
        y = torch.where(choice == k, each, y)
    return y


def test_kinks_nan_and_flat_parts_follow_pytorch(monkeypatch):
    """An infinite dy meets each flat part, as it does after a square root."""
    x = torch.tensor([-4, -3, -1, 0, 0.5, 1, 3, 6, 7, math.nan])[:, None].repeat(2, 1, 13)
    dy = torch.tensor([1, math.inf])[:, None, None].expand_as(x)
    stock = module_of(kinked, one=torch.ones(13))
    results, runs = [], spy_on_runners(monkeypatch)
    for module in (changed(fuse, stock), stock):
        y = module(leaf := x.clone().requires_grad_(), torch.arange(13.0))
        (dx,) = torch.autograd.grad(y, leaf, dy)
        results.append((y, dx[0, :-1], dx[1, :-1] == 0))
    torch.testing.assert_close(*results, equal_nan=True)
    assert len(runs) == 2


def test_comparisons_and_steps_see_sixteen_bits_as_pytorch_does(monkeypatch):
    model, stock = pair(lambda self, x: torch.where(x == -10000, 7, (x * 37.3).round()))
    x, runs = torch.cat([normal(999), torch.tensor([-10000])]).bfloat16(), spy_on_runners(monkeypatch)
    assert_same(model(x), stock(x))
    assert len(runs) == 1 and model(x)[-1] == 7


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: (x / 0.03125 * 1.75 + 3.25).round() * 2,
        lambda self, x: torch.where(x == self.alpha, 7, functional.hardshrink(x, lambd=0.1)),
        lambda self, x: torch.remainder(x * 100, 7) + (x * 1.001 - x).sign(),
    ],
    ids=["a quantiser", "a float32 scalar and a threshold", "a remainder and a sign"],
)
def test_all_that_leads_to_a_jump_is_rounded_as_pytorch_does(forward, monkeypatch):
    (model, stock), runs = pair(forward), spy_on_runners(monkeypatch)
    x = torch.cat([normal(998), torch.tensor([0.1, 0.7])]).bfloat16()
    with torch.no_grad():
        assert_same(model(x), stock(x))
    assert len(runs) == 1


def test_sums_of_tuples_stay_as_they_are_and_keep_no_tensor_alive():
    model, x = pair(lambda self, x: (y := self.twice(x)) + y + y, twice=Twice())[0], normal(2)
    found = weakref.ref(x)
    assert len(model(x)) == 6
    del x
    assert found() is None


def test_an_input_that_gets_no_gradient_gets_none():
    model, stock = pair(lambda self, x: torch.tanh(self.alpha.detach() * x) * (self.weight > x) * x + self.bias)
    assert_near(outcome(model, normal(2, 6)), outcome(stock, normal(2, 6)))
    assert model.weight.grad is None


def test_inputs_may_be_overwritten_as_the_stock_module_allows(monkeypatch):
    def call(module, h):
        y = module(h)
        h.zero_(), module.shift.add_(1)
        return y

    modules = pair(lambda self, x: torch.tanh(x + self.shift).sin().cos(), shift=torch.ones(6))
    runs = spy_on_runners(monkeypatch)
    assert_near(*(outcome(m, normal(2, 6), call=lambda h, m=m: call(m, h)) for m in modules))
    assert len(runs) == 2


def overwrites_its_second(self, x, y):
    scaled = torch.tanh(self.alpha * x)
    self.in_place(y)
    return scaled * self.weight + self.bias


def test_a_write_to_one_argument_is_seen_through_another_that_shares_its_memory(monkeypatch):
    (model, stock), runs = pair(overwrites_its_second, in_place=nn.ReLU(inplace=True)), spy_on_runners(monkeypatch)
    with torch.inference_mode():
        assert_same(model(x := normal(2, 6), y=x[0]), stock(x := normal(2, 6), y=x[0]))
        assert not runs
        torch.testing.assert_close(model(normal(2, 6), normal(6)), stock(normal(2, 6), normal(6)))
        assert len(runs) == 1


def updates_its_statistics(self, x):
    scaled = torch.tanh(self.variance * x)
    functional.batch_norm(self.weight * x, self.mean, self.variance, training=True)
    return scaled * self.weight + self.bias


def test_a_running_statistic_is_read_before_an_operator_updates_it():
    model, stock = pair(updates_its_statistics, mean=torch.zeros(6), variance=torch.ones(6))
    with torch.no_grad():
        torch.testing.assert_close(model(normal(2, 6)), stock(normal(2, 6)))


def test_a_chain_that_would_keep_more_runs_only_in_inference(monkeypatch, caplog):
    model, runs = pair(lambda self, x, y: (x + y) / 3)[0], spy_on_runners(monkeypatch)
    with caplog.at_level(logging.INFO, "numba_act"):
        model(normal(2, 6, grad=True), normal(2, 6))
    assert not runs and "the stock operators keep less for the backward pass" in caplog.text
    assert_same(model(normal(2, 6), normal(2, 6, seed=1)), (normal(2, 6) + normal(2, 6, seed=1)) / 3)
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("forward", "x"),
    [
        (lambda self, x: (x[:, None] * x).tanh(), normal(6)),
        (lambda self, x: (x.double() + 1e-12 - x).float(), torch.ones(6)),
        (lambda self, x: (x * 3 + 1) * 0.5, torch.arange(6)),
        (lambda self, x: (x * 1j).exp().abs(), normal(6)),
        (dynamic_tanh, torch.ones(0, 6)),
    ],
    ids=["an outer product", "float64 inside", "integers", "complex numbers", "no elements"],
)
def test_what_no_op_can_do_is_left_to_the_stock_operators(forward, x, monkeypatch):
    stock, runs = module_of(forward), spy_on_runners(monkeypatch)
    fuse(model := copy.deepcopy(stock))
    assert_same(model(x), stock(x))
    assert not runs


def test_shapes_that_do_not_fit_raise_the_stock_error():
    model = pair()[0]
    model(normal(2, 6))
    with pytest.raises(RuntimeError, match="must match the size"):
        model(normal(2, 5))


def takes_rows(self, x):
    _, width = x.shape
    return dynamic_tanh(self, x).view(-1, width)


def test_an_input_with_too_many_axes_to_unpack_raises_as_it_does_in_the_stock_module():
    model, stock = pair(takes_rows)
    torch.testing.assert_close(model(normal(2, 6)), stock(normal(2, 6)))
    with pytest.raises(ValueError, match="too many values to unpack"):
        model(normal(2, 2, 6))


def results_of(module, inputs):
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    with torch.no_grad():
        found = {"inference": module(*inputs)}
    found["training"] = y = module(*leaves)
    learners = {name: x for name, x in [*enumerate(leaves), *module.named_parameters()] if x.requires_grad}
    dy = normal(*y.shape, seed=9).to(y.dtype)
    return found | dict(zip(learners, torch.autograd.grad(y, [*learners.values()], dy, allow_unused=True), strict=True))


@pytest.mark.parametrize("seed", [*range(10), *(pytest.param(k, marks=pytest.mark.survey) for k in range(10, 400))])
def test_a_random_module(seed):
    stock, source, inputs = random_module(seed)
    fuse(model := copy.deepcopy(stock))
    ours, theirs = results_of(model, inputs), results_of(stock, inputs)
    is_narrow = any(x.dtype is torch.bfloat16 for x in [*inputs, *stock.state_dict().values()])
    for name, expected in theirs.items():
        got = ours[name]
        if expected is None:
            assert got is None, source
            continue
        assert got.dtype == expected.dtype, source
        assert got.stride() == expected.stride() or name not in ("inference", "training"), source
        tolerance = (0.1 if is_narrow else 2e-5) * (1 + expected.abs().max().item())
        assert (got - expected).abs().max() <= tolerance, f"{name} of\n{source}"
