"""Changed modules with the libraries that look modules up by class, wrap their methods, or copy them."""

import copy
import gc
import inspect
import logging
import weakref

import pytest
import torch
from changed_models import assert_near, changed, outcome, saved_and_loaded
from spies import spy_on_runners
from torch import nn
from torch_cases import assert_same, normal

from numba_act.torch import Activation, fuse, restore, swap

pytestmark = pytest.mark.usefixtures("any_size_is_large")


class Snake(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha = nn.Parameter(torch.linspace(0.5, 1.5, 4))

    def forward(self, x):
        return x + torch.sin(self.alpha * x) ** 2 / (self.alpha + 1e-9)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down, self.act = nn.Linear(4, 8), nn.Linear(4, 8), nn.Linear(8, 4), nn.Sigmoid()

    def forward(self, x):
        return self.down(self.act(self.gate(x)) * self.up(x))


@pytest.fixture(params=["fuse", "swap"])
def case(request):
    """A way to change a model, and a stock module for it that has one parameter."""
    return (fuse, Snake()) if request.param == "fuse" else (swap, nn.PReLU(4))


@pytest.fixture
def kernels_in(monkeypatch):
    """It checks a module against the stock one, and returns how many of our kernels its forward pass ran."""
    runs = spy_on_runners(monkeypatch)

    def check(module, stock):
        runs.clear()
        with torch.no_grad():
            torch.testing.assert_close(module(normal(3, 4)), stock(normal(3, 4)))
        return len(runs)

    return check


def test_the_class_and_the_signature_stay(case):
    model, stock = changed(*case), case[1]
    assert type(model) is type(stock) and not isinstance(model, Activation)
    assert inspect.signature(model.forward) == inspect.signature(stock.forward)


def replica(module):
    """As DataParallel makes one, which needs a GPU."""
    twin = module._replicate_for_data_parallel()
    for name, parameter in module.named_parameters():
        setattr(twin, name, parameter.detach())
    return twin


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, saved_and_loaded, replica])
def test_a_copy_uses_its_own_parameters_and_outlives_the_original(case, duplicate, kernels_in):
    model, stock = changed(*case), case[1]
    twin = duplicate(model)
    ((name, _),) = stock.named_parameters()
    twin._parameters = {}
    for module in (twin, stock):
        setattr(module, name, nn.Parameter(torch.full((4,), 3.0)))
    assert kernels_in(twin, stock) == 1
    assert restore(model) == 1
    del model
    assert kernels_in(twin, stock) == 1


@pytest.mark.gpu
def test_the_replicas_of_data_parallel(case):
    change, stock = case
    model = changed(change, stock.cuda())
    (twin,) = nn.parallel.replicate(model, [0])
    x = normal(3, 4, place="cuda")
    assert_near(outcome(model, x, call=twin), outcome(stock, x))


def test_a_dropped_module_is_freed_at_once_and_its_method_says_so(case):
    model = changed(*case)
    model(normal(3, 4))
    forward, found = model.forward, weakref.ref(model)
    gc.disable()
    try:
        del model
        assert found() is None
    finally:
        gc.enable()
    with pytest.raises(ReferenceError, match="keep the module"):
        forward(normal(3, 4))


def test_restore_disarms_a_method_that_is_held_elsewhere(case, kernels_in):
    model = changed(*case)
    forward = model.forward
    assert kernels_in(forward, case[1]) == 1
    restore(model)
    assert kernels_in(forward, case[1]) == 0


WAYS_TO_COPY_A_DICT = {
    "copy": lambda members: members.copy(),
    "dict": dict,
    "unpacked": lambda members: {**members},
    "union": lambda members: members | {},
    "items": lambda members: dict(members.items()),
    "names": lambda members: {name: members[name] for name in members},
    "copy.copy": copy.copy,
    "copy.deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("way", WAYS_TO_COPY_A_DICT)
@pytest.mark.parametrize(("change", "kind"), [(fuse, Snake), (swap, nn.PReLU)])
def test_a_module_made_from_anothers_dict_uses_its_own_weights(change, kind, way):
    stock, x = kind(), normal(3, 4)
    model = changed(change, stock)
    twin = object.__new__(kind)
    twin.__dict__ = WAYS_TO_COPY_A_DICT[way](vars(model))
    twin._parameters = {name: 3 * weight for name, weight in stock.named_parameters()}
    expected = torch.func.functional_call(stock, twin._parameters, x)
    assert not torch.allclose(model(x), expected)
    assert_same(twin(x), expected)
    assert_same(twin.forward(x), expected)
    assert (restore(twin), restore(model)) == (0, 1)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_refused_until_restore(case):
    model = nn.Sequential(changed(*case))
    with pytest.raises(RuntimeError, match="restore first"):
        torch.jit.script(model)
    restore(model)
    torch.testing.assert_close(torch.jit.script(model)(normal(3, 4)), case[1](normal(3, 4)))


def test_a_class_that_is_patched_later_is_followed(case, monkeypatch):
    model = changed(*case)
    monkeypatch.setattr(type(model), "forward", lambda _, x: -x)
    assert_same(model(normal(3, 4)), -normal(3, 4))


def test_a_parametrised_module_is_copied(case, kernels_in):
    model, stock = changed(*case), case[1]
    ((name, _),) = stock.named_parameters()
    for module in (model, stock):
        nn.utils.parametrize.register_parametrization(module, name, nn.Softplus())
    twin = copy.deepcopy(model)
    next(model.parameters()).data.zero_()
    kernels_in(twin, stock)
    for module in (twin, stock):
        nn.utils.parametrize.remove_parametrizations(module, name)
    assert kernels_in(twin, stock) == 1
    assert restore(twin) == 1


def test_compiled_modules_use_their_own_parameters_and_follow_restore(case):
    change, stock = case
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    for value in (2.0, 3.0):
        next(stock.parameters()).data.fill_(value)
        model = nn.Sequential(changed(change, stock))
        compiled = torch.compile(model, fullgraph=True, backend=backend)
        assert_near(outcome(model[0], normal(3, 4), call=compiled), outcome(stock, normal(3, 4)))
    assert len(graphs) == 1
    assert ("numba_act" in graphs[0].code) == (change is swap)
    restore(model)
    assert_same(compiled(normal(3, 4)), stock(normal(3, 4)))
    assert "numba_act" not in graphs[-1].code


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("is_root", [False, True])
def test_an_exported_program_has_the_stock_parameters(case, strict, is_root):
    change, stock = case
    stock = stock if is_root else nn.Sequential(stock)
    program = torch.export.export(changed(change, stock), (normal(3, 4),), strict=strict)
    assert list(program.graph_signature.parameters) == list(stock.state_dict())
    torch.testing.assert_close(program.module()(normal(3, 4)), stock(normal(3, 4)))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_deeplift():
    deep_lift = pytest.importorskip("captum.attr").DeepLift
    shift = nn.Linear(1, 1)
    shift.load_state_dict({"weight": torch.ones(1, 1), "bias": -torch.ones(1)})
    model = changed(swap, nn.Sequential(shift, nn.ReLU()))
    assert deep_lift(model).attribute(torch.tensor([[3.0]]), baselines=0.0).item() == pytest.approx(2)

    stock = Mlp()
    for change in (fuse, swap):
        got, expected = (deep_lift(m).attribute(normal(3, 4), target=0) for m in (changed(change, stock), stock))
        torch.testing.assert_close(got, expected)


@pytest.fixture
def hooks():
    return pytest.importorskip("accelerate.hooks")


@pytest.mark.parametrize("hook_comes_first", [False, True])
@pytest.mark.parametrize("hook_goes_first", [False, True])
def test_accelerates_hooks_in_any_order(case, hook_comes_first, hook_goes_first, hooks, kernels_in):
    class Negating(hooks.ModelHook):
        def post_forward(self, module, output):
            return -output

    change, stock = case
    model = copy.deepcopy(stock)
    if hook_comes_first:
        assert change(hooks.add_hook_to_module(model, Negating()))
    else:
        assert change(model)
        hooks.add_hook_to_module(model, Negating())
    assert not change(model)
    assert kernels_in(model, lambda x: -stock(x)) == kernels_in(copy.deepcopy(model), lambda x: -stock(x)) == 1

    if hook_goes_first:
        assert kernels_in(hooks.remove_hook_from_module(model), stock) == 1
        assert restore(model) == 1
    else:
        assert restore(model) == 1
        assert kernels_in(model, lambda x: -stock(x)) == 0
        hooks.remove_hook_from_module(model)
    assert kernels_in(model, stock) == kernels_in(saved_and_loaded(model), stock) == 0
    assert change(model) and kernels_in(model, stock) == 1


def test_a_model_that_is_offloaded_to_disk(tmp_path, kernels_in):
    accelerate = pytest.importorskip("accelerate")
    stock = nn.Sequential(nn.Linear(4, 4), Mlp(), Snake(), nn.PReLU(4))
    places = {"0": "cpu", "1": "disk", "2": "disk", "3": "disk"}
    model = accelerate.dispatch_model(copy.deepcopy(stock), places, offload_dir=tmp_path)
    assert model[2].alpha.is_meta
    assert list(fuse(model)) == ["1", "2"] and swap(model) == 2
    assert kernels_in(model, stock) == 3
    assert restore(model) == 4 and kernels_in(model, stock) == 0


def test_accelerates_mixed_precision(monkeypatch):
    accelerate = pytest.importorskip("accelerate")
    runs, stock = spy_on_runners(monkeypatch), Mlp()
    try:
        accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=True)
        ours, theirs = (accelerator.prepare(m) for m in (changed(fuse, stock), stock))
        assert_near({"y": ours(normal(3, 4))}, {"y": theirs(normal(3, 4))}, 0.02)
        assert len(runs) == 1 and restore(ours) == 1
        assert_same(ours(normal(3, 4)), theirs(normal(3, 4)))
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.filterwarnings("ignore")
def test_eager_quantisation():
    quantization = pytest.importorskip("torch.ao.quantization")

    def quantised(model):
        model = quantization.fuse_modules(model.eval(), [["1", "2"]])
        model.qconfig = quantization.default_qconfig
        model = quantization.prepare(model)
        model(normal(64, 4))
        return quantization.convert(model)

    layers = nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.Hardswish()
    stock = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    ours, theirs = quantised(changed(swap, stock)), quantised(stock)
    assert [type(module) for module in ours] == [type(module) for module in theirs]
    torch.testing.assert_close(ours(normal(3, 4)), theirs(normal(3, 4)))


def test_kernelize_replaces_a_swapped_forward():
    kernels = pytest.importorskip("kernels")
    activations = pytest.importorskip("transformers.activations")

    class Negation(nn.Module):
        def forward(self, input):
            return -input

    class Repository:
        def load(self):
            return Negation

    model = changed(swap, nn.Sequential(activations.SiLUActivation()))
    with kernels.use_kernel_mapping({model[0].kernel_layer_name: {"cpu": Repository()}}, inherit_mapping=False):
        kernels.kernelize(model, mode=kernels.Mode.INFERENCE, device="cpu")
    assert_same(model(normal(3, 4)), -normal(3, 4))
    restore(model)
    assert_same(model(normal(3, 4)), -normal(3, 4))


def test_the_logger_says_why_a_module_was_left_alone(caplog):
    class Subclass(nn.ReLU):
        pass

    class OwnCopy(Snake):
        def __copy__(self):
            return self

    patched = Snake()
    patched.forward = torch.sin
    model = nn.Sequential(Subclass(), nn.Softplus(threshold=1), patched, OwnCopy())
    with caplog.at_level(logging.INFO, "numba_act"):
        assert not swap(model) and not fuse(model)
    for line in (
        "swap left 0 (Subclass) alone: it is of a subclass",
        "swap left 1 (Softplus) alone: this softplus turns into x early",
        "fuse left 2 (Snake) alone: its forward was patched",
        "fuse left 3 (OwnCopy) alone: its class defines __copy__",
    ):
        assert line in caplog.text
