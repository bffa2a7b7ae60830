"""Real architectures with random weights, so that nothing is downloaded, and the steps that users take with them."""

import itertools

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


def _language_model(family, on_gpu, *, layers, width, wide, heads, key_heads, head_size, words):
    """With its head, which shares the embedding's weights."""
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": wide, "vocab_size": words}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": key_heads, "head_dim": head_size}
    config = transformers.AutoConfig.for_model(family, **sizes, tie_word_embeddings=True)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if on_gpu else torch.float32)
    return model, torch.randint(words, (4, 2048) if on_gpu else (1, 1024))


def llama_1b(on_gpu):
    sizes = {"layers": 16, "width": 2048, "wide": 8192, "heads": 32, "key_heads": 8, "head_size": 64}
    return _language_model("llama", on_gpu, **sizes, words=128_256)


def qwen3(on_gpu):
    sizes = {"layers": 28, "width": 1024, "wide": 3072, "heads": 16, "key_heads": 8, "head_size": 128}
    return _language_model("qwen3", on_gpu, **sizes, words=151_936)


def smollm2(on_gpu):
    sizes = {"layers": 30, "width": 576, "wide": 1536, "heads": 9, "key_heads": 3, "head_size": 64}
    return _language_model("llama", on_gpu, **sizes, words=49_152)


def smollm2_lora(on_gpu):
    """With checkpointing."""
    peft = pytest.importorskip("peft")
    model, tokens = smollm2(on_gpu)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return peft.inject_adapter_in_model(peft.LoraConfig(target_modules="all-linear"), model), tokens


def vae(on_gpu):
    """The decoder of Stable Diffusion's autoencoder."""
    decoder = pytest.importorskip("diffusers.models.autoencoders.vae").Decoder
    blocks = {"up_block_types": ["UpDecoderBlock2D"] * 4, "block_out_channels": [128, 256, 512, 512]}
    dtype, side = (torch.bfloat16, 128) if on_gpu else (torch.float32, 32)
    return decoder(in_channels=4, **blocks).to(dtype), torch.randn(1, 4, side, side, dtype=dtype)


def convnextv2_tiny(on_gpu):
    dtype, images = (torch.bfloat16, 64) if on_gpu else (torch.float32, 4)
    return import_timm().create_model("convnextv2_tiny").to(dtype), torch.randn(images, 3, 224, 224, dtype=dtype)


def distilgpt2(on_gpu):
    model = transformers.GPT2Model(transformers.GPT2Config(n_layer=6))
    return model, torch.randint(model.config.vocab_size, (8, 1024) if on_gpu else (1, 256))


BUILDERS = [bigvgan, dac, llama_1b, qwen3, smollm2, smollm2_lora, distilgpt2, vae, convnextv2_tiny]


def build(name, device):
    """The model and its input. A name that is none of the above is one of timm's."""
    torch.manual_seed(0)
    with torch.device(device):
        if builder := {each.__name__: each for each in BUILDERS}.get(name):
            model, x = builder(on_gpu=device == "cuda")
        else:
            model, x = import_timm().create_model(name), torch.randn(64 if device == "cuda" else 4, 3, 224, 224)
    return model.to(device), x


def with_liger(model):
    """All of it that suits this model. It also patches transformers' own modules, until the process ends."""
    pytest.importorskip("liger_kernel")
    from liger_kernel.transformers.monkey_patch import _apply_liger_kernel_to_instance

    _apply_liger_kernel_to_instance(model)
    return model


def result_of(model, x):
    return model(x) if x.is_floating_point() else model(x, use_cache=False)[0]


def loss_of(model, x):
    if hasattr(model, "lm_head"):
        return model(x, labels=x, use_cache=False).loss
    return (result_of(model, x) - 1).square().mean()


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
        loss_of(model, x).backward()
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
        _kept = (loss_of if hasattr(model, "lm_head") else result_of)(model.train(), x)
    return sum(event.self_cpu_memory_usage for event in profile.events())


def peak_on_the_cpu(model, x):
    """A step's, beyond the weights."""
    with torch.profiler.profile(profile_memory=True) as profile:
        training(model, x)()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))
