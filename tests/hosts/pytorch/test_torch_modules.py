"""`Activation` and `swap`. A swap promises the model that it was given, so that model is the reference here."""

import copy
import importlib
import inspect
import pickle
import re

import pytest
import torch
from timm_alone import import_timm
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch_cases import assert_same, normal, on_each_device, serf, with_gradients

import numba_act as na
from numba_act._fusing.known_classes import KNOWN_CLASSES
from numba_act.torch import Activation, swap


def swapped(model, count=1):
    model = copy.deepcopy(model)
    assert swap(model) == count
    return model


def assert_alike(model, original, x):
    torch.testing.assert_close(*(with_gradients(lambda x, m=m: m(x.clone()), x) for m in (model, original)))


@pytest.mark.parametrize(
    ("module", "function", "shown"),
    [
        (Activation("elu", alpha=0.5), lambda x: na.elu(x, 0.5), "elu, alpha=0.5"),
        (Activation(na.Op.RELU, True), na.relu, "relu, inplace=True"),
        (Activation(na.gelu, precision="fast"), lambda x: na.gelu(x, precision="fast"), "gelu, precision='fast'"),
        (Activation(serf, beta=2), lambda x: serf(x, 2), "serf, beta=2"),
        (Activation(na.softmax, axis=0), lambda x: na.softmax(x, 0), "softmax, axis=0"),
        (Activation(na.anti_aliased(na.snake)), na.anti_aliased(na.snake), "anti_aliased(snake)"),
        (Activation(na.silu_and_mul), na.silu_and_mul, "silu_and_mul"),
    ],
)
def test_a_module_and_its_copies_call_the_op(module, function, shown):
    for each in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert_same(each(normal(3, 4)), function(normal(3, 4)))
        assert (repr(each), each.state_dict()) == (f"Activation({shown})", {})


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Activation("gleu"), ValueError, "nearest name"),
        (lambda: Activation(na.swiglu), TypeError, "op is"),
        (lambda: Activation("elu", 0.5), TypeError, "inplace is 0.5"),
        (lambda: Activation("elu", beta=1), TypeError, "unknown parameter 'beta'"),
        (lambda: Activation("clamp", low=2), ValueError, "low is 2"),
        (lambda: Activation("elu", precision="best"), ValueError, "precision"),
        (lambda: Activation(na.softmax, dim=1), TypeError, "unexpected keyword argument 'dim'"),
        (lambda: Activation(na.glu, inplace=True), ValueError, "not elementwise"),
        (lambda: swap(na.gelu), TypeError, "model is"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, error, message):
    with pytest.raises(error, match=message):
        make()


@on_each_device
@pytest.mark.parametrize("op", ["relu", "silu", "linear"])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[1:, ::2]], ids=["whole", "view"])
def test_in_place_under_autograd(op, part, place):
    def function(x):
        hidden = x * 2
        given = part(hidden)
        assert Activation(op, inplace=True)(given) is given
        return hidden

    x = normal(3, 4, place=place, dtype=torch.float64, grad=True)
    assert gradcheck(function, x)
    assert gradgradcheck(lambda x: function(x) ** 2, x)
    for mode in (torch.enable_grad, torch.no_grad):
        with mode():
            assert_same(part(function(x)), na.get(op)(part(x * 2)))


@pytest.mark.parametrize("inplace", [False, True])
def test_tensors_among_the_params_belong_to_the_module(inplace):
    module = Activation("linear", inplace, alpha=torch.tensor(1.0), beta=nn.Parameter(torch.tensor([2.0, 3.0])))
    module, x = pickle.loads(pickle.dumps(module)).double(), torch.tensor([5.0, 7.0]).double().requires_grad_()
    assert ([*dict(module.named_parameters())], [*module.state_dict()]) == (["beta"], ["beta", "alpha"])
    y = module(given := x.clone())
    y.sum().backward()
    assert (y is given, y.tolist(), x.grad.tolist(), module.beta.grad.tolist()) == (inplace, [11, 22], [2, 3], [5, 7])


def test_relu_in_place_keeps_no_second_tensor():
    y = Activation("relu", inplace=True)(normal(3, grad=True) * 2)
    assert [saved.data_ptr() for saved in y.grad_fn.saved_tensors] == [y.data_ptr()]


@on_each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_silu_in_place_keeps_x_as_it_was_and_nothing_else(place, dtype):
    x = normal(2, 24, 50, 50, place=place, dtype=dtype, grad=True)
    y = Activation("silu", inplace=True)((x * 40).contiguous(memory_format=torch.channels_last))
    (saved,) = y.grad_fn.saved_tensors
    assert_same(saved, x * 40)
    assert_same(y, na.silu(x * 40))


def test_in_place_refuses_a_leaf_and_has_a_second_derivative():
    module, x = Activation("silu", inplace=True), normal(3, grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        module(x)
    assert_same(x, normal(3))
    (dx,) = torch.autograd.grad(module(x + 1).sum(), x, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(dx.sum(), x)[0], na.silu.derivative(x + 1, order=2))


SETTINGS = {
    "CELU": (0.7,),
    "ELU": (0.7, True),
    "GELU": ("tanh",),
    "GLU": (1,),
    "Hardshrink": (0.7,),
    "Hardtanh": (-0.5, 2),
    "LeakyReLU": (0.2,),
    "LogSoftmax": (1,),
    "PReLU": (4,),
    "Softmax": (0,),
    "Softplus": (2,),
    "Softshrink": (0.7,),
    "Threshold": (0.3, -2),
}


@pytest.mark.parametrize(
    ("path", "name"), [(path, name) for path, classes in KNOWN_CLASSES.items() for name in classes]
)
def test_each_class_that_swap_matches_computes_what_it_did(path, name):
    pytest.importorskip(path.partition(".")[0])
    kind = getattr(importlib.import_module(path), name, None)
    if kind is None:
        pytest.skip("not in this version")
    original = kind(*SETTINGS.get(name, ())) if path.startswith("torch") else kind()
    model = pickle.loads(pickle.dumps(swapped(original.double())))
    assert type(model) is kind and inspect.signature(model.forward) == inspect.signature(original.forward)
    assert_alike(model, original, 3 * normal(2, 4, 6, dtype=torch.float64, grad=True))


def test_the_docs_list_the_classes_that_swap_matches(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "models.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\S+)` +\|(.*)\|$", page.partition("## `swap`")[2], re.MULTILINE)
    assert {path: re.findall(r"`(\w+)`", names) for path, names in rows} == {
        k: list(v) for k, v in KNOWN_CLASSES.items()
    }


def test_classes_match_by_name_with_no_import():
    def swish_of(path):
        scope = {"__name__": path, "nn": nn}
        exec("class Swish(nn.Module):\n    def forward(self, x): return None", scope)
        return scope["Swish"]()

    known, namesake = swish_of("timm.layers.activations"), swish_of("mine")
    known.inplace = namesake.inplace = False
    assert swap(nn.Sequential(known, namesake)) == 1
    assert_same(known(normal(3)), na.silu(normal(3)))


def test_a_module_that_kept_one_of_its_own_methods_still_pickles():
    original = pytest.importorskip("transformers.activations").GELUActivation(use_gelu_python=True)
    assert_alike(pickle.loads(pickle.dumps(swapped(original))), original, normal(5, grad=True))


def test_swap_leaves_all_else_alone():
    class Mine(nn.ReLU):
        pass

    patched = nn.ReLU()
    patched.forward = torch.sin
    others = [Mine(), patched, nn.Softplus(threshold=1), nn.Softmax(), nn.CELU(0), nn.RReLU(), nn.Identity()]
    model = nn.Sequential(*others, Activation("relu"))
    before = [(type(module), dict(vars(module))) for module in model]
    assert swap(model) == 0
    assert [(type(module), vars(module)) for module in model] == before


def test_relu6_with_a_changed_bound():
    module = nn.ReLU6()
    module.max_val = 1.0
    assert swapped(module)(torch.tensor([-1.0, 3.0])).tolist() == [0, 1]


def test_swap_keeps_sharing_hooks_modes_and_parameters():
    shared, prelu = nn.ReLU().eval(), nn.PReLU(3)
    model = nn.Sequential(nn.Linear(3, 3), shared, nn.Sequential(prelu, shared))
    seen, weight, keys = [], prelu.weight, list(model.state_dict())
    handle = shared.register_forward_hook(lambda *_: seen.append("forward"))
    prelu.register_full_backward_hook(lambda *_: seen.append("backward"))

    assert (swap(model), swap(model)) == (2, 0)
    assert model[1] is model[2][1] and model[2][0].weight is weight and list(model.state_dict()) == keys
    assert (model[1].training, model[2][0].training) == (False, True)
    model(normal(2, 3)).sum().backward()
    handle.remove()
    model(normal(2, 3))
    assert seen == ["forward", "forward", "backward"] and weight.grad is not None


@on_each_device
@pytest.mark.parametrize(("channels", "shape"), [(3, (2, 3)), (3, (3, 3, 3, 3)), (1, (2, 3, 4)), (1, (5,)), (1, ())])
def test_prelu_weights_go_along_axis_one(channels, shape, place):
    original = nn.PReLU(channels, device=place)
    original.weight.data = normal(channels, place=place, seed=1)
    model, x = swapped(original), normal(*shape, place=place) - 2
    outputs = model(x), original(x)
    for y in outputs:
        y.square().sum().backward()
    torch.testing.assert_close(*outputs, check_stride=True)
    torch.testing.assert_close(model.weight.grad, original.weight.grad)


@on_each_device
@pytest.mark.parametrize("original", [nn.GELU(), nn.Softplus(), nn.Softmax(1), nn.LogSoftmax(1), nn.PReLU(4)], ids=str)
def test_swap_keeps_the_dtypes_of_autocast(original, place):
    original, x = copy.deepcopy(original).to(place), normal(3, 4, place=place, dtype=torch.bfloat16)
    with torch.autocast(place, torch.bfloat16):
        torch.testing.assert_close(swapped(original)(x), original(x), rtol=2e-2, atol=1e-2)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("mode", ["training", "fused", "hooked"])
def test_pytorchs_transformer_encoder(mode):
    """For inference it runs a fused kernel of its own or, given a hook, hands its modules nested tensors."""
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation=nn.GELU(), batch_first=True)
    original = nn.TransformerEncoder(layer, 2).train(mode == "training")
    if mode == "hooked":
        original.layers[0].linear1.register_forward_hook(lambda *_: None)
    x, padding = normal(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    with torch.set_grad_enabled(mode == "training"):
        torch.testing.assert_close(*(m(x, src_key_padding_mask=padding) for m in (swapped(original, 2), original)))


def test_a_swapped_model_compiles():
    original = nn.Sequential(nn.PReLU(3), nn.LeakyReLU(0.2, True), nn.Softplus(), nn.GLU(), nn.LogSoftmax(1))
    model = torch.compile(swapped(original, 5), fullgraph=True, backend="aot_eager")
    assert_alike(model, original, normal(2, 3, 4, grad=True))


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_vit"])
def test_timm_models(name):
    original = import_timm().create_model(name).double().eval()
    model = copy.deepcopy(original)
    assert swap(model) > 0
    assert_alike(model, original, normal(1, 3, 160, 160, dtype=torch.float64, grad=True))
