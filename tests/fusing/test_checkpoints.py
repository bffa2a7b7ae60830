"""Whatever happens between a changed model's forward and backward pass, its gradients are right, or it raises."""

import contextlib
import copy
import random
from functools import partial

import pytest
import torch
from changed_models import assert_near, changed
from spies import spy_on_runners
from torch import nn
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import CheckpointError, checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode
from torch_cases import normal, on_each_device

from numba_act.torch import Activation, fuse, restore, swap

WIDTH = 4  # of every tensor, so that PyTorch's check of shapes cannot tell one saved tensor from another


class QuickGelu(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(1.702 * x)


class Snake(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha = nn.Parameter(torch.rand(WIDTH) + 0.5)
        self.epsilon = 1e-9

    def forward(self, x):
        return x + torch.sin(self.alpha * x) ** 2 / (self.alpha + self.epsilon)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.act = nn.SiLU()

    def forward(self, x):
        y = self.down(self.act(self.gate(x)) * self.up(x))
        return y if self.training else 2 * y


def in_place(kind):
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), kind(inplace=True))


LAYERS = [QuickGelu, Snake, Mlp, nn.Sigmoid, nn.PReLU, partial(nn.Softmax, -1)]
LAYERS += [partial(in_place, nn.ELU), partial(in_place, nn.SiLU), partial(in_place, partial(Activation, "silu"))]


def by_hooks_of_its_own(model, x):
    """Checkpointing as other libraries write it: the backward pass gets the n-th tensor that a second run saves."""
    places, again = [], []

    def pack(_):
        places.append(len(places))
        return places[-1]

    def unpack(place):
        if not again:
            keep = torch.autograd.graph.saved_tensors_hooks(lambda saved: again.append(saved.detach()), lambda _: None)
            with torch.enable_grad(), keep:
                model(x)
        return again[place]

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        return model(x)


def offloaded(model, x):
    with torch.autograd.graph.save_on_cpu():
        return model(x)


def layer_by_layer(model, x):
    for layer in model:
        x = checkpoint(layer, x, use_reentrant=False)
    return x


non_reentrant = partial(checkpoint, use_reentrant=False)
reentrant = partial(checkpoint, use_reentrant=True)
RUNS = {
    "plain": lambda model, x: model(x),
    "non-reentrant": non_reentrant,
    "to the end": partial(non_reentrant, early_stop=False),
    "unchecked": partial(non_reentrant, determinism_check="none"),
    "selective": partial(non_reentrant, context_fn=lambda: create_selective_checkpoint_contexts([])),
    "reentrant": reentrant,
    "nested": lambda model, x: non_reentrant(partial(layer_by_layer, model), x),
    "nested in a reentrant one": lambda model, x: reentrant(partial(layer_by_layer, model), x),
    "twice in one": lambda model, x: non_reentrant(lambda x: model(model(x)), x),
    "another library's": by_hooks_of_its_own,
    "offloaded": offloaded,
}


def for_each(kind, action):
    def change(model):
        for module in list(model.modules()):
            if isinstance(module, kind):
                action(module)

    return change


def if_changed(action):
    return lambda model: action(model) if model.is_ours else None


def wrap_forward(module):
    module.forward = partial(module.forward)


# Each takes the model, and may return a context for the pass that follows.
HARMLESS = {
    "nothing": lambda _: None,
    "a dispatch mode": lambda _: FlopCounterMode(display=False),
    "a function mode": lambda _: BaseTorchFunctionMode(),
    "a hook on each module": for_each(nn.Module, lambda m: m.register_forward_hook(lambda *_: None)),
    "a global hook": lambda _: nn.modules.module.register_module_forward_pre_hook(lambda *_: None),
    "a wrapped forward": for_each(nn.Module, wrap_forward),
    "an equal activation": for_each(Mlp, lambda m: setattr(m, "act", nn.SiLU())),
    "fuse": if_changed(lambda model: fuse(model) and None),
    "swap": if_changed(lambda model: swap(model) and None),
}
OTHERS = {
    "restore": if_changed(lambda model: restore(model) and None),
    "the stock forward": for_each(nn.Module, lambda m: setattr(m, "forward", partial(type(m).forward, m))),
    "eval": lambda model: model.eval() and None,
    "a number": for_each(Snake, lambda m: setattr(m, "epsilon", 0.5)),
    "a hook that scales": for_each(nn.SiLU, lambda m: m.register_forward_hook(lambda _, __, y: y + 1)),
    "autocast": lambda _: torch.autocast("cpu", torch.bfloat16),
    "forward mode": lambda _: torch.autograd.forward_ad.dual_level(),
    "no_grad": lambda _: torch.no_grad(),
}
SURROUNDINGS = HARMLESS | OTHERS


@contextlib.contextmanager
def surrounded(model, names):
    with contextlib.ExitStack() as stack:
        for name in names:
            if context := SURROUNDINGS[name](model):
                stack.enter_context(context)
        yield


def gradients(model, run, before=(), between=(), place="cpu", is_ours=True):
    model.is_ours = is_ours
    x = normal(WIDTH, WIDTH, place=place, grad=True)
    with surrounded(model, before):
        y = run(model, x)
    with surrounded(model, between):
        y.backward(normal(WIDTH, WIDTH, place=place, seed=1))
    return {"x": x.grad} | {name: parameter.grad for name, parameter in model.named_parameters()}


def stock_gradients(stock, *how, **named):
    return gradients(copy.deepcopy(stock), *how, **named, is_ours=False)


def is_near(got, expected, tolerance):
    try:
        assert_near(got, expected, tolerance)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize("seed", range(8))
def test_any_surroundings_give_the_stock_gradients_or_an_error(seed):
    """A change that alters the stock model's own recomputation has two right answers: with the change, and without."""
    generator = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(40):
        stock = nn.Sequential(*(kind() for kind in generator.choices(LAYERS, k=generator.randint(1, 3))))
        model = copy.deepcopy(stock)
        for change in generator.choice([[], [fuse], [fuse], [swap], [fuse, swap], [swap, fuse]]):
            change(model)
        run = generator.choice(list(RUNS))
        before = generator.sample([*HARMLESS, "forward mode"], generator.randint(0, 1))
        between = generator.sample(list(SURROUNDINGS), generator.randint(1, 2))
        case = f"{run}, {before} before and {between} between the passes of {stock}"

        answers = [stock_gradients(stock, RUNS[run], before)]
        with contextlib.suppress(RuntimeError, TypeError):
            answers.append(stock_gradients(stock, RUNS[run], before, between))
        try:
            got = gradients(model, RUNS[run], before, between)
        except (RuntimeError, TypeError):
            assert len(answers) == 1 or not set(between) <= set(HARMLESS), case
            continue
        tolerance = 0.05 if "autocast" in between else 1e-4
        assert any(is_near(got, answer, tolerance) for answer in answers), case


def test_counting_the_flops_of_the_backward_pass_alone():
    x = torch.tensor([-2.0, 3.0], requires_grad=True)
    y = non_reentrant(changed(fuse, QuickGelu()), x)
    with FlopCounterMode(display=False):
        y.sum().backward()
    assert x.grad.tolist() == pytest.approx([-0.0738, 1.0245], abs=5e-5)


@on_each_device
@pytest.mark.parametrize("between", ["a hook on each module", "a dispatch mode"])
@pytest.mark.parametrize("change", [fuse, swap])
def test_a_recomputation_runs_our_kernel_again(change, between, place, monkeypatch, any_size_is_large):
    stock, runs = Mlp().to(place), spy_on_runners(monkeypatch)
    got = gradients(changed(change, stock), non_reentrant, between=[between], place=place)
    assert_near(got, stock_gradients(stock, non_reentrant, place=place))
    assert len(runs) == 3  # forward, forward again, and backward


@pytest.mark.parametrize("before", ["a dispatch mode", "a global hook"])
def test_a_recomputation_runs_the_stock_code_again(before, monkeypatch):
    stock, runs = Mlp(), spy_on_runners(monkeypatch)
    assert_near(gradients(changed(fuse, stock), non_reentrant, [before]), stock_gradients(stock, non_reentrant))
    assert not runs


def test_both_passes_of_a_reentrant_checkpoint_round_alike_on_a_small_input():
    """Otherwise a router after it might choose other experts in the second."""
    model, results = changed(fuse, QuickGelu()), []
    model.register_forward_hook(lambda _, __, y: results.append(y.detach()))
    reentrant(model, normal(256, grad=True)).sum().backward()
    assert torch.equal(*results)


@pytest.mark.parametrize("between", ["restore", "the stock forward"])
def test_a_path_that_cannot_be_repeated_is_refused(between):
    with pytest.raises(CheckpointError, match="cannot repeat its checkpointed forward pass"):
        gradients(changed(fuse, QuickGelu()), non_reentrant, between=[between])


@pytest.mark.parametrize("shapes", [((WIDTH,), (1, 1, WIDTH)), ((1, 1, WIDTH), (WIDTH,))], ids=["ours", "stock"])
def test_a_tensor_that_now_needs_the_other_path_is_refused(shapes):
    """Our op does not take a parameter that has more axes than x."""
    model = changed(fuse, Snake())
    model.alpha = nn.Parameter(torch.ones(shapes[0]))
    y = non_reentrant(model, normal(WIDTH, WIDTH, grad=True))
    model.alpha = nn.Parameter(torch.ones(shapes[1]))
    with pytest.raises(CheckpointError, match="cannot repeat its checkpointed forward pass"):
        y.sum().backward()
