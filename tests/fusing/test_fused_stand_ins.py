"""A fused module takes what the stock one takes, and follows whatever is done to it afterwards."""

import copy
from functools import partial, wraps
from types import SimpleNamespace

import pytest
import torch
from changed_models import assert_near, bytes_kept, changed, outcome
from spies import spy_on_runners
from torch import nn
from torch_cases import assert_same, normal, on_each_device

from numba_act.torch import fuse

pytestmark = pytest.mark.usefixtures("any_size_is_large")


class Mlp(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(4, width), nn.Linear(4, width), nn.Linear(width, 4)
        self.act = nn.SiLU()

    def forward(self, x, scale=None):
        y = self.down(self.act(self.gate(x)) * self.up(x))
        return y if scale is None else y * scale


class Snake(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha, self.logscale, self.epsilon = nn.Parameter(torch.rand(3, 1) + 0.5), False, 1e-9

    def forward(self, x):
        alpha = self.alpha.exp() if self.logscale else self.alpha
        return x + torch.sin(alpha * x) ** 2 / (alpha + self.epsilon)


class SquaredRelu(nn.Module):
    def forward(self, x):
        return x.relu().square()


class Indirect(Mlp):
    """It reaches its activation by way of a method, a config and a child's `forward`."""

    def __init__(self, way):
        super().__init__()
        self.way, self.config = way, SimpleNamespace(act=nn.functional.silu)

    def activate(self, x):
        return self.config.act(x) if self.way == "config" else self.act.forward(x)

    def forward(self, x):
        return self.down(self.activate(self.gate(x)) * self.up(x))


class SignOfInput(nn.Linear):
    def forward(self, x):
        x.data = x.data.sign()
        return super().forward(x)


class ClampedInput(nn.Linear):
    def forward(self, x):
        clamp(self, (x,))
        return super().forward(x)


def clamp(_, inputs, *__):
    inputs[0].data.clamp_(-0.01, 0.01)


class MlpWithDropout(Mlp):
    def __init__(self, width=8):
        super().__init__(width)
        self.drop = nn.Dropout(0)

    def forward(self, x):
        return self.down(self.drop(self.act(self.gate(x)) * self.up(x)))


class MlpThatShowsItsProduct(MlpWithDropout):
    def forward(self, x):
        product = self.act(self.gate(x)) * self.up(x)
        return self.down(product), self.drop(product)


def with_lora(mlp):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    return peft.inject_adapter_in_model(peft.LoraConfig(target_modules=["down"], init_lora_weights=False), mlp)


class AfterIdentity(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.Identity()

    def forward(self, x):
        return self.norm(x).relu().square()


class GatedByItsInput(nn.Module):
    def __init__(self, turns=False):
        super().__init__()
        self.turns, self.out = turns, nn.Linear(4, 4)

    def forward(self, x, up):
        return self.out((up * torch.sigmoid(x.mT if self.turns else x)).view(-1, 4))


def anti_aliased_snake():
    return pytest.importorskip("bigvgan").TorchActivation1d(Snake())


def pair(kind):
    torch.manual_seed(0)
    return changed(fuse, stock := kind()), stock


LATER_CHANGES = {
    "a flag": (Snake, lambda m: setattr(m, "logscale", True)),
    "a number": (Snake, lambda m: setattr(m, "epsilon", 0.5)),
    "a parameter": (Snake, lambda m: setattr(m, "alpha", nn.Parameter(torch.ones(4)))),
    "a parameter that is larger than x": (Snake, lambda m: setattr(m, "alpha", nn.Parameter(torch.ones(5, 1, 1, 1)))),
    "a parametrisation": (Snake, lambda m: nn.utils.parametrize.register_parametrization(m, "alpha", nn.Softplus())),
    "the activation": (Mlp, lambda m: setattr(m, "act", nn.GELU())),
    "an unknown activation": (Mlp, lambda m: setattr(m, "act", nn.Softmax(-1))),
    "a method": (partial(Indirect, "child"), lambda m: setattr(m, "activate", torch.relu)),
    "a child whose forward is called": (partial(Indirect, "child"), lambda m: setattr(m, "act", nn.ReLU())),
    "a function in a config": (partial(Indirect, "config"), lambda m: setattr(m.config, "act", torch.relu)),
    "a projection that sets .data": (Mlp, lambda m: setattr(m.down, "__class__", SignOfInput)),
    "a hook on the activation": (Mlp, lambda m: m.act.register_forward_hook(lambda _, __, y: y + 1)),
    "a hook on a projection": (Mlp, lambda m: m.down.register_forward_pre_hook(lambda _, x: x[0].mul_(2))),
    "a wrapped projection": (Mlp, lambda m: setattr(m, "down", nn.Sequential(nn.Dropout(inplace=True), m.down))),
    "a narrower projection": (Mlp, lambda m: m.up.register_forward_hook(lambda _, __, y: y[..., :1])),
    "a filter": (anti_aliased_snake, lambda m: m.upsample.filter.mul_(2)),
    "a padding": (anti_aliased_snake, lambda m: setattr(m.downsample.lowpass, "padding_mode", "reflect")),
    "the inner module's flag": (anti_aliased_snake, lambda m: setattr(m.act, "logscale", True)),
}


@pytest.mark.parametrize("what", LATER_CHANGES)
def test_a_later_change_is_followed(what):
    kind, change = LATER_CHANGES[what]
    modules, x = pair(kind), normal(2, 3, 4)
    before = modules[0](x)
    for module in modules:
        change(module)
    assert_near(*(outcome(module, x) for module in modules))
    assert not torch.equal(modules[0](x), before)


UNSEEN_WRITES = {
    "a projection's class": lambda m: setattr(m.down, "__class__", ClampedInput),
    "a projection's own forward": lambda m: setattr(m.down, "forward", lambda x: clamp(m, (x,)) or x @ m.down.weight.T),
    "a hook before the projection": lambda m: m.down.register_forward_pre_hook(clamp),
    "a hook after the projection": lambda m: m.down.register_forward_hook(clamp),
    "a hook on the way there": lambda m: m.drop.register_forward_hook(clamp),
    "a hook within LoRA": lambda m: with_lora(m).down.base_layer.register_forward_hook(clamp),
}


@pytest.mark.parametrize("writer", UNSEEN_WRITES)
def test_a_write_to_the_product_through_data_reaches_the_weights_gradient(writer):
    modules = pair(MlpWithDropout)
    for module in modules:
        UNSEEN_WRITES[writer](module)
    assert_near(*(outcome(module, normal(2, 3, 4)) for module in modules))


def test_a_write_to_a_product_that_was_returned_reaches_the_weights_gradient():
    def call(module, x):
        y, product = module(x)
        clamp(module, (product,))
        return y

    assert_near(*(outcome(m, normal(2, 4), call=partial(call, m)) for m in pair(MlpThatShowsItsProduct)))


def test_a_setting_that_changes_at_every_call():
    model, stock = pair(Snake)
    for step in range(8):
        model.epsilon = stock.epsilon = step / 8
        assert_near(*(outcome(module, normal(2, 3, 4)) for module in (model, stock)))


def test_a_hook_on_every_module_sees_the_activation_until_it_is_removed(monkeypatch):
    model, seen, runs = pair(Mlp)[0], [], spy_on_runners(monkeypatch)
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        model(normal(2, 4))
    assert model.act in seen and not runs
    model(normal(2, 4))
    assert len(runs) == 1


def test_arguments_by_name_and_optional_ones(monkeypatch):
    (model, stock), x, runs = pair(Mlp), normal(2, 4), spy_on_runners(monkeypatch)
    torch.testing.assert_close([model(x=x), model(x, 2), model(x, scale=3)], [stock(x), stock(x, 2), stock(x, 3)])
    assert len(runs) == 3
    with pytest.raises(TypeError, match="unexpected keyword argument 'y'"):
        model(y=x)


@on_each_device
@pytest.mark.parametrize("data", [torch.bfloat16, torch.float32, torch.float64, torch.int64], ids=str)
@pytest.mark.parametrize("weights", [torch.bfloat16, torch.float32], ids=str)
def test_mixed_dtypes_are_promoted_as_pytorch_does(data, weights, place):
    x = (3 * normal(2, 3, 4, place=place)).to(data)
    assert_near(*(outcome(module.to(place, weights), x) for module in pair(Snake)), 0.1)


def test_integers_and_jagged_tensors_go_to_the_stock_operators():
    model = pair(SquaredRelu)[0]
    assert model(torch.tensor([-1, 2**24 + 1])).tolist() == [0, (2**24 + 1) ** 2]
    x = torch.nested.nested_tensor([normal(2, 4), normal(1, 4)], layout=torch.jagged)
    assert_same(*(module(x).values() for module in pair(Mlp)))


@pytest.mark.parametrize("kind", [SquaredRelu, AfterIdentity, lambda: Snake().requires_grad_(False)])
def test_the_input_may_be_overwritten_as_the_stock_module_allows(kind):
    assert_near(*(outcome(m, normal(2, 3, 4), call=lambda h, m=m: h.add_(m(h))) for m in pair(kind)))


def test_a_gate_may_be_overwritten_as_the_stock_module_allows():
    assert_near(*(outcome(m, normal(3, 4), call=lambda h, m=m: h.add_(m(h, 2 * h))) for m in pair(GatedByItsInput)))


class FrozenSnakeGate(Snake):
    def __init__(self):
        super().__init__()
        self.requires_grad_(False)

    def forward(self, gate, up):
        return -((gate + torch.sin(self.alpha * gate) ** 2 / self.alpha) * up)


def test_a_snakes_gate_may_be_overwritten_if_alpha_does_not_learn():
    assert_near(*(outcome(m, normal(3, 4), call=lambda h, m=m: h.add_(m(h, 2 * h))) for m in pair(FrozenSnakeGate)))


def test_factors_of_different_layouts_give_the_stock_layout():
    modules = pair(partial(GatedByItsInput, turns=True))
    assert_near(*(outcome(m, normal(2, 4, 4), call=lambda h, m=m: m(h, 2 * h)) for m in modules))


@pytest.mark.parametrize("kind", [Mlp, MlpWithDropout, lambda width: with_lora(Mlp(width)).requires_grad_()])
def test_an_mlp_keeps_two_wide_tensors_where_the_stock_one_keeps_four(kind):
    x, wide = normal(2, 8, 4), 2 * 8 * 1024 * 4
    assert [bytes_kept(lambda m=m: m(x)) // wide for m in pair(lambda: kind(1024))] == [2, 4]


@pytest.mark.parametrize(
    ("kind", "rows", "training", "kernels"),
    [(Mlp, 2, False, 0), (Mlp, 2**13, False, 1), (Mlp, 2, True, 1), (Snake, 2, False, 1)],
)
def test_only_a_short_formula_on_a_small_input_is_left_to_the_stock_code(kind, rows, training, kernels, monkeypatch):
    monkeypatch.undo()
    runs = spy_on_runners(monkeypatch)
    with torch.set_grad_enabled(training):
        torch.testing.assert_close(*(module(normal(rows, 3, 4)) for module in pair(kind)))
    assert len(runs) == kernels


def test_an_anti_aliased_result_is_contiguous_as_the_stock_one_is():
    x = normal(2, 9, 3).mT
    assert [module(x).stride() for module in pair(anti_aliased_snake)] == [(27, 9, 1)] * 2


def test_the_backward_pass_can_run_twice_and_refuses_a_changed_weight():
    model, x = pair(Mlp)[0], normal(2, 4)
    loss = model(x).sum()
    assert_same(*(torch.autograd.grad(loss, model.down.weight, retain_graph=True) for _ in range(2)))
    with torch.no_grad():
        model.down.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_product_is_not_recomputed_from_a_changed_factor():
    model, factors = pair(Mlp)[0], []
    model.up.register_forward_hook(lambda _, __, y: factors.append(y))
    loss = model(normal(2, 4)).sum()
    factors[0].detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, model.down.weight)


def test_an_error_in_a_projection_leaves_no_hooks_behind():
    model = pair(Mlp)[0]
    model.down = nn.Linear(3, 3)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        model(normal(2, 4))
    assert torch.func.grad(torch.sin)(torch.tensor(0.0)) == 1  # it refuses to run under saved-tensor hooks


@pytest.mark.parametrize("kind", [Mlp, Snake])
def test_second_derivatives_and_transforms(kind):
    def penalised(module):
        def penalty(x):
            inputs = [x, *module.parameters()]
            return sum(
                g.square().sum() for g in torch.autograd.grad(module(x).square().sum(), inputs, create_graph=True)
            )

        return outcome(module, normal(2, 3, 4), call=penalty) | {"jacobian": torch.func.jacrev(module)(normal(3, 4))}

    assert_near(*map(penalised, pair(kind)))


def test_offloading_sees_every_saved_tensor():
    model, stock = pair(Mlp)
    expected, packed = outcome(stock, normal(2, 4)), []
    offloading = torch.autograd.graph.save_on_cpu()
    pack = offloading.pack_hook
    offloading.pack_hook = wraps(pack)(lambda x: packed.append(x.shape) or pack(x))
    with offloading:
        assert_near(outcome(model, normal(2, 4)), expected)
    assert packed.count((2, 8)) == 3


def test_a_shared_module_is_reported_once_and_a_shallow_copy_works():
    mlp = Mlp()
    assert fuse(nn.Sequential(mlp, mlp)) == {"0": "swiglu"}
    assert type(mlp) is Mlp
    assert_same(copy.copy(mlp)(normal(2, 4)), mlp(normal(2, 4)))
