"""A fused anti-aliased activation filters with the taps that its module holds, whatever they are."""

import copy

import pytest
import torch
from changed_models import assert_near, outcome
from spies import spy_on_runners
from torch.utils.flop_counter import FlopCounterMode
from torch_cases import normal, on_each_device

from numba_act.torch import fuse


@pytest.fixture(autouse=True)
def convolve_in_full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def pair(place="cpu", dtype=torch.float32):
    bigvgan = pytest.importorskip("bigvgan")
    stock = bigvgan.TorchActivation1d(bigvgan.activations.SnakeBeta(3)).to(place, dtype)
    model = copy.deepcopy(stock)
    assert fuse(model) == {"": "anti_aliased(snake_beta)"}
    return model, stock


def filters_of(module):
    return module.upsample.filter, module.downsample.lowpass.filter


def any_taps(seed):
    return torch.randn(12, generator=torch.Generator().manual_seed(seed)) / 4


TAPS = {
    "uneven": (any_taps(1), any_taps(2)),
    "zeros at the ends": [any_taps(seed) * torch.tensor([0, 0, *[1] * 9, 0]) for seed in (3, 4)],
    "nearly zeros at the ends": [any_taps(seed) * torch.tensor([1e-40, *[1] * 10, -1e-30]) for seed in (5, 6)],
    "no upsampled signal": (torch.zeros(12), any_taps(7)),
    "no result": (any_taps(8), torch.zeros(12)),
}


def write_through_data(module, taps):
    for held, new in zip(filters_of(module), taps, strict=True):
        held.data.copy_(new)


@on_each_device
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)], ids=str)
@pytest.mark.parametrize("name", TAPS)
def test_any_taps_written_through_data(name, dtype, tolerance, place, monkeypatch):
    model, stock = pair(place, dtype)
    model(normal(2, 3, 5, place=place).to(dtype))
    for module in (model, stock):
        write_through_data(module, TAPS[name])
    for length in (1, 2, 3, 7, 881, 1026, 2100):  # the last ones end just past a tile, or have one in the middle
        x = normal(2, 3, length, place=place).to(dtype)
        assert_near(outcome(model, x), outcome(stock, x), tolerance)
    runs = spy_on_runners(monkeypatch)
    with torch.no_grad():
        model(x)
    assert len(runs) == 1


@on_each_device
def test_taps_written_in_inference_mode(place):
    with torch.inference_mode():
        model, stock = pair(place)
        x = normal(2, 3, 40, place=place)
        before = model(x)
        for module in (model, stock):
            module.upsample.filter.mul_(2)
        torch.testing.assert_close(model(x), stock(x))
        assert not torch.allclose(model(x), before)


@on_each_device
def test_a_write_between_the_passes_is_an_error_as_in_the_stock_module(place):
    for module in pair(place):
        loss = module(normal(2, 3, 40, place=place).requires_grad_()).sum()
        module.downsample.lowpass.filter.mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def learn(module):
    module.upsample.filter = torch.nn.Parameter(module.upsample.filter.clone())


def differ_by_channel(module):
    module.upsample.filter = module.upsample.filter * torch.tensor([1, 2, 3])[:, None, None]


def lie_apart(module):
    module.upsample.filter = torch.cat([any_taps(1), any_taps(2)])[None, None, ::2]


def grow(module):
    module.downsample.lowpass.filter = torch.ones(1, 1, 14)


@pytest.mark.parametrize("change", [learn, differ_by_channel, lie_apart, grow])
def test_filters_that_the_kernel_cannot_take(change):
    modules = pair()
    for module in modules:
        change(module)
    assert_near(*(outcome(module, normal(2, 3, 40)) for module in modules))


@on_each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_taps_of_16_bits(dtype, place):
    model = pair(place, dtype)[0]
    exact = pair(place)[1]
    taps = [each.to(dtype) for each in TAPS["uneven"]]
    for module in (model, exact):
        write_through_data(module, taps)
    x = normal(2, 3, 40, place=place).to(dtype)
    rounding = torch.finfo(dtype).eps
    torch.testing.assert_close(model(x).float(), exact(x.float()), rtol=rounding, atol=1e-5)


def test_a_backward_pass_that_is_batched_or_watched():
    model, stock = pair()
    for module in (model, stock):
        write_through_data(module, TAPS["uneven"])
    x = normal(1, 3, 4).requires_grad_()
    torch.testing.assert_close(*(torch.autograd.functional.jacobian(m, x, vectorize=True) for m in (model, stock)))
    losses = [module(x).square().sum() for module in (model, stock)]
    with FlopCounterMode(display=False):
        torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))


@pytest.mark.gpu
def test_a_cuda_graph_follows_the_taps():
    model, stock = pair("cuda")
    x = normal(2, 3, 40, place="cuda")
    with torch.no_grad():
        model(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = model(x)
        for module in (model, stock):
            write_through_data(module, TAPS["uneven"])
        graph.replay()
        torch.testing.assert_close(y, stock(x))
