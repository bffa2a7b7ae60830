"""Whole models after `fuse` or `swap`, each in alternation with the stock model. So are the peers.

Liger is timed if it is installed: `pip install liger-kernel`.
"""

import copy
import functools
import time

import pytest
from measuring import THREADS, cases
from whole_models import STEPS, build, torch, training_memory

from numba_act.torch import fuse, swap

LANGUAGE = ["llama", "distilgpt2"]
FUSED = ["bigvgan", "dac", *LANGUAGE]
SWAPPED = ["resnet18", "efficientnet_b0", "cspdarknet53"]
CONTENDERS = ["ours", "torch.compile"]
SECONDS = {"cpu": 15, "cuda": 3}  # for the rounds of a case
FEWEST_ROUNDS = 7  # a shared machine can halve its speed from one step to the next


@pytest.fixture(scope="module")
def stock_model():
    torch.set_num_threads(THREADS)
    return functools.lru_cache(maxsize=1)(build)


def with_liger(model):
    """Its SwiGLU alone, which is its counterpart of what `fuse` does."""
    liger = pytest.importorskip("liger_kernel.transformers")
    for layer in model.layers:
        mlp = liger.LigerSwiGLUMLP(model.config).to(model.device, model.dtype)
        mlp.load_state_dict(layer.mlp.state_dict())
        layer.mlp = mlp
    return model


def contender(who, stock, change):
    """It shares the stock model's weights, since their place in memory can matter more than what is measured."""
    model = copy.deepcopy(stock, {id(weight): weight for weight in stock.parameters()})
    if who == "ours":
        assert change(model), "nothing was changed"
        return model
    torch.compiler.reset()
    return with_liger(model) if who == "liger" else torch.compile(model)


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(measure, stock, x, step, who, change):
    def to_its_end(call):
        return (lambda: (call(), torch.cuda.synchronize())) if x.is_cuda else call

    model = contender(who, stock, change)
    call, rival = (to_its_end(STEPS[step](each, x)) for each in (model, stock))
    if who == "torch.compile":
        with torch.compiler.config.patch(force_disable_caches=True):
            measure.note("torch.compile's first call", "s", seconds_of(call))
    rival()  # its first call is slow too
    rounds = min(max(round(SECONDS[x.device.type] / 2 / seconds_of(rival)), FEWEST_ROUNDS), 201)
    measure.in_turn(call, rival=rival, who="torch" if who == "ours" else f"torch beside {who}", rounds=rounds)
    if step == "training":
        measure.note(f"{who} memory", "%", 100 * training_memory(model, x) / training_memory(stock, x))


def applies(case):
    if case.step == "decoding" and (case.model not in LANGUAGE or case.who == "torch.compile"):
        return False
    return case.who != "liger" or case.model == "llama"


@cases(applies, model=FUSED, step=STEPS, who=CONTENDERS)
def test_cpu_fuse(measure, stock_model, model, step, who):
    """After `fuse`: BigVGAN on 100 frames, DAC on 43, Llama (8 of 576 x 1536) on 512 tokens, DistilGPT2 on 256."""
    compare(measure, *stock_model(model, "cpu"), step, who, fuse)


@cases(applies, model=SWAPPED, step=STEPS, who=CONTENDERS)
def test_cpu_swap(measure, stock_model, model, step, who):
    """timm's models after `swap`, on 4 images."""
    compare(measure, *stock_model(model, "cpu"), step, who, swap)


@cases(applies, model=FUSED, step=STEPS, who=[*CONTENDERS, "liger"])
def test_gpu_fuse(measure, gpu_normal, stock_model, model, step, who):
    """GPU, after `fuse`: BigVGAN on 800 frames, DAC on 4 x 430, bfloat16 Llama and DistilGPT2 on 8192 tokens."""
    compare(measure, *stock_model(model, "cuda"), step, who, fuse)


@cases(applies, model=SWAPPED, step=STEPS, who=CONTENDERS)
def test_gpu_swap(measure, gpu_normal, stock_model, model, step, who):
    """GPU, timm's models after `swap`, on 64 images."""
    compare(measure, *stock_model(model, "cuda"), step, who, swap)
