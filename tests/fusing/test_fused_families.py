"""`fuse` on small models of the real libraries. It promises the stock model, so that is the reference."""

import copy

import pytest
import torch
from changed_models import assert_near, bytes_kept, changed, outcome, saved_and_loaded, through_onnx
from small_models import FAMILIES, fewest_kernels, small_model
from spies import spy_on_runners
from torch_cases import assert_same, on_each_device

from numba_act._kernels import tasks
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
    assert set(report.values()) >= FAMILIES[family]
    assert list(model.state_dict()) == list(stock.state_dict()) and fuse(model) == {}
    assert_near(outcome(model, x), outcome(stock, x), TOLERANCE)

    runs = spy_on_runners(monkeypatch)
    with torch.inference_mode():
        assert_near({"y": model.eval()(x)}, {"y": stock.eval()(x)}, TOLERANCE)
    assert len(runs) >= fewest_kernels(report) > 0


@pytest.mark.parametrize("family", FAMILIES)
def test_less_is_kept_for_the_backward_pass(family):
    stock, x = small_model(family)
    ours, theirs = (bytes_kept(lambda m=m: m(x)) for m in (changed(fuse, stock), stock))
    assert ours <= theirs if family == "gpt_neox" else ours < theirs  # its LayerNorm and its GELU are one kernel each


@on_each_device
@pytest.mark.parametrize("family", KINDS)
def test_autocast_gives_each_module_its_stock_dtype(family, place):
    stock, x = small_model(family, place)
    report, results, dtypes = fuse(model := copy.deepcopy(stock)), [], []
    names = [name for name, op in report.items() if op not in ("rotary", "cross_entropy")]  # those give no one tensor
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
        assert bytes_kept(lambda: model(x)) <= bytes_kept(lambda: stock(x))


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
    kernels = fewest_kernels(fuse(model := copy.deepcopy(stock)))
    twin, expected = duplicate(model), outcome(model, x)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert_near(outcome(twin, x), expected, TOLERANCE)
    runs = spy_on_runners(monkeypatch)
    with torch.no_grad():
        twin(x)
    assert len(runs) >= kernels > 0


@pytest.mark.parametrize("order", [(fuse, swap), (swap, fuse)], ids=["fuse first", "swap first"])
def test_fuse_goes_with_swap_and_restore_undoes_both(order):
    stock, x = small_model("llama")
    model = copy.deepcopy(stock)
    assert all(change(model) for change in order)
    assert_near(outcome(model, x), outcome(stock, x), TOLERANCE)
    assert restore(model) == 14
    assert [(type(m), vars(m).keys()) for m in model.modules()] == [(type(m), vars(m).keys()) for m in stock.modules()]
    assert_same(model(x), stock(x))


@pytest.mark.parametrize("family", ["llama", "qwen_bigvgan"])
def test_a_model_is_fused_before_it_has_values(family, monkeypatch):
    stock, x = small_model(family)
    kernels = fewest_kernels(fuse(model := copy.deepcopy(stock).to("meta")))
    model.to_empty(device="cpu").load_state_dict(stock.state_dict())
    for ours, theirs in zip(model.buffers(), stock.buffers(), strict=True):
        ours.copy_(theirs)
    runs = spy_on_runners(monkeypatch)
    with torch.no_grad():
        assert_near({"y": model(x)}, {"y": stock(x)}, TOLERANCE)
    assert len(runs) >= kernels > 0


def test_both_norms_of_a_layer_are_computed_again(monkeypatch):
    stock, x = small_model("llama")
    y, runs = changed(fuse, stock)(x), spy_on_runners(monkeypatch)
    y.sum().backward()
    assert len(runs) == 11 + 2 * 3  # each op's backward pass, and again the two norms and the gate of each layer


def loss_and_gradients(model, tokens, **named):
    model.zero_grad()
    labels = tokens.clone()
    labels[0, -2:] = -100
    output = model(tokens, labels=labels, use_cache=False, **named)
    output.loss.backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}
    return {"loss": output.loss.detach(), "logits": output.logits.detach(), **gradients}


def test_a_loss_of_soft_capped_logits_and_padded_labels():
    wrapped, x = small_model("gemma2")
    stock = wrapped.inner
    stock.config.final_logit_softcapping = 1.0
    assert_near(loss_and_gradients(changed(fuse, stock), x), loss_and_gradients(stock, x), TOLERANCE)


def test_ever_new_lengths_need_no_new_kernel():
    model = changed(fuse, small_model("qwen3")[0].inner)
    for length in (7, 16):  # the longer one also needs a kernel that copies
        loss_and_gradients(model, torch.randint(32, (2, length)))
    kernels = set(tasks._addresses)
    for length in (3, 8, 9, 17, 33, 64, 129):
        loss_and_gradients(model, torch.randint(32, (2, length)))
    assert set(tasks._addresses) == kernels


@on_each_device
@pytest.mark.parametrize("family", ["llama", "olmo2", "cohere"])
def test_sixteen_bits_are_as_near_to_float32_as_the_stock_model_is(family, place):
    wide, x = small_model(family, place)
    stock = copy.deepcopy(wide.inner).bfloat16()
    exact = loss_and_gradients(copy.deepcopy(stock).float(), x)
    results = [loss_and_gradients(model, x) for model in (changed(fuse, stock), stock)]
    assert all(results[0][name].dtype == results[1][name].dtype for name in exact)
    ours, theirs = (sum((each[name] - exact[name]).norm() for name in exact) for each in results)
    assert ours < 2 * theirs


@on_each_device
@pytest.mark.parametrize("checkpointing", [False, True])
def test_lora(checkpointing, place):
    peft = pytest.importorskip("peft")
    wrapped, x = small_model("qwen3", place)
    results = []
    for model in (changed(fuse, wrapped.inner), wrapped.inner):
        if checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        torch.manual_seed(0)
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
        results.append(loss_and_gradients(model, x))
    assert_near(*results, TOLERANCE)


@on_each_device
@pytest.mark.parametrize("family", ["qwen3", "glm"])
def test_generating_with_a_cache(family, place, monkeypatch):
    wrapped, x = small_model(family, place)
    stock = wrapped.inner.eval()
    report, runs = fuse(model := copy.deepcopy(stock)), spy_on_runners(monkeypatch)
    options = {"min_new_tokens": 12, "max_new_tokens": 12, "output_logits": True, "return_dict_in_generate": True}
    ours, theirs = (each.generate(x, attention_mask=torch.ones_like(x), **options) for each in (model, stock))
    assert_same(ours.sequences, theirs.sequences)
    torch.testing.assert_close(ours.logits, theirs.logits, rtol=1e-3, atol=1e-3)
    assert len(runs) == 12 * fewest_kernels(report)
