"""Whole models against the stock ones, with a table for each processor and each GPU."""

from collections.abc import Container

from .markdown import table
from .perf_results import Case, Results
from .perf_tables import number

MODELS = {
    "bigvgan": ("fuse", "BigVGAN"),
    "dac": ("fuse", "DAC's decoder"),
    "llama_1b": ("fuse", "Llama 3.2 1B"),
    "qwen3": ("fuse", "Qwen3 0.6B"),
    "smollm2": ("fuse", "SmolLM2 135M"),
    "vae": ("fuse", "Stable Diffusion's VAE decoder"),
    "convnextv2_tiny": ("fuse", "ConvNeXt V2 Tiny"),
    "distilgpt2": ("fuse", "DistilGPT2"),
    "resnet18": ("swap", "ResNet-18"),
    "efficientnet_b0": ("swap", "EfficientNet-B0"),
    "cspdarknet53": ("swap", "CSPDarknet53"),
}
STEPS = {"inference": "Inference", "decoding": "Decoding a token", "training": "Training step"}
PEERS = {"torch.compile": "`torch.compile`", "liger": "Liger"}
MEMORY = {"cpu": "Kept for the backward pass", "gpu": "Peak training memory"}


def models_tables(machines: list[Results], shown: Container[str] = (*MODELS, *PEERS)) -> str:
    """Speeds as multiples of the stock model's, and memory as a share of it. A device with no figures is left out."""
    devices = [(results, "gpu", results.machine["gpu"]) for results in machines]
    devices += [(results, "cpu", results.cpu) for results in machines]
    return "\n\n".join(
        table([name, "With", *STEPS.values(), MEMORY[device]], rows)
        for results, device, name in devices
        if (rows := _rows(results, device, shown))
    )


def _rows(results: Results, device: str, shown: Container[str]) -> list[list[str]]:
    rows = []
    for model, (change, title) in MODELS.items():
        cases = {step: results.case(f"{device}_{change}: {model} {step}") for step in STEPS}
        for who, name in ({"ours": f"`{change}`"} | PEERS).items():
            speeds = [_speed(case, who) for case in cases.values()]
            if any(speeds) and model in shown and (who == "ours" or who in shown):
                memory = cases["training"].get(f"{who} memory (%)")
                rows.append([title, name, *speeds, "" if memory is None else f"{memory:.0f}%"])
    return rows


def _speed(case: Case, who: str) -> str:
    if who not in case:
        return ""
    stock = case["torch" if who == "ours" else f"torch beside {who}"]
    wait = case.get(f"{who}'s first call (s)")
    return f"{number(stock / case[who])}x" + ("" if wait is None else f", after {wait:.0f} s")
