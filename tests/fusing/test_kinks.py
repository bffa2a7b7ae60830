"""At kinks, ties and infinities, a changed module has each finite gradient that the stock one has."""

import copy
import math
from itertools import product

import pytest
import torch
from changed_models import changed
from spies import spy_on_runners
from timm_alone import import_timm
from torch import nn
from torch.nn import functional
from torch_cases import on_each_device

from numba_act.torch import fuse, swap

pytestmark = pytest.mark.usefixtures("any_size_is_large")

POINTS = [-math.inf, -4, -3, -1, -0.5, -0.0, 0, 0.25, 0.5, 1, 3, 4, 6, math.inf]
DYS = [1, -math.inf, math.nan]
REPEATS = 64  # PyTorch's last few elements go through other code, which may treat NaN differently


def grid(*axes, place="cpu", dtype=torch.float32):
    """A row for each axis, with a column for each combination."""
    return torch.tensor(list(product(*axes)), device=place, dtype=dtype).repeat(REPEATS, 1).T.contiguous()


def gradients(module, x, dy):
    x = x.detach().requires_grad_()
    y = module(x.clone())
    return y.detach(), torch.autograd.grad(y, [x, *(p for p in module.parameters() if p.requires_grad)], dy)


def assert_as_stock(model, stock, x, dy, **tolerances):
    (ours_y, ours), (stock_y, theirs) = (gradients(module, x, dy) for module in (model, stock))
    for got, expected in zip([ours_y, *ours], [stock_y, *theirs], strict=True):
        torch.testing.assert_close(got[expected.isfinite()], expected[expected.isfinite()], **tolerances)
    return ours[0], theirs[0]


SWAPPED = {
    "relu": nn.ReLU,
    "relu in place": lambda: nn.ReLU(inplace=True),
    "relu6": nn.ReLU6,
    "relu6 in place": lambda: nn.ReLU6(inplace=True),
    "leaky_relu in place": lambda: nn.LeakyReLU(0.25, inplace=True),
    "hardtanh": lambda: nn.Hardtanh(-0.5, 3),
    "hardsigmoid": nn.Hardsigmoid,
    "hardswish": nn.Hardswish,
    "hardshrink": lambda: nn.Hardshrink(1),
    "softshrink at 0": lambda: nn.Softshrink(0),
    "threshold": lambda: nn.Threshold(0.5, -2),
    "elu": lambda: nn.ELU(2),
    "elu in place": lambda: nn.ELU(2, inplace=True),
    "celu": lambda: nn.CELU(2),
    "timm's hardsigmoid in place": lambda: import_timm().layers.activations.HardSigmoid(inplace=True),
    "relu2": lambda: pytest.importorskip("transformers.activations").ReLUSquaredActivation(),
}


@on_each_device
@pytest.mark.parametrize("name", SWAPPED)
def test_a_swapped_module(name, place, monkeypatch):
    stock, runs = SWAPPED[name](), spy_on_runners(monkeypatch)
    assert_as_stock(changed(swap, stock), stock, *grid(POINTS, DYS, place=place))
    assert len(runs) == 2


@pytest.mark.parametrize("name", [name for name in SWAPPED if "elu" not in name.split()])
def test_nan_has_the_stock_gradient(name):
    """On the CPU. PyTorch's GPU kernels do not all agree with it."""
    stock = SWAPPED[name]()
    ours, theirs = assert_as_stock(changed(swap, stock), stock, *grid([math.nan], [1, 0]))
    if name != "celu":
        assert torch.equal(ours.isnan(), theirs.isnan())


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("way", ["eager", "compiled", "exported", "torch.func"])
def test_the_square_root_of_a_relu(way, inplace):
    model, x = changed(swap, nn.Sequential(nn.ReLU(inplace))), torch.tensor([-1.0, 0, 4])
    if way == "compiled":
        model = torch.compile(model, fullgraph=True, backend="aot_eager")
    if way == "exported":
        model = torch.export.export(model, (x.clone(),)).module()

    def loss(x):
        return model(x.clone()).sqrt().sum()

    dx = torch.func.grad(loss)(x) if way == "torch.func" else torch.autograd.grad(loss(x.requires_grad_()), x)[0]
    assert dx.tolist() == [0, 0, 0.25]


def module_of(forward, **members):
    module = type("Formula", (nn.Module,), {"forward": forward})()
    for name, value in members.items():
        setattr(module, name, value)
    return module


FORMULAS = {
    "hardsigmoid": lambda self, x: functional.relu6(x + 3) / 6,
    "hardswish": lambda self, x: x * functional.relu6(x + 3) / 6,
    "relu2": lambda self, x: x.relu() ** 2,
    "star_relu": lambda self, x: self.scale * x.relu() ** 2 + 0.5,
}
GATES = {
    "reglu": lambda self, x: x[0].relu() * x[1],
    "gated(relu2)": lambda self, x: x[0].relu().square() * x[1],
    "clamped_swiglu": lambda self, x: functional.silu(x[0].clamp(max=3)) * (x[1].clamp(-3, 3) + 1),
}


@on_each_device
@pytest.mark.parametrize("op", FORMULAS)
def test_a_fused_formula(op, place):
    stock = module_of(FORMULAS[op], scale=torch.tensor([0.75], device=place))
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": op}
    assert_as_stock(model, stock, *grid(POINTS, DYS, place=place))


@on_each_device
@pytest.mark.parametrize("op", GATES)
def test_a_fused_gate(op, place):
    stock = module_of(GATES[op])
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": op}
    columns = grid(POINTS[1:-1], POINTS[1:-1], DYS, place=place)
    assert_as_stock(model, stock, columns[:2], columns[2])


def test_a_clamped_gate_whose_limit_is_a_tensor():
    def forward(self, x):
        return (functional.silu(x[0].clamp(max=self.limit)) * x[1].clamp(-self.limit, self.limit)).clone()

    stock = module_of(forward, limit=nn.Parameter(torch.tensor(3.0)))
    model = copy.deepcopy(stock)
    fuse(model)
    x = torch.tensor([[3.0, 1, 4, 3], [1, 3, -3, -4]])
    assert_as_stock(model, stock, x, torch.ones(4))


def xielu(self, x):
    negative = (torch.expm1(torch.min(x, self.eps)) - x) * 0.8 + 0.5 * x
    return torch.where(x > 0, 0.8 * x * x + 0.5 * x, negative)


def gated_xielu(self, x):
    return (xielu(self, x[0]) * x[1]).clone()


@on_each_device
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 1e-2)], ids=str)
def test_the_slope_of_apertus_at_epsilon(dtype, tolerance, place):
    stock = pytest.importorskip("transformers.activations").XIELUActivation(dtype=dtype).to(place)
    _, (dx, *_) = gradients(changed(fuse, stock), stock.eps.repeat(2), torch.ones(2, dtype=dtype, device=place))
    assert dx.tolist() == pytest.approx([0.1, 0.1], abs=tolerance)


@on_each_device
@pytest.mark.parametrize("epsilon", [-0.5, 0.0, 0.25])
@pytest.mark.parametrize("forward", [xielu, gated_xielu])
def test_a_tie_in_xielu_is_shared_with_an_epsilon_that_learns(forward, epsilon, place):
    stock = module_of(forward, eps=nn.Parameter(torch.tensor(epsilon, device=place)))
    x = torch.tensor([POINTS[1:-1], POINTS[-2:0:-1]], device=place)
    assert_as_stock(changed(fuse, stock), stock, x, stock(x).detach().cos())


@pytest.mark.parametrize(
    "forward", [lambda self, x: x.relu(), FORMULAS["relu2"], xielu], ids=["relu", "relu2", "xielu"]
)
def test_the_same_steps_within_anti_aliasing(forward):
    stock = pytest.importorskip("bigvgan").TorchActivation1d(module_of(forward, eps=torch.tensor(0.0)))
    model = copy.deepcopy(stock)
    assert fuse(model)[""].startswith("anti_aliased")
    x = torch.cat([torch.zeros(20), torch.arange(20.0).sin()])[None, None]
    assert_as_stock(model, stock, x, x.cos())
