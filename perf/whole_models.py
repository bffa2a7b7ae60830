"""Real architectures with random weights, so that nothing is downloaded, and the steps that users take with them."""

import pytest

from tests.support.timm_alone import import_timm

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

PROMPT = 64  # tokens, before the one that is decoded


def bigvgan(on_gpu):
    omni = pytest.importorskip("transformers.models.qwen2_5_omni.modeling_qwen2_5_omni")
    model = omni.Qwen2_5OmniToken2WavBigVGANModel(omni.Qwen2_5OmniBigVGANConfig())
    return model, torch.randn(1, 80, 800 if on_gpu else 100)


def dac(on_gpu):
    model = transformers.models.dac.modeling_dac.DacDecoder(transformers.DacConfig())
    return model, torch.randn((4, 1024, 430) if on_gpu else (1, 1024, 43))


def llama(on_gpu):
    width, wide, heads, tokens = (2048, 8192, 32, (4, 2048)) if on_gpu else (576, 1536, 9, (1, 512))
    sizes = {"hidden_size": width, "intermediate_size": wide, "num_attention_heads": heads, "num_hidden_layers": 8}
    model = transformers.LlamaModel(transformers.LlamaConfig(**sizes, vocab_size=8192))
    return model.to(torch.bfloat16 if on_gpu else torch.float32), torch.randint(8192, tokens)


def distilgpt2(on_gpu):
    model = transformers.GPT2Model(transformers.GPT2Config(n_layer=6))
    return model, torch.randint(model.config.vocab_size, (8, 1024) if on_gpu else (1, 256))


def build(name, device):
    """The model and its input. A name that is none of the above is one of timm's."""
    torch.manual_seed(0)
    if builder := {each.__name__: each for each in (bigvgan, dac, llama, distilgpt2)}.get(name):
        model, x = builder(on_gpu=device == "cuda")
    else:
        model, x = import_timm().create_model(name), torch.randn(64 if device == "cuda" else 4, 3, 224, 224)
    return model.to(device), x.to(device)


def result_of(model, x):
    return model(x) if x.is_floating_point() else model(x, use_cache=False).last_hidden_state


def inference(model, x):
    model.eval()
    return torch.no_grad()(lambda: result_of(model, x))


@torch.no_grad()
def decoding(model, tokens):
    cache = model.eval()(tokens[:1, :PROMPT], use_cache=True).past_key_values

    @torch.no_grad()
    def next_token():
        model(tokens[:1, PROMPT : PROMPT + 1], past_key_values=cache, use_cache=True)
        cache.crop(-1)

    return next_token


def training(model, x):
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-6)

    def step():
        (result_of(model, x) - 1).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


STEPS = {step.__name__: step for step in (inference, decoding, training)}


def training_memory(model, x):
    """On the GPU, a step's peak beyond the weights. On the CPU, what the forward pass keeps for the backward pass."""
    if x.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        training(model, x)()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        _kept = result_of(model.train(), x)
    return sum(event.self_cpu_memory_usage for event in profile.events())
