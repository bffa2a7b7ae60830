"""A swapped module takes what the stock one takes, and gives what it gives."""

import copy
import importlib
from functools import partial

import pytest
import torch
from changed_models import assert_near, bytes_kept, changed, outcome, saved_and_loaded, through_onnx
from fresh_process import run
from spies import spy_on_runners
from timm_alone import import_timm
from torch import nn
from torch_cases import assert_same, normal, on_each_device

from numba_act._fusing.known_classes import KNOWN_CLASSES
from numba_act.torch import Activation, restore, swap

ARGUMENTS = {"LogSoftmax": (1,), "Softmax": (1,), "Threshold": (0.5, -2)}
EVERY_CLASS = [
    pytest.param((path, name, inplace), id=f"{path.partition('.')[0]} {name}{' in place' * inplace}")
    for path, classes in KNOWN_CLASSES.items()
    for name, match in classes.items()
    for inplace in {False, "inplace" in match.settings}
]


@pytest.fixture(params=EVERY_CLASS)
def stock(request):
    path, name, inplace = request.param
    import_timm() if path.startswith("timm") else pytest.importorskip(path)
    module = getattr(importlib.import_module(path), name)(*ARGUMENTS.get(name, ()))
    if inplace:
        module.inplace = True
    return module


def test_our_kernels_run_and_take_the_stock_side_of_each_kink(stock, monkeypatch):
    x = torch.tensor([[-3, -1, -0.5, 0, 0.5, 1, 3, 6]])
    expected, runs = outcome(stock, x), spy_on_runners(monkeypatch)
    assert_near(outcome(changed(swap, stock), x), expected)
    assert len(runs) == 2


def test_no_more_is_kept_for_the_backward_pass(stock):
    x = normal(8, 128, grad=True)
    ours, theirs = (bytes_kept(lambda m=m: m(x * 2)) for m in (changed(swap, stock), stock))
    tails = x.nbytes * (type(stock).__name__ in ("Sigmoid", "Tanh"))
    assert x.nbytes <= ours <= theirs + tails


def test_the_input_may_be_overwritten_wherever_the_stock_module_allows_it(stock):
    def gradients(module):
        def residual(h):
            y = module(h)
            h += y.mean()
            return h

        try:
            return outcome(module, normal(2, 4), call=residual)
        except RuntimeError:
            return {}

    if not (expected := gradients(stock)):
        assert type(stock) not in (nn.Sigmoid, nn.Tanh)
    else:
        assert_near(gradients(changed(swap, stock)), expected)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_autocast_gives_the_stock_dtype(stock, place, dtype):
    stock, x = stock.to(place), normal(2, 4, place=place, dtype=dtype)
    with torch.autocast(place, torch.bfloat16):
        torch.testing.assert_close(changed(swap, stock)(x.clone()), stock(x.clone()), rtol=2e-2, atol=2e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["ReLUSquaredActivation", "NewGELUActivation"])
def test_what_autocast_widens_does_not_overflow(name):
    module = changed(swap, getattr(pytest.importorskip("transformers.activations"), name)())
    with torch.autocast("cuda", torch.float16):
        y = module(torch.tensor([300.0], dtype=torch.float16, device="cuda"))
    assert (y.dtype, y.item()) == (torch.float32, 90000 if name.startswith("ReLU") else 300)


def test_sigmoid_keeps_its_tails_although_its_input_is_overwritten():
    x = torch.tensor([30.0], requires_grad=True)
    y = changed(swap, nn.Sigmoid())(h := x * 1)
    h += 1
    assert torch.autograd.grad(y, x)[0].item() == pytest.approx(9.357623e-14, rel=1e-6, abs=0)


OTHER_TENSORS = {
    "integers": lambda: torch.tensor([-1, 2**24 + 1]),
    "quantised": lambda: torch.quantize_per_tensor(normal(4), 0.1, 64, torch.quint8),
    "jagged": lambda: torch.nested.nested_tensor([normal(2, 3), normal(1, 3)], layout=torch.jagged),
    "sparse": lambda: normal(2, 3).to_sparse(),
}


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("kind", OTHER_TENSORS)
def test_other_tensors_go_to_the_stock_forward(kind):
    x = OTHER_TENSORS[kind]()
    got, expected = changed(swap, nn.ReLU())(x), nn.ReLU()(x)
    assert_same(*(y.values() if y.is_nested else y for y in (got, expected)))


def test_the_argument_keeps_its_name_and_bad_input_gets_the_stock_error():
    assert changed(swap, nn.ReLU())(input=torch.tensor([-1.0, 2])).tolist() == [0, 2]
    assert changed(swap, nn.ReLU())(torch.empty(3, device="meta")).is_meta
    with pytest.raises(RuntimeError, match="must be even"):
        changed(swap, nn.GLU())(normal(3))
    with pytest.raises(RuntimeError, match="leaf"):
        changed(swap, nn.ReLU(inplace=True))(normal(3, grad=True))


def test_prelu_with_a_bfloat16_weight_on_float32_data():
    stock = nn.PReLU(4, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        got, expected = (outcome(m, normal(2, 4)) for m in (changed(swap, stock), stock))
    assert got["result"].dtype is torch.bfloat16
    assert_near(got, expected, 1e-2)


def test_prelu_whose_weight_is_replaced_by_three():
    module = changed(swap, nn.PReLU())
    module.weight = nn.Parameter(torch.tensor([1.0, 2, 3]))
    assert module(-torch.ones(1, 3, 2)).tolist() == [[[-1, -1], [-2, -2], [-3, -3]]]


@pytest.mark.parametrize(
    ("stock", "name", "value"),
    [
        (nn.LeakyReLU(), "negative_slope", 0.5),
        (nn.LeakyReLU(inplace=True), "negative_slope", 0.0),
        (nn.GELU(), "approximate", "tanh"),
        (nn.Softplus(), "threshold", 1),
        (nn.Softmax(0), "dim", 1),
        (nn.ReLU6(), "max_val", 0.5),
        (nn.ReLU(), "inplace", True),
        (nn.Sigmoid(), "inplace", True),
    ],
    ids=str,
)
def test_settings_are_read_at_each_call(stock, name, value):
    model, stock, results = changed(swap, stock), copy.deepcopy(stock), []
    for module in (model, stock):
        module(normal(3, 4))
        setattr(module, name, value)
        module(x := normal(3, 4))
        results.append(outcome(module, normal(3, 4)) | {"the input afterwards": x})
    assert_near(*results)


@pytest.mark.parametrize(
    ("name", "arguments", "setting", "value"),
    [
        ("GELUActivation", (), "act", torch.relu),
        ("GELUActivation", (True,), "act", torch.relu),
        ("GELUTanh", (), "act", partial(nn.functional.gelu, approximate="none")),
        ("MishActivation", (), "act", nn.functional.gelu),
        ("AccurateGELUActivation", (), "precomputed_constant", 2.0),
    ],
)
def test_what_a_module_of_transformers_holds_may_be_replaced(name, arguments, setting, value):
    stock = getattr(pytest.importorskip("transformers.activations"), name)(*arguments)
    model, x = changed(swap, stock), normal(3, 4)
    assert "numba_act" in torch.export.export(model, (x,), strict=True).graph_module.code
    for module in (model, stock):
        setattr(module, setting, value)
    assert_same(model(x), stock(x))
    assert swap(stock) == 0


@pytest.mark.parametrize("act", [nn.LeakyReLU(0.2), nn.LeakyReLU(0.2, True), nn.ELU(inplace=True)], ids=str)
def test_a_gradient_penalty(act):
    def penalised(model):
        def penalty(x):
            return torch.autograd.grad(model(x).square().sum(), x, create_graph=True)[0].square()

        return outcome(model, normal(3, 4), call=penalty)

    stock = nn.Sequential(nn.Linear(4, 4), act, nn.Linear(4, 1))
    assert_near(penalised(changed(swap, stock)), penalised(stock))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_export(dynamo):
    stock = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.PReLU(4), nn.LeakyReLU(0.2, True), nn.Softmax(1)).eval()
    torch.testing.assert_close(through_onnx(changed(swap, stock), normal(3, 4), dynamo), stock(normal(3, 4)))


def test_a_saved_model_exports_in_a_fresh_process(tmp_path):
    torch.save(changed(swap, nn.Sequential(nn.PReLU())), tmp_path / "model.pt")
    script = f"""
        import torch
        model, x = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False), torch.tensor([-4.0, 2.0])
        program = torch.export.export(model, (x,))
        print("numba_act.call" in str(program.graph), program.module()(x).tolist())
    """
    assert run(script) == "True [-1.0, 2.0]"


def test_restore_leaves_nothing_behind():
    shared = nn.ELU(0.5)
    stock = nn.Sequential(shared, nn.PReLU(), shared, Activation("relu"))
    model = changed(swap, stock)
    assert repr(model) == repr(stock)
    for each in (saved_and_loaded(model), copy.deepcopy(model), model):
        assert (restore(each), restore(each)) == (2, 0)
        assert [(type(m), vars(m).keys()) for m in each] == [(type(m), vars(m).keys()) for m in stock]
    with pytest.raises(TypeError, match="model is a list"):
        restore([])


def test_restore_keeps_a_parametrisation_that_came_after():
    module = changed(swap, nn.PReLU(init=-2.0))
    nn.utils.parametrize.register_parametrization(module, "weight", nn.Hardtanh())
    assert module(torch.tensor([-3.0])).item() == 3
    assert restore(module) == 1
    assert module(torch.tensor([-3.0])).item() == 3
