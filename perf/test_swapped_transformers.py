"""Language models on the CPU, before and after `swap`. Their weights are random, so nothing is downloaded."""

import functools

import pytest
from measuring import THREADS, cases

MODELS = ["distilgpt2", "distilbert"]
TOKENS = 512


@pytest.fixture(scope="module")
def build():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from numba_act.torch import swap

    torch.set_num_threads(THREADS)

    @functools.lru_cache(maxsize=2)
    def build(name, who):
        torch.manual_seed(0)
        if name == "distilgpt2":
            model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
        else:
            model = transformers.DistilBertForMaskedLM(transformers.DistilBertConfig())
        if who == "ours":
            assert swap(model)
        return model, torch.randint(model.config.vocab_size, (1, TOKENS))

    return build


def prefill(model, tokens):
    return lambda: model.base_model(tokens)


def decoding(model, tokens):
    cache = model(tokens[:, :64], use_cache=True).past_key_values

    def next_token():
        model(tokens[:, 64:65], past_key_values=cache, use_cache=True)
        cache.crop(-1)

    return next_token


def training(model, tokens):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step():
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    return step


STEPS = {"prefill": (prefill, 31), "decoding": (decoding, 101), "training": (training, 9)}  # with their rounds


@cases(lambda case: (case.model, case.step) != ("distilbert", "decoding"), model=MODELS, step=STEPS)
def test_cpu_models(measure, build, model, step):
    """Models after `swap`, float32: prefill and a training step on 512 tokens, and decoding one token after 64."""
    import torch

    prepare, rounds = STEPS[step]
    with torch.set_grad_enabled(step == "training"):
        built = [build(model, who) for who in ("ours", "torch")]
        swapped, stock = (prepare(network.train(step == "training"), tokens) for network, tokens in built)
        measure.in_turn(swapped, rival=stock, who="torch", rounds=rounds)
