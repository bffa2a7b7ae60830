"""`fuse` on small models of the real libraries. It promises the stock model, so that is the reference."""

import copy

import pytest
import torch
from changed_models import assert_near, bytes_kept, changed, outcome, saved_and_loaded, through_onnx
from small_models import FAMILIES, small_model
from spies import spy_on_runners
from torch_cases import assert_same, on_each_device

from numba_act.torch import fuse, restore, swap

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
KINDS = ["llama", "gpt_oss", "apertus", "dac", "qwen_bigvgan"]  # one family for each kind of change
TOLERANCE = 1e-4


@pytest.fixture(autouse=True)
def convolve_in_full_precision(monkeypatch, any_size_is_large):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@on_each_device
@pytest.mark.parametrize("family", FAMILIES)
def test_results_and_gradients(family, place, monkeypatch):
    stock, x = small_model(family, place)
    report = fuse(model := copy.deepcopy(stock))
    assert set(report.values()) == FAMILIES[family]
    assert list(model.state_dict()) == list(stock.state_dict()) and fuse(model) == {}
    assert_near(outcome(model, x), outcome(stock, x), TOLERANCE)

    runs = spy_on_runners(monkeypatch)
    with torch.inference_mode():
        assert_near({"y": model.eval()(x)}, {"y": stock.eval()(x)}, TOLERANCE)
    assert len(runs) == len(report)


@pytest.mark.parametrize("family", FAMILIES)
def test_less_is_kept_for_the_backward_pass(family):
    stock, x = small_model(family)
    ours, theirs = (bytes_kept(lambda m=m: m(x)) for m in (changed(fuse, stock), stock))
    assert ours <= theirs if FAMILIES[family] == {"relu2"} else ours < theirs


@on_each_device
@pytest.mark.parametrize("family", KINDS)
def test_autocast_gives_each_module_its_stock_dtype(family, place):
    stock, x = small_model(family, place)
    names, results, dtypes = fuse(model := copy.deepcopy(stock)), [], []
    for each in (model, stock):
        dtypes.append(seen := [])
        for name in names:
            each.get_submodule(name).register_forward_hook(lambda _, __, y, seen=seen: seen.append(y.dtype))
        results.append(outcome(each, x, call=torch.autocast(place, torch.bfloat16)(each.forward)))
    assert dtypes[0] == dtypes[1]

    exact = outcome(stock, x)
    ours, theirs = (sum((each[name] - exact[name]).norm() for name in exact) for each in results)
    assert ours < 2 * theirs


@on_each_device
@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("family", ["llama", "phi3", "mixtral"])
def test_checkpointing(family, reentrant, place):
    stock, x = small_model(family, place)
    model, expected = changed(fuse, stock), outcome(stock, x)
    for each in (model, stock):
        each.inner.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_near(outcome(model, x), expected, TOLERANCE)
    if place == "cpu":
        assert bytes_kept(lambda: model(x)) == bytes_kept(lambda: stock(x))


@pytest.mark.parametrize("family", ["llama", "dac", "qwen_bigvgan"])
def test_a_compiler_sees_the_stock_operators(family):
    def operators(model):
        graphs = []
        torch.compiler.reset()
        torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(x)
        return [str(node.target) for node in graphs[0].graph.nodes if node.op.startswith("call")]

    stock, x = small_model(family)
    assert operators(changed(fuse, stock)) == operators(stock)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("family", "dynamo"), [("llama", True), ("dac", False), ("bigvgan", True)])
def test_onnx_export(family, dynamo):
    stock, x = small_model(family)
    assert_near({"y": through_onnx(changed(fuse, stock.eval()), x, dynamo)}, {"y": stock(x)}, TOLERANCE)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
@pytest.mark.parametrize("family", KINDS)
def test_a_copy_is_fused_and_is_its_own(family, duplicate, monkeypatch):
    stock, x = small_model(family)
    changes = len(fuse(model := copy.deepcopy(stock)))
    twin, expected = duplicate(model), outcome(model, x)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert_near(outcome(twin, x), expected, TOLERANCE)
    runs = spy_on_runners(monkeypatch)
    with torch.no_grad():
        twin(x)
    assert len(runs) == changes


@pytest.mark.parametrize("order", [(fuse, swap), (swap, fuse)], ids=["fuse first", "swap first"])
def test_fuse_goes_with_swap_and_restore_undoes_both(order):
    stock, x = small_model("llama")
    model = copy.deepcopy(stock)
    assert all(change(model) for change in order)
    assert_near(outcome(model, x), outcome(stock, x), TOLERANCE)
    assert restore(model) == 4
    assert [(type(m), vars(m).keys()) for m in model.modules()] == [(type(m), vars(m).keys()) for m in stock.modules()]
    assert_same(model(x), stock(x))


@pytest.mark.parametrize("family", ["llama", "qwen_bigvgan"])
def test_a_model_is_fused_before_it_has_values(family, monkeypatch):
    stock, x = small_model(family)
    changes = len(fuse(model := copy.deepcopy(stock).to("meta")))
    model.to_empty(device="cpu").load_state_dict(stock.state_dict())
    for ours, theirs in zip(model.buffers(), stock.buffers(), strict=True):
        ours.copy_(theirs)
    runs = spy_on_runners(monkeypatch)
    with torch.no_grad():
        assert_near({"y": model(x)}, {"y": stock(x)}, TOLERANCE)
    assert len(runs) == changes > 0
