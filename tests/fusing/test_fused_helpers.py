"""Rotary embeddings and losses, which are functions that a module calls."""

import copy
import functools
import math
import pickle
import pickletools
import sys
from types import MethodType

import pytest
import torch
from changed_models import assert_near, bytes_kept, changed, outcome, saved_and_loaded
from fresh_process import finish, start
from small_models import small_model
from spies import spy_on_runners
from torch import nn
from torch_cases import assert_same, normal, on_each_device

from numba_act.torch import fuse, restore

pytestmark = pytest.mark.usefixtures("any_size_is_large")

GAIN = 1


def turned(x):
    first, second = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return torch.cat((-second, first), dim=-1)


def rotate(x, cos, sin, axis=0):
    return x * cos.unsqueeze(axis) + turned(x) * sin.unsqueeze(axis)


def doubling(method):
    @functools.wraps(method)
    def doubled(*args, **named):
        return 2 * method(*args, **named)

    return doubled


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("angles", normal(3, 8, seed=1))

    @doubling
    def forward(self, x):
        with torch.enable_grad():  # so that it cannot be read as a graph
            return GAIN * abs(-1) * rotate(x, self.angles.cos(), self.angles.sin(), axis=0)


X = normal(2, 3, 8)


@on_each_device
def test_a_helper_runs_rotary_for_this_model_alone(place, monkeypatch):
    stock, x, helper = Attention().to(place), X.to(place), rotate
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": "rotary"}
    runs = spy_on_runners(monkeypatch)
    expected = outcome(stock, x)
    assert not runs and rotate is helper
    assert_near(outcome(model, x), expected)
    assert len(runs) == 2


def test_a_rotation_does_not_keep_its_input():
    model, x = changed(fuse, Attention()), normal(64, 3, 8, grad=True)
    assert bytes_kept(lambda: model(2 * x)) < 2 * x.nbytes


LATER_GLOBALS = {"GAIN": 3, "rotate": lambda x, cos, sin, axis: x * cos, "turned": lambda x: x.flip(-1)}


@pytest.mark.parametrize("name", LATER_GLOBALS)
def test_a_later_change_to_a_global_is_followed(name, monkeypatch):
    model = changed(fuse, stock := Attention())
    before = model(X)
    monkeypatch.setattr(sys.modules[__name__], name, LATER_GLOBALS[name])
    assert_near(outcome(model, X), outcome(stock, X))
    assert not torch.equal(model(X), before)


IMPOSTORS = {
    "the other way": lambda x: torch.cat((x[..., x.shape[-1] // 2 :], -x[..., : x.shape[-1] // 2]), -1),
    "no sign": lambda x: torch.cat((x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]), -1),
    "a quarter": lambda x: torch.cat((-x[..., x.shape[-1] // 4 :], x[..., : x.shape[-1] // 4]), -1),
    "another length": lambda x: torch.cat((-x[..., x.shape[-2] // 2 :], x[..., : x.shape[-2] // 2]), -1),
    "another axis": lambda x: torch.cat((-x[x.shape[-1] // 2 :], x[: x.shape[-1] // 2]), 0),
    "pairs that part": lambda x: torch.stack((-x[..., 1::2], x[..., ::2]), -2).flatten(-2),
}


@pytest.mark.parametrize("name", [*IMPOSTORS, "the real one"])
def test_what_only_looks_like_a_rotation_is_not_taken_for_one(name):
    module = type("Block", (nn.Module,), {"forward": lambda self, x, cos, sin: x * cos + self.turned(x) * sin})()
    module.turned = IMPOSTORS.get(name, turned)
    assert fuse(module) == {"": "formula" if name in IMPOSTORS else "rotary"}


def test_an_odd_length_is_left_to_the_stock_operators():
    stock = Attention()
    stock.angles = stock.angles[:, :7]
    assert_same(changed(fuse, stock)(X[..., :7]), stock(X[..., :7]))


def language_model(place="cpu"):
    wrapped, tokens = small_model("llama", place)
    return changed(fuse, wrapped.inner), wrapped.inner, tokens


def test_a_kernel_that_was_chosen_for_a_layers_helper_is_kept():
    pytest.importorskip("kernels")
    *models, tokens = language_model()
    for model in models:
        (wrapper,) = model.model.layers[0].self_attn._kernel_funcs.values()
        wrapper.forward = MethodType(lambda self, q, k, cos, sin: (q, k), wrapper)  # as `kernelize` does
    torch.testing.assert_close(*(model(tokens).logits for model in models), rtol=1e-4, atol=1e-4)


LOSS_ARGUMENTS = {
    "none": {},
    "a count": {"num_items_in_batch": 5},
    "a count in a tensor": {"num_items_in_batch": torch.tensor(5)},
    "another label to ignore": {"ignore_index": 3},
    "shifted labels": {"shift_labels": torch.tensor([[1, 2, -100], [3, 4, 5]])},
    "others that it does not use": {"use_cache": False, "anything": object()},
}


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", LOSS_ARGUMENTS)
def test_a_loss(name, dtype, place, monkeypatch):
    *models, _ = language_model(place)
    labels, logits = torch.tensor([[1, 3, 7], [3, 0, 2]], device=place), normal(2, 3, 32, dtype=dtype, place=place)
    runs = spy_on_runners(monkeypatch)
    calls = [functools.partial(m.loss_function, labels=labels, vocab_size=32, **LOSS_ARGUMENTS[name]) for m in models]
    results = [outcome(nn.Module(), logits, call=call) for call in calls]
    assert_near(*results, 1e-5 if dtype is torch.float32 else 0.01)
    assert len(runs) == 2


def test_a_loss_keeps_no_float32_copy_of_the_logits():
    model, stock, _ = language_model()
    logits, labels = normal(4, 64, 32, dtype=torch.bfloat16, grad=True), torch.zeros(4, 64, dtype=torch.int64)
    kept = [bytes_kept(lambda m=m: m.loss_function(logits, labels, 32)) // logits.nbytes for m in (model, stock)]
    assert kept == [1, 2]


WRITES = {
    "in place": lambda logits: logits.detach().mul_(3),
    "through data": lambda logits: logits.data.mul_(3),
    "through NumPy": lambda logits: logits.detach().numpy().sort(),
}


@pytest.mark.parametrize("name", WRITES)
def test_the_logits_may_be_overwritten_before_the_backward_pass(name):
    *models, tokens = language_model()
    gradients = []
    for model in models:
        output = model(tokens, labels=tokens)
        WRITES[name](output.logits)
        gradients += torch.autograd.grad(output.loss, model.lm_head.weight)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_loss_of_no_labels_and_one_of_a_wrong_label_are_as_stock():
    model, _, tokens = language_model()
    loss = model(tokens, labels=torch.full_like(tokens, -100)).loss
    assert math.isnan(loss.item()) and not torch.autograd.grad(loss, model.lm_head.weight)[0].any()
    with pytest.raises(IndexError, match="out of bounds"):
        model(tokens, labels=tokens + 32)


def test_a_model_follows_a_new_loss_and_keeps_it_after_restore():
    model, stock, tokens = language_model()
    model.loss_type = stock.loss_type = "ForMaskedLM"
    torch.testing.assert_close(*(each(tokens, labels=tokens).loss for each in (model, stock)))
    model.loss_function = lambda **_: 7
    assert model(tokens, labels=tokens).loss == 7 and fuse(model) == {}
    restore(model)
    assert model(tokens, labels=tokens).loss == 7


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_has_the_fused_loss_until_it_is_restored(duplicate):
    model, stock, tokens = language_model()
    twin = duplicate(model)
    assert_same(twin(tokens, labels=tokens).loss, model(tokens, labels=tokens).loss)
    assert twin.loss_function.__self__ is not model.loss_function.__self__
    restore(twin)
    assert twin.loss_function is stock.loss_function


LOADING = """
    import os, torch
    model, tokens = torch.load(os.environ["SAVED"], weights_only=False)
    from numba_act.torch import restore
    print(model(tokens, labels=tokens).loss.item(), restore(model))
"""


def test_a_saved_model_names_only_public_modules_and_opens_in_a_fresh_process(tmp_path):
    model, stock, tokens = language_model()
    names = {text for _, text, _ in pickletools.genops(pickle.dumps(model, protocol=2)) if "numba_act" in str(text)}
    kept_for_good = ["_blank", "_Fused", "_FusedLoss", "_RecomputingLayer", "_WithHelpers"]
    assert names == {f"numba_act.torch {name}" for name in kept_for_good}
    torch.save((model, tokens), tmp_path / "model.pt")
    loss, changes = finish(start(LOADING, SAVED=tmp_path / "model.pt")).split()
    assert (float(loss), int(changes)) == (pytest.approx(stock(tokens, labels=tokens).loss.item(), rel=1e-5), 12)


def test_a_compiler_takes_a_fused_loss_whole():
    model, stock, tokens = language_model()
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_same(*(each(tokens, labels=tokens, use_cache=False).loss for each in (compiled, stock)))
