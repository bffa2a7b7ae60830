"""Norms, and the projections after them, which compute a norm again instead of keeping it."""

import copy

import pytest
import torch
from changed_models import assert_near, bytes_kept, changed, outcome
from spies import spy_on_runners
from timm_alone import import_timm
from torch import nn
from torch_cases import assert_same, normal, on_each_device

from numba_act.torch import fuse

pytestmark = pytest.mark.usefixtures("any_size_is_large")


def randomised(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_()
    return module


class RmsNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        dtype = x.dtype
        x = x.to(torch.float32)
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * x.to(dtype)


@on_each_device
def test_a_norm_rounds_where_the_stock_one_does(place, monkeypatch):
    stock, runs = RmsNorm(2).to(place, torch.bfloat16), spy_on_runners(monkeypatch)
    stock.weight.data.fill_(3)
    x = torch.tensor([[3.0, 4.0]] * 2, dtype=torch.bfloat16, device=place)
    assert changed(fuse, stock)(x)[0, 1].item() == stock(x)[0, 1].item() == 3.40625
    assert len(runs) == 1


def test_a_sixteen_bit_input_may_be_overwritten_after_its_norm():
    stock = randomised(RmsNorm(8)).bfloat16()
    x = normal(2, 3, 8, dtype=torch.bfloat16)
    assert_near(*(outcome(m, x, call=lambda h, m=m: h.add_(m(h))) for m in (changed(fuse, stock), stock)), 0.03)


class PolyNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(1))

    def unit(self, x):
        return x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

    def forward(self, x):
        return (
            self.weight[0] * self.unit(x**3)
            + self.weight[1] * self.unit(x**2)
            + self.weight[2] * self.unit(x)
            + self.bias
        )


def from_diffusers(path, *args, **named):
    module, _, name = path.rpartition(".")
    return getattr(pytest.importorskip(f"diffusers.models.{module}"), name)(*args, **named)


def resnet_block():
    return from_diffusers("resnet.ResnetBlock2D", in_channels=4, temb_channels=None, groups=2)


IMAGES = (2, 4, 3, 5)
MODULES = {  # each with its op, and the shapes of its inputs
    "nn.GroupNorm": (lambda: nn.GroupNorm(2, 4), "group_norm", [IMAGES]),
    "nn.RMSNorm": (lambda: nn.RMSNorm(5), "rms_norm", [IMAGES]),
    "a response norm": (lambda: import_timm().layers.grn.GlobalResponseNorm(5), "formula", [IMAGES]),
    "PolyNorm": (PolyNorm, "formula", [IMAGES]),
    "GEGLU": (lambda: from_diffusers("activations.GEGLU", 5, 3), "packed(geglu)", [IMAGES]),
    "SwiGLU": (lambda: from_diffusers("activations.SwiGLU", 5, 3), "packed(swiglu)", [IMAGES]),
    "a modulated norm": (
        lambda: from_diffusers("normalization.AdaLayerNormContinuous", 5, 4, elementwise_affine=False),
        "formula",
        [(2, 3, 5), (2, 4)],
    ),
}


@on_each_device
@pytest.mark.parametrize("name", MODULES)
def test_a_module_of_a_library(name, place, monkeypatch):
    make, op, shapes = MODULES[name]
    stock, inputs = randomised(make()).to(place), [normal(*shape, place=place) for shape in shapes]
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": op}
    runs = spy_on_runners(monkeypatch)
    assert_near(outcome(model, *inputs), outcome(stock, *inputs))
    assert len(runs) == (0 if (name, place) == ("nn.GroupNorm", "cpu") else 2)  # there, PyTorch's is the quicker


@on_each_device
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["usual", "channels last"])
def test_a_group_norm_takes_in_the_activation_after_it(layout, place, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    stock, x = randomised(resnet_block()).to(place), normal(*IMAGES, place=place).to(memory_format=layout)
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": "group_norm(silu), formula"}
    assert_near(*(outcome(m, x, call=lambda h, m=m: m(h, None)) for m in (model, stock)), 1e-4)
    runs = spy_on_runners(monkeypatch)
    with torch.no_grad():
        assert model(x, None).stride() == stock(x, None).stride()
    assert len(runs) == 3


def test_a_norm_of_the_wrong_length_raises_as_the_stock_one_does():
    model = changed(fuse, nn.RMSNorm(5, elementwise_affine=False))
    model(normal(2, 5, grad=True))
    with pytest.raises(RuntimeError, match="normalized_shape"):
        model(normal(2, 6, grad=True))


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(64, 1), nn.Linear(64, 1)

    def forward(self, x, **_):
        with torch.enable_grad():  # so that it cannot be read as a graph
            return torch.cat([self.first(x), self.second(input=x)], -1).view(*x.shape[:-1], 2)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.projections = RmsNorm(64), Projections()

    def forward(self, x):
        with torch.enable_grad():
            pass
        x = self.norm(x)
        x = self.projections(x=x)
        return x


class LayerThatWrites(Layer):
    def forward(self, x):
        with torch.enable_grad():
            pass
        x = self.norm(x)
        x.data.clamp_(-0.1, 0.1)
        return self.projections(x)


class LayerThatWritesAfterwards(Layer):
    def forward(self, x):
        with torch.enable_grad():
            pass
        normed = self.norm(x)
        y = self.projections(normed)
        if x.ndim > 5:
            normed = x
        clamp(self, (normed,))
        return y


class ProjectionsThatWrite(Projections):
    def forward(self, x):
        clamp(self, (x,))
        return self.first(x)


def clamp(_, inputs, *__):
    inputs[0].data.clamp_(-0.1, 0.1)


def test_projections_keep_no_copy_of_a_norm_and_share_one_recomputation(monkeypatch):
    stock, x = randomised(Layer()), normal(4, 64, 64)
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": "recomputed(rms_norm)", "norm": "rms_norm"}
    leaf = x.clone().requires_grad_()
    assert [bytes_kept(lambda m=m: m(leaf)) // x.nbytes for m in (model, stock)] == [0, 2]
    runs = spy_on_runners(monkeypatch)
    assert_near(outcome(model, x), outcome(stock, x))
    assert len(runs) == 3  # forward, forward again, and backward


class LayerWithTwoResiduals(Layer):
    def forward(self, x):
        return x + self.projections(x=self.norm(x)) + x


def test_a_layer_recomputes_its_norm_and_leaves_its_residual_sums():
    assert fuse(LayerWithTwoResiduals()) == {"": "recomputed(rms_norm)", "norm": "rms_norm"}


def test_second_derivatives_pass_through_a_recomputed_norm():
    def penalty(module, x):
        gradients = torch.autograd.grad(module(x).square().sum(), module.projections.first.weight, create_graph=True)
        return gradients[0].square().sum()

    stock = randomised(Layer())
    assert_near(
        *(outcome(m, normal(2, 3, 64), call=lambda h, m=m: penalty(m, h)) for m in (changed(fuse, stock), stock))
    )


WRITERS = {
    "the layer": lambda m: setattr(m, "__class__", LayerThatWrites),
    "the layer, afterwards": lambda m: setattr(m, "__class__", LayerThatWritesAfterwards),
    "the child": lambda m: setattr(m.projections, "__class__", ProjectionsThatWrite),
    "a hook on the norm": lambda m: m.norm.register_forward_hook(lambda _, __, y: clamp(m, (y,))),
    "a hook on the child": lambda m: m.projections.register_forward_pre_hook(
        lambda _, __, named: clamp(m, (named["x"],)), with_kwargs=True
    ),
    "a hook on a projection": lambda m: m.projections.first.register_forward_hook(clamp),
}


@pytest.mark.parametrize("fused_first", [True, False], ids=["fused first", "fused last"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_to_a_norms_result_through_data_reaches_the_weights_gradient(writer, fused_first):
    model, stock = randomised(Layer()), randomised(Layer())
    if fused_first:
        fuse(model)
    for module in (model, stock):
        WRITERS[writer](module)
    fuse(model)
    assert_near(*(outcome(module, normal(2, 3, 64)) for module in (model, stock)))


def test_a_norm_is_computed_again_with_the_weight_that_it_had():
    def call(module, x):
        y = module(x)
        module.norm.weight.data.mul_(3)
        return y

    stock = randomised(Layer())
    modules = changed(fuse, stock), stock
    assert_near(*(outcome(m, normal(2, 3, 64), call=lambda h, m=m: call(m, h)) for m in modules))


def test_a_layer_leaves_no_hooks_behind_when_it_raises():
    model = changed(fuse, Layer())
    model.projections.second = nn.Linear(3, 1)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        model(normal(2, 3, 64))
    assert_same(torch.func.grad(torch.sin)(torch.tensor(0.0)), torch.tensor(1.0))  # it refuses to run under hooks
