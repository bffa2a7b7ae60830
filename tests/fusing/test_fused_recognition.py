"""What `fuse` changes and what it leaves alone, judged by what a module computes."""

import copy
import math
from operator import attrgetter
from types import SimpleNamespace

import pytest
import torch
from changed_models import assert_near, changed, outcome
from timm_alone import import_timm
from torch import nn
from torch.nn import functional
from torch_cases import assert_same, normal

from numba_act.torch import fuse

LOG = []


def module_of(forward, name="Snake", **members):
    """Its parameters and children have the names that models use."""
    torch.manual_seed(0)
    module = type(name, (nn.Module,), {"forward": forward})()
    module.alpha, module.beta = (nn.Parameter(torch.rand(4, 1) + 0.5) for _ in range(2))
    module.gate_proj, module.up_proj, module.down_proj = (nn.Linear(6, 6) for _ in range(3))
    module.gate_up_proj = nn.Linear(6, 12)
    for key, value in ({"act_fn": nn.SiLU(), "limit": 0.5} | members).items():
        setattr(module, key, value)
    return module


@getattr(torch.jit, "script", lambda function: function)  # PyTorch 2.16 has no TorchScript
def scripted_snake(x, alpha):
    shape = x.shape
    x = x.reshape(shape[0], shape[1], -1)
    x = x + (alpha + 1e-9).reciprocal() * torch.sin(alpha * x).pow(2)
    return x.reshape(shape)


def gate_comes_second(self, x):
    up, gate = self.gate_up_proj(x).chunk(2, dim=-1)
    return self.down_proj(up * self.act_fn(gate))


def clamped(self, x):
    gate, up = self.gate_proj(x).clamp(max=self.limit), torch.clip(self.up_proj(x), -self.limit, self.limit)
    return self.down_proj(self.act_fn(gate) * up)


def reads_a_config(self, x):
    if self.config.slices > 1:
        return x
    return self.down_proj(functional.gelu(self.gate_proj(x), approximate="tanh") * self.up_proj(x))


def two_in_a_row(self, x):
    x = self.up_proj(x * x.sigmoid())
    return self.down_proj(torch.square(functional.relu(x)))


def xielu(x, alpha, capped):
    return torch.where(x > 0, alpha * x * x + x / 2, (capped.expm1() - x) * alpha + x / 2)


SPELLINGS = [
    ("snake", lambda self, x: x + (1 / self.alpha) * (torch.sin(self.alpha * x) ** 2)),
    ("snake", lambda self, x: pow(torch.sin(x * self.alpha), 2) / (1e-6 + self.alpha) + x),
    ("snake", lambda self, x: scripted_snake(x, self.alpha)),
    ("snake_beta", lambda self, x: x + (x * self.alpha.exp()).sin().square() / (self.beta.exp() + 1e-9)),
    ("gelu", lambda self, x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0)))),
    ("gelu_tanh", lambda self, x: 0.5 * x * (1.0 + torch.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x)))),
    ("faster_gelu", lambda self, x: x * torch.sigmoid(1.702 * x)),
    ("silu", lambda self, x: x * torch.sigmoid(self.beta * x)),
    ("mish", lambda self, x: x.mul(functional.softplus(x).tanh())),
    ("hardswish", lambda self, x: x * functional.relu6(x + 3.0) / 6.0),
    ("hardsigmoid", lambda self, x: functional.relu6(x + 3.0) / 6.0),
    ("star_relu", lambda self, x: self.alpha * functional.relu(x) ** 2 + self.beta),
    ("silu", lambda self, x: torch.divide(input=x, other=2).multiply(2 * torch.sigmoid(input=x))),
    ("hardsigmoid", lambda self, x: functional.relu6(torch.add(x, 3, alpha=1), False).div(6, rounding_mode=None)),
    ("xielu", lambda self, x: xielu(x, self.alpha, torch.min(x, -self.beta))),
    ("xielu", lambda self, x: xielu(x, self.alpha, x.minimum(-self.beta))),
    ("silu, relu2", two_in_a_row),
    ("geglu", lambda self, x: self.up_proj(x) * functional.gelu(self.gate_proj(x))),
    ("reglu", lambda self, x: self.gate_proj(self.down_proj(x).relu() * self.up_proj(x))),
    ("packed(swiglu)", gate_comes_second),
    ("clamped_swiglu", clamped),
    ("gated(gelu_tanh)", reads_a_config),
]


@pytest.mark.parametrize(("op", "forward"), SPELLINGS)
def test_a_formula_is_known_in_any_spelling(op, forward):
    stock = module_of(forward, "Anything", config=SimpleNamespace(slices=1))
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": op}
    assert_near(*(outcome(m, 2 * normal(2, 4, 6)) for m in (model, stock)))


def returns_its_activation_too(self, x):
    activated = self.act_fn(self.gate_proj(x))
    return self.down_proj(activated * self.up_proj(x)) + activated


def keeps_a_statistic(self, x):
    self.last = x
    return x * torch.sigmoid(x)


def logs(self, x):
    LOG.append(x)
    return x * torch.sigmoid(x)


def adds_in_place(self, x):
    x += torch.sin(self.alpha * x) ** 2 / self.alpha
    return x


def stops_a_gradient(self, x):
    with torch.no_grad():
        gate = torch.sigmoid(x)
    return x * gate


def may_have_no_bias(self, x):
    bias = self.up_proj(x)
    return x * torch.sigmoid(x) if bias is None else x * torch.sigmoid(x) + bias


def overwrites_its_input_meanwhile(self, x):
    gate = torch.sigmoid(x)
    self.in_place(x)
    return x * gate


NEAR_MISSES = {
    "a cosine": lambda self, x: x + torch.cos(self.alpha * x) ** 2 / self.alpha,
    "a cube": lambda self, x: x + torch.sin(self.alpha * x) ** 3 / self.alpha,
    "a difference": lambda self, x: x - torch.sin(self.alpha * x) ** 2 / self.alpha,
    "a detached sine": lambda self, x: x + torch.sin(self.alpha * x.detach()) ** 2 / self.alpha,
    "a far clamp": lambda self, x: x + torch.sin(self.alpha * x.clamp(max=1e30)) ** 2 / self.alpha,
    "another cubic": lambda self, x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.0447 * x**3))),
    "a sum for a gate": lambda self, x: self.down_proj(self.act_fn(self.gate_proj(x)) + self.up_proj(x)),
    "a late activation": lambda self, x: self.down_proj(self.act_fn(self.gate_proj(x) * self.up_proj(x))),
    "a softmax for a gate": lambda self, x: self.down_proj(self.gate_proj(x).softmax(-1) * self.up_proj(x)),
    "a scaled summand": lambda self, x: functional.relu6(torch.add(x, 3, alpha=2)) / 6,
    "a rounded quotient": lambda self, x: functional.relu6(x + 3).div(6, rounding_mode="floor"),
    "two dropouts": lambda self, x: functional.dropout(x) * functional.dropout(x).sigmoid(),
    "two noises": lambda self, x: (x * torch.rand_like(x)).relu() * (x * torch.rand_like(x)).relu(),
}
IMPOSTORS = {
    "squeeze and excitation": lambda self, x: self.down_proj(x * self.gate_proj(x.mean(1, True)).sigmoid()),
    "a test of the tensor": lambda self, x: x if x.requires_grad is True else x * torch.sigmoid(x),
    "one kernel already": lambda self, x: functional.silu(x),
} | {
    forward.__name__: forward
    for forward in [
        returns_its_activation_too,
        keeps_a_statistic,
        logs,
        adds_in_place,
        stops_a_gradient,
        may_have_no_bias,
        overwrites_its_input_meanwhile,
    ]
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_other_maths_under_familiar_names_gets_no_tuned_op(name):
    report = fuse(module_of(NEAR_MISSES[name], "LlamaMLP" if "gate" in name else "Snake"))
    assert set(report.values()) <= {"gated(sigmoid)" if name == "two dropouts" else "formula"}


@pytest.mark.parametrize("name", IMPOSTORS)
def test_what_is_no_chain_or_cannot_be_read_is_left_alone(name):
    module = module_of(IMPOSTORS[name], "LlamaMLP" if "gate" in name else "Snake", in_place=nn.ReLU(inplace=True))
    before = type(module), dict(vars(module))
    assert fuse(module) == {}
    assert (type(module), vars(module), LOG) == (*before, [])


def gated_mlp(self, x):
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def test_hooks_and_patches_keep_an_mlp_as_it_is():
    hooked, patched, with_patched_activation = (module_of(gated_mlp) for _ in range(3))
    hooked.act_fn.register_forward_hook(lambda *_: None)
    patched.forward = with_patched_activation.act_fn.forward = torch.sin
    assert fuse(nn.Sequential(hooked, patched, with_patched_activation, nn.ReLU(), nn.GELU())) == {}


@pytest.mark.parametrize(
    "name", ["gelu_new", "gelu_fast", "gelu_accurate", "gelu_python", "gelu_python_tanh", "quick_gelu", "relu2"]
)
def test_the_activations_of_transformers(name):
    stock = pytest.importorskip("transformers.activations").ACT2FN[name]
    model = copy.deepcopy(stock)
    assert list(fuse(model)) == [""]
    assert_near(*(outcome(m, 2 * normal(2, 4, 6)) for m in (model, stock)))


@pytest.mark.parametrize(
    ("path", "name", "op"),
    [
        ("models.metaformer", "StarReLU", "star_relu"),
        ("layers", "SwiGLU", "swiglu"),
        ("layers", "GluMlp", "packed(gated(sigmoid))"),
    ],
)
def test_the_modules_of_timm(path, name, op):
    stock = attrgetter(f"{path}.{name}")(import_timm())(6)
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": op}
    assert_near(*(outcome(m, normal(2, 4, 6)) for m in (model, stock)))


@pytest.mark.parametrize("logscale", [False, True])
@pytest.mark.parametrize(("name", "op"), [("Snake", "snake"), ("SnakeBeta", "snake_beta")])
@pytest.mark.parametrize("filters", ["standard", "longer", "changed"])
def test_the_modules_of_bigvgan(name, op, logscale, filters):
    bigvgan = pytest.importorskip("bigvgan")
    snake = getattr(bigvgan.activations, name)(4, alpha_logscale=logscale)
    for parameter in snake.parameters():
        parameter.data.uniform_(0.5, 1.5)
    stock = bigvgan.TorchActivation1d(snake, down_kernel_size=16 if filters == "longer" else 12)
    stock.upsample.filter[..., 0] *= 1.01 if filters == "changed" else 1
    model = copy.deepcopy(stock)
    assert fuse(model) == ({"act": op} if filters == "longer" else {"": f"anti_aliased({op})"})
    for length in (1, 40):
        assert_near(*(outcome(m, normal(2, 4, length)) for m in (model, stock)))


def test_an_anti_aliased_snake_takes_the_exponentials_of_its_parameters_into_its_kernel():
    bigvgan = pytest.importorskip("bigvgan")
    fused = changed(fuse, bigvgan.TorchActivation1d(bigvgan.activations.SnakeBeta(4, alpha_logscale=True)))
    fused(normal(2, 4, 40))  # the first call tries the stock operators
    with torch.profiler.profile() as profile:
        fused(normal(2, 4, 40)).sum().backward()
    operators = {event.name for event in profile.events()}
    assert "aten::unsqueeze" in operators
    assert not {"aten::exp", "aten::mul"} & operators


def resampled_silu(self, x):
    channels = self.channels or x.size(1)
    groups, padded = 1 if self.mixes_channels else channels, functional.pad(x, (5, 5), "replicate")
    doubled = 2 * functional.conv_transpose1d(padded, self.taps.expand(channels, -1, -1), stride=2, groups=groups)
    padded = functional.pad(functional.silu(doubled[..., 15:-15]), (5, 6), "replicate")
    return functional.conv1d(padded, self.taps.expand(channels, -1, -1), stride=2, groups=groups)


@pytest.mark.parametrize(("mixes_channels", "report"), [(False, {"": "anti_aliased(silu)"}), (True, {})])
def test_filters_that_mix_channels_are_left_alone(mixes_channels, report):
    taps = pytest.importorskip("bigvgan").TorchActivation1d(None).upsample.filter
    assert fuse(module_of(resampled_silu, taps=taps, mixes_channels=mixes_channels, channels=0)) == report


def test_filters_for_a_set_number_of_channels_under_autocast():
    taps = pytest.importorskip("bigvgan").TorchActivation1d(None).upsample.filter
    stock, x = module_of(resampled_silu, taps=taps, mixes_channels=False, channels=3), normal(2, 3, 50)
    fused = changed(fuse, stock)
    with torch.autocast("cpu"):
        torch.testing.assert_close(fused(x), stock(x), atol=0.1, rtol=0.05)


def test_reading_does_not_advance_a_spectral_norm():
    stock = module_of(gated_mlp, up_proj=nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6)))
    nn.init.normal_(stock.up_proj.parametrizations.weight.original)
    model = changed(fuse, stock)
    assert_same(model.state_dict(), stock.state_dict())
    assert_near(*(outcome(m, normal(2, 6)) for m in (model, stock)))


def test_a_failure_part_way_leaves_the_model_whole():
    class Unfinished(nn.Module):
        def named_modules(self, *args, **named):
            raise KeyboardInterrupt

    model = nn.Sequential(mlp := module_of(gated_mlp), Unfinished())
    before = type(mlp), dict(vars(mlp))
    with pytest.raises(KeyboardInterrupt):
        fuse(model)
    assert (type(mlp), vars(mlp)) == before
    with pytest.raises(TypeError, match="model is a list"):
        fuse([mlp])
