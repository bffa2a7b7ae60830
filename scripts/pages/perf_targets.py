"""The speed, memory and start-up targets, and how each is worked out from the medians."""

from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

from .perf_results import Case, Results


@dataclass(frozen=True)
class Target:
    """In each chosen case of a group, the least of the figures named in `of`, divided by the one named `over`."""

    title: str
    group: str
    goal: float | dict[str, float] | None = None  # by vector ISA where they differ; None only reports
    where: str = ""  # words that a case must have: "sigmoid|tanh 2^16"
    of: tuple[str, ...] = ("torch",)
    over: str | None = "ours"
    summary: Literal["mean", "worst", "spread"] = "mean"
    at_most: bool = False
    unit: str = "x"  # a ratio in "%" is shown times 100, and its goal given so

    def figures(self, results: Results) -> dict[str, float]:
        """The figure of each case that was measured."""
        chosen = {name: case for name, case in results.groups.get(self.group, {}).items() if self._chooses(name)}
        return {name: figure for name, case in chosen.items() if (figure := self._figure(case)) is not None}

    def measured(self, results: Results) -> float:
        figures = self.figures(results).values()
        if self.summary == "spread":
            return max(figures) / min(figures)
        if self.summary == "worst":
            return max(figures) if self.at_most else min(figures)
        return geometric_mean(figures)

    def goal_on(self, results: Results) -> float | None:
        return self.goal.get(results.machine["isa"]) if isinstance(self.goal, dict) else self.goal

    def met(self, results: Results) -> bool | None:
        if (goal := self.goal_on(results)) is None:
            return None
        return self.measured(results) <= goal if self.at_most else self.measured(results) >= goal

    def _chooses(self, name: str) -> bool:
        return all(set(term.split("|")) & set(name.split()) for term in self.where.split())

    def _figure(self, case: Case) -> float | None:
        present = [case[name] for name in self.of if name in case]
        if present and self.over is None:
            return min(present)
        if present and self.over in case:
            return min(present) / case[self.over] * (100 if self.unit == "%" else 1)
        return None


def by_isa(avx2: float, avx512: float) -> dict[str, float]:
    return {"AVX2": avx2, "AVX-512": avx512}


def slowdown(title: str, group: str, goal: float, of: str, over: str = "ours") -> Target:
    return Target(title, group, goal, of=(of,), over=over, summary="worst", at_most=True)


def of_limit(title: str, group: str, goal: float, where: str = "") -> Target:
    """The worst case's speed, as a share of a copy's."""
    return Target(title, group, goal, where, of=("copy",), summary="worst", unit="%")


def ceiling(title: str, group: str, goal: float, where: str, of: str, unit: str) -> Target:
    """A limit on a figure itself, where the others are on a ratio."""
    return Target(title, group, goal, where, of=(of,), over=None, summary="worst", at_most=True, unit=unit)


def linear_growth(title: str, group: str) -> Target:
    return Target(title, group, 1.5, of=("time per element (ps)",), over=None, summary="spread", at_most=True)


SMOOTH = "sigmoid|tanh|softplus|power|elu|selu|gelu|gelu_tanh|faster_gelu|silu|mish|celu|logsigmoid|tanhshrink|exp|log"
FIVE = "gelu|gelu_tanh|silu|sigmoid|tanh"
PEERS = ("torch", "jax", "onnxruntime")
SHORT = "bfloat16|float16"
MEMORY = "extra memory (%)"
PHYSICS_SPEED = {"Tanh": 1, "GELU": 1.4, "SiLU": 1.6, "Mish": 2.2}
ROW_SPEED = {"rms_norm": 4, "layer_norm": 1.1, "group_norm_silu": 1.5, "cross_entropy": 2, "masked_softmax": 2}
ROW_SHARES_OF_LIMIT = {
    "rms_norm forward": 92,
    "rms_norm both": 80,
    "layer_norm forward": 80,
    "layer_norm both": 70,
    "cross_entropy both": 85,
    "group_norm_silu contiguous forward": 75,
    "group_norm_silu channels_last forward": 60,
    "masked_softmax forward": 85,
    "rotary forward": 85,
}
MODEL_SPEED = {
    ("cpu", "fuse", "bigvgan inference"): 1.6,
    ("cpu", "fuse", "bigvgan training"): 1.4,
    ("gpu", "fuse", "bigvgan inference"): 2.7,
    ("gpu", "fuse", "bigvgan training"): 1.8,
    ("gpu", "fuse", "dac inference"): 1.55,
    ("gpu", "fuse", "dac training"): 1.5,
    ("gpu", "fuse", "llama_1b training"): 1.3,
    ("gpu", "fuse", "llama_1b inference"): 1.25,
    ("gpu", "fuse", "llama_1b decoding"): 1.25,
    ("gpu", "fuse", "qwen3 training"): 1.7,
    ("gpu", "fuse", "qwen3 inference"): 2,
    ("gpu", "fuse", "qwen3 decoding"): 1.5,
    ("gpu", "fuse", "vae inference"): 1.9,
    ("gpu", "fuse", "convnextv2_tiny training"): 1.1,
    ("gpu", "fuse", "convnextv2_tiny inference"): 1.35,
    ("gpu", "swap", "inference"): 0.95,
    ("gpu", "swap", "training"): 0.9,
}

# fmt: off
TARGETS = [
    Target("float32 forward against PyTorch eager", "cpu_peers", by_isa(3, 1.7)),
    Target("float32 backward against PyTorch eager", "cpu_backward", by_isa(2, 1.4)),
    Target("bfloat16 forward against PyTorch eager", "cpu_dtypes", by_isa(4, 2), "bfloat16"),
    Target("float16 forward against PyTorch eager", "cpu_dtypes", by_isa(4, 2), "float16"),
    Target("float64 forward against PyTorch eager", "cpu_dtypes", by_isa(2, 1.3), "float64"),
    Target("float32 forward against the fastest of PyTorch, JAX and ONNX Runtime", "cpu_peers", by_isa(1.3, 1.1),
           of=PEERS),
    Target("The same for gelu, gelu_tanh, silu, sigmoid and tanh", "cpu_peers", by_isa(1, 1.5), FIVE, PEERS),
    Target("The worst of those five", "cpu_peers", by_isa(0.85, 1), FIVE, PEERS, summary="worst"),
    Target("Their backward passes from x against PyTorch eager, worst", "cpu_backward", by_isa(1.3, 1.4),
           "gelu|gelu_tanh|silu", summary="worst"),
    Target("Their backward passes from y, worse", "cpu_backward", 0.95, "sigmoid|tanh", summary="worst"),
    Target("Their bfloat16 forward passes, worst", "cpu_dtypes", by_isa(2, 1.3), f"{FIVE} bfloat16", summary="worst"),
    Target('`"fast"` against the fastest peer', "cpu_peers", by_isa(2, 1.5), of=PEERS, over="ours fast"),
    Target('`"fast"` against the fastest peer, worst op', "cpu_peers", 1, of=PEERS, over="ours fast", summary="worst"),
    Target("float32 forward against `torch.compile`", "cpu_peers", of=("torch.compile",)),
    Target("float32 forward against plain NumPy", "cpu_peers", of=("numpy",)),
    Target("Smooth ops against PyTorch eager, 2^16 elements", "cpu_forward", by_isa(2, 1.4), f"{SMOOTH} 2^16"),
    Target("Smooth ops against PyTorch eager, 2^20 elements", "cpu_forward", by_isa(2, 1.4), f"{SMOOTH} 2^20"),
    Target("Worst op against PyTorch eager, at either size", "cpu_forward", 0.9, summary="worst"),
    Target("A whole call on 256 elements against PyTorch eager", "cpu_small", 1.2),
    slowdown("Time of a small call on a tensor over PyTorch's, worst op", "cpu_small_tensors", 1.6, "ours", "torch"),
    slowdown("Time of a small `backward` or `out=` call over a plain one", "cpu_small_kinds", 1.6, "ours", "plain"),
    slowdown("Time in place over time out of place, worst op", "cpu_in_place", 1.15, "ours in place"),
    slowdown("Time on saturated inputs over ordinary ones, worst op", "cpu_saturated", 3, "ours saturated"),
    slowdown("The same for the backward pass", "cpu_saturated_backward", 3, "ours saturated"),
    Target("2^26 elements with `out=` against a parallel copy", "cpu_streaming", {"AVX-512": 90},
           of=("copy",), unit="%"),
    linear_growth("Time per element from 2^24 to 2^28 elements, most over least", "cpu_scaling"),
    ceiling("Memory beyond the result", "cpu_scaling", 0.1, "", MEMORY, "%"),  # Python's own few objects count too

    Target("`silu_and_mul` against PyTorch eager", "cpu_fused", 2, "silu_and_mul forward"),
    Target("`silu_and_mul` backward against autograd", "cpu_fused", 2, "silu_and_mul backward"),
    Target("Bias + `gelu_tanh` against PyTorch eager", "cpu_fused", 2, "bias_gelu_tanh forward"),
    Target("Bias + `gelu_tanh` backward against autograd", "cpu_fused", 2, "bias_gelu_tanh backward"),
    Target("`glu` against PyTorch eager", "cpu_fused", 0.9, "glu forward"),
    Target("`softmax` against PyTorch eager", "cpu_fused", 1.1, "softmax forward"),
    Target("`softmax` over channels against PyTorch eager", "cpu_fused", None, "channel_softmax forward"),
    Target("Bias per channel + `silu` backward against autograd", "cpu_fused", None, "channel_bias_silu backward"),
    ceiling("Memory beyond the results of gates, biases and softmax", "cpu_fused_memory", 5, "", MEMORY, "%"),

    slowdown("Time on awkward layouts over PyTorch's, worst case", "cpu_layouts", 2, "ours", "torch"),
    Target("A loop of NumPy's product and `gelu` against one thread", "cpu_between_products", {"AVX-512": 1.5},
           "gelu 1024", of=("one thread",)),
    slowdown("Time of such a loop over one thread's, worst case", "cpu_between_products", 1.1, "ours", "one thread"),
    slowdown("Time beside busy processes over one thread's, worst case", "cpu_beside_busy", 1.1, "ours", "one thread"),
    Target("A loop of PyTorch's product and an op against PyTorch eager", "cpu_between_torch_products"),
    ceiling("CPU time used while idle", "cpu_idle", 0.1, "", "CPU time (%)", "%"),  # measuring it uses a little

    Target("A user's `@njit` loop against the same loop over `math`", "cpu_own_loop", 15, of=("math",)),
    Target("Users' activations against their PyTorch expressions", "cpu_own_activation", 3),

    Target("A user's nested loop with slices against one with offsets", "cpu_own_nested_loop",
           of=("ours with offsets",)),

    *(Target(f"`{work}`, both passes, against PyTorch eager", "cpu_learnable", goal, work)
      for work, goal in {"snake": 4, "xielu": 6, "gpt-oss": 4, "lstm_cell": 2.5}.items()),
    Target("The same four against `torch.compile`, worst", "cpu_learnable", of=("torch.compile",), summary="worst"),
    ceiling("Memory beyond the gradients of learnable parameters", "cpu_partial_sums", 5, "", MEMORY, "%"),
    Target("`anti_aliased` forward against PyTorch eager", "cpu_anti_aliased", None, "forward"),
    Target("`anti_aliased`, both passes, against PyTorch eager", "cpu_anti_aliased", None, "both"),
    Target("The same two against `torch.compile`, worst", "cpu_anti_aliased", of=("torch.compile",), summary="worst"),
    ceiling("Memory beyond the gradients of `anti_aliased`", "cpu_anti_aliased_memory", 5, "", MEMORY, "%"),
    *(Target(f"`{op}`, both passes, against PyTorch eager", "cpu_rows", goal, op) for op, goal in ROW_SPEED.items()),
    *(Target(f"A spiking layer of {case}, both passes, against a Python loop", "cpu_scan", goal, case)
      for case, goal in {"4-steps": 4, "100-steps": 15, "1000-steps": 20}.items()),
    Target("`scan` against `jax.lax.scan`, worst", "cpu_scan", 1, of=("jax",), summary="worst"),
    Target("`scan` with time last, over time first, worst", "cpu_scan", 2.5,
           of=("ours time last",), summary="worst", at_most=True),
    Target("A spiking network's training step against the faster of snnTorch and SpikingJelly", "cpu_spiking_network",
           of=("snntorch", "spikingjelly")),
    *(Target(f"A physics-informed step with {name}, after `swap`", "cpu_physics_informed", {"AVX-512": goal}, name)
      for name, goal in PHYSICS_SPEED.items()),

    *(Target(f"{device.upper()}, `{change}`: {where}", f"{device}_{change}", goal, where, summary="worst")
      for (device, change, where), goal in MODEL_SPEED.items()),
    *(Target(f"{device.upper()}, `fuse`: the worst model and step", f"{device}_fuse", 0.98, summary="worst")
      for device in ("cpu", "gpu")),
    *(ceiling(f"GPU, `fuse`: {model}'s peak memory", "gpu_fuse", goal, model, "ours memory (%)", "%")
      for model, goal in {"bigvgan": 25, "dac": 45, "llama_1b": 50, "qwen3": 50, "convnextv2_tiny": 82}.items()),
    *(ceiling(f"CPU, `fuse`: {model}'s peak memory", "cpu_fuse", goal, f"{model} training", "ours peak (%)", "%")
      for model, goal in {"smollm2": 65, "smollm2_lora": 72}.items()),
    ceiling("GPU, `swap`: peak memory, worst model", "gpu_swap", 100, "", "ours memory (%)", "%"),

    Target("`gelu` on a Dask cluster against its SciPy expression", "cpu_dask", None, of=("scipy",)),
    ceiling("Peak memory of a Dask worker, of its limit, on an array ten times that", "cpu_dask", 80, "",
            "peak worker memory (%)", "%"),
    ceiling("Threads at work in a Dask worker beyond Python's own", "cpu_dask", 0, "", "extra threads (count)", ""),

    slowdown("Time of `import numba_act` over `import numba`", "startup_import", 1.3, "ours", over="numba"),
    ceiling("First call, cold cache", "startup_first_call", 2, "gelu cold", "ours", " s"),
    ceiling("First call, warm cache", "startup_first_call", 0.7, "gelu warm", "ours", " s"),
    ceiling("First call of a user's activation, cold cache", "startup_first_call", 2, "serf cold", "ours", " s"),

    of_limit("GPU float32 forward against the memory limit, worst op", "gpu_forward", 95, "float32"),
    of_limit("GPU float32 backward against the memory limit, worst op", "gpu_backward", 95, "float32"),
    of_limit("GPU float32 backward from y against the memory limit, worst op", "gpu_backward_from_y", 95, "float32"),
    of_limit("GPU 16-bit forward against the memory limit, worst op", "gpu_forward", 92, SHORT),
    of_limit("GPU 16-bit backward against the memory limit, worst op", "gpu_backward", 92, SHORT),
    of_limit("GPU 16-bit backward from y against the memory limit, worst op", "gpu_backward_from_y", 92, SHORT),
    Target("GPU float32 forward against PyTorch eager", "gpu_forward", None, "float32"),
    Target("GPU bfloat16 forward against PyTorch eager", "gpu_forward", None, "bfloat16"),
    Target("GPU channels-last and sliced rows against contiguous data, worst case", "gpu_layouts", 90,
           of=("ours contiguous",), summary="worst", unit="%"),
    Target("GPU host time of a call over PyTorch's", "gpu_host_time", 1.3, of=("ours",), over="torch", at_most=True),
    *(Target(f"GPU host time over PyTorch's: {kind}, worst op", "gpu_host_kinds", goal, kind, ("ours",), "torch",
             "worst", at_most=True)
      for kind, goal in {"forward": 1.2, "backward": 1.2, "in_place": 1.2, "recorded": 1.8}.items()),
    linear_growth("GPU time per element from 2^24 to 2^28 elements, most over least", "gpu_scaling"),
    ceiling("GPU memory beyond the result", "gpu_scaling", 0, "", MEMORY, "%"),

    Target("GPU `silu_and_mul` against PyTorch eager", "gpu_fused", 3, "silu_and_mul forward"),
    Target("GPU `silu_and_mul` against `torch.compile`", "gpu_fused", 0.98, "silu_and_mul forward",
           of=("torch.compile",)),
    of_limit("GPU `silu_and_mul` backward against the memory limit", "gpu_fused", 80, "silu_and_mul backward"),
    Target("GPU bias + `gelu_tanh` against PyTorch eager", "gpu_fused", 3, "bias_gelu_tanh forward"),
    of_limit("GPU bias + `gelu_tanh` backward against the memory limit", "gpu_fused", 80, "bias_gelu_tanh backward"),
    of_limit("GPU `glu` against the memory limit, worse direction", "gpu_fused", 80, "glu"),
    Target("GPU `softmax` against PyTorch eager, worst row length", "gpu_softmax", 1, summary="worst"),
    Target("GPU `softmax` against PyTorch eager, rows of 4,096", "gpu_softmax", 1.5, "4096"),
    of_limit("GPU `softmax` backward against the memory limit", "gpu_fused", 85, "softmax backward"),
    of_limit("GPU `softmax` over channels against the memory limit, worse direction", "gpu_fused", 85,
             "channel_softmax"),
    of_limit("GPU `softmax` over 21 to 1,000 channels against the memory limit, worst", "gpu_channel_softmax", 80),
    Target("GPU `softmax` over channels against PyTorch eager", "gpu_fused", None, "channel_softmax forward"),
    Target("GPU bias per channel + `silu` backward against autograd", "gpu_fused", None, "channel_bias_silu backward"),
    ceiling("GPU memory beyond the results of gates, biases and softmax", "gpu_fused", 5, "", MEMORY, "%"),

    *(Target(f"GPU `{work}`, both passes, against PyTorch eager", "gpu_learnable", goal, work)
      for work, goal in {"snake": 4, "xielu": 4, "gpt-oss": 4, "lstm_cell": 2}.items()),
    Target("Their kernels alone against PyTorch eager's", "gpu_learnable_queued"),
    of_limit("GPU `snake`'s kernels against the memory limit", "gpu_learnable_queued", 80, "snake"),
    of_limit("GPU `gpt-oss`'s kernels against the memory limit", "gpu_learnable_queued", 85, "gpt-oss"),
    Target("GPU `anti_aliased` forward against PyTorch eager", "gpu_anti_aliased", None, "forward"),
    Target("GPU `anti_aliased`, both passes, against PyTorch eager", "gpu_anti_aliased", None, "both"),
    *(of_limit(f"GPU `anti_aliased` against the memory limit, {passes}, worst", "gpu_anti_aliased", 55, passes)
      for passes in ("forward", "both")),
    *(of_limit(f"GPU `{case}`, worst", "gpu_rows", goal, case) for case, goal in ROW_SHARES_OF_LIMIT.items()),
    Target("GPU `rms_norm`, both passes, against Liger and PyTorch, worst", "gpu_rows", 1, "rms_norm both",
           ("liger", "torch"), summary="worst"),
    Target("GPU `layer_norm`, both passes, against PyTorch, worst", "gpu_rows", 1, "layer_norm both", summary="worst"),
    Target("GPU, a user's batch norm with silu, both passes", "gpu_rows", 1.3, "batch_norm_silu both"),
    *(Target(f"GPU spiking layer of {case}, kernels alone, against SpikingJelly's", "gpu_scan", goal, case,
             of=("spikingjelly",))
      for case, goal in {"4-steps": 1.1, "100-steps": 2, "1000-steps": 4}.items()),
    Target("GPU `scan` with time last, over time first, worst", "gpu_scan", 2.5,
           of=("ours time last",), summary="worst", at_most=True),
    Target("GPU spiking network's training step against the faster of snnTorch and SpikingJelly",
           "gpu_spiking_network", of=("snntorch", "spikingjelly")),
    *(Target(f"GPU physics-informed step with {name}, after `swap`", "gpu_physics_informed", goal, name)
      for name, goal in PHYSICS_SPEED.items()),
    *(ceiling(f"Its peak memory with {name}", "gpu_physics_informed", goal, name, "peak memory of stock's (%)", "%")
      for name, goal in {"Tanh": 100, "GELU": 70, "SiLU": 55, "Mish": 40}.items()),

    of_limit("GPU, users' activations against the memory limit, worst", "gpu_own_activation", 90),
    ceiling("GPU first call, cold cache", "gpu_first_call", 2, "cold", "ours", " s"),
    ceiling("GPU first call, warm cache", "gpu_first_call", 0.7, "warm", "ours", " s"),
]
# fmt: on
