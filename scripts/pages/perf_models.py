"""Whole models after `fuse`: their speed and memory against the stock ones, and the wait for the first step."""

from collections.abc import Iterable

from .markdown import table_of_figures
from .perf_results import Case, Results
from .perf_tables import times

MODELS = {
    "llama_1b": "Llama 3.2 1B",
    "qwen3": "Qwen3 0.6B",
    "smollm2": "SmolLM2 135M",
    "smollm2_lora": "SmolLM2 135M, LoRA with checkpointing",
    "distilgpt2": "DistilGPT2",
    "vae": "Stable Diffusion's VAE decoder",
    "convnextv2_tiny": "ConvNeXt V2 Tiny",
    "bigvgan": "BigVGAN",
    "dac": "DAC's decoder",
}
STEPS = {"inference": "Inference", "decoding": "Decoding a token", "training": "Training step"}
CONTENDERS = {"ours": "`fuse`", "torch.compile": "`torch.compile`", "liger": "Liger"}
# The benchmarks' "memory" is a step's peak on the GPU, but on the CPU it is what the forward pass keeps.
MEMORY = {
    "cpu": {"peak": "Peak training memory", "memory": "Kept for the backward pass"},
    "gpu": {"memory": "Peak training memory"},
}


def models_table(results: Results, device: str, models: Iterable[str] = MODELS) -> str:
    """Speeds as multiples of the stock model's, and memory as a share of it."""
    rows = []
    for model in models:
        cases = {step: results.case(f"{device}_fuse: {model} {step}") for step in STEPS}
        for who, name in CONTENDERS.items():
            speeds = [_speed(case, who) for case in cases.values()]
            shares = [_share(cases["training"].get(f"{who} {meter} (%)")) for meter in MEMORY[device]]
            rows.append([MODELS[model], name, *speeds, *shares])
    header = [results.name_of(device), "With", *STEPS.values(), *MEMORY[device].values()]
    return table_of_figures(header, rows, labels=2)


def first_step_table(results: Results) -> str:
    rows = []
    for model, title in MODELS.items():
        case = results.case(f"gpu_first_step: {model}")
        for who, name in CONTENDERS.items():
            cold, warm = case.get(f"{who} from a cold cache (s)"), case.get(who)
            rows.append([title, name, _seconds(cold), _seconds(warm)])
    return table_of_figures([results.name_of("gpu"), "With", "Cold cache", "Warm cache"], rows, labels=2)


def _speed(case: Case, who: str) -> str:
    stock = "torch" if who == "ours" else f"torch beside {who}"
    if who not in case or stock not in case:
        return ""
    return times(case[stock] / case[who])


def _share(percent: float | None) -> str:
    return "" if percent is None else f"{percent:.0f}%"


def _seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.1f} s"
