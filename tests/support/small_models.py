"""Small random models of the real libraries, each with ops that `fuse` should find in it."""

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
    "rms_norm_eps": 1e-6,  # so that equal norms share their kernels
    "initializer_range": 0.3,  # so that the activations are far from linear
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 24}
_GPT_OSS = _EXPERTS | {"num_local_experts": 4, "swiglu_limit": 1.0, "initializer_range": 1.0}
_UNGATED_EXPERTS = _EXPERTS | {"layers_block_type": ["moe"], "moe_shared_expert_intermediate_size": 24}
_LINEAR_ATTENTION = {"layer_types": ["linear_attention", "full_attention"], "mlp_only_layers": [0, 1]}
_LINEAR_ATTENTION |= {f"linear_{name}_head_dim": 8 for name in ("key", "value")} | {"partial_rotary_factor": 0.5}
_LINEAR_ATTENTION |= {f"linear_num_{name}_heads": 2 for name in ("key", "value")}
_USUAL = {"rms_norm", "rotary", "cross_entropy"}
LANGUAGE_MODELS = {
    "llama": ({}, {"swiglu", "recomputed(rms_norm)", *_USUAL}),
    "gemma2": ({}, {"gated(gelu_tanh)", *_USUAL}),  # its norm scales by 1 + weight
    "qwen3": ({}, {"swiglu", "recomputed(rms_norm)", *_USUAL}),  # it has norms for each head
    "olmo2": ({}, {"swiglu", *_USUAL}),  # its norms come after the projections, and it casts after a rotation
    "cohere": ({}, {"swiglu", "layer_norm", "recomputed(layer_norm)", "rotary"}),  # it turns neighbours
    "glm": ({}, {"packed(swiglu)", *_USUAL}),  # it turns neighbours, in a part of each head
    "gpt_neox": ({"rotary_pct": 0.5}, {"layer_norm", "rotary"}),  # it turns halves of a part
    "qwen3_next": (_LINEAR_ATTENTION, {"swiglu", "formula", "rms_norm"}),  # it has a gated norm
    "lfm2": ({"block_auto_adjust_ff_dim": False, "norm_eps": 1e-6}, {"swiglu"}),  # it calls F.silu, and has w1, w2, w3
    "bitnet": ({}, {"rms_norm"}),  # a norm comes between the gate and the last projection
    "seed_oss": ({}, {"swiglu"}),  # its dropout depends on the mode
    "phi3": ({}, {"packed(swiglu)", *_USUAL}),
    "modernbert-decoder": ({"cls_token_id": 0, "sep_token_id": 0}, {"packed(geglu)"}),
    "mixtral": (_EXPERTS | {"num_local_experts": 4}, {"packed(swiglu)"}),
    "qwen2_moe": (_EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 24}, {"packed(swiglu)", "swiglu"}),
    "gpt_oss": (_GPT_OSS, {"packed(clamped_swiglu)"}),
    "nemotron_h": (
        _UNGATED_EXPERTS | {"layer_norm_epsilon": 1e-6},
        {"relu2"},
    ),  # they inherit a gate that they never call
    "apertus": ({}, {"xielu"}),
    "arcee": ({}, {"relu2"}),
    "gpt2": ({}, {"gelu_tanh", "layer_norm", "cross_entropy"}),
}
FAMILIES = {name: ops for name, (_, ops) in LANGUAGE_MODELS.items()} | {
    "t5": {"gelu_tanh", "rms_norm"},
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


def fewest_kernels(report):
    """That a forward pass with no loss runs. A layer_norm, or a chain that has no name, may run its stock code."""
    names = [name for name in report.values() if not name.startswith("recomputed")]
    return sum({"rotary": 2, "cross_entropy": 0, "layer_norm": 0, "formula": 0}.get(name, 1) for name in names)
