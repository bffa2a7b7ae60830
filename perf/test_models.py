"""Whole models after `fuse` or `swap`, each in alternation with the stock model. So are the peers.

Liger is timed if it is installed: `pip install liger-kernel`.
"""

import copy
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from measuring import THREADS, cases
from whole_models import STEPS, build, peak_on_the_cpu, torch, training_memory, with_liger

from numba_act.torch import fuse, swap

LARGE = ["llama_1b", "qwen3"]
LANGUAGE = [*LARGE, "smollm2", "distilgpt2"]
OTHERS = ["bigvgan", "dac", "distilgpt2", "vae", "convnextv2_tiny"]
ONLY_STEP = {"vae": "inference", "smollm2_lora": "training"}
SWAPPED = ["resnet18", "efficientnet_b0", "cspdarknet53"]
CONTENDERS = ["ours", "torch.compile"]
SECONDS = {"cpu": 15, "cuda": 3}  # for the rounds of a case
FEWEST_ROUNDS = 7  # a shared machine can halve its speed from one step to the next


@pytest.fixture(scope="module")
def stock_model():
    torch.set_num_threads(THREADS)
    return functools.lru_cache(maxsize=1)(build)


def contender(who, stock, change):
    """It shares the stock model's weights, since their place in memory can matter more than what is measured."""
    model = copy.deepcopy(stock, {id(weight): weight for weight in stock.parameters()})
    if who == "ours":
        assert change(model), "nothing was changed"
        return model
    torch.compiler.reset()
    return with_liger(model) if who == "liger" else torch.compile(model)


def as_its_module_is_now(model):
    """A decorator that gives each call the globals that the model's Python module has now. Liger patches those."""
    home = vars(sys.modules[type(model).__module__])
    now = dict(home)

    def decorate(call):
        def with_these_globals(*args):
            home.update(now)
            return call(*args)

        return with_these_globals

    return decorate


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(measure, stock, x, step, who, change):
    def to_its_end(call):
        return (lambda: (call(), torch.cuda.synchronize())) if x.is_cuda else call

    as_stock = as_its_module_is_now(stock)
    rival = as_stock(to_its_end(STEPS[step](stock, x)))
    model = contender(who, stock, change)
    as_contender = as_its_module_is_now(stock)
    call = as_contender(to_its_end(STEPS[step](model, x)))
    if who == "torch.compile":
        with torch.compiler.config.patch(force_disable_caches=True):
            measure.note("torch.compile's first call", "s", seconds_of(call))
    rival()  # its first call is slow too
    rounds = min(max(round(SECONDS[x.device.type] / 2 / seconds_of(rival)), FEWEST_ROUNDS), 201)
    measure.in_turn(call, rival=rival, who="torch" if who == "ours" else f"torch beside {who}", rounds=rounds)
    meters = {"memory": training_memory} | ({} if x.is_cuda else {"peak": peak_on_the_cpu})
    for name, meter in meters.items() if step == "training" else ():
        measure.note(f"{who} {name}", "%", 100 * as_contender(meter)(model, x) / as_stock(meter)(stock, x))
    as_stock(lambda: None)()


def applies(case):
    if case.step == "decoding" and (case.model not in LANGUAGE or case.who == "torch.compile"):
        return False
    return ONLY_STEP.get(case.model, case.step) == case.step and (case.who != "liger" or case.model in LARGE)


@cases(applies, model=["smollm2", "smollm2_lora", *OTHERS], step=STEPS, who=CONTENDERS)
def test_cpu_fuse(measure, stock_model, model, step, who):
    """After `fuse`: SmolLM2 on 1024 tokens, DistilGPT2 on 256, BigVGAN on 100 frames, DAC on 43, 1 or 4 images."""
    compare(measure, *stock_model(model, "cpu"), step, who, fuse)


@cases(applies, model=SWAPPED, step=STEPS, who=CONTENDERS)
def test_cpu_swap(measure, stock_model, model, step, who):
    """timm's models after `swap`, on 4 images."""
    compare(measure, *stock_model(model, "cpu"), step, who, swap)


@cases(applies, model=[*LARGE, *OTHERS], step=STEPS, who=[*CONTENDERS, "liger"])
def test_gpu_fuse(measure, gpu_normal, stock_model, model, step, who):
    """GPU, after `fuse`: language models on 8192 tokens, BigVGAN on 800 frames, DAC on 4 x 430, 1 or 64 images."""
    compare(measure, *stock_model(model, "cuda"), step, who, fuse)


@cases(applies, model=SWAPPED, step=STEPS, who=CONTENDERS)
def test_gpu_swap(measure, gpu_normal, stock_model, model, step, who):
    """GPU, timm's models after `swap`, on 64 images."""
    compare(measure, *stock_model(model, "cuda"), step, who, swap)


@cases(model=LARGE, who=[*CONTENDERS, "liger"])
def test_gpu_first_step(measure, gpu_normal, tmp_path, model, who):
    """GPU, from a built model to the end of its first training step on 2048 tokens, with a warm cache on disk."""
    if who == "liger":
        pytest.importorskip("liger_kernel")
    caches = {name: str(tmp_path / name) for name in ("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")}
    environment = os.environ | caches | {"PYTHONPATH": os.pathsep.join(sys.path)}
    del environment["TORCHINDUCTOR_COMPILE_THREADS"]

    def first_step():
        command = [sys.executable, Path(__file__).with_name("first_step.py"), model, who]
        return float(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout.split()[-1])

    measure.note(f"{who} from a cold cache", "s", first_step())
    measure.reported(first_step, rounds=1)
