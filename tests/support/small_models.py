"""Small random models of the real libraries, each with the ops that `fuse` should find in it."""

import pytest
import torch
from torch_cases import normal

_TEXT = {
    "vocab_size": 32,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,  # so that the activations are far from linear
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 24}
_GPT_OSS = _EXPERTS | {"num_local_experts": 4, "swiglu_limit": 1.0, "initializer_range": 1.0}
_UNGATED_EXPERTS = _EXPERTS | {"layers_block_type": ["moe"], "moe_shared_expert_intermediate_size": 24}
LANGUAGE_MODELS = {
    "llama": ({}, {"swiglu"}),
    "gemma2": ({}, {"gated(gelu_tanh)"}),
    "lfm2": ({"block_auto_adjust_ff_dim": False}, {"swiglu"}),  # it calls F.silu, and its names are w1, w2 and w3
    "bitnet": ({}, {"gated(relu2)"}),  # a norm comes before the last projection
    "seed_oss": ({}, {"swiglu"}),  # its dropout depends on the mode
    "phi3": ({}, {"packed(swiglu)"}),
    "modernbert-decoder": ({"cls_token_id": 0, "sep_token_id": 0}, {"packed(geglu)"}),
    "mixtral": (_EXPERTS | {"num_local_experts": 4}, {"packed(swiglu)"}),
    "qwen2_moe": (_EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 24}, {"packed(swiglu)", "swiglu"}),
    "gpt_oss": (_GPT_OSS, {"packed(clamped_swiglu)"}),
    "nemotron_h": (_UNGATED_EXPERTS, {"relu2"}),  # they inherit a gate that they never call
    "apertus": ({}, {"xielu"}),
    "arcee": ({}, {"relu2"}),
    "gpt2": ({}, {"gelu_tanh"}),
}
FAMILIES = {name: ops for name, (_, ops) in LANGUAGE_MODELS.items()} | {
    "t5": {"gelu_tanh"},
    "dac": {"snake"},
    "qwen_bigvgan": {"anti_aliased(snake_beta)"},
    "bigvgan": {"anti_aliased(snake_beta)"},
}


class Wrapped(torch.nn.Module):
    """A language model that takes one tensor and returns one."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, tokens):
        return self.inner(tokens, use_cache=False)[0]


def _language_model(transformers, family):
    if family == "t5":
        sizes = {"vocab_size": 32, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
        return transformers.T5EncoderModel(transformers.T5Config(**sizes, feed_forward_proj="gated-gelu"))
    config = transformers.AutoConfig.for_model(family, **_TEXT | LANGUAGE_MODELS[family][0])
    return transformers.AutoModelForCausalLM.from_config(config)


def _audio_model(transformers, family):
    if family == "dac":
        config = transformers.DacConfig(hidden_size=4, decoder_hidden_size=8, upsampling_ratios=[2, 2])
        config.hidden_size, config.upsampling_ratios = 4, [2, 2]
        return transformers.models.dac.modeling_dac.DacDecoder(config)
    sizes = {"upsample_initial_channel": 8, "upsample_rates": [2], "upsample_kernel_sizes": [4]}
    sizes |= {"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3, 5]]}
    if family == "bigvgan":
        bigvgan = pytest.importorskip("bigvgan")
        choices = {"num_mels": 4, "resblock": "1", "activation": "snakebeta", "snake_logscale": True}
        return bigvgan.BigVGAN(bigvgan.AttrDict(sizes | choices))
    omni = pytest.importorskip("transformers.models.qwen2_5_omni.modeling_qwen2_5_omni")
    return omni.Qwen2_5OmniToken2WavBigVGANModel(omni.Qwen2_5OmniBigVGANConfig(mel_dim=4, **sizes))


def small_model(family, place="cpu"):
    """The model, in training mode, and an input for it."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    if family in LANGUAGE_MODELS or family == "t5":
        return Wrapped(_language_model(transformers, family)).to(place).train(), torch.randint(32, (2, 7)).to(place)
    model = _audio_model(transformers, family)
    for name, parameter in model.named_parameters():
        if name.endswith(("alpha", "beta")):
            parameter.data.uniform_(0.5, 1.5)
    if family == "bigvgan":
        model.remove_weight_norm()  # with it, a module cannot be copied
    return model.to(place).train(), normal(2, 4, 21, place=place)
